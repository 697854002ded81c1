"""The index option `recall`, and which settings of vdb.recall override it."""

import psycopg
import pytest
from support import append, clustered, create, search_sql, searches, using

VECTORS = clustered(3000, 8)
QUERY = search_sql(VECTORS[0])


def is_exact(db, query=QUERY):
    """An exact search refines every row."""
    [search] = searches(db, query, "ANALYZE")
    return search["Refines"] == len(VECTORS)


def test_the_option_applies_unless_the_session_sets_recall(db, method):
    create(db, VECTORS, options="WITH (recall = 1)")
    assert is_exact(db)
    db.execute("SET vdb.recall = 0.95")
    assert not is_exact(db)
    db.execute("RESET vdb.recall")
    assert is_exact(db)
    with db.transaction():
        db.execute("SET LOCAL vdb.recall = 0.95")
        assert not is_exact(db)
    assert is_exact(db)


def test_alter_index_reaches_prepared_statements(db, method):
    create(db, VECTORS)
    db.execute(f"PREPARE q AS {QUERY}")
    assert not is_exact(db, "EXECUTE q")
    db.execute("ALTER INDEX items_vdb SET (recall = 1)")
    assert is_exact(db, "EXECUTE q")
    db.execute("ALTER INDEX items_vdb RESET (recall)")
    assert not is_exact(db, "EXECUTE q")


def test_a_role_overrides_the_option_and_a_database_does_not(db, connect, database):
    def is_exact_in_new_session():
        session = connect()
        session.execute("SET enable_seqscan = off")
        return is_exact(session)

    create(db, VECTORS, options="WITH (recall = 1)")
    db.execute(f"ALTER DATABASE {database} SET vdb.recall = 0.9")
    assert is_exact_in_new_session()
    db.execute(f"ALTER ROLE CURRENT_USER IN DATABASE {database} SET vdb.recall = 0.9")
    assert not is_exact_in_new_session()


def test_partitions_take_the_highest_option(db, method):
    create(db, VECTORS)
    db.execute(
        using("""CREATE TABLE parts (LIKE items) PARTITION BY RANGE (id);
                 CREATE TABLE low PARTITION OF parts FOR VALUES FROM (0) TO (1500);
                 CREATE TABLE high PARTITION OF parts DEFAULT;
                 INSERT INTO parts TABLE items;
                 CREATE INDEX ON parts USING vdb (embedding) WITH (recall = 1); ANALYZE parts""")
    )
    query = QUERY.replace("items", "parts")
    db.execute("ALTER INDEX low_embedding_idx SET (recall = 0.5)")
    assert is_exact(db, query)
    db.execute("ALTER INDEX high_embedding_idx SET (recall = 0.5)")
    assert not is_exact(db, query)


@pytest.mark.parametrize("recall", ["-1", "1.5", "'NaN'", "'high'"])
def test_invalid_values_are_refused(db, recall):
    with pytest.raises(psycopg.errors.InvalidParameterValue, match='option "recall"'):
        create(db, VECTORS[:10], options=f"WITH (recall = {recall})")


def test_nodes_search_with_the_option_of_the_parent_index(cluster, db):
    cluster.create_database("recall_node")
    try:
        db.execute(f"""CREATE EXTENSION postgres_fdw;
            CREATE SERVER node FOREIGN DATA WRAPPER postgres_fdw
                OPTIONS (host '{cluster.directory}', dbname 'recall_node');
            CREATE USER MAPPING FOR CURRENT_USER SERVER node OPTIONS (user 'postgres');
            CREATE TABLE items (id bigint NOT NULL, embedding vector(8)) PARTITION BY RANGE (id);
            CREATE INDEX ON items USING vdb (embedding) WITH (recall = 0.875);
            SELECT vdb_create_collection('items')""")
        append(db, VECTORS, 0)
        db.execute("SELECT vdb_seal('items')")
        db.execute("ALTER DATABASE recall_node SET log_statement = 'all'")
        db.execute("SELECT vdb_move_segment('items_1', 'node')")
        log_offset = cluster.log.stat().st_size
        db.execute(QUERY)
        assert "SET vdb.recall = 0.875;" in cluster.read_log(log_offset)
    finally:
        cluster.drop_database("recall_node")
