"""Graphmill: tables in, a tracked graph neural network and scored tables out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pipeline.errors import RunError, UserError

if TYPE_CHECKING:
    from pipeline.api import explain, ingest, partition, predict, retrain, run, train, tune
    from pipeline.config.load import load_config
    from pipeline.importing.convert import import_graph
    from pipeline.inspection import inspect
    from pipeline.onboarding.demo import demo
    from pipeline.onboarding.doctor import doctor
    from pipeline.onboarding.initial import init
    from pipeline.opened import open_graph
    from pipeline.retraining.exports import export_schedule
    from pipeline.retraining.schedule import schedule, schedule_history
    from pipeline.tracking.catalogue import compare_models, list_models, promote, rollback, show_model

# Imported on first use, so that `graphmill --help` and the ranks load only what they need.
_NAMES = {
    "api": ("explain", "ingest", "partition", "predict", "retrain", "run", "train", "tune"),
    "config.load": ("load_config",),
    "inspection": ("inspect",),
    "onboarding.demo": ("demo",),
    "onboarding.doctor": ("doctor",),
    "importing.convert": ("import_graph",),
    "onboarding.initial": ("init",),
    "opened": ("open_graph",),
    "retraining.exports": ("export_schedule",),
    "retraining.schedule": ("schedule", "schedule_history"),
    "tracking.catalogue": ("compare_models", "list_models", "promote", "rollback", "show_model"),
}
__all__ = [
    "RunError", "UserError", "compare_models", "demo", "doctor", "explain", "export_schedule",
    "import_graph", "ingest", "init", "inspect", "list_models", "load_config", "open_graph", "partition",
    "predict", "promote", "retrain", "rollback", "run", "schedule", "schedule_history", "show_model", "train",
    "tune",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    for module in (module for module, names in _NAMES.items() if name in names):
        return getattr(import_module(f"pipeline.{module}"), name)
    raise AttributeError(f"module 'pipeline' has no attribute {name!r}")
