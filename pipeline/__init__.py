"""Graphmill: tables in, a tracked graph neural network and scored tables out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pipeline.errors import RunError, UserError

if TYPE_CHECKING:
    from pipeline.api import ingest, partition, predict, retrain, run, train
    from pipeline.config.load import load_config
    from pipeline.inspection import inspect
    from pipeline.onboarding.demo import demo
    from pipeline.onboarding.importing import import_graph
    from pipeline.onboarding.initial import init
    from pipeline.opened import open_graph

# Imported on first use, so that `graphmill --help` and the ranks load only what they need.
_MODULES = {
    **dict.fromkeys(("ingest", "partition", "train", "predict", "run", "retrain"), "api"),
    "load_config": "config.load",
    "demo": "onboarding.demo",
    "import_graph": "onboarding.importing",
    "init": "onboarding.initial",
    "inspect": "inspection",
    "open_graph": "opened",
}
__all__ = [
    "RunError", "UserError", "demo", "import_graph", "ingest", "init", "inspect", "load_config", "open_graph",
    "partition", "predict", "retrain", "run", "train",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'pipeline' has no attribute {name!r}")
    return getattr(import_module(f"pipeline.{_MODULES[name]}"), name)
