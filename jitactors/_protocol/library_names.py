"""A query's names for the symbols of a library that only its inlined code refers to."""

PREFIX = "jitactors.library"


def qualified(library: int, name: str, is_stub: bool = False) -> str:
    """`library` is its place in `inline_from`. A function's address is its stub, not its code."""
    return f"{PREFIX}{library}.{'&' if is_stub else '.'}{name}"


def parts(name: str) -> tuple[int, str, bool]:
    """The reverse of `qualified`."""
    library, _, rest = name.removeprefix(PREFIX).partition(".")
    return int(library), rest[1:], rest[0] == "&"
