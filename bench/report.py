"""The benchmark's results as Markdown that also reads well in a terminal."""

import statistics
from collections.abc import Iterator

from bench import ageing, ingest
from bench.build import MEMORY_LIMIT
from bench.client import Mode
from bench.connections import CONNECTIONS
from bench.methods import HNSW, METHODS, VDB_DEFAULT
from bench.results import (
    TARGETS,
    Ageing,
    Comparison,
    Ingest,
    Point,
    Searches,
    SetResult,
    bracket,
    ms_at,
)
from bench.server import MB
from tools.cluster import ROOT

OUTPUT = ROOT / "build/bench"

LEGEND = (
    "Times are for k = 10 through SQL, from one client on a Unix socket, with a prepared statement"
    " and a binary parameter unless stated: the mean for a query, in the median round.\n"
    "`*` marks a method's cheapest setting, whose recall (in brackets) exceeds the target.\n"
    "Square brackets have pgvector's HNSW's figure divided by that one."
)


def markdown_table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    lines = []
    for label, *cells in (rows[0], rule, *rows[1:]):
        padded = [label.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]
        lines.append(f"| {' | '.join(padded)} |")
    return "\n".join(lines)


def latency_cell(curve: list[Point], recall: float) -> str:
    if not curve:
        return ""
    ms = ms_at(curve, recall)
    if ms is None:
        return f"not reached (best {max(point.recall for point in curve):.3f})"
    cheapest = len(bracket(curve, recall)) == 1
    return f"{ms:.3f}* ({curve[0].recall:.3f})" if cheapest else f"{ms:.3f}"


def against_hnsw(label: str, cells: dict[str, str], values: dict[str, float | None]) -> list[str]:
    """A row in which each of vdb's methods shows how many times less it takes than HNSW."""
    hnsw = values.get(HNSW.name)
    return [label] + [
        f"{cell} [{hnsw / value:.1f}x]"
        if METHODS[name].ours and hnsw and (value := values[name])
        else cell
        for name, cell in cells.items()
    ]


def search_rows(names: list[str], kind: str, searches: Searches) -> Iterator[list[str]]:
    lines: list[tuple[float, Mode, str]] = [(target, "binary", "") for target in TARGETS]
    lines += [(TARGETS[0], "text", ", text parameter"), (TARGETS[0], "literal", ", literal SQL")]
    for target, mode, remark in lines:
        cells = {name: latency_cell(searches.curve(name, mode), target) for name in names}
        times = {name: ms_at(searches.curve(name, mode), target) for name in names}
        if any(cells.values()):
            yield against_hnsw(f"{kind}: ms at recall {target}{remark}", cells, times)

    points = [point for point in [*searches.points, searches.exact] if point]
    for value in (VDB_DEFAULT, "0.99", "1"):
        cells = {
            point.method: f"{point.recall:.3f} in {point.ms:.3f} ms"
            for point in points
            if METHODS[point.method].ours and (point.value, point.mode) == (value, "binary")
        }
        setting = "no settings" if value == VDB_DEFAULT else f"vdb.recall = {value}"
        if cells:
            yield [f"{kind}: recall with {setting}", *(cells.get(name, "") for name in names)]


def comparison(result: SetResult) -> str:
    names = list(result.builds)

    def row(label: str, values: dict[str, float], compared: bool = False) -> list[str]:
        cells = {name: f"{values[name]:.1f}" if name in values else "" for name in names}
        return against_hnsw(label, cells, dict(values) if compared else {})

    builds, connections = result.builds.items(), result.connections.items()
    rows = [
        ["", *(METHODS[name].label for name in names)],
        row("build, seconds", {name: build.seconds for name, build in builds}, True),
        row("size, MB", {name: build.size / MB for name, build in builds}, True),
        row("a new connection's first search, ms", {name: c.first_ms for name, c in connections}),
        row(
            f"private MB of one of {CONNECTIONS} connections",
            {name: c.private / MB for name, c in connections},
        ),
        row(
            f"peak MB of a build under {MEMORY_LIMIT // MB}MB",
            {name: peak / MB for name, peak in result.bounded_peaks.items()},
        ),
    ]
    for kind, searches in result.searches.items():
        rows += search_rows(names, kind, searches)
    return markdown_table([cells for cells in rows if any(cells[1:])])


def rates_table(result: Ingest) -> str:
    rates = [result.rates[name] for name in METHODS if name in result.rates]
    labels = {
        "copy": f"COPY in batches of {ingest.BATCH:,}, rows a second",
        "concurrent": f"the same from {ingest.WRITERS} writers",
        "single": "one row a transaction, rows a second",
        "wal_bytes": "WAL bytes a row, the table's included",
    }
    rows = [["", *(METHODS[name].label for name in METHODS if name in result.rates), "ratio"]]
    for field, label in labels.items():
        values = [getattr(rate, field) for rate in rates]
        rows.append(
            [label, *(f"{value:,.0f}" for value in values), f"{values[0] / values[-1]:.3g}"]
        )
    return markdown_table(rows if len(rates) > 1 else [row[:-1] for row in rows])


def ingest_section(result: Ingest) -> str:
    return (
        f"\n### Writing {ingest.ROWS:,} rows\n\n{rates_table(result)}\n\n"
        f"- With no vector index, COPY takes {result.unindexed:,.0f} rows a second.\n"
    )


