"""Single files in a workdir: locks, checksums, and the few that are replaced, such as checkpoints."""

import os
import uuid
from contextlib import AbstractContextManager
from pathlib import Path

import xxhash
from filelock import FileLock, Timeout

from pipeline.errors import RunError
from pipeline.store.remote import Remote


def checksum(path: Path) -> str:
    digest = xxhash.xxh3_64()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def flush(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


def lock_for(path: Path) -> FileLock:
    """The lock on building `path`. The system frees it if its holder dies."""
    folder = path.parent / ".locks"
    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder / path.name)


def only_one(path: Path, what: str) -> AbstractContextManager[object]:
    """That lock, taken now or refused."""
    try:
        return lock_for(path).acquire(timeout=0)
    except Timeout:
        raise RunError(f"Another {what} is running in this workdir.") from None


def write_whole(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    fresh = path.with_name(f"{path.name}.{uuid.uuid4().hex}.new")
    try:
        fresh.write_bytes(data)
        flush(fresh)
        fresh.replace(path)
    finally:
        fresh.unlink(missing_ok=True)


def commit(path: Path, data: bytes) -> None:
    """For every host. Readers get the old content or the new."""
    if remote := Remote.of(path):
        remote.fs.pipe_file(remote.url_of(path), data)
    else:
        write_whole(path, data)


def committed(path: Path) -> bytes | None:
    if remote := Remote.of(path):
        return remote.read(remote.url_of(path))
    return path.read_bytes() if path.exists() else None


def discard(path: Path) -> None:
    if remote := Remote.of(path):
        remote.remove(remote.url_of(path))
    path.unlink(missing_ok=True)
