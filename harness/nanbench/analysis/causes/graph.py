"""The searches that the rules make in a graph of values."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Generic, TypeVar

import networkx as nx

Node = TypeVar("Node", bound=Hashable)


class Sources(Generic[Node]):
    """A graph with an edge from each value to each of its sources. Earlier edges win any tie in a search."""

    def __init__(self) -> None:
        self._graph = nx.DiGraph()

    def add_edge(self, user: Node, source: Node) -> None:
        self._graph.add_edge(user, source)

    def of(self, node: Node) -> list[Node]:
        return list(self._graph[node])

    def upstream(self, node: Node) -> list[Node]:
        """Returns all that a value comes from, depth first. The value is among them only if it is in a loop."""
        _, *edges = nx.dfs_labeled_edges(self._graph, node)
        return list(dict.fromkeys(source for _, source, direction in edges if direction != "reverse"))

    def path_between(self, source: Node, user: Node) -> list[Node]:
        """Returns the shortest way of at least one step from `source` down to `user`, with both, if there is one."""
        paths = nx.single_source_shortest_path(self._graph, user).items()
        return next(([source, *reversed(path)] for last, path in paths if self._graph.has_edge(last, source)), [])

    def beginnings(self, end: Node) -> list[Node]:
        """Returns each value above `end` that has no source, and the first of each loop that has none outside it."""
        order = self.upstream(end)
        groups = nx.attracting_components(self._graph.subgraph(order))
        return sorted((min(group, key=order.index) for group in groups), key=order.index)

    def keep_what_leads_to(self, sources: Collection[Node]) -> None:
        kept = nx.multi_source_dijkstra_path_length(self._graph.reverse(copy=False), set(sources))
        self._graph.remove_nodes_from([node for node in self._graph if node not in kept])


def shortest_path(edges: Iterable[tuple[Node, Node]], start: Node, is_goal: Callable[[Node], bool]) -> list[Node]:
    """Returns the shortest way along these edges to any goal, with both ends. It is empty if there is none."""
    graph = nx.DiGraph()
    graph.add_node(start)
    graph.add_edges_from(edges)
    return next((path for last, path in nx.single_source_shortest_path(graph, start).items() if is_goal(last)), [])
