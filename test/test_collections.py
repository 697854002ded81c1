"""Making a collection, and what goes on working when its segments are sealed and dropped."""

import psycopg
import pytest
from support import (
    QUICK,
    add_rows,
    collection,
    column,
    eventually,
    pipeline,
    searches,
    segments,
    settled,
    vacuum,
    value,
)

from tools.cluster import pg_path, run, wait_until

SEAL = "SELECT vdb_seal('items')"
NEAREST = "SELECT id FROM items ORDER BY embedding <-> '[0,0,0]' LIMIT 5"


def test_sealing_on_demand(db):
    collection(db)
    db.execute(SEAL)
    assert segments(db) == [("growing", "FROM (MINVALUE) TO (MAXVALUE)")]
    add_rows(db, 1500)
    db.execute(f"{SEAL}; {SEAL}")
    places = column(db, "SELECT (tableoid, ctid)::text FROM items ORDER BY id")
    add_rows(db, 20)
    db.execute(f"{SEAL}; SELECT vdb_wait('items'), vdb_check('items')")
    assert segments(db, "state, key_range, rows, index_progress, node, bytes > 0") == [
        ("sealed", "FROM (MINVALUE) TO ('1501')", 1500, 1, "local", True),
        ("sealed", "FROM ('1501') TO ('1521')", 20, 0, "local", True),
        ("growing", "FROM ('1521') TO (MAXVALUE)", 0, None, "local", True),
    ]
    assert column(db, "SELECT (tableoid, ctid)::text FROM items ORDER BY id LIMIT 1500") == places


@pytest.mark.parametrize("method", ["vdb", "vdb_hnsw"])
def test_the_worker_seals_and_compacts_every_index(db, method):
    pipeline(db, QUICK)
    collection(db, "segment_rows => 3000")
    db.execute(f"CREATE INDEX ON items USING {method} (embedding vector_cosine_ops)")
    for batch in range(1, 4):
        add_rows(db, 2000)
        settled(db)
        add_rows(db, 1100 if batch < 3 else 100)
        settled(db)
    assert segments(db, "state, rows") == [("sealed", 3100), ("sealed", 3100), ("growing", 2100)]
    runs = "SELECT state, rows FROM vdb_runs WHERE vdb_is_sealed(table_name)"
    assert db.execute(runs).fetchall() == [("indexed", 3100)] * 4
    db.execute("SELECT vdb_check('items')")


def test_a_sealed_segment_is_compacted_only_once(db):
    collection(db)
    add_rows(db, 20_000)
    db.execute(f"{SEAL}; SELECT vdb_wait('items')")
    [compacted] = column(db, "SELECT run FROM vdb_runs")
    db.execute("UPDATE items SET embedding = '[1,1,1]' WHERE id < 9; SELECT vdb_wait('items')")
    assert compacted in column(db, "SELECT run FROM vdb_runs")


@pytest.mark.parametrize("strategy", ["LIST", "HASH"])
def test_under_a_partition_key(db, strategy):
    def add_shelf(number):
        values = f"IN ({number})" if strategy == "LIST" else f"WITH (MODULUS 3, REMAINDER {number})"
        db.execute(f"""CREATE TABLE shelf{number} PARTITION OF items FOR VALUES {values}
                       PARTITION BY RANGE (id)""")

    db.execute(f"""CREATE TABLE items (tenant int, id bigserial, embedding vector(3),
                   PRIMARY KEY (tenant, id)) PARTITION BY {strategy} (tenant);
                   CREATE INDEX ON items USING vdb (embedding)""")
    add_shelf(0)
    add_shelf(1)
    db.execute("SELECT vdb_create_collection('items', segment_rows => 500)")
    add_shelf(2)
    db.execute(SEAL)  # opens the new shelf's first segment
    insert = (
        "INSERT INTO items (tenant, embedding) SELECT {}, '[1,2,3]' FROM generate_series(1, {}) i"
    )
    pipeline(db, QUICK)
    db.execute(insert.format(1, 600))
    eventually(db, "SELECT count(*) = 4 FROM vdb_segments")
    db.execute(insert.format("i % 3", 30))
    occupied = value(db, "SELECT count(DISTINCT tableoid) FROM items WHERE id > 600")
    db.execute(SEAL)
    assert len(segments(db)) == 4 + occupied and value(db, "SELECT count(*) FROM items") == 630
    assert len(column(db, NEAREST)) == 5