def ageing_section(result: Ageing) -> str:
    aged = [["vdb against a fresh build", "runs", "recall", "fresh recall", "latency", "size"]]
    for label, index in result.aged.items():
        recalls = (f"{index.recall:.3f}", f"{index.fresh_recall:.3f}")
        ratios = (f"{index.latency_ratio:.2f}x", f"{index.size_ratio:.2f}x")
        aged.append([label, str(index.runs), *recalls, *ratios])
    return (
        f"\n{markdown_table(aged)}\n\n"
        f"- While {ageing.STEADY_RATE:,} rows a second arrive, the median search takes"
        f" {result.loaded_ms:.3f} ms: {result.loaded_ms / result.idle_ms:.2f}x the idle one.\n"
    )


def split_tables(result: SetResult) -> str:
    splits = [
        ["partitions", "ms", "of one table's", "recall", "literal SQL", "HNSW", "pruned to one"]
    ]
    for count, split in result.splits.items():
        hnsw = f"{split.hnsw_ms:.3f} [{split.hnsw_ms / split.ms:.1f}x]" if split.hnsw_ms else ""
        splits.append(
            [
                str(count),
                f"{split.ms:.3f}",
                f"{split.ms / split.whole_ms:.2f}x",
                f"{split.recall:.3f}",
                f"{split.literal_ms:.3f}",
                hnsw,
                f"{split.pruned_ms:.3f}, against {split.alone_ms:.3f} alone",
            ]
        )
    parallel = [["ms", "in one process", "with workers allowed", "ratio"]] + [
        [name, f"{alone:.1f}", f"{stock:.1f}", f"{alone / stock:.2f}x"]
        for name, (alone, stock) in result.parallel.items()
    ]
    return "".join(f"{markdown_table(rows)}\n\n" for rows in (splits, parallel) if rows[1:])


def filter_table(result: SetResult) -> str:
    rows = []
    for label, cell in result.filters.items():
        row = {"filter": label}
        for name, point in cell.ours.items():
            row[name] = f"{point.ms:.2f} at {point.recall:.3f}"
            if cell.iterative_ms:
                row[name] += f" [{cell.iterative_ms[name] / point.ms:.1f}x]"
        if cell.sorting_ms:
            row["HNSW's best recall"] = f"{cell.iterative_recall:.3f}"
            row["scan and sort"], row["B-tree and sort"] = (f"{ms:.2f}" for ms in cell.sorting_ms)
        rows.append(row)
    if not rows:
        return ""
    return f"{markdown_table([list(rows[0]), *(list(row.values()) for row in rows)])}\n\n"


def operation_table(result: SetResult) -> str:
    names = list(dict.fromkeys(name for ratios in result.operations.values() for name in ratios))
    rows = [
        [kind, *(f"{ratios[name]:.2f}" if name in ratios else "" for name in names)]
        for kind, ratios in result.operations.items()
    ]
    return f"{markdown_table([['times faster', *names], *rows])}\n\n" if rows else ""


def comparison_table(comparisons: list[Comparison]) -> str:
    head = ["", "k", "recall", "ms", "HNSW's", "queries", "build", "size"]
    rows = [
        [
            each.label,
            str(each.k),
            *(f"{figure:.3f}" for figure in (each.recall, each.ms, each.their_ms)),
            *(f"{ratio:.1f}x" for ratio in (each.their_ms / each.ms, each.build_ratio)),
            f"{each.size_ratio:.2f}",
        ]
        for each in comparisons
    ]
    return f"{markdown_table([head, *rows])}\n\n" if rows else ""


def library_table(result: SetResult) -> str:
    rows = [["in process", *result.libraries]]
    rows.append(["build, seconds", *(f"{x.build_seconds:.1f}" for x in result.libraries.values())])
    rows.append(["size, MB", *(f"{x.size / MB:.0f}" for x in result.libraries.values())])
    for kind in dict.fromkeys(kind for each in result.libraries.values() for kind in each.curves):
        for target in TARGETS:
            cells = (latency_cell(x.curves[kind], target) for x in result.libraries.values())
            rows.append([f"{kind}: ms at recall {target}", *cells])
    return f"{markdown_table(rows)}\n\n" if result.libraries else ""


def section(result: SetResult) -> str:
    round_trips = [ms for searches in result.searches.values() for ms in searches.round_trips]
    notes = [f"Builds had maintenance_work_mem = {result.maintenance_work_mem}."]
    if round_trips:
        median = statistics.median(round_trips)
        notes.append(f"A round trip for 10 rows by primary key takes {median:.3f} ms.")
    for name, build in result.builds.items():
        notes += [f"{METHODS[name].label} reported: {notice}." for notice in build.notices]
    notes += [f"{name} takes {ms:.2f} ms." for name, ms in result.recipes.items()]
    if spread := result.spread:
        notes.append(
            f"Two nodes answer in {spread.remote.ms:.3f} ms at recall {spread.remote.recall:.3f},"
            f" and the slower alone in {spread.subtask_ms:.3f} ms. The same segments, local, take"
            f" {spread.local.ms:.3f} ms at {spread.local.recall:.3f}."
            f" Moving them took {spread.moved_a_second:,.0f} rows a second."
        )
    listed = "".join(f"- {note}\n" for note in notes + result.notes)
    written = ingest_section(result.ingest) if result.ingest else ""
    written += ageing_section(result.ageing) if result.ageing else ""
    tables = f"{comparison(result)}\n\n{split_tables(result)}{filter_table(result)}"
    tables += operation_table(result) + comparison_table(result.comparisons)
    tables += library_table(result)
    return f"## {result.title}\n\n{tables}{listed}{written}"


def document(machine: str, results: list[SetResult]) -> str:
    return "\n".join([f"{machine}.\n{LEGEND}\n", *map(section, results)])
