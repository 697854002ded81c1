"""Measures the recall and latency of searches on indexes that are already built.

A first, untimed pass finds each setting's recall and warms the server. The settings of all methods
are then timed in shuffled rounds, so that a noisy spell falls on all of them alike.
"""

import random
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

from bench import server, table, truth
from bench.client import Answers, Client, Mode, search_records
from bench.datasets import Dataset, K
from bench.methods import HNSW, VDB, VDB_HNSW, Method
from bench.results import TARGETS, Point, Searches, SetResult, bracket
from tools.cluster import Cluster, Connection

ROUNDS = 5
ROUND_MS = 400  # for one setting, unless its share of the queries takes longer
EXACT_QUERIES = 20
MODES: tuple[Mode, ...] = ("binary", "text", "literal")

# Testing the embedding makes the scan visit the heap, as a search does.
BY_KEY = "SELECT id FROM items WHERE id = ANY($1) AND embedding IS NOT NULL"


@dataclass(frozen=True)
class Session:
    """A method's connections. Each has its own backend, which keeps its pages mapped."""

    method: Method
    data: Dataset
    db: Connection
    client: Client

    def choose(self, value: str) -> None:
        """pgvector's two indexes share a table to save memory; the planner is shown just one."""
        table.show_only(self.db, self.method.name)
        setting = f"SET {self.method.setting} = {value}"
        self.db.execute(setting)
        self.client.execute(setting)

    def search(self, value: str, mode: Mode, records: list[bytes]) -> Answers:
        self.choose(value)
        return self.client.run(mode, table.search_sql(self.data.metric), records)


@dataclass(frozen=True)
class Trial:
    """Something to time in every round."""

    run: Callable[[list[bytes]], Answers]
    records: list[bytes]
    expected_ms: float
    rounds: list[float]
    round_ms: float = ROUND_MS

    def time(self) -> None:
        """Slow settings take a different part of the queries in each round."""
        total = len(self.records)
        count = min(total, max(-(-total // ROUNDS), int(self.round_ms / self.expected_ms)))
        first = len(self.rounds) * count
        records = [self.records[(first + i) % total] for i in range(count)]
        self.rounds.append(self.run(records).ms)


def open_session(stack: ExitStack, cluster: Cluster, data: Dataset, method: Method) -> Session:
    """Connect, and read the table and the index into shared buffers. `stack` disconnects."""
    db = stack.enter_context(cluster.connect(method.extension))
    db.execute("SELECT pg_prewarm('items'), pg_prewarm(%s)", [method.name])
    client = stack.enter_context(Client(cluster.conninfo(method.extension)))
    return Session(method, data, db, client)


def sweep(session: Session, kind: str, searches: Searches) -> list[Trial]:
    """Add the method's points, as yet untimed, to `searches`."""
    method, data = session.method, session.data
    queries = data.queries[kind][: method.max_queries]
    records = {mode: search_records(mode, data.metric, queries) for mode in MODES}
    trials: list[Trial] = []
    first_ms: dict[str, float] = {}

    def add(point: Point) -> None:
        searches.points.append(point)
        run = partial(session.search, point.value, point.mode)
        trials.append(Trial(run, records[point.mode], first_ms[point.value], point.rounds))

    for value in method.sweep(len(data.rows)):
        answers = session.search(value, "binary", records["binary"])
        table.check_plan(session.db, data.metric, queries[0], method.plan)
        recall, first_ms[value] = truth.recall(data, kind, answers.ids), answers.ms
        add(Point(method.name, "binary", value, recall, []))
        # Every value of vdb.recall is a promise to check; the others only cost time from here on.
        if recall >= TARGETS[-1] and not method.ours:
            break
    if method in (VDB, VDB_HNSW, HNSW):
        for mode in MODES[1:]:
            for point in bracket(searches.curve(method.name), TARGETS[0]):
                add(replace(point, mode=mode, rounds=[]))
    if method is VDB:
        answers = session.search("1", "binary", records["binary"][:EXACT_QUERIES])
        recall = truth.recall(data, kind, answers.ids)
        searches.exact = Point(method.name, "binary", "1", recall, [answers.ms])
    return trials


def round_trip(session: Session, searches: Searches) -> Trial:
    draw = partial(random.Random(0).sample, range(len(session.data.rows)), K)
    records = [f"{{{','.join(map(str, draw()))}}}".encode() for _ in range(1000)]
    run = partial(session.client.run, "text", BY_KEY)
    return Trial(run, records, run(records).ms, searches.round_trips)


def measure(cluster: Cluster, data: Dataset, methods: Sequence[Method], result: SetResult) -> None:
    if sum(build.size for build in result.builds.values()) > server.SHARED_BUFFERS:
        result.notes.append("The indexes do not fit in shared buffers together.")
    with ExitStack() as stack:
        sessions = [open_session(stack, cluster, data, method) for method in methods]
        for kind in data.queries:
            print(f"{data.name}: searching with {kind} queries", file=sys.stderr)
            searches = Searches()
            trials = [trial for session in sessions for trial in sweep(session, kind, searches)]
            trials.append(round_trip(sessions[0], searches))
            for seed in range(ROUNDS):
                for trial in random.Random(seed).sample(trials, len(trials)):
                    trial.time()
            result.searches[kind] = searches  # an interrupted run prints only what has been timed
