"""Compare vdb with pgvector, and optionally with another checkout of vdb, in a few minutes.

Each side has its own server. Every round measures all sides, in the reverse of the previous round's
order, so that a change in the machine's speed affects them equally.
"""

import argparse
import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from statistics import median
from typing import TypeVar

import numpy as np

from bench import build, files, index_cache, search, server, table, truth
from bench.client import search_records
from bench.datasets import Dataset
from bench.ingest import Workload
from bench.methods import HNSW, METHODS, VDB, VDB_DEFAULT, Method
from bench.report import OUTPUT, latency_cell, markdown_table
from bench.results import TARGETS, Build, Point, bracket, ms_at
from tools.cluster import ROOT, Cluster
from tools.pgvector import get_pgvector

WRITE_ROUNDS = 2
COPY_ROWS = 50_000
LEGEND = """\
Square brackets have that side's cost divided by the first side's: above 1, the first is better.
`*` marks the cheapest setting, whose recall (in parentheses) exceeds the target.
pgvector's build time is from the run that cached its index. All other times are from this run."""

Item = TypeVar("Item")


@dataclass
class Measurements:
    builds: list[Build] = field(default_factory=list)
    copy_rates: list[float] = field(default_factory=list)  # rows per second
    curves: dict[str, list[Point]] = field(default_factory=dict)  # by kind of query
    defaults: dict[str, Point] = field(default_factory=dict)  # by kind of query


@dataclass
class Side:
    label: str
    method: Method
    cluster: Cluster
    results: Measurements


def alternate(items: Sequence[Item], round_count: int) -> Iterator[tuple[int, Item]]:
    """Yield each round's number with each item, reversing the order after every round."""
    for number in range(round_count):
        for item in items[:: -1 if number % 2 else 1]:
            yield number, item


def start_sides(
    stack: ExitStack,
    data: Dataset,
    methods: Sequence[Method],
    checkouts: dict[str, Path],
) -> list[Side]:
    """`checkouts` maps a label's prefix to a checkout of vdb. `stack` stops the servers."""
    vdb_methods = [method for method in methods if method.ours]
    cached = [(m, *index_cache.get_or_build(data, m)) for m in methods if not m.ours]
    side_count = len(vdb_methods) * len(checkouts) + len(cached)
    buffers = f"{server.SHARED_BUFFERS // side_count // server.MB}MB"
    settings = server.SETTINGS | {"shared_buffers": buffers}
    sides = []
    for method in vdb_methods:
        for prefix, checkout in checkouts.items():
            cluster = stack.enter_context(Cluster(settings, [checkout]))
            server.create_database(cluster, method.extension)
            sides.append(Side(prefix + method.label, method, cluster, Measurements()))
    for method, directory, result in cached:
        cluster = stack.enter_context(Cluster(settings, [get_pgvector()], template=directory))
        sides.append(Side(method.label, method, cluster, Measurements([result])))
    return sides


def measure_builds(data: Dataset, sides: Sequence[Side]) -> None:
    """Leaves each side with the table and its index."""
    with ExitStack() as stack:
        for side in sides:
            stack.enter_context(build.load_for_builds(side.cluster, data, side.method.extension))
        for _, side in alternate(sides, WRITE_ROUNDS):
            side.cluster.psql(f"DROP INDEX IF EXISTS {side.method.name}", side.method.extension)
            side.results.builds.append(build.timed(side.cluster, data, side.method))


def prepare_trials(side: Side, session: search.Session, kind: str) -> list[search.Trial]:
    """Find the recall of each setting. Time only the default, and those next to a target."""
    data, method = session.data, side.method
    queries = data.queries[kind][: method.max_queries]
    records = search_records("binary", data.metric, queries)
    points: dict[str, Point] = {}
    trials: dict[str, search.Trial] = {}

    def get_point(value: str) -> Point:
        if value not in points:
            run = partial(session.search, value, "binary")
            answers = run(records)
            table.check_plan(session.db, data.metric, queries[0], method.plan)
            recall = truth.recall(data, kind, answers.ids)
            points[value] = Point(method.name, "binary", value, recall, [])
            trials[value] = search.Trial(run, records, answers.ms, points[value].rounds)
        return points[value]

    curve = side.results.curves[kind] = []
    for value in method.sweep(len(data.rows)):
        curve.append(get_point(value))
        if curve[-1].recall >= TARGETS[-1]:
            break
    side.results.defaults[kind] = get_point(VDB_DEFAULT)
    values = {VDB_DEFAULT} | {point.value for t in TARGETS for point in bracket(curve, t)}
    return [trial for value, trial in trials.items() if value in values]


