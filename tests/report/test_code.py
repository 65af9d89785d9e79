"""Colouring source, and marking an operand in it."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nanbench.evidence.origin import Excerpt, Origin
from nanbench.report.code import coloured, source_lines


def text_of(html):
    return type(html)(re.sub(r"</?span[^>]*>", "", str(html)).replace("<mark>", "«").replace("</mark>", "»")).unescape()


@pytest.mark.parametrize(
    ("marked", "operand", "operation"),
    [
        ("«log_std» = self.log_std(hidden)", "log_std", None),
        ("y = self.std + «std»", "std", None),
        ("log_x = max_x + «x»  # x", "x", None),
        ("x = torch.log(«x»)", "x", ("log", "torch.log(x)")),
        ("y = x.sum() / «x»", "x", ("div", "x.sum() / x")),
        ('y = («batch["n"]+1e-8»).log()', "batch['n'] + 1e-08", None),
        ("y = torch.log(\n    «p - q»,\n)\np - q", "p - q", None),
        ("y = «dist.log_prob(a)».sum()", "", ("pow", "dist.log_prob(a)")),
        ("mean, std = «head(x)»", "head(x)[1]", None),
        ('print("x")\nx = 1', "x", None),
        ("y = z", "the gradient norm", None),
    ],
)
def test_the_operand_is_marked_where_it_is_used(marked, operand, operation):
    excerpt = Excerpt("train.py", 3, "f", 3, re.sub("[«»]", "", marked).split("\n"))
    origin = operation and Origin(operation[0], "train.py", 3, "forward", expression=operation[1])
    assert "\n".join(text_of(line.html) for line in source_lines(excerpt, operand, origin)) == marked


def test_an_excerpt_loses_its_indent_and_blank_edges_and_keeps_its_numbers():
    lines = source_lines(Excerpt("train.py", 12, "f", 10, ["", "    if x:", "        y = 1", ""]))
    assert [(each.number, text_of(each.html), each.is_hit) for each in lines] == [
        (11, "if x:", False),
        (12, "    y = 1", True),
    ]


def test_an_excerpt_that_begins_inside_a_docstring_is_still_coloured():
    last = source_lines(Excerpt("train.py", 2, "f", 1, ['the end."""', "return 1"]))[-1]
    assert last.html == '<span class="keyword">return</span> <span class="number">1</span>'


@given(st.text("abx.10 ()[]'\"#<>&\\\t{}fé", max_size=30))
def test_colouring_changes_no_character(line):
    assert text_of(coloured(line)) == line
