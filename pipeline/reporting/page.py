"""The report: one HTML file that loads nothing."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup

from pipeline.reporting.charts import bars, joined, number, plot

Card = tuple[str, Markup]
_PAGE = Markup(Path(__file__).with_name("page.html").read_text())


def _table(header: Sequence[object], rows: Iterable[Sequence[object]], shades: Any = None) -> Markup:
    cell, lines = Markup('<td style="background:rgba(31,111,235,{:.2f})">{}</td>'), []
    for at, row in enumerate(rows):
        cells = (
            cell.format(0 if shades is None else shades[at][place], number(value))
            for place, value in enumerate(row)
        )
        lines.append(Markup("<tr>{}</tr>").format(joined(cells)))
    head = joined(Markup("<th>{}</th>").format(name) for name in header)
    return Markup("<table><tr>{}</tr>{}</table>").format(head, joined(lines))


def _learning(record: dict[str, Any]) -> Iterator[Card]:
    metrics = record["metrics"]
    epochs = record["history"]["epochs"]
    metric = record["history"]["options"]["metric"]
    names = dict.fromkeys(name for values in metrics.values() for name in values)
    yield (
        "Metrics",
        _table(
            ["", *metrics], ([name, *(values.get(name) for values in metrics.values())] for name in names)
        ),
    )

    def curve(name: str) -> list[tuple[int, float]]:
        return [(at, epoch[name]) for at, epoch in enumerate(epochs, 1) if name in epoch]

    kept = f"epoch (the weights of {record['history']['best'] + 1} were kept)"
    yield "Loss", plot({"training": curve("train_loss"), "validation": curve("val_loss")}, kept, "loss")
    if metric != "loss":
        yield f"Validation {metric}", plot({metric: curve(f"val_{metric}")}, "epoch", metric)


def _errors(found: dict[str, Any], level: str) -> Iterator[Card]:
    rows = f"{found['split']} rows"
    if confusion := found.get("confusion"):
        names, counts = confusion["names"], np.array(confusion["counts"])
        shades = np.pad(0.6 * counts / counts.sum(axis=1, keepdims=True).clip(min=1), ((0, 0), (1, 0)))
        lines = ([name, *row] for name, row in zip(names, counts.tolist(), strict=True))
        yield f"Confusion, {rows}", _table(["true \\ predicted", *names], lines, shades)
    yield (
        f"Precision and recall, {rows}",
        plot({"": found.get("precision_recall", [])}, "recall", "precision"),
    )
    yield (
        f"Residuals, {rows}",
        plot({"": found.get("residuals", [])}, "predicted", "true less predicted", dots=True),
    )
    groups = [
        (f"{low}" + f" to {high}" * (high > low) + f" (n = {count:,})", value)
        for low, high, count, value in found["by_degree"]
    ]
    yield f"{found['metric']} by {'size' if level == 'graph' else 'degree'}, {rows}", bars(groups)
    yield "Map of the embeddings", plot(found["map"], "first principal component", "second", dots=True)
    ends = ["id"] if level in ("node", "graph") else ["src", "dst"]
    # Ids and labels as they were typed, with no grouping of digits.
    worst = ([value if isinstance(value, float) else str(value) for value in row] for row in found["worst"])
    yield f"Largest errors, {rows}", _table([*ends, "true", "predicted"], worst)


def _data(record: dict[str, Any], sizes: dict[str, list[int]]) -> Iterator[Card]:
    profile = record["profile"]
    yield "Data", _table(["", "count"], profile["counts"].items())
    degrees = {
        name: list(enumerate(values.get("quantiles", [])))
        for name, values in list(profile["degrees"].items())[:8]
    }
    yield "Degrees", plot(degrees, "percentile of nodes", "incoming edges")
    rows = list(zip(range(32), *sizes.values(), strict=False))
    yield "Partitions", _table(["", *(name.replace("_", " ") for name in sizes)], rows)


def _retraining(outcome: dict[str, Any]) -> Iterator[Card]:
    if gate := outcome.get("gate"):
        verdict = (
            "Promoted."
            if outcome["status"] == "promoted"
            else f"Version {outcome['previous']} stays champion."
        )
        scores = [(name, gate[name]) for name in ("champion", "challenger") if gate.get(name) is not None]
        yield (
            "Against the champion",
            Markup("<p><b>{}</b> {}</p>").format(verdict, gate["reason"]) + bars(scores),
        )
    drift = outcome.get("drift", {})
    moved = [
        (f"{'degree of ' * (group == 'degrees')}{name}", value)
        for group in drift
        for name, value in drift[group].items()
    ]
    yield "Drift, from 0 to 1", bars(sorted(moved, key=lambda row: -row[1])[:15], 0.5)


def render(
    title: str,
    about: str,
    level: str,
    record: dict[str, Any],
    sizes: dict[str, list[int]],
    stages: list[tuple],
    outcome: dict[str, Any],
) -> str:
    cards = [
        *_retraining(outcome),
        *_learning(record),
        *(_errors(record["diagnostics"], level) if record.get("diagnostics") else ()),
        *_data(record, sizes),
        ("Time and memory", _table(["stage", "seconds", "peak GB so far"], stages)),
    ]
    section = Markup("<section><h2>{}</h2>{}</section>")
    return str(
        _PAGE.format(
            title=title, about=about, cards=joined(section.format(*card) for card in cards if card[1])
        )
    )
