"""Random searches, each compared with a scan under the same snapshot."""

import math
import time

from support import searches

from stress.tables import TENANTS
from stress.verdict import require

SHAPES = ("nearest", "nearest", "all", "cursor", "join", "lateral", "radius", "nearest in radius")
SCAN = "SET LOCAL enable_indexscan = off; SET LOCAL enable_seqscan = on"
INDEX = "SET LOCAL enable_indexscan = on; SET LOCAL enable_seqscan = off"
EAGER = """SET LOCAL parallel_setup_cost = 0; SET LOCAL parallel_tuple_cost = 0;
           SET LOCAL min_parallel_index_scan_size = 0; SET LOCAL min_parallel_table_scan_size = 0"""


def rank(distance):
    """A key that sorts as ORDER BY does, and under which NaN equals itself."""
    return (2, 0) if distance is None else (1, 0) if math.isnan(distance) else (0, distance)


def compare(found, truth, limit, exact, ordered=True):
    """Both are rows of (id, distance). Returns how many of those found are truly the nearest."""
    ranks = {id: rank(distance) for id, distance in truth}
    best = sorted(ranks.values())[:limit]
    got = [rank(distance) for _, distance in found]
    require(len({id for id, _ in found}) == len(found), "a row came twice")
    require(len(found) == len(best), f"{len(found)} rows came instead of {len(best)}")
    for id, distance in found:
        require(ranks.get(id) == rank(distance), f"a scan has no row {id} at {distance}")
    require(not ordered or got == sorted(got), "the rows are out of order")
    require(not exact or sorted(got) == best, "an exact search missed a nearer row")
    return sum(each <= best[-1] for each in got)


def scan(db, query):
    db.execute(f"{SCAN}; SET LOCAL max_parallel_workers_per_gather = 0")
    require(not searches(db, query), f"the scan uses the index: {query}")
    rows = db.execute(query).fetchall()
    db.execute(INDEX)
    return rows


def search_everything(db, table):
    """Call this and `search` in a transaction that has one snapshot."""
    query = f"SELECT id, embedding {table.operator} '{table.pool[2]}' FROM {table.name}"
    truth = scan(db, query)
    query += " ORDER BY 2 LIMIT 1000000"
    require(searches(db, query), f"no VdbSearch for all of {table.name}")
    compare(db.execute(query).fetchall(), truth, None, exact=True)


def choose_filter(table, random):
    tenant = random.randrange(TENANTS)
    return random.choice(
        [
            *["true"] * 5,
            f"tenant = {tenant}",
            f"tenant IN ({tenant}, 1, 99)",
            f"tenant > {tenant}",
            "tenant IS NULL",
            f"draw % {random.choice([2, 30, 700])} = 1",
            f"tenant <= {tenant} AND id % 3 = 0",
            f"tag > (SELECT max(tag) - {random.randrange(3000)} FROM {table.name})",
            f"id > (SELECT max(id) - {random.randrange(3000)} FROM {table.name})",
        ]
    )


def fetch_slowly(db, query, random):
    """Leaves time for merges to replace the runs under a search."""
    db.execute(f"DECLARE slow NO SCROLL CURSOR FOR {query}")
    rows = db.execute(f"FETCH {random.randint(1, 50)} slow").fetchall()
    time.sleep(random.uniform(0, 0.3))
    rows += db.execute("FETCH ALL slow").fetchall()
    db.execute("CLOSE slow")
    return rows


def search(db, table, random, tally, needs_search_plan=True):
    shape, where = random.choice(SHAPES), choose_filter(table, random)
    limit = None if shape in ("all", "radius") else random.choice([1, 10, 10, 40, 300])
    limit = random.choice([100, None]) if shape == "cursor" else limit
    recall = random.choice([1, 1, 0.95, 0.5])
    targets = [
        f"'{table.pool[table.draw(random) or 1]}'::{table.type}"
        for _ in range(3 if shape == "lateral" else 1)
    ]
    distance = f"embedding {table.operator} {'target' if shape == 'lateral' else targets[0]}"
    source = table.name + " JOIN tenants USING (tenant)" * (shape == "join")

    def statement(where, ending=""):
        inner = f"id, {distance} AS distance FROM {source} WHERE {where} {ending}"
        if shape != "lateral":
            return f"SELECT 0, {inner}"
        values = ", ".join(f"({n}, {target})" for n, target in enumerate(targets))
        return f"SELECT n, s.* FROM (VALUES {values}) v (n, target), LATERAL (SELECT {inner}) s"

    narrowed, eager = where != "true", random.random() < 0.3
    where += " AND costly(id)" * eager
    truth = scan(db, statement(where))
    if "radius" in shape:
        # A row lies exactly on the edge.
        near = sorted(d for _, _, d in truth if rank(d)[0] == 0)[:100] or [1]
        where += f" AND {distance} {random.choice(['<', '<='])} '{random.choice(near)!r}'"
        truth = scan(db, statement(where))

    ending = "" if shape == "radius" else f"ORDER BY distance LIMIT {limit or 'ALL'}"
    query, exact = statement(where, ending), recall == 1 or limit is None
    db.execute(f"SET LOCAL vdb.recall = {recall}")
    if eager:
        db.execute(f"{EAGER}; SET LOCAL max_parallel_workers_per_gather = 2")
    nodes = searches(db, query)
    found = fetch_slowly(db, query, random) if shape == "cursor" else db.execute(query).fetchall()
    try:
        # A B-tree may serve a filter more cheaply.
        require(nodes or narrowed or not needs_search_plan, "the plan has no VdbSearch")
        for n in range(len(targets)):
            got, true = ([row[1:] for row in rows if row[0] == n] for rows in (found, truth))
            hits = compare(got, true, limit, exact, ordered=shape != "radius")
            if nodes and recall == 0.95 and not exact:
                tally.add("at recall 0.95", "rows", len(got))
                tally.add("at recall 0.95", "truly nearest", hits)
    except AssertionError as error:
        raise type(error)(f"{error}, at recall {recall}: {query[:2000]}") from None

    if not nodes:
        tally.add("searches", "left to another plan")
        return
    tally.add("searches", shape)
    tally.add("searches of", table.name)
    traits = {
        "exact": exact,
        "approximate": not exact,
        "filtered": narrowed,
        "parallel": any(node["Parallel Aware"] for node in nodes),
    }
    for trait, holds in traits.items():
        tally.add("searches that were", trait, holds)
