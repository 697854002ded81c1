"""Crash cycles: work on a table, crash at a wait point or at random, recover and verify."""

import os
import signal
import time
from contextlib import closing, suppress
from pathlib import Path

import psycopg
from support import Gate, Point, column, value

from stress import upkeep
from stress.campaign import Team
from stress.workload import add_client

TYPES = {"worker": "vdb worker", "backend": "client backend"}

# Where to crash, who is to be there, and whether the whole server stops or only that process dies.
# Only workers take messages, only backends vacuum here, and moves are in nodes.py.
SCENES = [
    (point, who, whole)
    for point in [*(point for point in Point if point <= Point.CLOSED), None, None, None]
    for who in TYPES
    for whole in (False, True)
    if (point, who) not in ((Point.RECEIVED, "backend"), (Point.VACUUMED, "worker"))
]


def can_reach(table, point):
    if point == Point.CLOSED:
        return table.layout == "collection"
    if point == Point.TRAINED:
        return table.layout == "plain" and table.kind != "sparsevec" and table.rows > 2000
    return True


def drive(team, table, point, who):
    """Adds a client whose work leads a worker, or itself, through the wait points."""
    writers = team.campaign.writers[table.name]

    def step(db, random):
        # A worker acts once a fifth of a run is dead, and the first writer is busy elsewhere.
        for writer in writers[1:]:
            writer.renew(db, random, 0.4 if who == "worker" else 0.1)
        if who == "worker" or point == Point.VACUUMED or random.random() < 0.5:
            db.execute(f"{upkeep.VACUUM} {table.name}")
        if who == "backend":
            function = "seal" if point == Point.CLOSED else "compact"
            db.execute(f"SELECT vdb_{function}('{table.name}')")
        else:
            time.sleep(0.05)

    team.add("driver", step, who == "worker")


def reach(team, db, table, point, gate):
    """Returns the processes that are held at the point."""

    def foil_a_merge():
        """It carries over only if a VACUUM has found dead rows since it began."""
        built = Gate(db, Point.BUILT)
        team.wait(lambda: gate.held() or built.held(), "a merge")
        with suppress(psycopg.errors.DeadlockDetected):
            with db.transaction(force_rollback=True):
                db.execute(f"INSERT INTO {table.name} DEFAULT VALUES")
            db.execute(f"{upkeep.VACUUM} {table.name}")
        built.open()
        time.sleep(0.02)
        return gate.held()

    condition = foil_a_merge if point == Point.CARRIED_OVER else gate.held
    return team.wait(condition, f"a process at {point.name} of {table.name}")


def kill(cluster, pid):
    """Only a child of this server, even if the process has ended and its number been reused."""
    postmaster = (cluster.data / "postmaster.pid").read_text().split()[0]
    with suppress(ProcessLookupError, FileNotFoundError):
        handle = os.pidfd_open(pid)
        try:
            if f"\nPPid:\t{postmaster}\n" in Path(f"/proc/{pid}/status").read_text():
                signal.pidfd_send_signal(handle, signal.SIGKILL)
        finally:
            os.close(handle)


def kill_one(team, db, candidates):
    """Returns once the server has noticed. A process may end by itself first; then try another."""
    alive = "SELECT FROM pg_stat_activity WHERE pid = %s"
    with suppress(psycopg.OperationalError):
        while True:
            pid = team.campaign.random.choice(team.wait(candidates, "a process to kill"))
            kill(team.campaign.cluster, pid)
            team.wait(lambda: not db.execute(alive, [pid]).rowcount, "the crash")  # noqa: B023


def run_cycle(campaign, point, who, whole):
    cluster, random = campaign.cluster, campaign.random
    table = random.choice([table for table in campaign.tables if can_reach(table, point)])
    background = who == "worker"
    with closing(cluster.connect()) as db, Team(campaign) as team:
        # Tasks that crash five times are given up, and an invalid index stops sealing.
        db.execute("SET vdb.background = off")
        db.execute(f"SELECT vdb_retry('{table.name}')")
        upkeep.drop_invalid_indexes(db, table)

        gate = point and Gate(db, point)
        team.add("writer", campaign.writers[table.name][0].step, background)
        drive(team, table, point, who)
        if point:
            pid = reach(team, db, table, point, gate)[0]
            who = value(db, "SELECT max(backend_type) FROM pg_stat_activity WHERE pid = %s", [pid])
            candidates = gate.held
        else:
            for action in (upkeep.maintain, upkeep.alter):
                add_client(team, table, action, background)
            time.sleep(random.uniform(0.01, 0.3))
            who = TYPES[who]
            query = """SELECT pid FROM pg_stat_activity WHERE backend_type = %s
                       AND state IS DISTINCT FROM 'idle' AND pid <> pg_backend_pid()"""

            def candidates():
                return column(db, query, [who])

        if random.random() < 0.7:
            db.execute("SELECT pg_logical_emit_message(true, '', '')")  # flushes the WAL
        team.crashing = True
        if whole:
            cluster.stop("immediate")
        else:
            kill_one(team, db, candidates)
    if whole:
        cluster.start()
    cluster.wait_ready()
    campaign.verify(table)
    campaign.tally.add("crashes at", point.name.lower() if point else "random")
    campaign.tally.add("crashes of", "server" if whole else who)
    campaign.tally.add("crashes in", table.name)
