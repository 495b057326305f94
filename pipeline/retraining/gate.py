"""The gate: champion and challenger on the same validation rows, which neither was trained on."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnn.options import LOWER_IS_BETTER
from gnn.tasks.objectives import Regression, evaluate, lead
from pipeline.errors import UserError
from pipeline.features.dataset import Dataset
from pipeline.features.matrices import View
from pipeline.job import Job
from pipeline.models.fitting import split_examples
from pipeline.models.saved import SavedModel
from pipeline.models.scoring import exact_source
from pipeline.models.seen import never_seen
from pipeline.models.warm import origins
from pipeline.stages.measure import judged
from pipeline.stages.predict import check_task

_NEVER = -30.0  # the logit of a class that a model doesn't know


def _restated(outputs: Tensor, champion: SavedModel, challenger: SavedModel) -> Tensor:
    """The champion's outputs, in the challenger's classes or on its scale."""
    old, new = champion.card, challenger.card
    if isinstance(new.spec.objective, Regression):
        return new.spec.objective.encode(torch.from_numpy(old.spec.objective.decode(outputs)[0]))[:, None]
    if old.encoding.labels is None or new.encoding.labels is None:
        return outputs
    outputs = outputs.log_softmax(dim=1) if new.spec.objective.kind == "classification" else outputs
    places = origins(old.encoding.labels.names, new.encoding.labels.names)
    return torch.cat([outputs, torch.full((len(outputs), 1), _NEVER)], dim=1)[:, places]


def _champions_view(job: Job, champion: SavedModel, challenger: SavedModel, view: View) -> View:
    check_task(job.config, champion)
    old, new = champion.card.spec, challenger.card.spec
    if (old.objective.kind, old.recall is None) != (new.objective.kind, new.recall is None):
        raise UserError("It has another objective, or treats time in another way.")
    return champion.view(view.store, job.workers, subgraph=view.subgraph)


def judge(
    job: Job, champion: SavedModel, challenger: SavedModel, dataset: Dataset, view: View
) -> dict[str, Any]:
    """`passed`, the `reason`, and the figures behind it."""
    config, objective, keys = job.config, challenger.card.spec.objective, dataset.array("val", "keys")
    try:
        views = _champions_view(job, champion, challenger, view), view
    except UserError as error:
        return {"passed": False, "reason": f"The champion cannot be compared. {error}"}
    assert keys is not None
    rows = np.flatnonzero(never_seen(champion.folder, keys) & never_seen(challenger.folder, keys))
    if not len(rows):
        return {"passed": False, "reason": "There is no validation row that neither model was trained on."}
    (old, *_), (new, labels, _) = (
        judged(
            *exact_source(saved, its_view, config.predict.embeddings, job.launcher),
            split_examples(saved.card.spec, dataset, its_view, "val").take(rows),
            view.store,
        )
        for saved, its_view in zip((champion, challenger), views, strict=True)
    )
    before, after = (
        evaluate(objective, outputs, labels) for outputs in (_restated(old, champion, challenger), new)
    )
    wanted = config.retrain.metric or config.train.metric or objective.default_metric
    metric = wanted if wanted in after else "loss"  # with one class among the rows, some are undefined
    sign = -1 if metric in LOWER_IS_BETTER else 1
    # A champion whose outputs are no longer finite has no score, and loses.
    is_sound = np.isfinite(before["loss"])
    gain = sign * (after[metric] - before[metric]) if is_sound else np.inf
    skill, usual = lead(objective, new, labels)[metric], champion.record["lead"].get(metric, 0)
    figures = {
        "metric": metric,
        "rows": len(rows),
        "champion": before[metric] if is_sound else None,
        "challenger": after[metric],
    }
    theirs = before.get(metric, np.nan)
    said = f"{metric} is {after[metric]:.4g} against the champion's {theirs:.4g}, on {len(rows):,} rows"
    if usual > 0 and skill < (1 - config.retrain.max_loss) * usual:
        reason = (
            f"The labels look broken: {said}. That leads a constant by {skill:.3g}, "
            f"and the champion led by {usual:.3g} when it was trained."
        )
        return figures | {"passed": False, "reason": reason}
    # On equal scores, the lower loss wins.
    is_better = gain > config.retrain.min_gain or (
        gain == config.retrain.min_gain and after["loss"] <= before["loss"]
    )
    return figures | {"passed": bool(is_better), "reason": f"The challenger's {said}."}
