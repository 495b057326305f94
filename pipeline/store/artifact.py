"""Immutable folders, named by a fingerprint and published by one rename, manifest last."""

import fcntl
import hashlib
import json
import os
import shutil
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import Timeout

from pipeline.errors import UserError
from pipeline.store import mirror
from pipeline.store.files import checksum, flush, lock_for, write_whole
from pipeline.store.mirror import MANIFEST, PARTIAL
from pipeline.store.remote import Remote, is_url, local_root

FORMAT = 1
KINDS = ("rows", "by_type", "ingested", "stores", "datasets", "features", "models", "metrics", "scores")


def fingerprint(*parts: Any) -> str:
    """A name for whatever these inputs and settings produce in this format."""
    return hashlib.sha256(json.dumps([FORMAT, *parts], sort_keys=True).encode()).hexdigest()[:20]


def check_format(version: Any, what: object) -> None:
    if version != FORMAT:
        raise UserError(
            f"{what} has format version {version}, and this Graphmill reads {FORMAT}. Upgrade it."
        )


class _InUse:
    """A shared lock, which keeps an artifact from being pruned for as long as this object lives."""

    def __init__(self, path: Path | None = None) -> None:
        if path:
            descriptor = os.open(path, os.O_RDONLY)
            weakref.finalize(self, os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_SH)


def _verify(path: Path, files: dict[str, list], remedy: str) -> None:
    """No write can leave ctime as it was, so a file that was found whole needn't be read again."""
    record, is_cached = path.parent / ".locks" / f"{path.name}.verified", Remote.of(path) is not None
    known = json.loads(record.read_bytes()) if record.exists() else {}
    verified = dict(known)
    for name, (size, changed, digest) in files.items():
        file = path / name
        status = file.stat() if file.exists() else None
        if status and is_cached and not status.st_size:
            continue
        if status is None or status.st_size != size:
            raise UserError(f"{file} is missing or has the wrong size. {remedy}")
        if status.st_ctime_ns != changed and known.get(name) != [status.st_ctime_ns, digest]:
            if checksum(file) != digest:
                raise UserError(f"{file} was changed after it was written. {remedy}")
            verified[name] = [status.st_ctime_ns, digest]
    if verified != known:
        with suppress(OSError):  # a store may be read-only
            write_whole(record, json.dumps(verified).encode())


@dataclass(frozen=True)
class Artifact:
    path: Path
    facts: dict[str, Any]
    content: str  # a name for its files. Partitioning twice gives stores of one name and different contents.
    _in_use: _InUse = field(compare=False, repr=False)

    @property
    def name(self) -> str:
        return self.path.name

    @classmethod
    def unsealed(cls, folder: Path, facts: dict[str, Any]) -> "Artifact":
        """For reading one that is still being built."""
        return cls(folder, json.loads(json.dumps(facts)), "", _InUse())

    @classmethod
    def open(cls, path: Path) -> "Artifact":
        """Refuses a folder in which any file differs from the manifest."""
        remedy = f"Delete {path} and run again to rebuild it."
        try:
            in_use, manifest = _InUse(path / MANIFEST), json.loads((path / MANIFEST).read_bytes())
        except (OSError, ValueError) as error:
            raise UserError(f"{path / MANIFEST} is missing or damaged. {remedy}") from error
        check_format(manifest.get("format"), path)
        if manifest.pop("checksum", None) != fingerprint(manifest):
            raise UserError(f"{path / MANIFEST} was changed after it was written. {remedy}")
        _verify(path, manifest["files"], remedy)
        digests = {name: digest for name, (*_, digest) in manifest["files"].items()}
        return cls(path, manifest["facts"], fingerprint(path.name, digests), in_use)


def find(path: Path) -> Artifact | None:
    if remote := Remote.of(path):
        with lock_for(path):
            mirror.attach(remote, path)
        if path.parent.name == "stores":
            mirror.lease(remote, path)
    return Artifact.open(path) if path.exists() else None


def locate(location: str) -> Path:
    """The local path of an artifact, from its path or URL."""
    if not is_url(location):
        return Path(location)
    workdir, kind, name = location.rstrip("/").rsplit("/", 2)
    return local_root(workdir) / kind / name


def publish(path: Path, build: Callable[[Path], dict[str, Any]]) -> Artifact:
    """The artifact at `path`, built first if need be.

    `build` fills a folder and returns the facts for the manifest. Whatever it leaves under
    `scratch/` is deleted.
    """
    if found := find(path):
        return found
    with lock_for(path):
        if path.exists():
            return Artifact.open(path)
        partial, remote = path.with_name(path.name + PARTIAL), Remote.of(path)
        shutil.rmtree(partial, ignore_errors=True)
        try:
            (partial / "scratch").mkdir(parents=True)
            facts = build(partial)
            shutil.rmtree(partial / "scratch")
            _seal(partial, facts)
            if remote is None or mirror.upload(remote, partial, path):
                partial.rename(path)
            else:
                mirror.attach(remote, path)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        if remote:
            remote.remove(remote.url_of(partial))
    return Artifact.open(path)


def sweep(workdir: Path) -> None:
    """Delete what killed runs left half built."""
    for partial in [path for kind in KINDS for path in (workdir / kind).glob(f"*{PARTIAL}")]:
        with suppress(Timeout), lock_for(partial.with_suffix("")).acquire(timeout=0):
            shutil.rmtree(partial, ignore_errors=True)
    if remote := Remote.of(workdir):
        mirror.forget_pruned(remote)


def _describe(file: Path) -> tuple[int, int, str]:
    flush(file)
    status = file.stat()
    return status.st_size, status.st_ctime_ns, checksum(file)


def _seal(folder: Path, facts: dict[str, Any]) -> None:
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    with ThreadPoolExecutor(8) as pool:
        described = dict(
            zip((str(file.relative_to(folder)) for file in files), pool.map(_describe, files), strict=True)
        )
    manifest = json.loads(json.dumps({"format": FORMAT, "facts": facts, "files": described}))
    (folder / MANIFEST).write_text(json.dumps(manifest | {"checksum": fingerprint(manifest)}, indent=1))
    flush(folder / MANIFEST)
