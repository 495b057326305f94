"""Writes a year of made-up payments for payments.yaml: python conf/payments.py [FOLDER]

A few merchants leak their customers' cards. Some weeks after paying at one, an account sees tiny test
payments, and some weeks after those it is drained. The label says, on the first of each month, whether an
account will be drained within 30 days. The draining payments are in the table too, so a model that could
see the future would need nothing else.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

START = np.datetime64("2025-01-01T00:00:00")
DAY = 86_400


def write_payments(folder, accounts=4000, merchants=300, payments=80_000, seed=0):
    rng = np.random.default_rng(seed)
    account = rng.integers(accounts, size=payments)
    merchant = (rng.random(payments) ** 2 * merchants).astype(int)
    day, amount = rng.uniform(0, 365, payments), rng.lognormal(3, 1, payments)

    leaked = (rng.random(merchants) < 0.08)[merchant] & (rng.random(payments) < 0.25)
    victim, drained = account[leaked], day[leaked] + rng.uniform(25, 50, leaked.sum())
    for earliest, latest, size in ((-24, -5, -1), (-24, -5, -1), (0, 1, 6), (0, 1, 6)):
        account = np.append(account, victim)
        merchant = np.append(merchant, rng.integers(merchants, size=len(victim)))
        day = np.append(day, drained + rng.uniform(earliest, latest, len(victim)))
        amount = np.append(amount, rng.lognormal(size, 0.5, len(victim)))

    def dates(days):
        return START + (days * DAY).astype("timedelta64[s]")

    months = (np.arange("2025-03", "2025-12", dtype="datetime64[M]") - START).astype(float) / DAY
    fraud = np.zeros((accounts, len(months)), bool)
    rows, columns = ((drained[:, None] > months) & (drained[:, None] <= months + 30)).nonzero()
    fraud[victim[rows], columns] = True
    ids = np.char.add("A", np.arange(accounts).astype(str))
    tables = {
        "accounts": {
            "account": ids,
            "age": rng.integers(18, 80, accounts),
            "plan": rng.choice(["basic", "plus"], accounts),
        },
        "payments": {
            "account": ids[account],
            "merchant": np.char.add("M", merchant.astype(str)),
            "time": dates(day),
            "amount": amount.round(2),
        },
        "labels": {
            "account": ids.repeat(len(months)),
            "time": np.tile(dates(months), accounts),
            "fraud": fraud.ravel(),
        },
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, columns in tables.items():
        table = pd.DataFrame(columns)
        (table[day < 365] if name == "payments" else table).to_csv(folder / f"{name}.csv", index=False)


if __name__ == "__main__":
    write_payments(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1] / "work" / "payments")
