"""A server with the tables on it, and teams of clients that work on one table at a time."""

import threading
import time
from contextlib import ExitStack, closing, contextmanager
from random import Random

import psycopg

from stress.searches import search, search_everything
from stress.spread import SpreadCollection
from stress.tables import COMMON, WRITERS
from stress.verdict import CONFLICTS, LOG_PREFIX, NODE_FAILURES, Tally, check_log
from stress.writer import Writer, transaction
from tools.cluster import ROOT, Cluster

HANG = 300  # seconds
SETTINGS = {
    "fsync": "off",
    "jit": "off",
    "shared_buffers": "16MB",
    "max_worker_processes": 12,
    "autovacuum_naptime": "2s",
    "deadlock_timeout": "200ms",
    "statement_timeout": f"{HANG}s",
    "log_line_prefix": LOG_PREFIX,
    "log_min_error_statement": "panic",
    "vdb.clock_rate": 50,
    "vdb.wait_points": "on",
}
WAL_CHECK = {"wal_consistency_checking": "generic"}
REPLICATION = {
    "max_standby_streaming_delay": "1s",
    "wal_keep_size": "2GB",
    "wal_retrieve_retry_interval": "50ms",
}
ACTIVITY = """SELECT pid, backend_type, wait_event, pg_blocking_pids(pid), left(query, 100)
              FROM pg_stat_activity WHERE state <> 'idle' OR backend_type ~ 'vdb'"""


class Campaign:
    def __init__(self, cluster, standby, node_server, tables, seed, crashes):
        self.cluster, self.standby, self.tables, self.crashes = cluster, standby, tables, crashes
        self.random, self.tally = Random(seed), Tally()
        self.writers = {t.name: [Writer(t, n, self.tally) for n in range(WRITERS)] for t in tables}
        self.node_server = node_server
        self.spread = node_server and SpreadCollection(self.tally)
        self._log_offsets = {server: 0 for server in (cluster, standby, node_server) if server}
        with cluster.connect() as db:
            db.execute(f"{COMMON}; SET vdb.background = off")
            for table in tables:
                table.create(db)
                for writer in self.writers[table.name]:
                    writer.renew(db, self.random, 0)
            db.execute("ANALYZE")
            if node_server:
                self.spread.create(db, node_server)

    def verify(self, table):
        """With the clients at rest: the table is the model's, and its indexes are the table's."""
        for server in filter(None, (self.cluster, self.standby)):
            if server is self.standby:
                server.catch_up()
            while not self._verified(server, table):
                self.tally.add("checks", "repeated after a conflict")
            self.tally.add("checks", "standby" if server is self.standby else "whole table")
        self.check_logs()

    def _verified(self, server, table):
        db = server.connect()
        try:
            with transaction(db, table):
                for writer in self.writers[table.name]:
                    writer.check(db)
                search_everything(db, table)
                for _ in range(2):
                    search(db, table, Random(self.random.random()), self.tally)
            db.execute(f"SELECT vdb_check('{table.name}')")
        except psycopg.Error as error:
            if error.sqlstate not in CONFLICTS:
                raise
            return False
        finally:
            db.close()
        return True

    def check_logs(self):
        for server, offset in self._log_offsets.items():
            with server.log.open("rb") as log:
                log.seek(offset)
                lines = log.read().rpartition(b"\n")[0]
            self._log_offsets[server] += len(lines)
            check_log(lines.decode(errors="replace"), self.crashes, bool(self.node_server))


@contextmanager
def campaign(tables, seed, crashes=False, wal_check=False, nodes=False, source=ROOT):
    """`nodes` adds a spread collection, a server for its nodes, and a standby."""
    has_standby = wal_check or nodes
    settings = SETTINGS | (WAL_CHECK if wal_check else {}) | (REPLICATION if has_standby else {})
    with ExitStack() as stack:
        cluster = stack.enter_context(Cluster(settings, extensions=(source,)))
        standby = cluster.standby() if has_standby else None
        node_server = stack.enter_context(Cluster(SETTINGS, (source,))) if nodes else None
        try:
            yield Campaign(cluster, standby, node_server, tables, seed, crashes)
        except Exception:
            for server in filter(None, (cluster, standby, node_server)):
                print(f"server log:\n{server.read_log()[-3000:]}")
            raise


class Team:
    """Clients that repeat their steps, each on its own connection, until the block ends."""

    def __init__(self, campaign):
        self.campaign = campaign
        self.crashing = False  # whether a connection may be lost
        self.steps = {}
        self._threads, self._failures, self._stop = [], [], threading.Event()

    def add(self, name, step, background=True, server=None):
        """`step` takes a connection to `server`, by default the leader, and a Random."""
        db = (server or self.campaign.cluster).connect()
        db.execute(f"SET vdb.background = {background}")
        self.steps[name] = 0
        arguments = (name, step, db, Random(self.campaign.random.random()))
        self._threads.append(threading.Thread(target=self._repeat, args=arguments, daemon=True))
        self._threads[-1].start()

    def wait(self, condition, what):
        deadline = time.monotonic() + HANG
        while not (result := condition()):
            if self._failures:
                raise self._failures[0]
            if time.monotonic() > deadline:
                with self.campaign.cluster.connect() as db:
                    activity = "\n".join(map(str, db.execute(ACTIVITY)))
                raise TimeoutError(f"waited {HANG} s for {what}:\n{activity}")
            time.sleep(0.005)
        return result

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        self._stop.set()
        if kind is None:
            self.wait(lambda: not any(t.is_alive() for t in self._threads), "the clients to end")
            if self._failures:
                raise self._failures[0]

    def _repeat(self, name, step, db, random):
        with closing(db):
            while not (self._stop.is_set() or db.broken):
                try:
                    step(db, random)
                    self.steps[name] += 1
                except Exception as error:
                    state = getattr(error, "sqlstate", None)
                    if state in CONFLICTS:
                        self.campaign.tally.add("conflicts", CONFLICTS[state])
                        continue
                    lost = db.broken and isinstance(error, psycopg.Error | psycopg.Rollback)
                    if not ((lost or state in NODE_FAILURES) and self.crashing):
                        self._failures.append(error)
                    return
