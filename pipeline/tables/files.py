"""From a file, folder, glob or URL to a list of files."""

import glob
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from typing import IO
from urllib.parse import unquote, urlsplit

import fsspec
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import tokenize

from pipeline.errors import UserError

COMPRESSIONS = {
    ".gz": "gzip",
    ".zst": "zstd",
    ".zstd": "zstd",
    ".bz2": "bz2",
    ".lz4": "lz4",
    ".xz": "xz",
    ".zip": "zip",
}
_FORMATS = {
    **dict.fromkeys((".parquet", ".parq", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "arrow"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "json"),
    ".npy": "npy",
}
_VERSION_KEYS = ("size", "mtime", "created", "ETag", "etag", "Last-Modified", "Content-MD5", "Digest")
_NOT_DATA = (".md", ".crc", ".yaml", ".yml")


@dataclass(frozen=True)
class File:
    fs: fsspec.AbstractFileSystem
    path: str
    size: int
    constants: dict[str, str | None]  # the columns that Hive folders such as `day=3/` stand for

    def __str__(self) -> str:
        return without_secrets(self.path)

    @cached_property
    def version(self) -> str:
        """Changes when the file does, and is the same on every host."""
        info = self.fs.info(self.path)
        return tokenize([str(info.get(name)) for name in _VERSION_KEYS])

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def compression(self) -> str | None:
        return COMPRESSIONS.get(PurePosixPath(str(self)).suffix.lower())

    @property
    def format(self) -> str:
        suffixes = [
            suffix.lower()
            for suffix in PurePosixPath(str(self)).suffixes
            if suffix.lower() not in COMPRESSIONS
        ]
        if suffixes:
            return _FORMATS.get(suffixes[-1], "text")
        with self.open() as file:  # Hive and Athena write Parquet with no suffix
            return "parquet" if file.read(4) == b"PAR1" else "text"

    def open(self) -> IO[bytes]:
        return self.fs.open(self.path, "rb")


def without_secrets(location: str) -> str:
    """A URL without its password and query, which may hold a signature."""
    if "://" not in location:
        return location
    parts = urlsplit(location)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def find_files(location: str) -> list[File]:
    shown = without_secrets(location)
    try:
        fs, path = fsspec.url_to_fs(location)
        fs.invalidate_cache()
        if fs.isfile(path):
            return [File(fs, path, fs.size(path), {})]
        # A folder whose own name has a `[` or `*` in it is still that folder.
        root = next(
            (str(up) for up in (PurePosixPath(path), *PurePosixPath(path).parents) if fs.isdir(str(up))), ""
        )
        matches = [root] if root == path.rstrip("/") else fs.glob(glob.escape(root) + path[len(root) :])
        found = {name: info for match in matches for name, info in fs.find(match, detail=True).items()}
    except Exception as error:  # each storage's client has errors of its own
        raise UserError(f"Cannot list {shown}: {str(error).replace(location, shown)}") from error
    files = []
    for name in sorted(found):
        parts = PurePosixPath(name[len(root) :]).parts
        if not any(part.startswith((".", "_")) and "=" not in part for part in parts) and not _is_note(
            parts[-1]
        ):
            pairs = (part.split("=", 1) for part in parts[:-1] if "=" in part)
            constants = {
                key: None if text == "__HIVE_DEFAULT_PARTITION__" else unquote(text) for key, text in pairs
            }
            files.append(
                File(fs, name, fs.size(name) if found[name].get("islink") else found[name]["size"], constants)
            )
    if not files:
        raise UserError(f"No file is at {shown}. Check the path: it is relative to the config's folder.")
    return files


def _is_note(name: str) -> bool:
    return name.lower().endswith(_NOT_DATA) or name.upper().startswith(("README", "LICENSE"))
