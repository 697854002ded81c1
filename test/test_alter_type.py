"""ALTER COLUMN TYPE either fails or leaves an index that can be written, rebuilt and restored."""

import psycopg
import pytest
from support import column, searches, value, without_index

from tools.cluster import Cluster, pg_path, run

METHODS = ["vdb", "vdb_hnsw", "vdb_faiss", "hnsw", "ivfflat"]

# The operator class, and values with 2 and 3 dimensions.
TYPES = {
    "vector": ("vector_l2_ops", "[1,2]", "[1,2,3]"),
    "halfvec": ("halfvec_l2_ops", "[1,2]", "[1,2,3]"),
    "sparsevec": ("sparsevec_l2_ops", "{1:1}/2", "{1:1}/3"),
    "varbit": ("bit_hamming_ops", "10", "101"),
}
NO_DIMENSIONS = {"expected_exception": psycopg.errors.InvalidParameterValue, "match": "dimensions"}


@pytest.fixture(scope="module")
def cluster():
    with Cluster({"fsync": "off", "vdb.background": "off"}, compat=True) as server:
        server.create_database("with_vdb", ["vdb", "vector"])
        yield server


def assert_table_usable(cluster, db, valid, invalid, operator="<->", expression="v"):
    """Table t accepts `valid` and rejects `invalid`, after every kind of rebuild and a restore."""
    db.execute("SET enable_seqscan = off")
    distance = f"{expression} {operator} '{valid}'"
    query = f"SELECT {distance} FROM t ORDER BY 1 LIMIT 100"
    for statement in ("SELECT", "REINDEX TABLE t", "VACUUM FULL t", "TRUNCATE t"):
        db.execute(statement)
        db.execute(f"INSERT INTO t (v) VALUES ('{valid}')")
        with pytest.raises(psycopg.DataError):
            db.execute(f"INSERT INTO t (v) VALUES ('{invalid}')")
        db.execute("SELECT vdb_check('t')")
        assert searches(db, query) and db.execute(query).fetchall() == without_index(db, query)

    options = ("--table=t*", "--inserts", cluster.conninfo(db.info.dbname))
    dump = run(pg_path("bindir") / "pg_dump", *options)
    db.execute("DROP TABLE t")
    cluster.psql(dump, db.info.dbname)
    assert searches(db, query) and len(column(db, query)) == 1


@pytest.mark.parametrize("method", METHODS)
def test_removing_dimensions_fails_for_every_method(db, method):
    db.execute(f"CREATE TABLE t (v vector(2)); CREATE INDEX ON t USING {method} (v vector_l2_ops)")
    with pytest.raises(**NO_DIMENSIONS):
        db.execute("ALTER TABLE t ALTER v TYPE vector")
    assert value(db, "SELECT atttypmod FROM pg_attribute WHERE attrelid = 't_v_idx'::regclass") == 2


@pytest.mark.parametrize("name", TYPES)
def test_column_keeps_fixed_dimensions(cluster, db, name):
    operator_class, valid, invalid = TYPES[name]
    db.execute(f"""CREATE DOMAIN unsized AS {name}; CREATE DOMAIN sized AS {name}(2);
                   CREATE DOMAIN nested AS sized;
                   CREATE TABLE t (v {name}(2)); INSERT INTO t VALUES ('{valid}');
                   CREATE INDEX ON t USING vdb (v {operator_class})""")
    for accepted in (f"{name}(2)", "sized", "nested", f"{name}(2)"):
        with cluster.connect(db.info.dbname) as fresh:  # which has not loaded the library
            for rejected in (name, "unsized"):
                with pytest.raises(**NO_DIMENSIONS):
                    fresh.execute(f"ALTER TABLE t ALTER v TYPE {rejected}")
        db.execute(f"ALTER TABLE t ALTER v TYPE {accepted}")
    assert_table_usable(cluster, db, valid, invalid, "<~>" if name == "varbit" else "<->")


def test_widening_without_a_table_rewrite_fails(db):
    db.execute("""CREATE TABLE t (v varbit(2)); INSERT INTO t VALUES ('10');
                  CREATE INDEX ON t USING vdb (v bit_hamming_ops)""")
    with pytest.raises(psycopg.errors.FeatureNotSupported, match='"t_v_idx" from 2 to 3'):
        db.execute("ALTER TABLE t ALTER v TYPE varbit(3)")


@pytest.mark.parametrize("name", TYPES)
def test_changing_dimensions_rebuilds_the_index(cluster, db, name):
    operator_class, old, new = TYPES[name]
    db.execute(f"""CREATE TABLE t (v {name}(2)); INSERT INTO t VALUES ('{old}');
                   CREATE INDEX ON t USING vdb (v {operator_class});
                   ALTER TABLE t ALTER v TYPE {name}(3) USING '{new}'""")
    assert_table_usable(cluster, db, new, old, "<~>" if name == "varbit" else "<->")


def test_partitioned_table(cluster, db):
    db.execute("CREATE TABLE t (id int DEFAULT 0, v vector) PARTITION BY LIST (id)")
    with pytest.raises(**NO_DIMENSIONS):
        db.execute("CREATE INDEX ON t USING vdb (v)")
    db.execute("ALTER TABLE t ALTER v TYPE vector(2); CREATE INDEX ON t USING vdb (v)")
    for statement in ("SELECT", "CREATE TABLE t_0 PARTITION OF t FOR VALUES IN (0)"):
        db.execute(statement)
        with pytest.raises(**NO_DIMENSIONS):
            db.execute("ALTER TABLE t ALTER v TYPE vector")
    assert_table_usable(cluster, db, "[1,2]", "[1,2,3]")


@pytest.mark.parametrize("kind", ["partition", "inheritance"])
def test_index_on_a_child_table_only(db, kind):
    db.execute(
        """CREATE TABLE t (id int, v vector(2)) PARTITION BY LIST (id);
           CREATE TABLE child PARTITION OF t DEFAULT"""
        if kind == "partition"
        else "CREATE TABLE t (v vector(2)); CREATE TABLE child () INHERITS (t)"
    )
    db.execute("CREATE INDEX ON child USING vdb (v)")
    with pytest.raises(**NO_DIMENSIONS):
        db.execute("ALTER TABLE t ALTER v TYPE vector")


def test_expression_index_declares_its_own_dimensions(cluster, db):
    db.execute("""CREATE TABLE t (v vector(2)); INSERT INTO t VALUES ('[3,4]');
                  CREATE INDEX ON t USING vdb ((v::halfvec(2)) halfvec_l2_ops);
                  ALTER TABLE t ALTER v TYPE vector""")
    assert_table_usable(cluster, db, "[1,2]", "[1,2,3]", expression="v::halfvec(2)")


def test_altering_a_filter_column_reuses_the_index_file(cluster, db):
    db.execute("""CREATE TABLE t (v vector(2), tag varchar(5)); INSERT INTO t VALUES ('[3,4]', 'a');
                  CREATE INDEX t_index ON t USING vdb (v, tag)""")
    file_number = value(db, "SELECT pg_relation_filenode('t_index')")
    db.execute("ALTER TABLE t ALTER tag TYPE text")
    assert value(db, "SELECT pg_relation_filenode('t_index')") == file_number
    assert_table_usable(cluster, db, "[1,2]", "[1,2,3]")
