"""What the index's tests share: data, searches checked against exact scans, and wait points."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from enum import IntEnum

import numpy as np

from bench import table
from bench.table import OPERATORS, to_text
from tools.cluster import wait_until

METHODS = ("vdb", "vdb_hnsw", "vdb_faiss")
method = METHODS[0]  # set by the fixture of that name

WAIT_LOCK_CLASS = 7758946
STOPPED, QUICK = 0.0001, 100  # values of vdb.clock_rate
WORKERS = """SELECT * FROM pg_stat_activity
             WHERE backend_type = 'vdb worker' AND datname = current_database()"""


class Point(IntEnum):
    """As in src/base/waitpoint.h."""

    PLANNED = 1
    PREPARED = 2
    TRAINED = 3
    BUILT = 4
    CARRIED_OVER = 5
    PUBLISHED = 6
    VACUUMED = 7
    RECEIVED = 8
    RUN_WRITTEN = 9
    CLOSED = 10
    COPYING = 11
    COPIED = 12
    SWAPPED = 13
    CACHING = 14
    MAPPED = 20


def using(statements):
    """Makes the indexes of these statements use the method under test."""
    return statements.replace("USING vdb ", f"USING {method} ")


def value(db, query, parameters=None):
    return db.execute(query, parameters).fetchone()[0]


def column(db, query, parameters=None):
    return [row[0] for row in db.execute(query, parameters)]


def clustered(rows, dim, seed=0, clusters=40, spread=0.6):
    """Different seeds draw from the same clusters."""
    centres = np.random.default_rng(dim).standard_normal((clusters, dim))
    random = np.random.default_rng(seed + 1000)
    points = centres[random.integers(clusters, size=rows)]
    return (points + spread * random.standard_normal((rows, dim))).astype(np.float32)


def create(db, vectors, metric="l2", built=None, options=""):
    """items(id, embedding), with its index made after `built` rows, by default all."""
    built = len(vectors) if built is None else built
    table.create(db, vectors.shape[1])
    append(db, vectors[:built], 0)
    definition = f"(embedding vector_{metric}_ops) {options}"
    db.execute(using(f"CREATE INDEX items_vdb ON items USING vdb {definition}"))
    append(db, vectors[built:], built)
    db.execute("ANALYZE items")
    db.execute("SET enable_seqscan = off")


def append(db, vectors, first_id=None):
    if first_id is None:
        first_id = value(db, "SELECT coalesce(max(id) + 1, 0) FROM items")
    if len(vectors):
        table.copy_rows(db, vectors, first_id)


def search_sql(query, metric="l2", k=10, select="id", where="true"):
    distance = f"embedding {OPERATORS[metric]} '{to_text(query)}'"
    select = select.replace("$distance", distance)
    return f"SELECT {select} FROM items WHERE {where} ORDER BY {distance} LIMIT {k}"


def plan_nodes(db, query, options="COSTS off"):
    def walk(node):
        yield node
        for child in node.get("Plans", []):
            yield from walk(child)

    plan = value(db, f"EXPLAIN (FORMAT json, {options}) {query}")
    return list(walk((json.loads(plan) if isinstance(plan, str) else plan)[0]["Plan"]))


def searches(db, query, options="COSTS off"):
    nodes = plan_nodes(db, query, options)
    return [node for node in nodes if node.get("Custom Plan Provider") == "VdbSearch"]


def without_index(db, query):
    with db.transaction(force_rollback=True):
        db.execute("SET LOCAL enable_indexscan = off; SET LOCAL enable_seqscan = on")
        return db.execute(query).fetchall()


def true_distances(vectors, query, metric):
    rows, query = np.asarray(vectors, np.float64), query.astype(np.float64)
    if metric == "l1":
        return np.abs(rows - query).sum(axis=1)
    if metric == "l2":
        return lengths(rows - query)
    return -(rows @ query) / (lengths(rows) if metric == "cosine" else 1)


def lengths(rows):
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))


def recall(db, vectors, queries, metric="l2", k=10, where="true"):
    """Against NumPy, for a table whose ids are positions in `vectors`."""
    assert searches(db, search_sql(queries[0], metric, k, where=where))
    hits, vectors = 0, vectors.astype(np.float64)
    for query in queries:
        distances = true_distances(vectors, query, metric)
        ids = column(db, search_sql(query, metric, k, where=where))
        assert len(set(ids)) == k
        hits += (distances[ids] <= np.partition(distances, k - 1)[k - 1]).sum()
    return hits / (k * len(queries))


def assert_sound(db):
    """The L2 index of items passes its check, and a search for everything matches the table."""
    db.execute("SELECT vdb_check('items')")
    db.execute("SET enable_seqscan = off")
    dim = value(db, "SELECT dimensions FROM vdb_index_report('items_vdb')")
    everything = search_sql(np.ones(dim), k=10**7, select="$distance")
    assert searches(db, everything)
    assert db.execute(everything).fetchall() == without_index(db, everything)


def eventually(db, query):
    """Waits until a query's first value is true."""
    wait_until(lambda: column(db, query)[:1] == [True], query)