def measure_searches(data: Dataset, sides: Sequence[Side]) -> None:
    with ExitStack() as stack:
        sessions = [search.open_session(stack, side.cluster, data, side.method) for side in sides]
        for kind in data.queries:
            trials = [prepare_trials(*pair, kind) for pair in zip(sides, sessions, strict=True)]
            for _, side_trials in alternate(trials, search.ROUNDS):
                for trial in side_trials:
                    trial.time()


def measure_copy(data: Dataset, sides: Sequence[Side]) -> None:
    """vdb starts from an empty index. pgvector adds the query vectors to its cached one."""
    row_ids = np.random.default_rng(0).permutation(len(data.rows))[:COPY_ROWS]
    new_rows = np.concatenate(list(data.queries.values()))
    new_ids = len(data.rows) + np.arange(len(new_rows))
    for number, side in alternate(sides, WRITE_ROUNDS):
        workload = Workload(side.cluster, data, side.method)
        if side.method.ours:
            workload.reset(row_ids[:0])
            rate, _ = workload.timed_copy(row_ids)
        else:
            part = slice(number, None, WRITE_ROUNDS)
            batch = table.to_tuples(new_ids[part], new_rows[part])
            rate, _ = workload.timed(len(new_ids[part]), partial(workload.copy, [batch]))
        side.results.copy_rates.append(rate)


def format_cells(results: Measurements) -> dict[str, tuple[str, float | None]]:
    """Map each row's heading to the cell's text, and the cost by which sides are compared."""
    cells: dict[str, tuple[str, float | None]] = {}
    for kind, curve in results.curves.items():
        for target in TARGETS:
            heading = f"{kind}: ms at recall {target}"
            cells[heading] = latency_cell(curve, target), ms_at(curve, target)
        default = results.defaults[kind]
        cells[f"{kind}: ms at the default setting"] = f"{default.ms:.3f}", default.ms
        cells[f"{kind}: recall at the default setting"] = f"{default.recall:.3f}", None
    seconds = median(result.seconds for result in results.builds)
    size, rate = results.builds[-1].size, median(results.copy_rates)
    return cells | {
        "Build, seconds": (f"{seconds:.1f}", seconds),
        "COPY, rows per second": (f"{rate:,.0f}", 1 / rate),
        "Index size, MB": (f"{size / server.MB:.1f}", size),
    }


def format_table(data: Dataset, sides: Sequence[Side]) -> str:
    first, *others = (format_cells(side.results) for side in sides)
    row_count, dim = data.rows.shape
    rows = [[f"{data.name}, {row_count:,} x {dim}, {data.metric}", *(side.label for side in sides)]]
    for heading, (first_text, first_cost) in first.items():
        rows.append([heading, first_text])
        for text, cost in (cells[heading] for cells in others):
            rows[-1].append(f"{text} [{cost / first_cost:.2f}x]" if cost and first_cost else text)
    return markdown_table(rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench.quick", description=__doc__)
    parser.add_argument("sets", nargs="+", help=files.SETS)
    parser.add_argument("--metric", choices=("l2", "cosine", "ip"), help="for your own files")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=[VDB.name, HNSW.name])
    parser.add_argument("--baseline", type=Path, help="another checkout of vdb")
    arguments = parser.parse_args()
    methods = [method for name, method in METHODS.items() if name in arguments.methods]
    checkouts = {"": ROOT}
    if arguments.baseline:
        checkouts["baseline "] = arguments.baseline.expanduser().resolve()
        if not (checkouts["baseline "] / "vdb.control").exists():
            parser.error(f"{arguments.baseline} has no vdb.control; expected a checkout of vdb")

    sets = [files.open_set(name, arguments.metric, methods) for name in arguments.sets]
    tables, raw = [], {}
    for data in sets:
        usable = [method for method in methods if data.rows.shape[1] <= method.max_dim]
        with ExitStack() as stack:
            sides = start_sides(stack, data, usable, checkouts)
            print(f"{data.name}: measuring builds, searches and COPY", file=sys.stderr)
            machine = server.describe(sides[0].cluster)
            measure_builds(data, [side for side in sides if side.method.ours])
            measure_searches(data, sides)
            measure_copy(data, sides)
        tables.append(format_table(data, sides))
        raw[data.name] = {side.label: asdict(side.results) for side in sides}
        (OUTPUT / "quick.json").write_text(json.dumps({"machine": machine, "sets": raw}, indent=1))
        (OUTPUT / "quick.md").write_text("\n\n".join([*tables, f"{machine}.\n{LEGEND}\n"]))
        print(f"\n{tables[-1]}\n", flush=True)
    print(f"{machine}.\n{LEGEND}\nSee quick.md and quick.json in {OUTPUT}")


if __name__ == "__main__":
    main()
