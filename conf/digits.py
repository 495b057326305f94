"""Writes scikit-learn's digits (Alpaydin and Kaynak 1998) as the tables that digits.yaml reads."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1] / "work" / "digits"
folder.mkdir(parents=True, exist_ok=True)
digits = load_digits()
image, row, column = np.indices(digits.images.shape).reshape(3, -1)
pixels = {
    "id": np.arange(len(image)),
    "image": image,
    "row": row,
    "column": column,
    "ink": digits.images.ravel(),
}
distance = np.maximum(abs(row[:64, None] - row[:64]), abs(column[:64, None] - column[:64]))
firsts = 64 * np.arange(len(digits.images))[:, None]
src, dst = ((firsts + end).ravel() for end in np.triu(distance == 1).nonzero())
pd.DataFrame(pixels).to_parquet(folder / "pixels.parquet")
pd.DataFrame({"src": src, "dst": dst}).to_parquet(folder / "touches.parquet")
pd.DataFrame({"id": np.arange(len(digits.target)), "digit": digits.target}).to_parquet(
    folder / "images.parquet"
)
