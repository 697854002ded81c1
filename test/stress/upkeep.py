"""Maintenance and DDL, none of which may change what a search returns."""

import time

import psycopg
from support import METHODS, Gate, Point, column, value

# Shortening a busy table waits seconds for its lock.
VACUUM = "VACUUM (INDEX_CLEANUP on, TRUNCATE off)"


def perform(db, random, tally, group, choices):
    """Runs one of some named statements, and now and then cancels it part of the way."""
    name, statement = random.choice(choices)
    if random.random() < 0.9:
        db.execute(statement)
    else:
        try:
            db.execute(f"SET statement_timeout = {random.randint(2, 60)}")
            try:
                db.execute(statement)
            finally:
                lift_timeout(db)
        except psycopg.errors.QueryCanceled:
            name = "cancelled"
    tally.add(group, name)


def lift_timeout(db):
    """The statement that does so can time out too, and so can the one after a late signal."""
    while not db.broken:
        try:
            db.execute("RESET statement_timeout")
            db.execute("SELECT")
            return
        except psycopg.errors.QueryCanceled:
            continue


def maintain(db, table, random, tally):
    name = table.name
    functions = ["flush", "flush", "compact", "wait", "check", "load", "release"]
    functions += ["seal"] * (table.layout == "collection")
    choices = [(function, f"SELECT vdb_{function}('{name}')") for function in functions]
    choices += [("ANALYZE", f"ANALYZE {name}")]
    perform(db, random, tally, "maintenance", choices)
    time.sleep(random.uniform(0, 0.1))


def vacuum(db, table, random, tally):
    choices = [("VACUUM", f"{command} {table.name}") for command in [VACUUM] * 19 + ["VACUUM"]]
    perform(db, random, tally, "maintenance", choices)
    time.sleep(random.uniform(0, 0.4))


def drop_invalid_indexes(db, table):
    """Those that a concurrent command leaves when it is cut short."""
    query = f"""SELECT indexrelid::regclass::text FROM pg_index WHERE NOT indisvalid
                AND indrelid::regclass::text ~ '^{table.name}(_[0-9]+)?$'"""
    for index in column(db, query):
        db.execute(f"DROP INDEX IF EXISTS {index}")


def truncate(db, table):
    with db.transaction():
        db.execute(f"TRUNCATE {table.name}")
        count = "UPDATE truncations SET count = count + 1 WHERE name = %s RETURNING count"
        truncations = value(db, count, [table.name])
    table.truncations = truncations


def alter(db, table, random, tally):
    """The main index always stays, so that every search has one. A spare one comes and goes."""
    drop_invalid_indexes(db, table)
    name, main, spare = table.name, f"{table.name}_main", f"{table.name}_spare"
    if table.layout != "collection" and random.random() < 0.06:
        truncate(db, table)
        tally.add("DDL", "TRUNCATE")
        return

    choices = [
        ("REINDEX", f"REINDEX INDEX {main}"),
        ("REINDEX CONCURRENTLY", f"REINDEX INDEX CONCURRENTLY {main}"),
        ("VACUUM FULL", f"VACUUM FULL {name}"),
        ("CLUSTER", f"CLUSTER {name} USING {name}_pkey"),
        ("ALTER", f"ALTER TABLE {name} ADD extra int DEFAULT 1; ALTER TABLE {name} DROP extra"),
    ]
    if table.layout != "collection":
        rewrite = f"ALTER TABLE {name} ALTER touches TYPE int USING touches + 1"
        choices.append(("ALTER with a rewrite", rewrite))
    if table.layout == "plain" and table.method == "vdb_hnsw":
        choices.append(("ALTER INDEX", f"ALTER INDEX {main} SET (m = {random.randint(4, 16)})"))
    exists = value(db, "SELECT to_regclass(%s) IS NOT NULL", [spare])
    method = random.choice(METHODS[table.metric == "l1" :])
    definition = table.index(method, random.random() < 0.5)
    for command in ("INDEX", "INDEX CONCURRENTLY")[: 1 + (table.layout == "plain")]:
        if exists:
            choices += [(f"DROP {command}", f"DROP {command} {spare}")] * 2
        else:
            choices.append((f"CREATE {command}", f"CREATE {command} {spare} {definition}"))
    perform(db, random, tally, "DDL", choices)
    time.sleep(random.uniform(0, 0.4))


def delay(db, table, random, tally):
    """Holds others at a wait point for a moment, to widen the races around it."""
    point = random.choice([point for point in Point if point <= Point.CLOSED] + [Point.BUILT] * 3)
    gate = Gate(db, point)
    time.sleep(random.uniform(0.02, 0.25))
    if gate.held():
        tally.add("delayed at", point.name.lower())
    gate.open()
