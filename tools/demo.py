"""Index Fashion-MNIST in a throwaway server with stock settings, then search it or open psql."""

import argparse
import signal
import subprocess
import time

from bench import datasets, table, truth
from bench.client import Client, search_records
from bench.datasets import Dataset, K
from bench.methods import VDB
from tools.cluster import Cluster, pg_path, run, wait_until

DATABASE = "demo"
CREATE_INDEX = "CREATE INDEX ON items USING vdb (embedding vector_l2_ops)"
KIND = "held-out"
EXACT_QUERIES = 10

COLLECTION = """
CREATE TABLE images (id bigint PRIMARY KEY, embedding vector(784)) PARTITION BY RANGE (id);
CREATE INDEX ON images USING vdb (embedding vector_l2_ops);
SELECT vdb_create_collection('images', segment_rows => 16000);"""
BATCH = 17_000


def load_and_index(cluster: Cluster, data: Dataset) -> None:
    count, dim = data.rows.shape
    print(f"Loading Fashion-MNIST into items(id, embedding): {count:,} images of {dim} pixels")
    cluster.create_database(DATABASE)
    with cluster.connect(DATABASE) as db:
        table.load(db, data.rows)
        print(f"\n{CREATE_INDEX};", flush=True)
        start = time.perf_counter()
        db.execute(CREATE_INDEX)
        seconds = time.perf_counter() - start
        megabytes = table.size(db, "items_embedding_idx") / 2**20
        print(f"  build time   {seconds:.1f} s, for an index of {megabytes:.0f} MB")
        table.check_plan(db, data.metric, data.queries[KIND][0], VDB.plan)


def search(cluster: Cluster, data: Dataset) -> None:
    sql = table.search_sql(data.metric)
    records = search_records("binary", data.metric, data.queries[KIND])
    print(f"\n{sql};", flush=True)
    with Client(cluster.conninfo(DATABASE)) as client:
        client.run("binary", sql, records)  # warms the server
        indexed = client.run("binary", sql, records)
        client.execute("SET enable_indexscan = off")
        exact = client.run("binary", sql, records[:EXACT_QUERIES])
    recall = truth.recall(data, KIND, indexed.ids)
    print(f"  with vdb     {indexed.ms:.2f} ms a query, over {len(records):,} unseen images")
    print(f"  exact scan   {exact.ms:.0f} ms a query")
    print(f"  recall       {recall:.3f} of the true {K} nearest")
    print(f"  speed-up     {exact.ms / indexed.ms:,.0f}x")


def roll_over(cluster: Cluster, data: Dataset) -> None:
    print(
        f"\nThe same images in a collection, which rolls over by itself:\n{COLLECTION}", flush=True
    )
    with cluster.connect(DATABASE) as db:
        db.execute(COLLECTION)
        for batch in range(-(-len(data.rows) // BATCH)):
            sealed = f"SELECT FROM vdb_segments WHERE state = 'sealed' HAVING count(*) = {batch}"
            wait_until(lambda: db.execute(sealed).rowcount, "a seal")  # noqa: B023
            db.execute(f"INSERT INTO images SELECT * FROM items WHERE id / {BATCH} = {batch}")
        db.execute("SELECT vdb_wait('images'); ANALYZE images")

    segments = "SELECT * FROM vdb_segments WHERE table_name = 'images'::regclass ORDER BY 2"
    search = table.search_sql(data.metric, "(SELECT embedding FROM items WHERE id = 0)")
    explain = f"EXPLAIN (ANALYZE, COSTS off, TIMING off) {search.replace('items', 'images', 1)}"
    for statement in (segments, explain):
        command = (pg_path("bindir") / "psql", "-X", f"--command={statement}")
        print(f"\n{statement};\n{run(*command, cluster.conninfo(DATABASE))}", end="")


def show(cluster: Cluster, data: Dataset) -> None:
    search(cluster, data)
    roll_over(cluster, data)


def open_psql(cluster: Cluster, data: Dataset) -> None:
    example = table.search_sql(data.metric, ":'query'")
    print(f"\nThe server is deleted when you quit. Try:\n  {example};\n", flush=True)
    query = f"--set=query={table.to_text(data.queries[KIND][0])}"
    # Ctrl-C is for psql, which cancels its statement and carries on.
    signal.signal(signal.SIGINT, lambda *_: None)
    subprocess.run([pg_path("bindir") / "psql", query, cluster.conninfo(DATABASE)], check=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--psql", action="store_true", help="open psql instead of searching")
    finish = open_psql if parser.parse_args().psql else show
    data = datasets.load("fashion")
    with Cluster() as cluster:
        load_and_index(cluster, data)
        finish(cluster, data)


if __name__ == "__main__":
    main()
