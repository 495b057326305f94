"""The search: trials on one store, judged on validation rows alone, and kept so that it can resume."""

import json
import logging
import queue
import threading
from dataclasses import replace
from typing import Any

import numpy as np
import optuna
from mlflow import MlflowClient
from optuna.distributions import distribution_to_json, json_to_distribution
from optuna.trial import FrozenTrial, TrialState

from gnn.options import LOWER_IS_BETTER
from pipeline import progress
from pipeline.config.job import Config
from pipeline.config.load import with_settings
from pipeline.errors import UserError
from pipeline.job import Job
from pipeline.launch.ranks import Launcher
from pipeline.launch.seats import choose_seats, every_seat
from pipeline.models.fitting import FailedFitError, Fit
from pipeline.models.specs import describe_model
from pipeline.stages.dataset import prepare
from pipeline.stages.train import job_name
from pipeline.store.artifact import fingerprint
from pipeline.store.files import commit, committed, lock_for
from pipeline.store.graph_store import Store
from pipeline.tracking.client import connect
from pipeline.tracking.runs import Run, start_run
from pipeline.tuning.space import suggest_settings, usual_space

log = logging.getLogger("graphmill")
_SMOOTHED = 5  # epochs. The single best one is mostly luck.


def _launchers(job: Job, graph_bytes: int) -> list[Launcher]:
    """One for each trial that can run at once."""
    config, launcher = job.config, job.launcher
    if job.cluster is None or (config.train.ranks or 1) > 1:
        return [launcher]
    workers = job.cluster.workers()
    if choose_seats(workers, config.train, graph_bytes, config.cluster.sharded)[1]:
        return [launcher]
    return [replace(launcher, seat=seat) for seat in every_seat(workers, config.train)]


def _stored(trial: FrozenTrial) -> dict[str, Any]:
    return {
        "state": trial.state.name,
        "value": trial.value,
        "params": trial.params,
        "distributions": {key: distribution_to_json(value) for key, value in trial.distributions.items()},
        "user_attrs": trial.user_attrs,
        "intermediate_values": list(trial.intermediate_values.items()),
    }


def _restored(values: dict[str, Any]) -> FrozenTrial:
    changes: dict[str, Any] = {
        "state": TrialState[values["state"]],
        "distributions": {key: json_to_distribution(value) for key, value in values["distributions"].items()},
        "intermediate_values": dict(values["intermediate_values"]),
    }
    return optuna.trial.create_trial(**values | changes)


