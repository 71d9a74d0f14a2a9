"""The walk that every part of the package uses."""

from jitactors._protocol import graphs


def test_each_node_comes_once_and_after_what_it_leads_to():
    edges, asked = {"a": "bc", "b": "d", "c": "da", "d": "d", "e": "a"}, []

    def following(node):
        asked.append(node)
        return edges[node]

    assert graphs.post_order("ac", following) == list("dbca")
    assert asked == list("abdc")
    assert graphs.reached("b", edges.get) == set("bd")
    assert graphs.reached("", edges.get) == set()


def test_a_graph_may_be_deeper_than_the_stack():
    assert graphs.post_order([50_000], lambda n: [n - 1] if n else []) == list(range(50_001))
