"""The one walk of a graph. It does not recurse, since a graph may be as deep as its source."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

_Node = TypeVar("_Node", bound=Hashable)


def post_order(
    starts: Iterable[_Node], following: Callable[[_Node], Iterable[_Node]]
) -> list[_Node]:
    """Return the starts and all that they lead to, each after what it leads to, cycles aside.

    `following` is called once for each node, when the walk first comes to it.
    """
    finished, seen = list[_Node](), set[_Node]()
    path, branches = list[_Node](), [iter(starts)]
    while branches:
        for node in branches[-1]:
            if node not in seen:
                seen.add(node)
                path.append(node)
                branches.append(iter(following(node)))
                break
        else:
            branches.pop()
            if path:
                finished.append(path.pop())
    return finished


def reached(starts: Iterable[_Node], following: Callable[[_Node], Iterable[_Node]]) -> set[_Node]:
    """Return the starts and all that they lead to."""
    return set(post_order(starts, following))
