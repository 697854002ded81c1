"""Measures what a connection costs: its first search, and its memory among many that search."""

import statistics
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from bench import memory, table
from bench.client import Client, search_records
from bench.datasets import Dataset
from bench.methods import Method
from bench.results import Connections, SetResult
from tools.cluster import Cluster

CONNECTIONS = 32
QUERIES = 100  # from each
PID = "SELECT pg_backend_pid()"


def measure_method(cluster: Cluster, data: Dataset, method: Method) -> Connections:
    queries = next(iter(data.queries.values()))[:QUERIES]
    records, sql = search_records("binary", data.metric, queries), table.search_sql(data.metric)
    literals = search_records("literal", data.metric, queries)
    with cluster.connect(method.extension) as db, ExitStack() as stack:
        table.show_only(db, method.name)
        db.execute("SELECT vdb_load(%s)", [method.name])
        clients, first_ms = [], []
        for i in range(CONNECTIONS):
            clients.append(stack.enter_context(Client(cluster.conninfo(method.extension))))
            first_ms.append(clients[-1].run("literal", sql, [literals[i % len(literals)]]).ms)
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            list(pool.map(lambda client: client.run("binary", sql, records), clients))
        pids = [client.run("literal", PID, [PID.encode()]).ids[0][0] for client in clients]
        private = max(map(memory.private_bytes, pids))
    return Connections(statistics.median(first_ms), private)


def measure(cluster: Cluster, data: Dataset, methods: Sequence[Method], result: SetResult) -> None:
    print(f"{data.name}: searching from {CONNECTIONS} connections", file=sys.stderr)
    for method in methods:
        if method.ours:
            result.connections[method.name] = measure_method(cluster, data, method)