@pytest.mark.parametrize(
    ("kind", "key", "after"),
    [
        ("smallint", "-7", "-6"),
        ("int", "2147483646", "2147483647"),
        ("date", "2024-02-28", "2024-02-29"),
        ("timestamp", "2024-02-28 23:59:59.999999", "2024-02-29 00:00:00"),
        ("timestamptz", "2024-01-01 00:00:00+00", "2024-01-01 00:00:00.000001+00"),
        ("uuid", "01900000-0000-7000-8000-00000000ffff", "01900000-0000-7000-8000-000000010000"),
        ("timestamp(0)", "2024-02-28 23:59:59", "2024-02-29 00:00:00"),
        ("timestamptz(3)", "2024-01-01 00:00:00+00", "2024-01-01 00:00:00.001+00"),
        ("serial_number", "5", "6"),
    ],
)
def test_kinds_of_key(db, kind, key, after):
    db.execute(f"""CREATE DOMAIN serial_number AS int; CREATE SCHEMA "a b";
        CREATE TABLE "a b"."T's" ("K k" {kind}, v vector(1)) PARTITION BY RANGE ("K k");
        CREATE INDEX ON "a b"."T's" ("K k" DESC);
        SET datestyle = 'SQL, DMY'; SET timezone = 'Asia/Kolkata'""")
    name = """'"a b"."T''s"'"""
    db.execute(f"SELECT vdb_create_collection({name})")
    insert = """INSERT INTO "a b"."T's" VALUES (%s) RETURNING tableoid"""
    first = value(db, insert, [key])
    db.execute(f"SELECT vdb_seal({name})")
    assert value(db, insert, [key]) == first != value(db, insert, [after])
    assert value(db, f"SELECT count(*) FROM pg_index WHERE indrelid = {name}::regclass") == 1


@pytest.mark.parametrize(
    ("definition", "cause", "remedy"),
    [
        ("", "not a partitioned", "PARTITION BY RANGE (id)"),
        ("PARTITION BY RANGE (name)", "not one column", "PARTITION BY RANGE (id)"),
        ("PARTITION BY RANGE (id, name)", "not one column", "CREATE TABLE t_new (LIKE public.t"),
        ("PARTITION BY RANGE ((id + 1))", "not one column", "PARTITION BY RANGE (id)"),
        ("PARTITION BY HASH (name)", "not all partitioned", "WITH (MODULUS"),
        (
            "PARTITION BY LIST (name); CREATE TABLE a PARTITION OF t FOR VALUES IN ('a')",
            "not all partitioned",
            "FOR VALUES IN (...) PARTITION BY RANGE (id)",
        ),
        (
            "PARTITION BY RANGE (id); CREATE TABLE a PARTITION OF t DEFAULT",
            "default partition",
            "ALTER TABLE public.t DETACH PARTITION public.a",
        ),
    ],
)
def test_a_table_that_cannot_be_a_collection(db, definition, cause, remedy):
    db.execute(f"CREATE TABLE t (name text, id int) {definition}")
    with pytest.raises(psycopg.errors.WrongObjectType) as caught:
        db.execute("SELECT vdb_create_collection('t')")
    assert cause in caught.value.diag.message_detail and remedy in caught.value.diag.message_hint


@pytest.mark.parametrize(
    ("call", "code"),
    [
        ("vdb_create_collection('items', segment_rows => 0)", "22023"),
        ("vdb_create_collection('items', segment_rows => NULL)", "22023"),
        ("vdb_create_collection('items', ttl => '1 day')", "22023"),
        ("vdb_create_collection('items', ttl => '-1 day')", "22023"),
        ("vdb_create_collection('items', ttl => '1000000 years')", "22008"),
        ("vdb_create_collection(NULL)", "22023"),
        ("vdb_create_collection(0)", "42P01"),
        ("vdb_create_collection('items_1')", "42809"),
        ("vdb_create_collection('items_pkey')", "42809"),
        ("vdb_create_collection('vdb_segments')", "42809"),
        ("vdb_seal('items_1')", "42809"),
        ("vdb_drop_collection('items'), vdb_seal('items')", "42809"),
        ("vdb_seal('items') FROM items", "55006"),
    ],
)
def test_bad_calls(db, call, code):
    collection(db)
    add_rows(db, 1)
    with pytest.raises(psycopg.Error) as caught:
        db.execute(f"SELECT {call}")
    assert caught.value.sqlstate == code and len(segments(db)) == 1


