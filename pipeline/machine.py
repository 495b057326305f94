"""How much memory this machine offers."""

from pathlib import Path

import psutil


def machine_memory() -> int:
    """The smaller of the machine's memory and the container's limit.

    Dask knows it too, but takes 0.3 s to import.
    """
    files = Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")
    limits = [file.read_text().strip() for file in files if file.exists()]
    return min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit.isdigit())])


def free_memory() -> int:
    return min(machine_memory(), psutil.virtual_memory().available)


def spare_memory() -> int:
    """What a process may fill, and still leave the system room for mapped files."""
    return free_memory() // 2
