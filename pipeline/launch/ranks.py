"""Running one job on every rank. A single rank runs in this process, and several as its children."""

import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import torch
from dask.system import CPU_COUNT

from gnn.distributed import Ranks
from gnn.options import TrainOptions
from pipeline.errors import RunError, UserError

Emit = Callable[[dict[str, Any]], None]
Job = Callable[[Ranks, Emit], None]


def device_type(options: TrainOptions) -> str:
    gpus = torch.cuda.device_count() if options.device != "cpu" and torch.cuda.is_available() else 0
    if options.device == "cuda" and not gpus:
        raise UserError(
            "train.device is cuda, and torch finds no GPU. Use train.device=cpu, or a CUDA build of torch."
        )
    if 0 < gpus < options.ranks:
        raise UserError(
            f"train.ranks is {options.ranks}, and there are {gpus} GPUs. Lower it, or use train.device=cpu."
        )
    return "cuda" if gpus else "cpu"


def _start(size: int, stack: ExitStack) -> tuple[Connection, subprocess.Popen[bytes]]:
    ours, theirs = Pipe()
    threads = str(max(1, CPU_COUNT // size))
    environment = {
        **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"), threads),
        # All ranks are on this machine, so nothing needs to listen beyond it.
        **dict.fromkeys(
            ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), "lo0" if sys.platform == "darwin" else "lo"
        ),
        **os.environ,
        "PYTHONSAFEPATH": "1",  # or a user's own pipeline.py would shadow ours
    }
    command = [sys.executable, "-m", "pipeline.launch.rank", str(theirs.fileno())]
    # A session of its own keeps Ctrl-C for the parent, which then ends the ranks itself.
    process = subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=2,
        env=environment,
        pass_fds=[theirs.fileno()],
        start_new_session=True,
    )
    stack.enter_context(ours)
    stack.enter_context(process)
    stack.callback(process.kill)
    theirs.close()
    return ours, process


def run_on_ranks(job: Job, options: TrainOptions, scratch: Path, on_event: Emit) -> None:
    """`on_event` gets what rank 0 emits. If any rank fails, all are ended."""
    device, size = device_type(options), options.ranks
    if size == 1:
        job(Ranks(0, 1, torch.device(device)), on_event)
        return
    with ExitStack() as stack:
        started = [_start(size, stack) for _ in range(size)]
        running = {connection: (rank, process) for rank, (connection, process) in enumerate(started)}
        for connection, (rank, _) in running.items():
            connection.send((job, rank, size, device, scratch / "rendezvous"))
        while running:
            for ready in wait(list(running)):
                assert isinstance(ready, Connection)
                try:
                    event = ready.recv()
                except (EOFError, ConnectionError):
                    rank, process = running[ready]
                    status = process.wait()
                    raise RunError(f"Rank {rank} ended with status {status}. Run again to resume.") from None
                if isinstance(event, Exception):
                    raise event
                if event is None:  # this rank is done
                    del running[ready]
                else:
                    on_event(event)
