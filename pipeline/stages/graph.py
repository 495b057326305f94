"""The ingest and partition stages."""

import logging
from functools import partial

from pipeline.config.job import Config
from pipeline.ingestion.build import build_ingest
from pipeline.ingestion.plan import make_plan
from pipeline.partitioning.build import build_store
from pipeline.store.artifact import fingerprint, publish
from pipeline.store.graph_store import Store
from pipeline.store.ingested import Ingested
from pipeline.workers import Workers

log = logging.getLogger("graphmill")


def ingest(config: Config, workers: Workers, labelled: bool = True) -> Ingested:
    """Without `labelled` the label and split columns needn't exist, though a labelled ingest is reused."""

    def locate(labelled: bool):
        plan = make_plan(config, labelled)
        return plan, config.root / "ingested" / fingerprint([source.describe() for source in (*plan.nodes, *plan.edges)])

    plan, path = locate(True)
    if not labelled and not path.exists():
        plan, path = locate(False)
    graph = Ingested(publish(path, partial(build_ingest, plan, workers)))
    facts = graph.artifact.facts
    if facts["set_aside"]:
        log.warning(f"{facts['set_aside']:,} bad rows were set aside in {path / 'set_aside'}")
    if facts["added_nodes"]:
        log.warning(f"{facts['added_nodes']:,} nodes that only edges name were added, with missing features")
    return graph


def partition(config: Config, graph: Ingested, workers: Workers) -> Store:
    settings = config.graph.partitions, config.graph.partitioner, config.task.split, config.task.split_seed
    path = config.root / "stores" / fingerprint(graph.artifact.name, settings)
    return Store(publish(path, partial(build_store, graph, config, workers)))
