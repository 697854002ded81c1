"""A collection with a ttl whose segments move between nodes, and the model of its rows."""

import itertools
import time
from contextlib import contextmanager

import psycopg
from support import column, value

from stress.tables import TENANTS, Table
from stress.verdict import require

NODES = ("node1", "node2")
SEGMENT_ROWS = 150
LIVE_ID_RANGE = 900  # the ttl leaves about this many of the latest ids

# Keys are one day apart, so that only a change of the ttl expires rows, and not the clock.
KEY_SQL = "timestamptz '0001-01-01 00:00 UTC' + {} * interval '24 hours'"
TTL_SQL = "make_interval(secs => extract(epoch FROM now() - ({} - interval '12 hours')))"


@contextmanager
def tolerate(tally, *sqlstates):
    """Counts and suppresses the errors that have one of these SQLSTATEs."""
    try:
        yield
    except psycopg.Error as error:
        if error.sqlstate not in sqlstates:
            raise
        tally.add("refused on nodes", type(error).__name__)


class SpreadCollection:
    """Only one client writes at a time. Each commit has a version, which a snapshot can read."""

    def __init__(self, tally):
        self.table = Table("spread", "vdb", "vector", 7, "l2", "collection")
        self.tally = tally
        self.ids = itertools.count()
        self.last_id = 0
        self.versions = {0: {}}  # version: {id: (tenant, draw)}
        self.acknowledged_version = 0

        # Expiry and DELETE on a node are not versioned. Rows may be absent once the statement is
        # sent, and must be absent from later snapshots once its effect is acknowledged.
        self.expiry_sent = self.expiry_acknowledged = self.expiry_observed = 0  # lowest live id
        self.erasures_sent, self.erasures_acknowledged = set(), frozenset()

    def create(self, db, node_server):
        db.execute(f"""CREATE EXTENSION postgres_fdw;
            CREATE TABLE spread_version AS SELECT 0 AS version;
            CREATE TABLE spread (at timestamptz, id bigint, tag bigint, tenant int, draw int,
                                 embedding {self.table.type}) PARTITION BY RANGE (at);
            CREATE INDEX spread_main {self.table.index("vdb", True)};
            SELECT vdb_create_collection('spread', segment_rows => {SEGMENT_ROWS})""")
        for node in NODES:
            node_server.create_database(node)
            db.execute(f"""CREATE SERVER {node} FOREIGN DATA WRAPPER postgres_fdw
                           OPTIONS (host '{node_server.directory}', dbname '{node}');
                           CREATE USER MAPPING FOR PUBLIC SERVER {node}
                           OPTIONS (user 'postgres')""")

    def check_rows(self, db, delay=0, is_current=True):
        """Compares one snapshot with the model. It is taken `delay` seconds before the scan."""
        minimum_version, minimum_id = self.acknowledged_version, self.expiry_observed
        erased = self.erasures_acknowledged
        with db.transaction():
            db.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            version = value(db, "TABLE spread_version")
            expected = self.versions[version]
            time.sleep(delay)
            rows = db.execute("SELECT id, tenant, draw FROM spread").fetchall()
        stored = {row[0]: row[1:] for row in rows}
        require(len(stored) == len(rows), "spread has a row twice")
        unexpected = sorted(stored.items() - expected.items(), key=lambda item: item[0])
        require(not unexpected, f"spread has rows that version {version} lacks: {unexpected[:9]}")
        missing = expected.keys() - stored.keys() - self.erasures_sent
        lost = sorted(row_id for row_id in missing if row_id >= self.expiry_sent)
        require(not lost, f"spread lacks rows of version {version}: {lost[:20]}")
        if is_current:
            require(version >= minimum_version, f"commit {minimum_version} of spread was lost")
            restored = [row_id for row_id in stored if row_id < minimum_id or row_id in erased]
            require(not restored, f"spread has erased or expired rows: {restored[:20]}")
        self.tally.add("checks", "spread model")

    def write_rows(self, db, random):
        """One transaction. One that reaches a row on a node is refused, and must change nothing."""
        with tolerate(self.tally, "0A000"):
            with db.transaction():
                version = value(db, "UPDATE spread_version SET version = version + 1 RETURNING *")
                rows = {
                    row_id: row
                    for row_id, row in self.versions[version - 1].items()
                    if row_id >= self.expiry_observed
                }
                self._insert_rows(db, random, rows, random.randint(1, SEGMENT_ROWS // 3))
                if random.random() < 0.5:
                    self._change_rows(db, random, rows)
                self.versions[version] = rows
            self.acknowledged_version = version
            self.tally.add("transactions", "committed on spread")

    def _insert_rows(self, db, random, rows, row_count):
        parameters = []
        for row_id in itertools.islice(self.ids, row_count):
            row = rows[row_id] = (random.randrange(TENANTS), self.table.draw(random))
            parameters.append((row_id, *row, self.table.pool[row[1]]))
            self.last_id = row_id
        db.execute(
            f"""INSERT INTO spread SELECT {KEY_SQL.format("id")}, id, id, tenant, draw, embedding
                FROM unnest(%s::bigint[], %s::int[], %s::int[], %s::text[]::vector[])
                new (id, tenant, draw, embedding)""",
            list(map(list, zip(*parameters, strict=True))),
        )

    def _change_rows(self, db, random, rows):
        """Updates or deletes a few adjacent rows. check_rows finds any that this did not reach."""
        first_id = self.last_id - random.randrange(LIVE_ID_RANGE)
        condition = f"WHERE id BETWEEN {first_id} AND {first_id + 5} RETURNING id"
        if random.random() < 0.5:
            for row_id in column(db, f"DELETE FROM spread {condition}"):
                del rows[row_id]
            return
        tenant = random.randrange(TENANTS)
        for row_id in column(db, f"UPDATE spread SET tenant = {tenant} {condition}"):
            rows[row_id] = (tenant, rows[row_id][1])

    def erase_rows(self, db, random):
        """Deletes committed rows wherever they are. Call it from the client that writes."""
        candidates = list(self.versions[self.acknowledged_version])
        ids = random.sample(candidates, min(3, len(candidates)))
        self.erasures_sent.update(ids)
        with db.transaction():
            db.execute("SET LOCAL vdb.allow_node_deletes = on")
            db.execute("DELETE FROM spread WHERE id = ANY (%s)", [ids])
        self.erasures_acknowledged |= set(ids)
        self.tally.add("writes", "erasure")

    def shorten_ttl(self, db):
        lowest_id = self.expiry_sent = max(self.expiry_sent, self.last_id - LIVE_ID_RANGE)
        ttl = TTL_SQL.format(KEY_SQL.format(lowest_id))
        db.execute(f"SELECT vdb_create_collection('spread', {SEGMENT_ROWS}, {ttl})")
        self.expiry_acknowledged = lowest_id
        self.tally.add("maintenance", "ttl")

    def has_finished_expiry(self, db):
        """Whether the expired rows are gone, and the tables of expired segments too."""
        lowest_id = self.expiry_acknowledged
        if value(
            db,
            f"""SELECT EXISTS (SELECT FROM spread WHERE id < {lowest_id})
                OR EXISTS (TABLE vdb_expired_segments)""",
        ):
            return False
        self.expiry_observed = lowest_id
        return True

    def forget_old_versions(self):
        """Call it when no client is running and the standby has caught up."""
        self.versions = {
            version: rows
            for version, rows in self.versions.items()
            if version >= self.acknowledged_version
        }
