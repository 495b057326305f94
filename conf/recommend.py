"""Writes made-up purchases for recommend.yaml: python conf/recommend.py [FOLDER]

Each user has two tastes, and buys mostly the popular items of those.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

USERS, TASTES, ITEMS_OF_A_TASTE, PURCHASES = 3000, 30, 40, 45_000

folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1] / "work" / "recommend"
folder.mkdir(parents=True, exist_ok=True)
rng = np.random.default_rng(0)
user = rng.integers(USERS, size=PURCHASES)
own = rng.integers(TASTES, size=(USERS, 2))[user, rng.integers(2, size=PURCHASES)]
taste = np.where(rng.random(PURCHASES) < 0.9, own, rng.integers(TASTES, size=PURCHASES))
item = taste * ITEMS_OF_A_TASTE + (rng.random(PURCHASES) ** 2 * ITEMS_OF_A_TASTE).astype(int)
table = {"user": np.char.add("u", user.astype(str)), "item": np.char.add("item-", item.astype(str))}
pd.DataFrame(table).to_csv(folder / "purchases.csv", index=False)
