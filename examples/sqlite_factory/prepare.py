"""Writes data/shop.sqlite, a few made-up orders, beside this file."""

import sqlite3
from contextlib import closing
from pathlib import Path

ORDERS = [("tea", 2, 3.5), ("coffee", 1, 4.0), ("tea", 1, 3.5), ("cocoa", 3, 2.25), ("coffee", 4, 4.0)]

path = Path(__file__).parent / "data" / "shop.sqlite"
path.parent.mkdir(exist_ok=True)
path.unlink(missing_ok=True)
with closing(sqlite3.connect(path)) as database, database:
    database.execute("CREATE TABLE orders (product TEXT, quantity INTEGER, price REAL)")
    database.executemany("INSERT INTO orders VALUES (?, ?, ?)", ORDERS)
print(f"Wrote {len(ORDERS)} orders to {path}")
