"""The searches of a graph of values, against what is plainly true of their answers."""

from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from nanbench.analysis.causes.graph import Sources

EDGES = st.lists(st.tuples(st.integers(1, 6), st.integers(1, 6)), max_size=12).map(lambda edges: [(0, 1), *edges])


def graph_of(edges):
    graph = Sources()
    for edge in edges:
        graph.add_edge(*edge)
    return graph


def distances(edges, start):
    """Returns the fewest steps, of at least one, to each node that can be reached."""
    found, level = {}, {start}
    for steps in range(1, 9):
        level = {source for user, source in edges if user in level}
        found = dict.fromkeys(level, steps) | found
    return found


@given(EDGES)
def test_a_path_is_a_shortest_one_and_leads_round_a_loop_to_its_own_start(edges):
    graph, expected = graph_of(edges), distances(edges, 1)
    assert set(graph.upstream(1)) == set(expected)
    for source in range(7):
        path = graph.path_between(source, 1)
        assert len(path) - 1 == expected.get(source, -1)
        assert all((user, source) in edges for source, user in pairwise(path))


@given(EDGES)
def test_each_beginning_has_nothing_outside_its_own_loop_above_it_and_everything_comes_from_one(edges):
    beginnings = graph_of(edges).beginnings(0)
    for beginning in beginnings:
        above = set(distances(edges, beginning))
        assert all(beginning in distances(edges, each) for each in above)
        assert above & set(beginnings) <= {beginning}
    assert all({node, *distances(edges, node)} & set(beginnings) for node in distances(edges, 0))