def test_existing_partitions_become_segments(db):
    db.execute("""CREATE TABLE items (id int, embedding vector(3)) PARTITION BY RANGE (id);
                  CREATE TABLE old PARTITION OF items FOR VALUES FROM (0) TO (100);
                  INSERT INTO items VALUES (1); SELECT vdb_create_collection('items')""")
    assert segments(db) == [
        ("sealed", "FROM (0) TO (100)"),
        ("growing", "FROM (100) TO (MAXVALUE)"),
    ]


@pytest.mark.parametrize(
    ("key", "outlier"),
    [("id", 10**15), ("id", 2**63 - 1), ("at", "3000-01-01"), ("at", "infinity")],
)
def test_no_seal_above_an_outlier(db, key, outlier):
    collection(db, key=key)
    db.execute("""INSERT INTO items (at) SELECT now() - i * interval '1 s'
                  FROM generate_series(1, 500) i""")
    db.execute(f"INSERT INTO items ({key}) VALUES ('{outlier}')")
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="outlying key"):
        db.execute(SEAL)
    db.execute(f"DELETE FROM items WHERE {key} = '{outlier}'")
    vacuum(db)
    db.execute(SEAL)
    assert len(segments(db)) == 2


def test_random_uuids_are_not_sealed(db):
    db.execute("""CREATE TABLE items (id uuid) PARTITION BY RANGE (id);
                  SELECT vdb_create_collection('items');
                  INSERT INTO items SELECT gen_random_uuid() FROM generate_series(1, 100)""")
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="outlying key"):
        db.execute(SEAL)


def test_a_segments_own_indexes_and_keys_go_on(db):
    collection(db)
    db.execute("""CREATE UNIQUE INDEX "a USING b" ON items_1 (tenant) WHERE tenant > 5;
                  CREATE INDEX ON items_1 USING vdb (embedding vector_ip_ops, tenant);
                  ALTER TABLE items_1 ADD UNIQUE (tenant, id)""")
    add_rows(db, 3)
    db.execute(SEAL)
    indexes = """SELECT indexdef ~ 'UNIQUE', substring(indexdef FROM 'USING [^U]*$')
                 FROM pg_indexes WHERE tablename = %s ORDER BY 2"""
    first, second = (db.execute(indexes, [f"items_{i}"]).fetchall() for i in (1, 2))
    assert first == second and len(first) == 5


def test_ttl_keeps_what_is_young_in_any_time_zone(db):
    db.execute("""SET timezone = 'Etc/GMT+12';
        CREATE TABLE items (at timestamp) PARTITION BY RANGE (at);
        SELECT vdb_create_collection('items', ttl => '1 hour')""")
    for age in ("30 hours", "30 minutes"):
        db.execute(f"INSERT INTO items VALUES (localtimestamp - interval '{age}'); {SEAL}")
    assert column(db, "SELECT at > localtimestamp - interval '1 hour' FROM items") == [True]


def test_a_segment_that_cannot_be_dropped_is_not_tried_at_every_write(db, cluster):
    collection(db, "segment_rows => 1000000, ttl => '1 day'", key="at")
    db.execute("CREATE VIEW needs AS TABLE items_1; INSERT INTO items (at) VALUES ('2020-01-01')")
    db.execute(SEAL)
    offset = cluster.log.stat().st_size
    pipeline(db, 5)
    for _ in range(15):
        db.execute("INSERT INTO items DEFAULT VALUES; SELECT pg_sleep(0.1)")
    wait_until(lambda: "could not drop" in cluster.read_log(offset), "the warning")
    assert cluster.read_log(offset).count("could not drop") == 1


