"""Servers' data directories with pgvector's indexes, which take minutes to build."""

import hashlib
import json
import shutil
import sys
from dataclasses import asdict
from pathlib import Path

from bench import build, server
from bench.datasets import CACHE, Dataset, chunks
from bench.methods import Method
from bench.results import Build
from tools.cluster import Cluster, pg_major, pg_path, run
from tools.pgvector import get_pgvector, get_pgvector_library, get_pgvector_version

DIRECTORY = CACHE / "indexes"


def compute_key(data: Dataset, method: Method) -> str:
    """A hash of everything that the stored index or its build time depends on."""
    inputs = (data.rows.shape, method.create_index(data), server.SETTINGS, get_pgvector_version())
    digest = hashlib.sha256(repr((inputs, server.describe_machine())).encode())
    for program in (pg_path("bindir") / "postgres", get_pgvector_library()):
        digest.update(program.read_bytes())
    for _, chunk in chunks(data.rows):
        digest.update(chunk.tobytes())
    return digest.hexdigest()[:16]


def write_entry(directory: Path, data: Dataset, method: Method) -> None:
    print(f"{data.name}: building {method.label} for {DIRECTORY}", file=sys.stderr)
    with Cluster(server.SETTINGS, [get_pgvector()]) as cluster:
        server.create_database(cluster, method.extension)
        with build.load_for_builds(cluster, data, method.extension):
            result = build.timed(cluster, data, method)
        # A checkpoint under these settings removes the WAL that would be copied at every run.
        cluster.restart({"min_wal_size": "32MB", "max_wal_size": "32MB"})
        cluster.stop()
        directory.mkdir(parents=True)
        run("cp", "-a", cluster.data, directory / "data")
    (directory / "build.json").write_text(json.dumps(asdict(result)))


def get_or_build(data: Dataset, method: Method) -> tuple[Path, Build]:
    """Return a data directory with the indexed table `items`, and the index's measured build."""
    parent = DIRECTORY / f"{data.folder.name}-{data.metric}-{method.name}-pg{pg_major()}"
    directory = parent / compute_key(data, method)
    if not (directory / "build.json").exists():
        shutil.rmtree(parent, ignore_errors=True)  # outdated and incomplete entries
        write_entry(directory, data, method)
    return directory / "data", Build(**json.loads((directory / "build.json").read_text()))
