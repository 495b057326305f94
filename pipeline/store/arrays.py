"""`.npy` files that many tasks fill, each its own rows, and that readers map."""

import io
import math
import os
from pathlib import Path

import numpy as np
from numpy.lib.format import open_memmap, write_array_header_1_0
from numpy.typing import DTypeLike

from pipeline.store.mirror import fetched, fetched_rows


def create_array(path: Path, shape: tuple[int, ...], dtype: DTypeLike) -> None:
    """Several ranks may create one array: rows that are already written stay."""
    path.parent.mkdir(parents=True, exist_ok=True)
    header, kind = io.BytesIO(), np.dtype(dtype)
    layout = {"descr": kind.str, "fortran_order": False, "shape": tuple(map(int, shape))}
    write_array_header_1_0(header, layout)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
        file.write(header.getvalue())
        file.truncate(header.tell() + math.prod(shape) * kind.itemsize)


def write_rows(path: Path, start: int, rows: np.ndarray) -> None:
    """By write(), not through a map: a full disk is then an error and not a crash."""
    header = open_memmap(path, "r")
    with path.open("r+b") as file:
        file.seek(header.offset + start * header.strides[0])
        file.write(np.ascontiguousarray(rows, header.dtype).reshape(-1).view(np.uint8).data)


def save_array(path: Path, values: np.ndarray) -> None:
    create_array(path, values.shape, values.dtype)
    write_rows(path, 0, values)


def map_array(path: Path, rows: range | None = None) -> np.ndarray:
    """With `rows`, only those may be read."""
    return np.asarray(open_memmap(fetched(path) if rows is None else fetched_rows(path, rows), "r"))
