"""An explanation as a picture: the edges around the example, and the columns as bars."""

from typing import Any

import numpy as np
from markupsafe import Markup

from pipeline.reporting.charts import COLOURS, bar_parts, number, svg, text

_SIZE, _PANEL = 520, 420


def _places(found: dict[str, Any]) -> dict[tuple[str, Any], np.ndarray]:
    """The example in the middle, and each hop on a ring. A node lies near the one that it speaks to."""
    own = [node for node in zip(found["types"], found["ids"], strict=True) if not node[0].startswith("__")]
    depths, order = dict.fromkeys(own, 0), list[tuple[str, Any]]()
    for edge in sorted(found["edges"], key=lambda edge: edge["hop"]):
        src, dst = (edge["src_type"], edge["src"]), (edge["dst_type"], edge["dst"])
        for node, depth in ((dst, max(edge["hop"] - 1, 1)), (src, edge["hop"])):
            if node not in depths:
                depths[node] = depth
                order.insert(order.index(dst) + 1 if dst in order else len(order), node)
    places = {node: np.array([90.0 * (at - (len(own) - 1) / 2), 0]) for at, node in enumerate(own)}
    for at, node in enumerate(order):
        angle = 2 * np.pi * (at + 0.3) / len(order)
        radius = 210 * (depths[node] / max(depths.values())) ** 0.7
        places[node] = radius * np.array([np.cos(angle), np.sin(angle)])
    return {node: place + np.array([_SIZE / 2, _SIZE / 2 + 10]) for node, place in places.items()}


def draw_explanation(found: dict[str, Any]) -> str:
    places, own = _places(found), set(zip(found["types"], found["ids"], strict=True))
    title = f"{' and '.join(map(str, found['ids']))}: {number(found['prediction'])}"
    parts = [text(12, 22, title, "start", 90, 'font-size="15" font-weight="600"')]
    largest = max([abs(edge["effect"]) for edge in found["edges"]] + [1e-12])
    line = Markup('<path d="M{:.1f} {:.1f}L{:.1f} {:.1f}" stroke="{}" stroke-width="{:.1f}" opacity="0.75"/>')
    for edge in found["edges"]:
        ends = *places[edge["src_type"], edge["src"]], *places[edge["dst_type"], edge["dst"]]
        parts.append(line.format(*ends, COLOURS[edge["effect"] < 0], 0.7 + 7 * abs(edge["effect"]) / largest))
    dot = Markup('<circle cx="{:.1f}" cy="{:.1f}" r="{}" fill="{}" stroke="#24292f"/>')
    for node, (x, y) in places.items():
        parts.append(dot.format(x, y, *((10, "#24292f") if node in own else (7, "#fff"))))
        parts.append(
            text(x, y + 23, node[1], most=18, more='stroke="#fff" stroke-width="3" paint-order="stroke"')
        )
    parts.append(
        text(12, _SIZE + 8, "Blue raises the prediction's score, and orange lowers it.", "start", 90)
    )
    rows = [(f"{row['column']} ({row['of']})", row["effect"]) for row in found["columns"][:22]]
    parts += bar_parts(rows, _SIZE, 60, _PANEL) if rows else []
    return str(svg(parts, _SIZE + _PANEL * bool(rows), _SIZE + 20))
