"""A generated graph of customers who call each other, and which plan each is on."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from pipeline import api
from pipeline.errors import UserError
from pipeline.job import Result
from pipeline.tracking.client import local_uri

_CUSTOMERS, _CIRCLES, _CALLS = 6000, 240, 36_000
_PLANS = np.array(["business", "family", "prepaid", "student"])
_CONFIG = """\
# Which plan suits each customer? Their own columns hint at it, and whom they call says more.
name: demo
graph:
  nodes:
    path: customers.csv
    id: customer
    features: [age, monthly_spend, region, paperless, joined]
  edges: {path: calls.csv, src: caller, dst: callee, weight: calls, undirected: true}
  partitions: 4
task: {level: node, label: plan}
model: {kind: sage, hidden: 64}
train: {epochs: 30, patience: 8}
"""


def generate() -> dict[str, pa.Table]:
    rng = np.random.default_rng(0)
    circle = np.sort(rng.integers(_CIRCLES, size=_CUSTOMERS))
    plan = np.where(
        rng.random(_CUSTOMERS) < 0.9, rng.integers(4, size=_CIRCLES)[circle], rng.integers(4, size=_CUSTOMERS)
    )
    ids = np.char.add("C-", np.char.zfill(rng.permutation(_CUSTOMERS).astype(str), 5))
    age = (np.array([44, 41, 37, 29])[plan] + rng.normal(0, 11, _CUSTOMERS)).clip(18, 90).round()
    customers = {
        "customer": ids,
        "age": pa.array(age.astype(int), mask=rng.random(_CUSTOMERS) < 0.03),
        "monthly_spend": rng.lognormal(np.array([3.9, 3.7, 3.2, 3.3])[plan], 0.7).round(2),
        "region": np.array(["north", "east", "south", "west", "islands"])[
            (circle + (rng.random(_CUSTOMERS) < 0.3)) % 5
        ],
        "paperless": rng.random(_CUSTOMERS) < np.array([0.7, 0.5, 0.4, 0.7])[plan],
        "joined": np.datetime64("2019-01-01") + rng.integers(2000, size=_CUSTOMERS),
        "plan": pa.array(_PLANS[plan], mask=rng.random(_CUSTOMERS) < 0.3),  # the ones we want to know
    }
    activity = rng.lognormal(0, 0.7, _CUSTOMERS)
    caller = rng.choice(_CUSTOMERS, _CALLS, p=activity / activity.sum())
    first, last = np.searchsorted(circle, [circle[caller], circle[caller] + 1])
    callee = np.where(
        rng.random(_CALLS) < 0.75, rng.integers(first, last), rng.integers(_CUSTOMERS, size=_CALLS)
    )
    calls = pa.table({"caller": ids[caller], "callee": ids[callee], "calls": rng.geometric(0.4, _CALLS)})
    return {
        "customers.csv": pa.table(customers).sort_by("customer"),
        "calls.csv": calls.filter(caller != callee),
    }


def demo(folder: str | Path = "graphmill-demo") -> Result:
    """Write the tables and a config, run the whole job, and train a baseline that ignores the graph."""
    folder = Path(folder).absolute()
    config = folder / "demo.yaml"
    if not config.exists():
        if folder.exists() and any(folder.iterdir()):
            raise UserError(f"{folder} already holds other files. Name a new folder for the demo.")
        folder.mkdir(parents=True, exist_ok=True)
        config.write_text(_CONFIG)
    for name, table in generate().items():
        if not (folder / name).exists():
            pyarrow.csv.write_csv(table, folder / name)
    # Never the user's own MLflow server, even if the environment names one.
    local = f"tracking.uri={json.dumps(local_uri(folder / 'work'))}"
    result = api.run(config, local)
    baseline = api.train(config, local, "model.kind=mlp")
    return result | {"baseline": baseline["metrics"], "config": str(config)}
