"""Runs the recall matrix, and fails if a cell misses its target."""

import argparse
import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from statistics import mean

from bench import datasets, recall_data, report, server
from bench.datasets import Parts, Vectors
from bench.methods import VDB
from bench.recall_matrix import METHODS, METRICS, MIN_RECALLS, QUERY_COUNTS, Cell, measure_cells

REAL = ("text-100k", "words", "photos", "fashion")
ALL_SETS = (*REAL, *recall_data.GENERATED)
MAX_ROWS = 1_000_000


@dataclass(frozen=True)
class Tier:
    """The product of these sets, metrics and methods, with every kind of query and every k."""

    sets: Sequence[str]
    row_count: int
    metrics: Sequence[str]
    methods: Sequence[str]


# Large tables are expensive, so each has only the metrics that are hardest or most usual for it.
TIERS = {
    "small": [Tier(ALL_SETS, 10_000, METRICS, METHODS)],
    "large": [
        Tier(["words"], MAX_ROWS, ["l2", "cosine"], ["vdb"]),
        Tier(["text-100k", "grouped"], MAX_ROWS, ["cosine"], ["vdb"]),
        Tier(["photos", "lengths", "uneven"], MAX_ROWS, ["l2"], ["vdb"]),
        Tier(["offset"], MAX_ROWS, ["ip"], ["vdb"]),
    ],
    "faiss": [
        Tier(["words", "grouped"], 50_000, ["cosine"], METHODS[1:]),
        Tier(["skewed"], 50_000, ["ip"], METHODS[1:]),
    ],
}


def load_rows(name: str, row_count: int) -> tuple[Vectors, Parts]:
    """At most row_count rows of a real or generated set, and every kind of query for them."""
    query_count = max(QUERY_COUNTS.values())
    if name in recall_data.GENERATED:
        rows, queries = recall_data.generate(recall_data.GENERATED[name], row_count, query_count)
    else:
        data = datasets.load(name)
        rows = data.rows[:row_count]
        queries = {kind: vectors[:query_count] for kind, vectors in data.queries.items()}
    return rows, queries | recall_data.derive_queries(rows, queries["held-out"])


def summarize(cells: list[Cell], heading: str, get_group: Callable[[Cell], str]) -> str:
    """A table with a line for each group of cells."""
    lines = [[heading, "Cells", "Missed"]]
    for setting in MIN_RECALLS:
        lines[0] += [f"Lowest at {setting}", "Mean", "Worst tenth"]
    for group in dict.fromkeys(map(get_group, cells)):
        members = [cell for cell in cells if get_group(cell) == group]
        lines.append([group, str(len(members)), str(sum(not cell.passed for cell in members))])
        for setting in MIN_RECALLS:
            recalls = [cell.recall for cell in members if cell.setting == setting]
            tenths = [cell.worst_tenth for cell in members if cell.setting == setting]
            lines[-1] += [f"{figure:.3f}" for figure in (min(recalls), mean(recalls), mean(tenths))]
    return report.markdown_table(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench.recall", description=__doc__)
    parser.add_argument("--tiers", nargs="+", choices=TIERS, default=TIERS)
    parser.add_argument(
        "--sets", nargs="+", choices=[*ALL_SETS, *datasets.BUILT_IN], help="in place of the tiers"
    )
    parser.add_argument("--rows", type=int, default=MAX_ROWS, help="with --sets")
    parser.add_argument(
        "--metrics", nargs="+", choices=METRICS, default=METRICS, help="with --sets"
    )
    parser.add_argument(
        "--methods", nargs="+", choices=METHODS, default=METHODS, help="with --sets"
    )
    arguments = parser.parse_args()
    tiers = [tier for name in arguments.tiers for tier in TIERS[name]]
    if arguments.sets:
        tiers = [Tier(arguments.sets, arguments.rows, arguments.metrics, arguments.methods)]

    cells: list[Cell] = []
    report.OUTPUT.mkdir(parents=True, exist_ok=True)
    with server.start([VDB]) as cluster, cluster.connect(VDB.extension) as db:
        db.execute("SET maintenance_work_mem = '2GB'")
        for tier in tiers:
            for name in tier.sets:
                rows, queries = load_rows(name, tier.row_count)
                cells += measure_cells(db, name, rows, queries, tier.metrics, tier.methods)
                (report.OUTPUT / "recall.json").write_text(json.dumps(list(map(asdict, cells))))

    print(summarize(cells, "Rows", lambda cell: f"{cell.rows}, {cell.row_count:,}"), end="\n\n")
    print(summarize(cells, "Queries", lambda cell: cell.queries), end="\n\n")
    print(summarize(cells, "Index", lambda cell: f"{cell.method}, {cell.metric}"), end="\n\n")
    print(summarize(cells, "k", lambda cell: str(cell.k)), end="\n\n")
    print(f"Every cell is in {report.OUTPUT / 'recall.json'}")
    missed = [cell for cell in cells if not cell.passed]
    sys.exit("\n".join(f"missed: {cell}" for cell in missed) or 0)


if __name__ == "__main__":
    main()
