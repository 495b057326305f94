"""Errors that the command prints in a few lines, with no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """A mistake in the config or the data. The message names the cause and the remedy."""


class RunError(Exception):
    """A failure that is not the user's mistake, such as a lost rank."""


def suggest(wrong: str, choices: Iterable[str]) -> str:
    """A sentence naming the nearest choice, if one is near, and the first few of them all."""
    names = list(choices)
    listed = ", ".join(repr(name[:40]) for name in names[:20]) + (", ..." if len(names) > 20 else "")
    near = get_close_matches(wrong, names, n=1)
    return (f"Did you mean {near[0]!r}? " if near else "") + f"There are: {listed or 'none'}."