def test_keys_and_upserts_span_segments(db):
    collection(db)
    db.execute("""CREATE TABLE tenants AS SELECT 0 AS id; ALTER TABLE tenants ADD PRIMARY KEY (id);
                  ALTER TABLE items ADD FOREIGN KEY (tenant) REFERENCES tenants;
                  CREATE TABLE notes (item bigint REFERENCES items ON DELETE CASCADE)""")
    for _ in range(3):
        add_rows(db, 10)
        db.execute(f"INSERT INTO notes SELECT max(id) FROM items; {SEAL}")
    add_rows(db, 1)
    for statement, error in {
        "INSERT INTO items (id) VALUES (5)": psycopg.errors.UniqueViolation,
        "INSERT INTO items (tenant) VALUES (5)": psycopg.errors.ForeignKeyViolation,
        "INSERT INTO notes VALUES (99)": psycopg.errors.ForeignKeyViolation,
    }.items():
        with pytest.raises(error):
            db.execute(statement)
    db.execute("""INSERT INTO items (id, embedding) VALUES (15, '[0,0,0]')
                  ON CONFLICT (id) DO UPDATE SET embedding = excluded.embedding;
                  INSERT INTO notes VALUES (31); DELETE FROM items WHERE id IN (20, 31)""")
    assert column(db, NEAREST)[0] == 15 and column(db, "SELECT item FROM notes") == [10, 30]


def test_an_emptied_segment_is_dropped_and_its_range_kept(db):
    collection(db)
    db.execute("CREATE TABLE notes (item bigint REFERENCES items)")
    for _ in range(2):
        add_rows(db, 100)
        db.execute(SEAL)
    pipeline(db, QUICK)
    db.execute("INSERT INTO notes VALUES (150); DELETE FROM items WHERE id <= 100")
    vacuum(db)
    eventually(db, "SELECT count(*) = 2 FROM vdb_segments")
    assert segments(db)[0] == ("sealed", "FROM (MINVALUE) TO ('201')")
    db.execute("INSERT INTO items (id) VALUES (7); INSERT INTO notes VALUES (7)")
    with pytest.raises(psycopg.errors.ForeignKeyViolation):
        db.execute("INSERT INTO notes VALUES (8)")


def test_a_segment_that_an_old_snapshot_can_read_is_not_empty(db, connect):
    collection(db)
    add_rows(db, 10)
    reader = connect()
    reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    db.execute(f"{SEAL}; DELETE FROM items")
    db.execute("VACUUM items")
    db.execute(SEAL)
    assert value(reader, "SELECT count(*) FROM items") == 10


def test_ttl(db):
    collection(db, "ttl => '10 days'", key="at")
    db.execute("CREATE TABLE notes (at timestamptz REFERENCES items)")
    insert = "INSERT INTO items (at) VALUES (now() - %s::interval)"
    warnings = []
    db.add_notice_handler(lambda notice: warnings.append(notice.message_primary))

    db.execute(insert, ["30 days"])
    db.execute(f"INSERT INTO notes SELECT at FROM items; {SEAL}")
    drop_warning, expiry_warning = warnings
    assert "violates foreign key" in drop_warning and "expired rows remain" in expiry_warning
    db.execute(insert, ["20 days"])
    db.execute(SEAL)
    assert column(db, "SELECT id FROM items") == [1]

    db.execute(insert, ["10 days -2 seconds"])
    db.execute(f"DELETE FROM notes; {SEAL}")
    assert column(db, "SELECT id FROM items") == [3]
    pipeline(db, QUICK)
    db.execute(insert, ["0"])
    eventually(db, "SELECT array_agg(id) = '{4}' FROM items")
    db.execute(insert, ["40 days"])


