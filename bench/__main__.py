"""Compare vdb with pgvector's indexes in one throwaway server."""

import argparse
import json
from dataclasses import asdict

from bench import (
    ageing,
    build,
    ceilings,
    connections,
    files,
    filters,
    ingest,
    kinds,
    nodes,
    plot,
    recipes,
    report,
    search,
    segments,
    server,
)
from bench.datasets import Dataset
from bench.methods import METHODS, USUAL, Method
from bench.report import OUTPUT
from bench.results import SetResult
from tools.cluster import Cluster

# Each adds to a set's result, and may use the tables and indexes that `build` leaves.
STAGES = {
    "search": search.measure,
    "ceilings": ceilings.measure,
    "connections": connections.measure,
    "filters": filters.measure,
    "recipes": recipes.measure,
    "types": kinds.measure,
    "nodes": nodes.measure,
    "segments": segments.measure,
    "ingest": ingest.measure,
    "ageing": ageing.measure,
}
USUAL_STAGES = [name for name in STAGES if name != "ceilings"]


def measure(cluster: Cluster, data: Dataset, methods: list[Method], stages: list[str]) -> SetResult:
    count, dim = data.rows.shape
    result = SetResult(f"{data.name}, {count:,} x {dim}, {data.metric}", server.build_memory(data))
    usable = [method for method in methods if dim <= method.max_dim]
    for method in methods:
        if method not in usable:
            result.notes.append(f"{method.label} indexes at most {method.max_dim} dimensions.")
    for stage in (build.measure, *(STAGES[name] for name in STAGES if name in stages)):
        try:
            stage(cluster, data, usable, result)
        except BaseException:
            print(report.section(result))  # what the other stages took minutes over
            raise
    for database in server.databases(usable):
        cluster.psql("DROP TABLE items", database)
    return result


def save(machine: str, results: list[SetResult]) -> None:
    raw = {"machine": machine, "settings": server.SETTINGS, "sets": list(map(asdict, results))}
    (OUTPUT / "results.json").write_text(json.dumps(raw, indent=1))
    (OUTPUT / "results.md").write_text(report.document(machine, results))
    if results[0].searches:
        plot.draw(machine, results, OUTPUT / "recall.png")


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    parser.add_argument("sets", nargs="+", help=files.SETS)
    parser.add_argument("--metric", choices=("l2", "cosine", "ip"), help="for your own files")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=[m.name for m in USUAL])
    parser.add_argument("--stages", nargs="*", choices=STAGES, default=USUAL_STAGES)
    arguments = parser.parse_args()
    methods = [method for name, method in METHODS.items() if name in arguments.methods]

    # A bad file is reported now, not after an hour of other sets.
    sets = [files.open_set(name, arguments.metric, methods) for name in arguments.sets]
    results = []
    with server.start(methods) as cluster:
        machine = server.describe(cluster)
        for data in sets:
            results.append(measure(cluster, data, methods, arguments.stages))
            save(machine, results)
            print(f"\n{report.section(results[-1])}", flush=True)
    print(f"{machine}.\n{report.LEGEND}\nSee results.md, results.json and recall.png in {OUTPUT}")


if __name__ == "__main__":
    main()
