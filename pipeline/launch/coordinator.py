"""Running a whole command on a cluster, so that the machine that submits it needs no data."""

import logging
import os
import pickle
from collections.abc import Callable
from functools import partial
from typing import Any

from pipeline import progress
from pipeline.config.job import Config
from pipeline.errors import RunError
from pipeline.launch.child import Parent
from pipeline.launch.children import Children, LostError
from pipeline.launch.cluster import Cluster, reach
from pipeline.launch.hosting import Child
from pipeline.launch.seats import check_room

Work = Callable[[Config, Cluster], Any]
log = logging.getLogger("graphmill")
_RESTARTS = 3
_GRACE_SECONDS = 10


def _coordinate(work: Work, config: Config, lost: set[str], parent: Parent) -> Any:
    parent.relay_log()
    with progress.relayed(partial(parent.send, "bar")), reach(config.cluster, parent.host) as cluster:
        cluster.lost |= lost
        return work(config, cluster)


def coordinate(work: Work, config: Config, needs_ranks: bool) -> Any:
    """In a child of the worker with the most memory, and of another if that one is lost."""
    if not config.tracking.uri and (uri := os.environ.get("MLFLOW_TRACKING_URI")):
        config = config.model_copy(update={"tracking": config.tracking.model_copy(update={"uri": uri})})
    with reach(config.cluster) as cluster:
        while True:
            workers = cluster.workers()
            if needs_ranks and not cluster.lost:
                check_room(workers, config.train)
            # The last of equals, since ranks fill the workers from the first.
            worker = max(reversed(workers), key=lambda worker: worker.memory).address
            child = Child(
                pickle.dumps(partial(_coordinate, work, config, cluster.lost)), {}, grace=_GRACE_SECONDS
            )
            log.info(f"Coordinating on {worker}")
            try:
                with Children(cluster.client, cluster.timeout) as children, progress.receiving() as show:
                    children.start("The coordinator", child, worker)
                    for kind, value in children.messages():
                        if kind == "done":
                            return value
                        (log.log if kind == "log" else show)(*value)
            except LostError as error:
                if len(cluster.lost) == _RESTARTS or not error.worker:
                    raise RunError(f"{error} Run again to resume.") from None
                cluster.lost.add(error.worker)
                log.warning(f"{error} Going on from the last finished stage.")
