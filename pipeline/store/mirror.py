"""Moving artifacts between object storage and a host's cache.

A cached array or table starts as an empty file, and is fetched when it is first read.
"""

import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from numpy.lib.format import open_memmap

from pipeline.errors import UserError
from pipeline.store.files import checksum, lock_for, write_whole
from pipeline.store.remote import Remote

MANIFEST, PARTIAL = "manifest.json", ".partial"
_LAZY = (".npy", ".arrow")
_BLOCK = 1 << 26
_HEADER = 4096
LEASE_SECONDS = 86_400


def upload(remote: Remote, folder: Path, path: Path) -> bool:
    """Commits a sealed folder as the artifact `path`, unless another builder has been quicker."""
    manifest = (folder / MANIFEST).read_bytes()

    def put(name: str, described: list) -> None:
        if not remote.fs.exists(url := remote.object_url(*described[::2])):
            remote.fs.put_file(str(folder / name), url)

    files = json.loads(manifest)["files"]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(put, files, files.values()))
    try:
        remote.fs.pipe_file(remote.manifest_url(path), manifest, mode="create")
    except FileExistsError:
        return False
    return True


def _download(remote: Remote, described: list, target: Path) -> None:
    fresh, url = target.with_name(f"{target.name}.new"), remote.object_url(*described[::2])
    remote.fs.get_file(url, str(fresh))
    if checksum(fresh) != described[2]:
        fresh.unlink()
        raise UserError(f"{url}, which holds {target.name}, was changed after it was written.")
    fresh.replace(target)


def attach(remote: Remote, path: Path) -> None:
    """Makes the cache agree with the storage on this artifact. The caller holds its lock."""
    manifest = remote.read(remote.manifest_url(path))
    if (path / MANIFEST).exists():
        if (path / MANIFEST).read_bytes() == manifest:
            return
        shutil.rmtree(path)
    if manifest is not None:
        partial = path.with_name(path.name + PARTIAL)
        shutil.rmtree(partial, ignore_errors=True)
        write_whole(partial / MANIFEST, manifest)
        for name, described in json.loads(manifest)["files"].items():
            if not (partial / name).resolve().is_relative_to(partial.resolve()):
                raise UserError(f"{remote.manifest_url(path)} names a file outside its folder.")
            (partial / name).parent.mkdir(parents=True, exist_ok=True)
            (partial / name).touch()
            if not name.endswith(_LAZY):
                _download(remote, described, partial / name)
        partial.rename(path)


def _origin(file: Path) -> tuple[Remote, Path, list] | None:
    """For a file that is still to be fetched: its artifact, and its entry in the manifest."""
    if file.stat().st_size or (remote := Remote.of(file)) is None:
        return None
    artifact = remote.root.joinpath(*file.relative_to(remote.root).parts[:2])
    return (
        remote,
        artifact,
        json.loads((artifact / MANIFEST).read_bytes())["files"][str(file.relative_to(artifact))],
    )


def size_of(file: Path) -> int:
    origin = _origin(file)
    return origin[2][0] if origin else file.stat().st_size


def fetched(file: Path) -> Path:
    if origin := _origin(file):
        remote, artifact, described = origin
        with lock_for(artifact.with_name(f"{artifact.name}.{described[2]}")):
            if not file.stat().st_size:
                _download(remote, described, file)
    return file


def fetched_rows(file: Path, rows: range) -> Path:
    """An array of the same shape that has at least these rows. The others take no room."""
    if (origin := _origin(file)) is None:
        return file
    remote, artifact, (size, _, digest) = origin
    part, url = file.with_suffix(f".rows-{rows.start}-{rows.stop}"), remote.object_url(size, digest)
    with lock_for(artifact.with_name(f"{artifact.name}.{digest}.{rows.start}")):
        if not part.exists():
            fresh = part.with_name(f"{part.name}.new")
            with fresh.open("wb") as target:
                target.write(remote.fs.cat_file(url, start=0, end=min(_HEADER, size)))
                target.truncate(size)
                header = open_memmap(fresh, "r")
                start, stop = (header.offset + row * header.strides[0] for row in (rows.start, rows.stop))
                target.seek(start)
                for first in range(start, stop, _BLOCK):
                    target.write(remote.fs.cat_file(url, start=first, end=min(first + _BLOCK, stop)))
            fresh.replace(part)
    return part


def _cached(remote: Remote) -> list[Path]:
    return [path.parent for path in remote.root.glob(f"*/*/{MANIFEST}") if path.parent.suffix != PARTIAL]


def evict(remote: Remote) -> None:
    """Frees the disk of all that can be fetched again. Processes that have a file mapped keep it."""
    for file in (file for path in _cached(remote) for file in path.rglob("*") if file.suffix in _LAZY):
        if file.stat().st_size:
            write_whole(file, b"")


def forget_pruned(remote: Remote) -> None:
    for path in set(_cached(remote)) - remote.artifacts():
        with lock_for(path):
            attach(remote, path)


def share(file: Path, copy: Path) -> None:
    """Gives a new artifact a file of an old one."""
    copy.parent.mkdir(parents=True, exist_ok=True)
    copy.unlink(missing_ok=True)
    try:
        copy.hardlink_to(fetched(file))
    except OSError:  # a file system with no hard links
        shutil.copyfile(fetched(file), copy)


def lease(remote: Remote, path: Path) -> None:
    """Object storage has no locks, so a store counts as in use for a day after it was opened."""
    with suppress(PermissionError):
        remote.fs.pipe_file(remote.lease_url(path), str(time.time()).encode())


def is_leased(remote: Remote, path: Path) -> bool:
    return time.time() - float(remote.read(remote.lease_url(path)) or 0) < LEASE_SECONDS
