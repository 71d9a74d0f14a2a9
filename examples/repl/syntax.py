"""Read the language's text into nested lists of numbers and names."""

import re

Form = int | str | list["Form"]

_TOKEN = re.compile(r";.*|[()]|[^\s();]+")
_NUMBER = re.compile(r"[-+]?[0-9]+")
_NAME = re.compile(r"[\w+\-*/%<>=!?]+", re.ASCII)


class BadProgram(Exception):
    """The programmer's mistake, found before anything runs."""


class Unfinished(BadProgram):
    """More lines may complete it."""


def parse(text: str) -> list[Form]:
    open_lists: list[list[Form]] = [[]]
    for token in _TOKEN.findall(text):
        if token == "(":
            open_lists.append([])
        elif token == ")":
            if len(open_lists) == 1:
                raise BadProgram("a ) has no ( before it")
            open_lists[-2].append(open_lists.pop())
        elif not token.startswith(";"):
            open_lists[-1].append(_atom(token))
    if len(open_lists) > 1:
        raise Unfinished("a ( is never closed")
    return open_lists[0]


def _atom(token: str) -> Form:
    if _NUMBER.fullmatch(token):
        if len(token) > 30 or not -(2**62) <= int(token) < 2**62:
            raise BadProgram(f"{token} does not fit in 63 bits")
        return int(token)
    if not _NAME.fullmatch(token):
        raise BadProgram(f"{token!r} is not a name or a number")
    return token


def names_in(form: Form) -> set[str]:
    if isinstance(form, list):
        return set().union(*map(names_in, form))
    return {form} if isinstance(form, str) else set()


def unparse(form: Form) -> str:
    return f"({' '.join(map(unparse, form))})" if isinstance(form, list) else str(form)
