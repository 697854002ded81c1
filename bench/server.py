"""One server for vdb and pgvector, with the same generous settings for both."""

import os
import platform
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from bench.datasets import Dataset
from bench.methods import Method
from tools.cluster import ROOT, Cluster
from tools.pgvector import get_pgvector, get_pgvector_version

MB = 2**20
MEMORY = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
CPUS = len(os.sched_getaffinity(0))
WORKERS = CPUS - 1  # the leader builds too
SHARED_BUFFERS = MEMORY * 6 // 10

SETTINGS = {
    "shared_buffers": f"{SHARED_BUFFERS // MB}MB",
    "effective_cache_size": f"{SHARED_BUFFERS // MB}MB",
    "work_mem": "64MB",
    "max_locks_per_transaction": 256,
    "max_worker_processes": CPUS + 8,
    "max_parallel_workers": CPUS,
    "max_parallel_maintenance_workers": WORKERS,
    # pgvector builds its graph in dynamic shared memory, for which /dev/shm is often too small.
    "dynamic_shared_memory_type": "sysv",
    # Nothing else may start in the middle of a measurement.
    "max_wal_size": "16GB",
    "checkpoint_timeout": "1d",
    "autovacuum": "off",
    "jit": "off",
    # The planner overlooks TOAST, and would drop pgvector's indexes at their slower settings.
    "enable_seqscan": "off",
}


def build_memory(data: Dataset) -> str:
    """A maintenance_work_mem that holds pgvector's graph, if the machine has room for it."""
    graph = data.rows.nbytes + 1200 * len(data.rows)
    return f"{min(max(graph, 1024 * MB), MEMORY * 3 // 10) // MB}MB"


def databases(methods: Sequence[Method]) -> list[str]:
    return list(dict.fromkeys(method.extension for method in methods))


def create_database(cluster: Cluster, extension: str) -> None:
    """The database is named after the extension."""
    cluster.create_database(extension, [extension, "pg_prewarm"])


@contextmanager
def start(methods: Sequence[Method]) -> Iterator[Cluster]:
    names = databases(methods)
    sources = [ROOT if name == "vdb" else get_pgvector() for name in names]
    with Cluster(SETTINGS, sources) as cluster:
        for name in names:
            create_database(cluster, name)
        yield cluster


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{model[1] if model else platform.machine()}, {CPUS} cores, {MEMORY / 2**30:.0f} GB"


def describe(cluster: Cluster) -> str:
    postgres = cluster.psql("SHOW server_version").split()[0]
    return f"{describe_machine()}; PostgreSQL {postgres}, pgvector {get_pgvector_version()}"
