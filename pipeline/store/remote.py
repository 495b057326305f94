"""A workdir in object storage. Each host works in a local cache that mirrors it.

Files are stored under their checksums, so artifacts share those that they have in common. An artifact
exists once its manifest does, and of two builders only one can create that.
"""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pipeline.errors import UserError

CACHE = "GRAPHMILL_CACHE"
_ORIGIN = ".origin"


def is_url(location: str) -> bool:
    return "://" in location


def local_root(workdir: str) -> Path:
    """The workdir itself or, for a URL, this host's cache of it."""
    if not is_url(workdir):
        return Path(workdir)
    url, caches = workdir.rstrip("/"), os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    root = Path(os.environ.get(CACHE) or Path(caches, "graphmill")).absolute()
    root /= hashlib.sha256(url.encode()).hexdigest()[:16]
    if not (root / _ORIGIN).is_symlink():
        root.mkdir(0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError):
            (root / _ORIGIN).symlink_to(url)  # which, unlike a file, appears whole
    return root


def open_storage(url: str) -> tuple[Any, str]:
    """Other hosts change it, so nothing about it is cached."""
    import fsspec

    try:
        return fsspec.url_to_fs(url, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise UserError(f"Cannot use {url}: {error}") from error


def check_storage(url: str) -> None:
    fs, path = open_storage(url)
    try:
        fs.pipe_file(f"{path}/.graphmill", b"")
    except Exception as error:  # each storage's client has errors of its own
        raise UserError(
            f"Cannot write to {url}: {error}. The bucket must exist, and each host needs its own credentials."
        ) from error


@dataclass(frozen=True)
class Remote:
    url: str
    root: Path

    @classmethod
    def of(cls, path: Path) -> "Remote | None":
        """If `path` is in a cache."""
        root = next((up for up in (path, *path.parents) if (up / _ORIGIN).is_symlink()), None)
        return cls(os.readlink(root / _ORIGIN), root) if root else None  # noqa: PTH115

    @cached_property
    def fs(self) -> Any:
        return open_storage(self.url)[0]

    def url_of(self, path: Path) -> str:
        return f"{self.url}/{path.relative_to(self.root)}"

    def manifest_url(self, artifact: Path) -> str:
        return f"{self.url}/manifests/{artifact.relative_to(self.root)}"

    def lease_url(self, artifact: Path) -> str:
        return f"{self.url}/leases/{artifact.relative_to(self.root)}"

    def object_url(self, size: int, digest: str) -> str:
        return f"{self.url}/objects/{digest}-{size}"

    def read(self, url: str) -> bytes | None:
        try:
            return self.fs.cat_file(url)
        except FileNotFoundError:
            return None

    def remove(self, url: str) -> None:
        """A file, or all below it."""
        if found := self.fs.find(url):
            self.fs.rm(found)

    def artifacts(self) -> set[Path]:
        return {self.root.joinpath(*name.split("/")[-2:]) for name in self.fs.find(f"{self.url}/manifests")}


def shown(path: Path) -> str:
    """Where users find it, on any host."""
    remote = Remote.of(path)
    return remote.url_of(path).removesuffix("/.") if remote else str(path)
