"""What a rank's process does: meet the others, and run the job."""

import os
import socket
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import psutil

from pipeline.launch.child import Parent
from pipeline.launch.shipping import unpack
from pipeline.store.artifact import KINDS, find, sweep
from pipeline.store.remote import is_url, local_root

# Ranks wait for each other while one fetches its graph or writes a checkpoint. Freezing is noticed sooner.
_PATIENCE = timedelta(minutes=30)


def _interface(ip: str) -> str:
    cards = psutil.net_if_addrs().items()
    return next((name for name, addresses in cards if any(one.address == ip for one in addresses)), "lo")


@dataclass(frozen=True)
class Rank:
    job: bytes
    workdir: str
    number: int
    size: int
    gpu: int | None
    sharded: bool
    meeting: tuple[str, int] | None  # rank 0 opens it

    def _locate(self, name: str) -> Path:
        path = local_root(self.workdir) / name
        if is_url(self.workdir) and path.parent.name in KINDS:
            find(path)
        return path

    def __call__(self, parent: Parent) -> None:
        # Everything listens on the worker's own address or, on one machine, on loopback.
        ip, meeting, listening = parent.host.ip if parent.host else "127.0.0.1", self.meeting, None
        for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            os.environ.setdefault(variable, _interface(ip))
        if meeting is None:
            server = socket.create_server((ip, 0), family=socket.AF_INET6 if ":" in ip else socket.AF_INET)
            meeting, listening = (ip, server.getsockname()[1]), server.detach()
            parent.send("meeting", meeting)
        # Only now, so that all ranks go through these slow imports together.
        import torch
        from torch import distributed

        from gnn.distributed import Ranks

        device = torch.device("cpu") if self.gpu is None else torch.device("cuda", self.gpu)
        if self.gpu is not None:
            torch.cuda.set_device(device)
        store = distributed.TCPStore(
            *meeting,
            self.size,
            self.number == 0,
            _PATIENCE,
            wait_for_workers=False,
            master_listen_fd=listening,
        )
        backend = "gloo" if self.gpu is None else "nccl"
        distributed.init_process_group(
            backend, timeout=_PATIENCE, store=store, rank=self.number, world_size=self.size
        )
        if is_url(self.workdir):
            sweep(local_root(self.workdir))
        job, ranks = unpack(self.job, self._locate), Ranks(self.number, self.size, device, self.sharded)
        job(ranks, lambda event: parent.send("event", event) if self.number == 0 else None)
