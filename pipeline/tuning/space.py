"""Which settings are searched, and over what."""

import json
from typing import Any

from optuna import Trial

from gnn.options import AUTO
from pipeline.config.job import Config
from pipeline.config.operation import Span

Space = dict[str, Span | list[Any]]
_FEW_EXAMPLES = 5000


def usual_space(config: Config, examples: int) -> Space:
    model, is_small = config.model, examples <= _FEW_EXAMPLES
    space: Space = {
        "train.lr": Span(low=2e-3, high=3e-2, log=True) if is_small else Span(low=5e-4, high=1e-2, log=True),
        # Around the default, which falls with the number of examples.
        "train.weight_decay": Span(low=min(0.01 / examples, 1e-4), high=min(2 / examples, 1e-2), log=True),
        "model.dropout": Span(low=0.2, high=0.8) if is_small else Span(low=0.0, high=0.6),
        "model.hidden": [
            width for width in (32, 64, 128, 256) if model.kind != "gat" or not width % model.heads
        ]
        or [model.hidden],
    }
    if is_small:  # it gives up the fused input hop, which a large graph needs
        space["model.input_dropout"] = Span(low=0.0, high=0.8)
    if not config.sampler.given_fanouts:
        space["model.layers"] = [2, 3, 4] if config.task.level == "graph" else [1, 2, 3]
    if model.kind == AUTO and model.aggregator == "mean":
        space["model.kind"] = ["gcn", "sage", "gat", "gin"]
    return space


def suggest_settings(trial: Trial, space: Space) -> dict[str, Any]:
    settings = {}
    for key, values in space.items():
        if isinstance(values, list):  # as JSON, since a choice may be a list of fanouts
            settings[key] = json.loads(trial.suggest_categorical(key, list(map(json.dumps, values))))
        elif isinstance(values.low, int) and isinstance(values.high, int):
            settings[key] = trial.suggest_int(key, values.low, values.high, log=values.log)
        else:
            settings[key] = float(f"{trial.suggest_float(key, values.low, values.high, log=values.log):.3g}")
    return settings
