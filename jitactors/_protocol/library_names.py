"""A query's names for the symbols of one library, which no other's can clash with."""

PREFIX = "jitactors.library"


def qualified(library: int, name: str, is_stub: bool = False) -> str:
    """`library` is its place in `inline_from`. A function's address is its stub, not its code."""
    return f"{PREFIX}{library}.{'&' if is_stub else '.'}{name}"


def own_name(library: int, name: str) -> str:
    """The library's name for what a query calls `name`."""
    return name.removeprefix(qualified(library, ""))


def parts(name: str) -> tuple[int, str, bool]:
    """The reverse of `qualified`."""
    library, _, rest = name.removeprefix(PREFIX).partition(".")
    return int(library), rest[1:], rest[0] == "&"
