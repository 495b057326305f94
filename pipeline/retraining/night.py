"""One retraining. All its state is in the registry and the workdir, so a killed one simply runs again."""

import logging
from typing import Any

from mlflow import MlflowClient

from pipeline.errors import UserError
from pipeline.features.dataset import Dataset
from pipeline.features.matrices import View
from pipeline.job import Job
from pipeline.models.publishing import read_marker
from pipeline.models.saved import SavedModel
from pipeline.reporting.distributions import distance
from pipeline.retraining.gate import judge
from pipeline.retraining.profile import DRIFTED, Profile, breakages, drift, profile_data
from pipeline.retraining.retention import prune
from pipeline.stages.dataset import prepare
from pipeline.stages.predict import check_outputs, outputs_of, predict
from pipeline.stages.registered import open_version, registered_model
from pipeline.stages.report import write_report
from pipeline.stages.train import job_name, train
from pipeline.store.artifact import fingerprint
from pipeline.store.current import current, point
from pipeline.store.files import only_one
from pipeline.store.graph_store import Store
from pipeline.tracking import registry
from pipeline.tracking.client import connect

log = logging.getLogger("graphmill")


class _Night:
    def __init__(self, job: Job, client: MlflowClient, store: Store) -> None:
        self.job, self.client, self.store, self.name = job, client, store, job.config.name

    def _open(self, number: int | str) -> SavedModel:
        return open_version(
            self.client, self.job.config, self.client.get_model_version(self.name, str(number))
        )

    def _check_feed(self, profile: Profile) -> None:
        """Against the last data that was trained on."""
        [newest] = registry.versions_with(self.client, self.name, most=1)
        before = open_version(self.client, self.job.config, newest).record["profile"]
        if broken := list(breakages(before, profile, self.job.config.retrain.max_loss)):
            raise UserError(
                f"The feed looks broken: {'; '.join(broken)}. Nothing was replaced.\n"
                "If the change is real, run once with retrain.max_loss=1."
            )

    def _train(self, dataset: Dataset, view: View, parent: tuple[int, SavedModel] | None) -> int:
        with self.job.stage("train"):
            train(self.job, dataset, view, parent)
        return self.job.result["model"]["version"]

    def _challenge(self, number: int, tried: Any) -> dict[str, Any]:
        job, champion = self.job, self._open(number)
        dataset, view = prepare(job.config, self.store, job.workers)
        profile = profile_data(self.store, dataset)
        self._check_feed(profile)
        parent = (number, champion) if job.config.retrain.warm_start else None
        challenger = int(tried.version) if tried else self._train(dataset, view, parent)
        with job.stage("gate"):
            gate = judge(job, champion, self._open(challenger), dataset, view)
        status, version = "promoted" if gate.pop("passed") else "kept", str(challenger)
        self.client.set_model_version_tag(self.name, version, registry.REASON, gate["reason"][:2000])
        if status == "promoted":
            registry.promote(self.client, self.name, challenger)
        self.client.set_model_version_tag(
            self.name, version, registry.GATE, "passed" if status == "promoted" else "failed"
        )
        log.info(gate["reason"])
        if status == "kept":  # beside the champion, they would pass for its own
            job.result.pop("metrics", None)
        moved = drift(champion.record["profile"], profile)
        return {"status": status, "challenger": challenger, "previous": number, "gate": gate, "drift": moved}

    def decide(self) -> dict[str, Any]:
        job, number = self.job, registry.champion_of(self.client, self.name)
        if number is None:
            return {
                "status": "first",
                "challenger": self._train(*prepare(job.config, self.store, job.workers), None),
            }
        tried = registry.versions_with(self.client, self.name, registry.JOB, job_name(job.config, self.store))
        if any(registry.GATE in version.tags or int(version.version) == number for version in tried):
            return {"status": "unchanged"}
        return self._challenge(number, tried[0] if tried else None)

    def publish(self, outcome: dict[str, Any]) -> None:
        job = self.job
        before = read_marker(next(iter(outputs_of(job.config).values()))) or {}
        now = predict(job, self.store, registered_model(job))
        point(current(job.config.root, self.name), self.store.artifact)
        if "drift" in outcome:
            self._record_drift(outcome, before, now)
        if number := outcome.get("challenger"):
            write_report(job, self.store, self._open(number), number)

    def _record_drift(self, outcome: dict[str, Any], before: dict[str, Any], now: dict[str, Any]) -> None:
        if before.get("distribution") and now.get("distribution"):
            outcome["drift"]["predictions"] = {
                "prediction": distance(before["distribution"], now["distribution"])
            }
        distances = {name: value for group in outcome["drift"].values() for name, value in group.items()}
        if moved := [f"{name} ({value:.2f})" for name, value in distances.items() if value > DRIFTED]:
            log.warning(f"Drift in {', '.join(moved[:10])}")
        run_id = self.client.get_model_version(self.name, str(outcome["challenger"])).run_id
        self.client.log_dict(run_id, outcome, "retrain.json")
        self.client.log_metric(run_id, "largest_drift", max(distances.values(), default=0))


def _stores_of_aliases(client: MlflowClient) -> set[str]:
    """Of every registered model, since several configs may share a workdir."""
    stores, token = set(), None
    while True:
        page = client.search_registered_models(page_token=token)
        for name in (model.name for model in page):
            for number in client.get_registered_model(name).aliases.values():
                stores.add(
                    client.get_model_version(name, str(number))
                    .tags.get(registry.STORE, "")
                    .rpartition("/")[2]
                )
        if not (token := page.token):
            return stores


def retrain(job: Job) -> None:
    config = job.config
    if config.graph.keep_rows is None:
        job.config = config.model_copy(update={"graph": config.graph.model_copy(update={"keep_rows": True})})
    lock = only_one(config.root / f"retrain-{fingerprint(config.name)}", f"`retrain` of {config.name}")
    with lock, connect(config) as client:
        night = _Night(job, client, job.partition())
        check_outputs(job.config, night.store)
        outcome = job.result["retrain"] = night.decide()
        night.publish(outcome)
        protected = _stores_of_aliases(client) | {night.store.artifact.name}
        outcome["pruned"] = prune(config.root, config.name, config.retrain.keep, protected)
