"""`.npy` files that many tasks fill, each its own rows, and that readers map."""

from pathlib import Path

import numpy as np
from numpy.lib.format import open_memmap
from numpy.typing import DTypeLike


def create_array(path: Path, shape: tuple[int, ...], dtype: DTypeLike) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    open_memmap(path, "w+", np.dtype(dtype), shape)


def write_rows(path: Path, start: int, rows: np.ndarray) -> None:
    """By write(), not through a map: a full disk is then an error and not a crash."""
    header = open_memmap(path, "r")
    with path.open("r+b") as file:
        file.seek(header.offset + start * header.strides[0])
        file.write(np.ascontiguousarray(rows, header.dtype).reshape(-1).view(np.uint8).data)


def save_array(path: Path, values: np.ndarray) -> None:
    create_array(path, values.shape, values.dtype)
    write_rows(path, 0, values)


def map_array(path: Path) -> np.ndarray:
    return np.asarray(open_memmap(path, "r"))
