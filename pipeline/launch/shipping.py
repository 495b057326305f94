"""Pickling work for a host whose cache of the workdir lies elsewhere."""

import io
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any


def pack(value: Any, root: Path) -> bytes:
    """Paths under `root` travel relative to it."""

    class Packer(pickle.Pickler):
        def persistent_id(self, item: Any) -> str | None:
            return (
                str(item.relative_to(root)) if isinstance(item, Path) and item.is_relative_to(root) else None
            )

    Packer(buffer := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
    return buffer.getvalue()


def unpack(data: bytes, locate: Callable[[str], Path]) -> Any:
    class Unpacker(pickle.Unpickler):
        def persistent_load(self, name: str) -> Path:
            return locate(name)

    return Unpacker(io.BytesIO(data)).load()
