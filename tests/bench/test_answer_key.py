"""Reading `THE FAULT` and `THE FIX` from a scenario's source."""

import pytest

from nanbench.bench.answer_key import read_answer_key
from nanbench.plugin.registry import Registry, Source

SOURCE = """def head(x, bounded):
    if bounded:
        return x.tanh()  # THE FIX
    return x  # THE FAULT: nothing bounds it, née log_std
"""


def key_of(folder, content):
    (folder / "demo").mkdir()
    (folder / "demo" / "model.py").write_bytes(content)
    return read_answer_key(Source("demo", "path", "demo", folder / "demo"))


@pytest.mark.parametrize(
    ("source", "line", "last_line", "code"),
    [
        ("x = 1\ny = x.log()  # THE FAULT\nz = 2\n", 2, 2, "y = x.log()"),
        ("x = 1\n# THE FAULT: the next line\n# More words.\n\ny = x.log()", 5, 5, "y = x.log()"),
        ("if x:\n    y = log(\n        x,  #THE FAULT\n    )\n", 2, 4, "y = log(\n    x,\n)"),
        ("while x > 0:  # THE FAULT\n    x *= 2\n", 1, 1, "while x > 0:"),
        ("if x:\n    pass\nelse:\n    # THE FAULT\n    y = '#'  # a remark\n", 5, 5, "y = '#'  # a remark"),
        ("\f\nx = '\u2028'\ny = x  # THE FAULT\n", 3, 3, "y = x"),
    ],
)
def test_a_comment_marks_the_statement_beside_it_or_after_it(tmp_path, source, line, last_line, code):
    (mark,) = key_of(tmp_path, source.encode()).faults
    assert (mark.excerpt.file, mark.excerpt.line, mark.last_line, mark.code) == ("demo/model.py", line, last_line, code)


@pytest.mark.parametrize(
    "source",
    [
        "x = '# THE FAULT'\n",
        "x = 1  # not THE FAULT\n",
        "x = 1  # THE FAULTY one\n",
        "x = 1\n# THE FAULT\n",
        "x = (  # THE FAULT\n",
    ],
)
def test_other_mentions_and_broken_files_mark_nothing(tmp_path, source):
    assert key_of(tmp_path, source.encode()).faults == []


@pytest.mark.parametrize(
    "content",
    [
        SOURCE.encode(),
        SOURCE.encode("utf-8-sig"),
        SOURCE.replace("\n", "\r\n").encode(),
        SOURCE.replace("    ", "\t").rstrip().encode(),
        SOURCE.replace("\n", "  \n").encode(),
        f"# coding: latin-1\n{SOURCE}".encode("latin-1"),
    ],
)
def test_a_file_gives_the_same_key_however_it_was_saved(tmp_path, content):
    key = key_of(tmp_path, content)
    assert [(mark.code, mark.note, mark.excerpt.function) for mark in (*key.faults, *key.fixes)] == [
        ("return x", "nothing bounds it, née log_std", "head"),
        ("return x.tanh()", "", "head"),
    ]


def test_every_built_in_training_function_marks_a_fault_and_a_fix():
    keys = [read_answer_key(plugin.source) for plugin in Registry().everything()[0] if not plugin.scenario.pins]
    assert keys and all(key.faults and key.fixes for key in keys)
