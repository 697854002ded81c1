"""What the benchmark measures, and latency at a given recall."""

import math
import statistics
from dataclasses import dataclass, field

from bench.client import Mode

TARGETS = (0.95, 0.99)


@dataclass
class Build:
    seconds: float
    size: int
    notices: list[str]


@dataclass
class Connections:
    first_ms: float  # the median for a new connection's first search
    private: int  # the most bytes that one holds


@dataclass
class Point:
    """One method at one value of its setting."""

    method: str
    mode: Mode
    value: str
    recall: float
    rounds: list[float]  # mean milliseconds a query in each

    @property
    def ms(self) -> float:
        return statistics.median(self.rounds)


@dataclass
class Searches:
    """For one kind of query."""

    points: list[Point] = field(default_factory=list)
    exact: Point | None = None
    round_trips: list[float] = field(default_factory=list)

    def curve(self, method: str, mode: Mode = "binary") -> list[Point]:
        return [point for point in self.points if (point.method, point.mode) == (method, mode)]


@dataclass
class Split:
    """Milliseconds a query with no settings, on a table and on the same rows in partitions."""

    whole_ms: float
    ms: float
    recall: float
    literal_ms: float  # planned each time
    pruned_ms: float  # to the first partition
    alone_ms: float  # on that partition by its own name
    hnsw_ms: float | None  # at the same recall


@dataclass
class Spread:
    """Two segments here, and then each on a node."""

    local: Point
    remote: Point
    subtask_ms: float  # the slower, asked of its node directly
    moved_a_second: float  # rows


@dataclass
class Filtered:
    """One filter, by what index its column has. pgvector may have been left out."""

    ours: dict[str, Point]
    iterative_ms: dict[str, float]  # at the same recall, or else at its best
    iterative_recall: float | None  # the best that was tried
    sorting_ms: list[float]  # with no index, and with a B-tree


@dataclass
class Rates:
    """Rows a second."""

    copy: float
    concurrent: float
    single: float
    wal_bytes: float  # for each row of the first


@dataclass
class Aged:
    """An index that has been written to, beside a fresh one on the same rows."""

    runs: int
    recall: float
    fresh_recall: float
    latency_ratio: float
    size_ratio: float


@dataclass
class Ingest:
    rates: dict[str, Rates]
    unindexed: float  # rows a second by COPY, with no vector index


@dataclass
class Ageing:
    aged: dict[str, Aged]
    loaded_ms: float
    idle_ms: float


@dataclass
class Comparison:
    """One kind of search by vdb and by pgvector's HNSW, at the same recall."""

    label: str
    k: int
    recall: float
    ms: float
    their_ms: float
    build_ratio: float  # how many times faster
    size_ratio: float


@dataclass
class Library:
    build_seconds: float
    size: int
    curves: dict[str, list[Point]] = field(default_factory=dict)  # by the kind of query


@dataclass
class SetResult:
    title: str
    maintenance_work_mem: str
    builds: dict[str, Build] = field(default_factory=dict)
    bounded_peaks: dict[str, int] = field(default_factory=dict)
    connections: dict[str, Connections] = field(default_factory=dict)
    searches: dict[str, Searches] = field(default_factory=dict)
    splits: dict[int, Split] = field(default_factory=dict)  # by the number of partitions
    parallel: dict[str, tuple[float, float]] = field(default_factory=dict)  # ms alone, and not
    filters: dict[str, Filtered] = field(default_factory=dict)
    recipes: dict[str, float] = field(default_factory=dict)  # ms
    operations: dict[str, dict[str, float]] = field(default_factory=dict)  # times faster, by type
    comparisons: list[Comparison] = field(default_factory=list)
    libraries: dict[str, Library] = field(default_factory=dict)
    spread: Spread | None = None
    ingest: Ingest | None = None
    ageing: Ageing | None = None
    notes: list[str] = field(default_factory=list)


def bracket(curve: list[Point], recall: float) -> list[Point]:
    """The first point to reach a recall, after the one before it, if any; empty if none does."""
    for i, point in enumerate(curve):
        if point.recall >= recall:
            return curve[max(i - 1, 0) : i + 1]
    return []


def ms_at(curve: list[Point], recall: float) -> float | None:
    """Interpolated between logarithms of latency and of misses, where curves are near straight."""
    points = bracket(curve, recall)
    if len(points) < 2:
        return points[0].ms if points else None
    below, above = points
    low, wanted, high = (math.log(max(1 - r, 1e-4)) for r in (below.recall, recall, above.recall))
    return below.ms * math.pow(above.ms / below.ms, (wanted - low) / (high - low))
