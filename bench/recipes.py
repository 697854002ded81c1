"""Times the statements of docs/recipes.md."""

import re
import sys
from collections.abc import Sequence
from statistics import median

from bench import server
from bench.client import Client, search_records
from bench.datasets import Dataset
from bench.methods import VDB, Method
from bench.results import SetResult
from bench.segments import MAX_ROWS
from tools.cluster import ROOT, Cluster, Connection

QUERIES, ROUNDS = 200, 3


def read() -> dict[str, str]:
    """By heading. The first has the table."""
    page = (ROOT / "docs/recipes.md").read_text()
    return dict(re.findall(r"^#+ (.*?)\n.*?```sql\n(.*?);\n```", page, re.MULTILINE | re.DOTALL))


def load(db: Connection, dim: int) -> None:
    """From items: ten chunks a document, one of 1,000 words each, and the next row for a title."""
    table, *indexes = read()["Recipes"].replace("384", str(dim)).split(";")
    rows = """INSERT INTO chunks SELECT a.id, a.id / 10, ('w' || a.id % 1000)::tsvector,
              a.embedding, b.embedding FROM items a JOIN items b ON b.id = a.id + 1"""
    db.execute(";".join([table, rows, *indexes, "ANALYZE chunks"]))


def statements() -> dict[str, str]:
    """With no parameter but the vector."""
    others = {"($2, $3)": "('-Infinity', 0)", "$2": "'w7'::tsquery"}
    recipes = {name: " ".join(sql.split()) for name, sql in read().items() if name != "Recipes"}
    for parameter, constant in others.items():
        recipes = {name: sql.replace(parameter, constant) for name, sql in recipes.items()}
    return recipes


def measure(cluster: Cluster, data: Dataset, methods: Sequence[Method], result: SetResult) -> None:
    if VDB not in methods or len(data.rows) > MAX_ROWS or data.metric != "cosine":
        return
    print(f"{data.name}: timing the recipes", file=sys.stderr)
    vectors = search_records("binary", data.metric, next(iter(data.queries.values()))[:QUERIES])
    with cluster.connect(VDB.extension) as db, Client(cluster.conninfo(VDB.extension)) as client:
        db.execute(f"SET maintenance_work_mem = '{server.build_memory(data)}'")
        load(db, data.rows.shape[1])
        db.execute("CHECKPOINT")
        client.execute("SET enable_seqscan = on")
        for name, sql in statements().items():
            result.recipes[name] = median(
                (
                    client.run("binary", sql, vectors)
                    if "$1" in sql
                    else client.run("literal", sql, [sql.encode()])
                ).ms
                for _ in range(ROUNDS)
            )
        db.execute("DROP TABLE chunks")
