"""Measures a search over two other servers on this machine."""

import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack

from bench.datasets import Dataset
from bench.methods import VDB, Method
from bench.results import SetResult, Spread
from bench.segments import MAX_ROWS, Timer, partition
from tools.cluster import SUPERUSER, Cluster

NODES = 2
SETTINGS = {"shared_buffers": "1GB", "max_wal_size": "4GB", "autovacuum": "off"}


def measure(cluster: Cluster, data: Dataset, methods: Sequence[Method], result: SetResult) -> None:
    if VDB not in methods or len(data.rows) > MAX_ROWS:
        return
    print(f"{data.name}: searching {NODES} nodes", file=sys.stderr)
    partition(cluster, data, VDB, NODES)
    with ExitStack() as stack:
        db = stack.enter_context(cluster.connect(VDB.extension))
        db.execute("CREATE EXTENSION postgres_fdw; SELECT vdb_create_collection('parts')")
        before = Timer(cluster, data, stack)
        local = before.add(VDB, source="parts")
        before.run()

        timer, seconds = Timer(cluster, data, stack), 0.0
        subtasks = []
        for i in range(NODES):
            node = stack.enter_context(Cluster(SETTINGS))
            node.create_database(VDB.extension)
            db.execute(f"""CREATE SERVER node{i} FOREIGN DATA WRAPPER postgres_fdw
                OPTIONS (host '{node.directory}', dbname '{VDB.extension}');
                CREATE USER MAPPING FOR CURRENT_USER SERVER node{i} OPTIONS (user '{SUPERUSER}')""")
            start = time.perf_counter()
            db.execute(f"SELECT vdb_move_segment('p{i}', 'node{i}')")
            seconds += time.perf_counter() - start
            name = node.psql(
                "CHECKPOINT; SELECT table_name FROM vdb_indexes", VDB.extension
            ).strip()
            subtasks.append(timer.add(VDB, source=name, server=node))
        cluster.psql("CHECKPOINT")
        spread = timer.add(VDB, source="parts")
        timer.run()
        db.execute("DROP TABLE parts; DROP EXTENSION postgres_fdw CASCADE")
    result.spread = Spread(
        local, spread, max(point.ms for point in subtasks), len(data.rows) / seconds
    )
