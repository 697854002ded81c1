"""Rounds and crash cycles on a spread collection, beside a standby and a copy of the leader."""

import time
from contextlib import closing

import psycopg
from support import Gate, Point, column

from stress.campaign import HANG, Team
from stress.crashes import kill_one
from stress.searches import search
from stress.spread import NODES, tolerate
from stress.verdict import CONFLICTS, check_log, require
from stress.writer import transaction
from tools.cluster import wait_until

MOVE_POINTS = (Point.COPYING, Point.COPIED, Point.SWAPPED)
CRASH_SCENES = [
    (point, victim) for point in (*MOVE_POINTS, None) for victim in ("leader", "backend", "node")
]

UNDEFINED_TABLE, UNDEFINED_COLUMN, NOT_OWNER = "42P01", "42703", "55000"
NOT_A_SEGMENT, FEATURE_NOT_SUPPORTED = "42809", "0A000"

SEALED_SEGMENTS = """SELECT partition_name::text FROM vdb_segments
                     WHERE table_name = 'spread'::regclass AND state = 'sealed'"""
REFERENCED_TABLES = """SELECT option_value FROM pg_foreign_table, pg_options_to_table(ftoptions)
                       WHERE option_name = 'table_name'"""
NODE_TABLES = "SELECT tablename FROM pg_tables WHERE tablename ^@ 'vdb_segment_'"

# What the copy of the leader tries. The leader's model shows whether any of it reached a node.
COPY_STATEMENTS = [
    "ALTER TABLE spread DROP IF EXISTS extra",
    "ALTER TABLE spread DROP IF EXISTS draw",
    "ALTER TABLE spread ADD IF NOT EXISTS draw int",
    "DROP INDEX IF EXISTS spread_main",
    "UPDATE spread SET tenant = -1",
    "SET vdb.allow_node_deletes = on; DELETE FROM spread",
    "TRUNCATE spread",
    *(f"SELECT vdb_clean_node('{node}')" for node in NODES),
]


def write(db, spread, random):
    spread.write_rows(db, random)
    if random.random() < 0.1:
        spread.erase_rows(db, random)
    time.sleep(random.uniform(0, 0.05))


def move_segment(db, spread, random, servers=(*NODES, "local")):
    """The segment may expire before the move locks it."""
    segments = column(db, SEALED_SEGMENTS)
    with tolerate(spread.tally, UNDEFINED_TABLE, NOT_A_SEGMENT):
        for segment in random.sample(segments, min(1, len(segments))):
            server = random.choice(servers)
            db.execute("SELECT vdb_move_segment(%s, %s)", [segment, server])
            spread.tally.add("moves", f"to {server}")
    time.sleep(random.uniform(0, 0.1))


def maintain(db, spread, random):
    action = random.choice(["seal", "seal", "ttl", "ttl", "clean", "column", "index"])
    if action == "ttl":
        spread.shorten_ttl(db)
    elif action == "column":
        db.execute("ALTER TABLE spread DROP IF EXISTS extra")
        default = random.randrange(1000)
        db.execute(f"ALTER TABLE spread ADD extra int DEFAULT {default}")
        found = set(column(db, "SELECT DISTINCT extra FROM spread"))
        require(found <= {default}, f"a new column has {found} instead of {default}")
    elif action == "index":
        db.execute("DROP INDEX IF EXISTS spread_spare; CREATE INDEX spread_spare ON spread (id)")
    elif action == "clean":
        db.execute("SELECT vdb_clean_node(%s)", [random.choice(NODES)])
    else:
        db.execute("SELECT vdb_seal('spread')")
    spread.tally.add("maintenance of spread", action)
    time.sleep(random.uniform(0, 0.3))


def read(db, spread, random):
    """Nodes search by themselves only under READ COMMITTED, where a lock keeps the rows stable."""
    spread.check_rows(db, delay=random.uniform(0, 0.3))
    with transaction(db, spread.table, "READ COMMITTED"):
        db.execute("LOCK spread IN SHARE MODE")
        search(db, spread.table, random, spread.tally, needs_search_plan=False)


def read_old_snapshot(db, spread, random):
    """Leaves time for a segment to be changed and then moved."""
    spread.check_rows(db, delay=random.uniform(1, 3))


def read_on_standby(db, spread, random):
    """A standby that has yet to replay a move may refer to a table that has been dropped."""
    with tolerate(spread.tally, UNDEFINED_TABLE):
        spread.check_rows(db, delay=random.uniform(0, 0.2), is_current=False)
        spread.tally.add("checks", "spread on the standby")


