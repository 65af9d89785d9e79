"""Cutting a running function's source into stretches, and running those on its variables."""

import runpy
import sys
import textwrap
from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nanbench.probe.redo.failure import Place
from nanbench.probe.redo.stretches import stretches

pytestmark = pytest.mark.xdist_group("torch")


def stopped_in(file, source):
    """Runs the source up to its first `stop()`. Returns that place, and the list that `note()` adds to afterwards."""
    places, notes = [], []

    def stop():
        frame = sys._getframe(1)
        if not places:
            names = dict(frame.f_globals)
            places.append(Place(frame.f_code, str(file), frame.f_lineno, names, dict(frame.f_locals)))
            raise StopIteration

    file.write_text(textwrap.dedent(source))
    with pytest.raises(StopIteration):
        runpy.run_path(str(file), {"stop": stop, "note": notes.append})
    notes.clear()
    return places[0], notes


def notes_of_each(place, notes):
    for stretch in stretches(place):
        stretch.run(lambda error: notes.append(type(error)))
        yield list(notes)
        notes.clear()


HEADS = ["if True:", "for _ in [0]:", "with memoryview(b''):", "if False:\n{}    pass\n{}else:"]


@given(st.lists(st.tuples(st.sampled_from(HEADS), st.integers(0, 2), st.integers(0, 2)), max_size=4), st.booleans())
def test_each_stretch_starts_no_later_than_the_last_and_they_end_with_the_whole(tmp_path_factory, blocks, in_function):
    before, after, count = ["def train():"] if in_function else [], ["train()"] if in_function else [], 0
    indent = "    " * in_function
    for head, earlier, later in blocks:
        before += [f"{indent}note({count + number})" for number in range(earlier)]
        before.append(indent + head.format(indent, indent))
        after = [f"{indent}note('after')"] * later + after
        count, indent = count + earlier, indent + "    "
    place, notes = stopped_in(tmp_path_factory.mktemp("s") / "s.py", "\n".join([*before, f"{indent}stop()", *after]))
    seen = [[note for note in each if note != "after"] for each in notes_of_each(place, notes)]
    assert len(seen) == count + len(blocks) + 1
    assert all(each == list(range(count - len(each), count)) for each in seen)
    assert ([len(each) for each in seen] == sorted(map(len, seen)), len(seen[0]), len(seen[-1])) == (True, 0, count)


def test_a_method_keeps_its_private_names_its_base_class_its_globals_and_its_closure(tmp_path):
    source = """
        total = 0
        class Base:
            def size(self):
                return 2
        def make(outer):
            class Agent(Base):
                __scale = 3
                def learn(self, batch):
                    global total
                    total += 1
                    note((super().size(), self.__scale, outer, batch, total))
                    stop()
            return Agent()
        make(4).learn(5)
    """
    assert list(notes_of_each(*stopped_in(tmp_path / "s.py", source))) == [
        [],
        *([(2, 3, 4, 5, total)] for total in (1, 2, 3)),
    ]


def test_a_statement_that_cannot_be_done_twice_leaves_its_target_as_it_really_was(tmp_path):
    source = """
        def train(batches):
            while True:
                batch = batches.pop()
                note(batch)
                if not batch:
                    continue
                stop()
        train([7])
    """
    *_, whole_body = islice(notes_of_each(*stopped_in(tmp_path / "s.py", source)), 4)
    assert whole_body == [IndexError, 7]


@pytest.mark.parametrize(
    ("context", "is_entered"), [("torch.no_grad()", True), ("kept", True), ("lock(device)", False)]
)
def test_only_a_context_that_changes_the_arithmetic_is_entered_again_whatever_its_name(tmp_path, context, is_entered):
    source = f"""
    import torch
    kept, device, lock = torch.no_grad(), "cpu", lambda _: torch.set_grad_enabled(False)
    with {context}:
        note(torch.is_grad_enabled())
        stop()
    """
    place, notes = stopped_in(tmp_path / "script.py", source)
    assert list(islice(notes_of_each(place, notes), 2))[1] == [not is_entered]
