"""The program of one rank among several. Its job arrives on a socket that only its parent holds."""

import os
import sys
import threading
from multiprocessing.connection import Connection


def _exit_with_parent() -> None:
    """The pipe closes however the parent ends, SIGKILL included."""
    os.read(0, 1)
    os._exit(1)


def main() -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    # Only now, so that a parent killed during these slow imports is noticed too.
    import torch
    from torch import distributed

    from gnn.distributed import Ranks
    from pipeline.errors import RunError, UserError

    parent = Connection(int(sys.argv[1]))
    job, rank, size, device_type, rendezvous = parent.recv()
    device = torch.device("cuda", rank) if device_type == "cuda" else torch.device("cpu")
    if device_type == "cuda":
        torch.cuda.set_device(device)
    # Meeting through a file opens no port.
    store = distributed.FileStore(str(rendezvous), size)
    distributed.init_process_group(
        "nccl" if device_type == "cuda" else "gloo", store=store, rank=rank, world_size=size
    )
    try:
        job(Ranks(rank, size, device), parent.send if rank == 0 else lambda event: None)
        sys.stdout.flush()
        parent.send(None)
    except (UserError, RunError, OSError) as error:
        parent.send(error)
    # The parent ends all ranks at once. One that left first could fail another's last collective, and
    # tearing down torch's and DGL's threads sometimes aborts.
    threading.Event().wait()


if __name__ == "__main__":
    main()