def write_on_copy(db, spread, random):
    """The leader may have dropped any table or column that the copy refers to."""
    refusals = (NOT_OWNER, FEATURE_NOT_SUPPORTED, UNDEFINED_TABLE, UNDEFINED_COLUMN)
    with tolerate(spread.tally, *refusals):
        if random.random() < 0.05:
            move_segment(db, spread, random, ["local"])
        elif random.random() < 0.02:
            db.execute("SELECT vdb_create_collection('spread', ttl => '1 day')")
        else:
            db.execute(random.choice(COPY_STATEMENTS))
    spread.tally.add("statements", "on the copy")
    time.sleep(random.uniform(0, 0.1))


def add_clients(team, *actions, server=None):
    spread = team.campaign.spread
    for action in actions:
        team.add(
            action.__name__,
            lambda db, random, action=action: action(db, spread, random),
            server=server,
        )


def start_copy(leader):
    """Returns a base backup of `leader` that runs as an independent server, on its timeline."""
    copy = leader.standby()
    copy.catch_up()
    copy.stop("immediate")
    (copy.data / "standby.signal").unlink()
    copy.start()
    return copy


def verify(campaign):
    """With the clients at rest: expiry ends, both servers match the model, and no table leaks."""
    spread = campaign.spread

    def has_passed(server, check):
        with closing(server.connect()) as db:
            try:
                return check(db) is not False
            except psycopg.Error as error:
                if error.sqlstate not in CONFLICTS:
                    raise
                return False

    def clean_nodes(db):
        stored = []
        for node in NODES:
            db.execute("SELECT vdb_clean_node(%s)", [node])
            with campaign.node_server.connect(node) as node_db:
                tables = column(node_db, NODE_TABLES)
                for table in tables:
                    node_db.execute("SELECT vdb_check(%s)", [table])
                stored += tables
        referenced = column(db, REFERENCED_TABLES)
        require(sorted(stored) == sorted(referenced), f"nodes have {stored}, not {referenced}")
        spread.tally.add("checks", "tables on nodes", len(stored))

    wait_until(lambda: has_passed(campaign.cluster, spread.has_finished_expiry), "expiry", HANG)
    wait_until(lambda: has_passed(campaign.cluster, spread.check_rows), "the leader", HANG)
    campaign.standby.catch_up()
    wait_until(lambda: has_passed(campaign.standby, spread.check_rows), "the standby", HANG)
    wait_until(lambda: has_passed(campaign.cluster, clean_nodes), "the nodes", HANG)
    spread.forget_old_versions()
    campaign.check_logs()


def run_round(campaign, transactions=40):
    """Lasts until the writer has ended that many transactions, and a few segments have moved."""
    with start_copy(campaign.cluster) as copy:
        with Team(campaign) as team:
            add_clients(team, write, move_segment, maintain, read, read_old_snapshot)
            add_clients(team, read_on_standby, server=campaign.standby)
            add_clients(team, write_on_copy, server=copy)
            team.wait(
                lambda: team.steps["write"] >= transactions and team.steps["move_segment"] >= 8,
                "a round on spread",
            )
        verify(campaign)
        check_log(copy.read_log(), allows_errors=True)
    campaign.tally.add("rounds", "spread")


def run_crash_cycle(campaign, point, victim):
    """Crashes at a wait point of a move, or at random if `point` is None."""
    leader, random = campaign.cluster, campaign.random
    server = campaign.node_server if victim == "node" else leader
    with start_copy(leader) as copy:
        with closing(leader.connect()) as db, Team(campaign) as team:
            add_clients(team, write, move_segment, maintain, read)
            add_clients(team, write_on_copy, server=copy)
            team.wait(lambda: team.steps["write"] >= 5, "writes to spread")
            if point:
                gate = Gate(db, point)
                team.wait(gate.held, f"a move at {point.name}")
            else:
                time.sleep(random.uniform(0, 1))
            team.crashing = True
            if victim == "backend":
                clients = """SELECT pid FROM pg_stat_activity
                             WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"""
                kill_one(team, db, gate.held if point else lambda: column(db, clients))
            else:
                server.stop("immediate")
            if point and victim == "node":
                gate.open()
        if victim != "backend":
            server.start()
        server.wait_ready()
        verify(campaign)
    campaign.tally.add("crashes at", point.name.lower() if point else "random")
    campaign.tally.add(
        "crashes of", {"leader": "server", "backend": "client backend"}.get(victim, victim)
    )
    campaign.tally.add("crashes in", "spread")
