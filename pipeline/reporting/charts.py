"""Small SVG charts. They take milliseconds, where a plotting library would double a small job's time.

All text goes through `Markup.format`, which escapes it.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from markupsafe import Markup

COLOURS = ("#1f6feb", "#e36209", "#1a7f37", "#cf222e", "#8250df", "#0a9396", "#bf3989", "#9a6700", "#57606a")
WIDTH, HEIGHT = 420, 260
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 12, 10, 40
Points = Sequence[Sequence[float]]


def joined(parts: Iterable[Markup]) -> Markup:
    return Markup("").join(parts)


def number(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return f"{value:,}" if type(value) is int else "" if value is None else str(value)


def text(x: float, y: float, words: object, anchor: str = "middle", most: int = 40, more: str = "") -> Markup:
    """Long words are cut, and shown whole on hovering."""
    whole = str(words).translate(dict.fromkeys(range(32), " "))
    shown = whole if len(whole) <= most else Markup("{}…<title>{}</title>").format(whole[: most - 1], whole)
    return Markup('<text x="{:.1f}" y="{:.1f}" text-anchor="{}" {}>{}</text>').format(
        x, y, anchor, Markup(more), shown
    )


def svg(parts: Iterable[Markup], width: int = WIDTH, height: int = HEIGHT) -> Markup:
    return Markup(
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {} {}" font-family="system-ui, sans-serif" '
        'font-size="11" fill="#24292f"><rect width="100%" height="100%" fill="#fff"/>{}</svg>'
    ).format(width, height, joined(parts))


def _ticks(low: float, high: float) -> np.ndarray:
    size = 10.0 ** np.floor(np.log10((high - low) / 4))
    step = size * next(factor for factor in (1, 2, 5, 10) if (high - low) / (size * factor) <= 6)
    return np.arange(np.ceil(low / step), np.floor(high / step) + 1) * step + 0.0


def legend(names: Iterable[str]) -> Markup:
    item = Markup('<span><i style="background:{}"></i>{}</span>')
    items = (item.format(COLOURS[min(at, len(COLOURS) - 1)], name) for at, name in enumerate(names))
    return Markup('<p class="legend">{}</p>').format(joined(items))


def plot(series: Mapping[str, Points], x_name: str, y_name: str, dots: bool = False) -> Markup:
    arrays = {name: np.array(points, float).reshape(-1, 2) for name, points in series.items() if len(points)}
    if not arrays:
        return Markup("")
    everything = np.concatenate(list(arrays.values()))
    margin = np.maximum(0.03 * np.ptp(everything, axis=0), 1e-6 * np.abs(everything).max(axis=0) + 1e-9)
    margin[np.ptp(everything, axis=0) == 0] = 0.5
    low, high = everything.min(axis=0) - margin, everything.max(axis=0) + margin
    corner = np.array([_LEFT, HEIGHT - _BOTTOM])
    size = np.array([WIDTH - _LEFT - _RIGHT, _TOP + _BOTTOM - HEIGHT])
    line, parts = Markup('<path d="M{:.1f} {:.1f}{}" stroke="#e5e8eb"/>'), []
    for axis in (0, 1):
        for value in _ticks(low[axis], high[axis]).tolist():
            at = corner[axis] + size[axis] * (value - low[axis]) / (high[axis] - low[axis])
            parts.append(
                line.format(_LEFT, at, f"h{size[0]}") if axis else line.format(at, corner[1], f"v{size[1]}")
            )
            parts.append(
                text(_LEFT - 5, at + 4, number(value), "end")
                if axis
                else text(at, corner[1] + 14, number(value))
            )
    parts += [
        text(_LEFT + size[0] / 2, HEIGHT - 6, x_name),
        text(-(HEIGHT - _BOTTOM) / 2, 11, y_name, more='transform="rotate(-90)"'),
    ]
    shape = Markup(
        '<path d="{}" fill="none" stroke="{}" stroke-linecap="round" stroke-width="{}" opacity="{}"/>'
    )
    for at, points in enumerate(arrays.values()):
        places = [f"{x:.1f} {y:.1f}" for x, y in corner + size * (points - low) / (high - low)]
        is_dots = dots or len(places) == 1
        path = "M" + ("h0M" if is_dots else "L").join(places) + "h0"
        parts.append(
            shape.format(path, COLOURS[min(at, len(COLOURS) - 1)], *((4.5, 0.7) if is_dots else (2, 1)))
        )
    return svg(parts) + (legend(arrays) if len(arrays) > 1 else "")


def bar_parts(
    rows: Sequence[tuple[object, float]], left: float, top: float, width: float, full: float = 1e-12
) -> list[Markup]:
    """A row is 20 high. Negative values point left, and a full bar is at least `full`."""
    low, high = min(0, *(value for _, value in rows)), max(full, *(value for _, value in rows))
    scale, parts = (width - 215) / (high - low), []
    for at, (name, value) in enumerate(rows):
        y, start = top + 20 * at, left + 160 + scale * (min(value, 0) - low)
        bar = Markup('<rect x="{:.1f}" y="{}" width="{:.1f}" height="14" fill="{}"/>')
        parts += [
            text(left + 154, y + 11, name, "end", 27),
            bar.format(start, y, scale * abs(value), COLOURS[value < 0]),
        ]
        parts.append(text(start + scale * abs(value) + 4, y + 11, number(value), "start"))
    return parts


def bars(rows: Sequence[tuple[object, float]], full: float = 1e-12) -> Markup:
    return svg(bar_parts(rows, 0, 4, WIDTH, full), height=20 * len(rows) + 4) if rows else Markup("")
