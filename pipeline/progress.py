"""Progress bars. They go to stderr, and only while `shown()` is open."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

Update = Callable[[int, int], None]  # takes (done, total)
Bars = Callable[[str], AbstractContextManager[Update]]
console = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)
_bars: ContextVar[Bars | None] = ContextVar("bars", default=None)


@contextmanager
def _using(bars: Bars) -> Iterator[None]:
    token = _bars.set(bars)
    try:
        yield
    finally:
        _bars.reset(token)


@contextmanager
def shown() -> Iterator[None]:
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
    )
    display = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)

    @contextmanager
    def draw(label: str) -> Iterator[Update]:
        task = display.add_task(label, total=None)
        try:
            yield lambda done, total: display.update(task, completed=done, total=total)
        finally:
            display.remove_task(task)

    with display, _using(draw):
        yield


def bar(label: str) -> AbstractContextManager[Update]:
    bars = _bars.get()
    return bars(label) if bars else nullcontext(lambda done, total: None)


def relayed(send: Callable[[tuple], None]) -> AbstractContextManager[None]:
    """Bars go to another process, which passes them to `receiving`."""

    @contextmanager
    def relay(label: str) -> Iterator[Update]:
        try:
            yield lambda done, total: send((label, (done, total)))
        finally:
            send((label, None))

    return _using(relay)


@contextmanager
def receiving() -> Iterator[Callable[[str, tuple[int, int] | None], None]]:
    bars: dict[str, tuple[ExitStack, Update]] = {}

    def show(label: str, state: tuple[int, int] | None) -> None:
        if label not in bars:
            stack = everything.enter_context(ExitStack())
            bars[label] = stack, stack.enter_context(bar(label))
        if state:
            bars[label][1](*state)
        else:
            bars.pop(label)[0].close()

    with ExitStack() as everything:
        yield show