def test_a_new_segment_is_as_private_as_the_last(db, connect):
    db.execute("""CREATE ROLE keeper LOGIN; CREATE ROLE "a reader" LOGIN; CREATE ROLE anybody;
        GRANT CREATE ON SCHEMA public TO keeper;
        ALTER DEFAULT PRIVILEGES FOR ROLE keeper GRANT SELECT ON TABLES TO anybody""")
    keeper, reader = connect("keeper"), connect("a reader")
    keeper.execute("""
        CREATE TABLE items (gone int, id bigserial PRIMARY KEY, tenant int DEFAULT 0,
                            embedding vector(3)) PARTITION BY RANGE (id);
        CREATE TABLE allowed AS SELECT 0 AS tenant; GRANT SELECT ON allowed, items TO "a reader";
        CREATE INDEX ON items USING vdb (embedding); ALTER TABLE items REPLICA IDENTITY FULL;
        ALTER TABLE items ENABLE ROW LEVEL SECURITY; CREATE POLICY odd ON items USING (id % 2 = 1);
        SELECT vdb_create_collection('items', 50); ALTER TABLE items DROP gone;
        ALTER TABLE items_1 SET (fillfactor = 70, toast.autovacuum_enabled = off);
        GRANT SELECT (id) ON items_1 TO "a reader" WITH GRANT OPTION;
        CREATE POLICY "p'" ON items_1 FOR SELECT TO "a reader"
        USING (id % 10 = 0 AND EXISTS (SELECT FROM allowed a WHERE a.tenant = items_1.tenant))""")
    for call in ("vdb_seal('items')", "vdb_create_collection('items')"):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            reader.execute(f"SELECT {call}")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        keeper.execute("DELETE FROM vdb_collections")

    pipeline(db, QUICK)
    add_rows(db, 60)
    eventually(db, "SELECT count(*) = 2 FROM vdb_segments")
    add_rows(db, 20)
    traits = """SELECT relowner::regrole::text, relacl, relrowsecurity, relreplident, reloptions,
                       (SELECT reloptions FROM pg_class WHERE oid = c.reltoastrelid),
                       has_table_privilege('anybody', oid, 'SELECT'),
                       has_column_privilege('a reader', oid, 'id', 'SELECT WITH GRANT OPTION')
                FROM pg_class c WHERE relname IN ('items_1', 'items_2')"""
    first, second = db.execute(traits).fetchall()
    assert first == second and (*first[:1], *first[2:4], *first[6:]) == ("keeper", True, "f", 0, 1)
    assert column(reader, "SELECT id FROM items_2") == [70, 80]
    reader.execute("SET enable_seqscan = off")
    assert searches(reader, NEAREST) and all(id % 2 for id in column(reader, NEAREST))
    assert len(segments(keeper)) == 2 and segments(reader) == []


@pytest.mark.parametrize("jobs", [1, 3])
def test_a_dump_restores(db, cluster, database, tmp_path, jobs):
    collection(db, "segment_rows => 100")
    db.execute("""CREATE TABLE notes (item bigint REFERENCES items);
                  CREATE TABLE gone (id int) PARTITION BY RANGE (id);
                  SELECT vdb_create_collection('gone'); DROP TABLE gone""")
    add_rows(db, 150)
    db.execute(f"INSERT INTO notes VALUES (3); {SEAL}")
    add_rows(db, 150)
    dump = tmp_path / "dump"
    run(pg_path("bindir") / "pg_dump", "-Fc", f"--file={dump}", cluster.conninfo(database))
    cluster.create_database("restored", ())
    with cluster.connect("restored") as restored:
        pipeline(restored, QUICK)
        restore = (pg_path("bindir") / "pg_restore", "--exit-on-error", f"--jobs={jobs}")
        run(*restore, f"--dbname={cluster.conninfo('restored')}", dump)
        settled(restored)
        assert sorted(segments(restored)) == sorted(segments(db))
        assert column(restored, "SELECT table_name::text FROM vdb_collections") == ["items"]
        add_rows(restored, 1)
        eventually(restored, "SELECT count(*) = 3 FROM vdb_segments")
        assert value(restored, "SELECT bool_and(indisvalid) FROM pg_index")
    cluster.drop_database("restored")


def test_logical_replication(new_cluster):
    source, copy = new_cluster({"wal_level": "logical"}), new_cluster()
    with source.connect() as db, copy.connect() as replica:
        collection(db)
        add_rows(db, 10)
        db.execute("CREATE PUBLICATION p FOR TABLE items")
        with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState) as caught:
            db.execute(SEAL)
        assert "publish_via_partition_root" in caught.value.diag.message_hint
        db.execute("ALTER PUBLICATION p SET (publish_via_partition_root)")

        collection(replica)
        replica.execute(f"CREATE SUBSCRIPTION s CONNECTION '{source.conninfo()}' PUBLICATION p")
        for round in range(1, 4):
            db.execute(SEAL)
            add_rows(db, 10)
            db.execute(f"UPDATE items SET tenant = {round} WHERE id % 7 = 0")
            rows = "SELECT id, tenant FROM items ORDER BY id"
            wait_until(lambda: column(replica, rows) == column(db, rows), "the rows")  # noqa: B023
            replica.execute(SEAL)
        eventually(replica, "SELECT sum(tenant) = 15 FROM items")
        assert len(segments(db)) == len(segments(replica)) == 4
