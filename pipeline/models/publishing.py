"""Publishing a table of predictions, so that readers see the old one or the new, and never half of one."""

import ctypes
import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.errors import UserError
from pipeline.store.files import flush, lock_for
from pipeline.store.remote import check_storage, is_url, open_storage

MARKER = "_graphmill.json"  # Parquet readers skip names that start with an underscore
# Writes Parquet files into a folder, and returns facts for the marker.
Fill = Callable[[Path], dict[str, Any]]
_FILE_BYTES = 1 << 28
_HERE, _EXCHANGE = -100, 2  # Linux's AT_FDCWD and RENAME_EXCHANGE


def write_parts(tables: Iterator[pa.Table], metadata: dict[str, str], folder: Path) -> None:
    with ExitStack() as stack:
        size, count = _FILE_BYTES, 0
        for table in tables:
            if size >= _FILE_BYTES:
                stack.close()
                path, size, count = folder / f"part-{count:05}.parquet", 0, count + 1
                stack.callback(flush, path)
                # Floats neither compress nor repeat, and trying takes most of the time.
                plain = [field.name for field in table.schema if not field.type.num_fields]
                schema, compression = table.schema.with_metadata(metadata), dict.fromkeys(plain, "snappy")
                writer = pq.ParquetWriter(
                    path,
                    schema,
                    compression=compression,
                    use_dictionary=["prediction"],
                    write_statistics=plain,
                )
                stack.enter_context(writer)
            writer.write_table(table)
            size += table.nbytes


def read_marker(location: str) -> dict[str, Any] | None:
    fs, path = open_storage(location if is_url(location) else "file://")[0], f"{location}/{MARKER}"
    return json.loads(fs.cat_file(path)) if fs.isfile(path) else None


def check_replaceable(location: str) -> None:
    folder = Path(location)
    if is_url(location):  # there, nothing but our own versions is ever deleted
        check_storage(location)
    elif (
        folder.exists() and not (folder / MARKER).exists() and (not folder.is_dir() or any(folder.iterdir()))
    ):
        raise UserError(
            f"{location} holds files that Graphmill didn't write, and would be replaced. "
            "Change predict.output."
        )


def _filled(fresh: Path, name: str, fill: Fill) -> dict[str, Any]:
    (fresh / "scratch").mkdir(parents=True)
    marker = {"fingerprint": name} | fill(fresh)
    shutil.rmtree(fresh / "scratch")
    parts = sorted(fresh.iterdir())
    if len(parts) > 1:  # a reader that listed the old files then fails, and doesn't mix them with new ones
        parts = [part.rename(part.with_stem(f"{part.stem}-{name[:8]}")) for part in parts]
    return marker | {"files": [part.name for part in parts]}


def _swap(fresh: Path, folder: Path, old: Path) -> None:
    exchange = getattr(ctypes.CDLL(None), "renameat2", None)
    if not folder.exists():
        fresh.rename(folder)
    elif exchange is None or exchange(_HERE, bytes(fresh), _HERE, bytes(folder), _EXCHANGE):  # NFS can't
        folder.rename(old)
        fresh.rename(folder)


def _replace_folder(folder: Path, name: str, fill: Fill) -> dict[str, Any]:
    fresh, old = (folder.with_name(f".{folder.name}.{suffix}") for suffix in ("new", "old"))
    if old.exists() and not folder.exists():  # a kill came between the two renames
        old.rename(folder)
    for litter in (fresh, old):
        shutil.rmtree(litter, ignore_errors=True)
    if marker := read_marker(str(folder)):
        if marker["fingerprint"] == name and all((folder / file).exists() for file in marker["files"]):
            return marker
        present = {path.name for path in folder.iterdir() if path.name[0] != "."}
        for foreign in sorted(present - {MARKER, *marker["files"]}):
            raise UserError(
                f"{folder / foreign} is not Graphmill's, and would be deleted. Move it, then run again."
            )
    try:
        marker = _filled(fresh, name, fill)
        (fresh / MARKER).write_text(json.dumps(marker))
        _swap(fresh, folder, old)
    finally:
        shutil.rmtree(fresh, ignore_errors=True)
    shutil.rmtree(old, ignore_errors=True)
    return marker


def _replace_objects(url: str, name: str, fill: Fill, fresh: Path) -> dict[str, Any]:
    """Objects can't be renamed. Each version has a folder, and the marker names the current one."""
    fs, before, folder = open_storage(url)[0], read_marker(url), f"{url}/graphmill={name}"
    if before and before["fingerprint"] == name:
        return before
    shutil.rmtree(fresh, ignore_errors=True)
    try:
        marker = _filled(fresh, name, fill) | {"folder": folder}
        if stale := fs.find(folder):
            fs.rm(stale)
        for file in marker["files"]:
            fs.put_file(str(fresh / file), f"{folder}/{file}")
    finally:
        shutil.rmtree(fresh, ignore_errors=True)
    fs.pipe_file(f"{url}/{MARKER}", json.dumps(marker).encode())
    # The version before may still have readers.
    in_use = [f"/graphmill={one['fingerprint']}/" for one in (marker, before) if one]
    if stale := [file for file in fs.glob(f"{url}/graphmill=*/*") if not any(one in file for one in in_use)]:
        fs.rm(stale)
    return marker


def publish_table(location: str, name: str, fill: Fill, root: Path) -> dict[str, Any]:
    """Unless `name` is there already. Returns the marker, whose `folder` has the files."""
    with lock_for(root / "predictions"):
        if is_url(location):
            return _replace_objects(location, name, fill, root / ".predictions")
        return _replace_folder(Path(location), name, fill) | {"folder": location}
