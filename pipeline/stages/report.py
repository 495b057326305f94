"""The report of a model version: a file in the workdir, and `report.html` in its MLflow run."""

from pipeline.job import Job
from pipeline.models.saved import SavedModel
from pipeline.reporting.page import render
from pipeline.store.files import commit, committed
from pipeline.store.graph_store import Store
from pipeline.store.remote import shown
from pipeline.tracking.client import connect, patiently


def write_report(job: Job, store: Store, saved: SavedModel, number: int) -> None:
    """Once for each version, and again when it has faced the gate."""
    config, record, outcome = job.config, saved.record, job.result.get("retrain", {})
    path = config.root / "reports" / f"{config.name}-{number}-{saved.name[:8]}.html"
    if outcome or committed(path) is None:
        spec, options, graph = saved.card.spec, saved.card.spec.options, job.result["graph"]
        about = (
            f"{options.kind}, {options.layers} layers of {options.hidden}, at {spec.level} level. "
            f"{graph['nodes']:,} nodes and {graph['edges']:,} edges, snapshot {graph['snapshot']}."
        )
        stages = [
            (name, round(seconds, 1), round(job.peaks[name] / 1e9, 2))
            for name, seconds in job.result["seconds"].items()
        ]
        sizes = store.artifact.facts["partition_sizes"]
        page = render(f"{config.name}, version {number}", about, spec.level, record, sizes, stages, outcome)
        with connect(config) as client:

            def log() -> None:
                client.log_text(
                    client.get_model_version(config.name, str(number)).run_id, page, "report.html"
                )

            patiently(client, config.cluster.timeout.total_seconds(), log)
        commit(path, page.encode())
    job.result["report"] = shown(path.resolve())