class _Search:
    def __init__(self, job: Job, store: Store, client: MlflowClient) -> None:
        self.job, self.store, self.client, config = job, store, client, job.config
        dataset, view = prepare(config, store, job.workers)
        splits = dataset.artifact.facts["splits"]
        objective = describe_model(config, dataset, view).spec.objective
        if not splits["val"]:
            raise UserError("`tune` chooses on validation rows, and task.split leaves none.")
        self.metric = config.train.metric or objective.default_metric
        self.sign = -1 if self.metric in LOWER_IS_BETTER else 1
        self.space = config.tune.space or usual_space(config, splits["train"])
        self.path = config.root / "studies" / f"{fingerprint(job_name(config, store), repr(self.space))}.json"
        self._lock, self._free = threading.Lock(), queue.SimpleQueue[Launcher]()
        for launcher in _launchers(job, view.nbytes):
            self._free.put(launcher)
        self._preparing = threading.Lock()  # Numba's fallback thread pool takes one caller at a time

    def _score(self, epochs: list[dict[str, float]]) -> float:
        values = sorted(
            self.sign * epoch.get(f"val_{self.metric}", -self.sign * epoch["val_loss"]) for epoch in epochs
        )
        return self.sign * float(np.mean(values[-_SMOOTHED:]))

    def _fit(self, config: Config, trial: optuna.Trial, epochs: list[dict[str, float]]) -> None:
        with self._preparing:
            dataset, view = prepare(config, self.store, self.job.workers)
            card = describe_model(config, dataset, view)

        def on_event(event: dict[str, Any]) -> None:
            if "epoch" in event and event["number"] > len(epochs):
                epochs.append(event["epoch"])
                trial.report(self._score(epochs), len(epochs))
                if trial.should_prune():
                    raise optuna.TrialPruned

        launcher = self._free.get()
        try:
            fit = Fit(card, dataset, view, config.sampler, config.train, None, launcher.code)
            launcher.run(fit, config.root, on_event, view.nbytes)
        finally:
            self._free.put(launcher)

    def _objective(self, trial: optuna.Trial) -> float:
        # The first trial is the config as it is.
        settings = suggest_settings(trial, self.space) if trial.number else {}
        trial.set_user_attr("settings", settings)
        config = with_settings(self.job.config, settings)
        tags = {"mlflow.parentRunId": self.parent, "mlflow.runName": f"trial {trial.number}"}
        run, status = Run(self.client, start_run(self.client, config, tags)), "FAILED"
        try:
            self._fit(config, trial, run.epochs)
            status = "FINISHED"
        except optuna.TrialPruned:
            status = "KILLED"
            raise
        finally:
            run.flush({"tune": {"score": self._score(run.epochs)}} if run.epochs else None)
            self.client.set_terminated(run.id, status)
        return self._score(run.epochs)

    def _save(self, study: optuna.Study) -> list[FrozenTrial]:
        with self._lock:
            finished = [trial for trial in study.get_trials(deepcopy=False) if trial.state.is_finished()]
            commit(
                self.path, json.dumps({"run": self.parent, "trials": list(map(_stored, finished))}).encode()
            )
        return finished

    def run(self) -> dict[str, Any]:
        config, kept = self.job.config, json.loads(committed(self.path) or b'{"trials": []}')
        self.parent = kept.get("run") or start_run(self.client, config, {"mlflow.runName": "tune"})
        study = optuna.create_study(
            direction="maximize" if self.sign > 0 else "minimize",
            sampler=optuna.samplers.TPESampler(seed=(config.train.seed + len(kept["trials"])) % 2**32),
            # Settings that learn slowly often end best, so only the worst quarter is stopped.
            pruner=optuna.pruners.PercentilePruner(
                75, n_warmup_steps=min(config.train.patience, config.train.epochs // 4)
            ),
        )
        study.add_trials(map(_restored, kept["trials"]))
        self._save(study)
        with progress.bar("Trials") as update:

            def after(study: optuna.Study, trial: FrozenTrial) -> None:
                update(len(self._save(study)), config.tune.trials)
                outcome = (
                    f"{self.metric} {trial.value:.4g}"
                    if trial.state == TrialState.COMPLETE
                    else trial.state.name.lower()
                )
                log.info(f"Trial {trial.number}: {outcome}")

            left = max(config.tune.trials - len(study.trials), 0)
            study.optimize(
                self._objective, left, n_jobs=self._free.qsize(), catch=[FailedFitError], callbacks=[after]
            )
        if not study.get_trials(states=[TrialState.COMPLETE]):
            raise FailedFitError("Every trial diverged. Lower train.lr in tune.space.")
        result = {
            "metric": self.metric,
            "best": study.best_value,
            "as_configured": study.trials[0].value,
            "settings": study.best_trial.user_attrs["settings"],
            "trials": len(study.trials),
            "pruned": len(study.get_trials(states=[TrialState.PRUNED])),
            "run_id": self.parent,
        }
        self.client.log_dict(self.parent, result, "best.json")
        self.client.log_metric(self.parent, "tune_score", study.best_value)
        self.client.set_terminated(self.parent)
        return result


def search(job: Job) -> None:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    store = job.partition()
    with job.stage("tune"), connect(job.config) as client:
        prepared = _Search(job, store, client)
        with lock_for(prepared.path):
            job.result["tune"] = prepared.run()
