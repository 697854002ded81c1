"""Measures how vdb's time and memory grow, from the text set's size to ten times that."""

import sys
import time
from statistics import median

import numpy as np

from bench import datasets, memory, report, server, table
from bench.client import Client, search_records
from bench.methods import VDB
from tools.cluster import Cluster

SIZES = (300_000, 3_000_000)
DIM, CHUNK, QUERIES, ROUNDS = 384, 50_000, 200, 3
STEPS = {
    "CREATE INDEX": "CREATE INDEX vdb ON items USING vdb (embedding vector_cosine_ops)",
    "vdb_check": "SELECT vdb_check('items')",
    "VACUUM of a tenth": "VACUUM (PROCESS_TOAST off) items",
    "vdb_compact": "SELECT vdb_compact('items')",
}


def searches(cluster: Cluster, queries: datasets.Vectors) -> dict[str, str]:
    sql, records = table.search_sql("cosine"), search_records("binary", "cosine", queries)
    with Client(cluster.conninfo(VDB.extension)) as client:
        rounds = [client.run("binary", sql, records) for _ in range(ROUNDS + 1)][1:]
        exact = client.run_under(VDB.setting, "1", "binary", sql, records[: QUERIES // 4])
    found = [len(set(a) & set(b)) / len(b) for a, b in zip(rounds[0].ids, exact.ids, strict=False)]
    return {
        "search": f"{median(each.ms for each in rounds):.2f} ms at {np.mean(found):.3f}",
        "exact search": f"{exact.median_ms:.0f} ms",
    }


def measure(cluster: Cluster, rows: int) -> dict[str, str]:
    """With the stock maintenance_work_mem."""
    print(f"{rows:,} rows", file=sys.stderr)
    draw = datasets.generator(DIM)
    figures: dict[str, str] = {}
    with cluster.connect(VDB.extension) as db, cluster.connect() as observer:
        table.create(db, DIM)
        for first in range(0, rows, CHUNK):
            table.copy_rows(db, draw(CHUNK), first)
        db.execute("VACUUM ANALYZE items")
        for name, statement in STEPS.items():
            if statement.startswith("VACUUM"):
                figures |= searches(cluster, draw(QUERIES))
                db.execute("DELETE FROM items WHERE id % 10 = 0")
            db.execute("CHECKPOINT")
            with cluster.connect(VDB.extension) as fresh:
                start = time.perf_counter()
                peak = memory.peak_bytes(fresh, observer, statement) / server.MB
                figures[name] = f"{time.perf_counter() - start:.1f} s in {peak:.0f} MB"
        db.execute("DROP TABLE items")
    return figures


def main() -> None:
    with server.start([VDB]) as cluster:
        cluster.restart({"vdb.background": "off"})
        columns = [measure(cluster, rows) for rows in SIZES]
    head = [f"rows of {DIM} dimensions", *(f"{rows:,}" for rows in SIZES)]
    print(
        report.markdown_table([head, *([name, *(c[name] for c in columns)] for name in columns[0])])
    )


if __name__ == "__main__":
    main()
