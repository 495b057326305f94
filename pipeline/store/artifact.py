"""Immutable folders, named by a fingerprint and published by one rename, manifest last."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xxhash
from filelock import FileLock, Timeout

from pipeline.errors import UserError

FORMAT = 1
MANIFEST = "manifest.json"
_PARTIAL = ".partial"


def fingerprint(*parts: Any) -> str:
    """A name for whatever these inputs and settings produce in this format."""
    return hashlib.sha256(json.dumps([FORMAT, *parts], sort_keys=True).encode()).hexdigest()[:20]


def check_format(version: Any, what: object) -> None:
    if version != FORMAT:
        raise UserError(
            f"{what} has format version {version}, and this Graphmill reads {FORMAT}. Upgrade it."
        )


def checksum(path: Path) -> str:
    digest = xxhash.xxh3_64()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


@dataclass(frozen=True)
class Artifact:
    path: Path
    facts: dict[str, Any]

    @property
    def name(self) -> str:
        return self.path.name

    @classmethod
    def open(cls, path: Path) -> "Artifact":
        """Refuses a folder in which any file differs from the manifest."""
        remedy = f"Delete {path} and run again to rebuild it."
        try:
            manifest = json.loads((path / MANIFEST).read_bytes())
        except (OSError, ValueError) as error:
            raise UserError(f"{path / MANIFEST} is missing or damaged. {remedy}") from error
        check_format(manifest.get("format"), path)
        if manifest.pop("checksum", None) != fingerprint(manifest):
            raise UserError(f"{path / MANIFEST} was changed after it was written. {remedy}")
        for name, (size, changed, digest) in manifest["files"].items():
            file = path / name
            status = file.stat() if file.exists() else None
            if status is None or status.st_size != size:
                raise UserError(f"{file} is missing or has the wrong size. {remedy}")
            # No write can leave ctime as it was, so an untouched file needn't be read.
            if status.st_ctime_ns != changed and checksum(file) != digest:
                raise UserError(f"{file} was changed after it was written. {remedy}")
        return cls(path, manifest["facts"])


def lock_for(path: Path) -> FileLock:
    """The lock on building `path`. The system frees it if its holder dies."""
    folder = path.parent / ".locks"
    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder / path.name)


def publish(path: Path, build: Callable[[Path], dict[str, Any]]) -> Artifact:
    """The artifact at `path`, built first if need be.

    `build` fills a folder and returns the facts for the manifest. Whatever it leaves under
    `scratch/` is deleted.
    """
    if path.exists():
        return Artifact.open(path)
    with lock_for(path):
        if path.exists():
            return Artifact.open(path)
        partial = path.with_name(path.name + _PARTIAL)
        shutil.rmtree(partial, ignore_errors=True)
        try:
            (partial / "scratch").mkdir(parents=True)
            facts = build(partial)
            shutil.rmtree(partial / "scratch")
            _seal(partial, facts)
            partial.rename(path)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return Artifact.open(path)


def sweep(workdir: Path, kinds: tuple[str, ...]) -> None:
    """Delete what killed runs left half built."""
    for partial in [path for kind in kinds for path in (workdir / kind).glob(f"*{_PARTIAL}")]:
        with suppress(Timeout), lock_for(partial.with_suffix("")).acquire(timeout=0):
            shutil.rmtree(partial, ignore_errors=True)


def flush(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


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
