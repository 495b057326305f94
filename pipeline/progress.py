"""Progress bars. They go to stderr, and only while `shown()` is open."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

console = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)
_display: ContextVar[Progress | None] = ContextVar("display", default=None)


@contextmanager
def shown() -> Iterator[None]:
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
    )
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as display:
        token = _display.set(display)
        try:
            yield
        finally:
            _display.reset(token)


@contextmanager
def bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yields a function that takes (done, total)."""
    display = _display.get()
    if display is None:
        yield lambda done, total: None
        return
    task = display.add_task(label, total=None)
    try:
        yield lambda done, total: display.update(task, completed=done, total=total)
    finally:
        display.remove_task(task)