def vacuum(db, table="items"):
    """Removes every dead row, though a starting worker's snapshot may hold some for a moment."""
    notices = []

    def removed_all():
        notices.clear()
        db.execute(f"VACUUM (VERBOSE, INDEX_CLEANUP on) {table}")
        return not re.search(r"[1-9]\d* are dead but not yet", " ".join(notices))

    def note(notice):
        notices.append(notice.message_primary)

    db.add_notice_handler(note)
    wait_until(removed_all, "a VACUUM that leaves no dead row")
    db.remove_notice_handler(note)


def pipeline(db, clock_rate):
    """Turns workers on for this connection's database, with their timers at this rate."""
    settings = {"vdb.background": "on", "vdb.clock_rate": clock_rate, "log_min_messages": "debug1"}
    for name, setting in settings.items():
        db.execute(f'ALTER DATABASE "{db.info.dbname}" SET {name} = {setting}')
        db.execute(f"SET {name} = {setting}")


def settled(db):
    """Waits until the workers have flushed everything and exited."""
    flushed = "NOT EXISTS (SELECT FROM vdb_stat_pipeline WHERE lag_rows > 0 OR queued)"
    pending = "EXISTS (SELECT FROM vdb_tasks WHERE state NOT IN ('Done', 'Failed'))"
    eventually(db, f"SELECT {flushed} AND NOT {pending} AND NOT EXISTS ({WORKERS})")


class Gate:
    """Holds whoever reaches a wait point in this database, until it is opened."""

    def __init__(self, db, point):
        self.db, self.key = db, (WAIT_LOCK_CLASS, int(point))
        db.execute("SELECT pg_advisory_lock(%s, %s)", self.key)

    def held(self):
        query = """SELECT pid FROM pg_stat_activity WHERE datname = current_database()
                   AND pid IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory'
                               AND classid = %s AND objid = %s + 100)"""
        return column(self.db, query, self.key)

    def arrival(self):
        """Waits for a process to be held, and returns its pid."""
        pids = []
        wait_until(lambda: pids.extend(self.held()) or pids, "a process at the wait point")
        return pids[0]

    def open(self):
        self.db.execute("SELECT pg_advisory_unlock(%s, %s)", self.key)


@contextmanager
def running(db, statement):
    """Runs a statement beside the block, and then waits for it."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(db.execute, statement)
        try:
            yield future
        except BaseException:
            db.cancel()
            raise
        future.result()


@contextmanager
def held_at(point, db, other, statement):
    """Runs a statement on `other`, which stays at a wait point for the length of the block."""
    gate = Gate(db, point)
    with running(other, statement):
        gate.arrival()
        yield
        gate.open()


def collection(db, options="", key="id", method="vdb"):
    """items(id, tenant, at, embedding), partitioned by the range of a key, and indexed."""
    db.execute(f"""
        CREATE TABLE items (id bigint GENERATED BY DEFAULT AS IDENTITY, tenant int DEFAULT 0,
                            at timestamptz DEFAULT now(), embedding vector(3), PRIMARY KEY ({key}))
        PARTITION BY RANGE ({key});
        CREATE INDEX ON items USING {method} (embedding);
        SELECT vdb_create_collection('items' {options and ", " + options})""")


def add_rows(db, count, table="items"):
    db.execute(f"""INSERT INTO {table} (embedding)
                   SELECT ARRAY[random(), random(), random()] FROM generate_series(1, {count})""")


def segments(db, columns="state, key_range"):
    query = f"SELECT {columns} FROM vdb_segments WHERE table_name = 'items'::regclass"
    return db.execute(f"{query} ORDER BY partition_name::oid").fetchall()
