"""A small collection with a segment on a node, for the tests of writes, DDL and copies."""

from support import column

CONTENTS = "SELECT id, amount, embedding::text FROM items ORDER BY id"
NODE_TABLES = "SELECT tablename FROM pg_tables WHERE tablename ^@ 'vdb_segment_'"


def create_spread_collection(db, node):
    """Creates items, with ids 1 to 100 in items_1 on server node1, and 101 to 200 in items_2.

    `node` is a connection to the node's database.
    """
    db.execute(f"""CREATE EXTENSION postgres_fdw;
        CREATE SERVER node1 FOREIGN DATA WRAPPER postgres_fdw
        OPTIONS (host '{node.info.host}', dbname '{node.info.dbname}');
        CREATE USER MAPPING FOR PUBLIC SERVER node1 OPTIONS (user 'postgres');
        CREATE TABLE items (id bigint, amount int DEFAULT 1, embedding vector(2))
        PARTITION BY RANGE (id);
        CREATE INDEX nearest ON items USING vdb (embedding);
        SELECT vdb_create_collection('items')""")
    for first_id in (1, 101):
        db.execute(f"""INSERT INTO items (id, embedding)
                       SELECT i, ARRAY[i, 0] FROM generate_series({first_id}, {first_id + 99}) i""")
        db.execute("SELECT vdb_seal('items')")
    move_segment(db, "items_1", "node1")


def move_segment(db, segment, server):
    db.execute("SELECT vdb_move_segment(%s, %s)", [segment, server])


def list_node_tables(node):
    return column(node, NODE_TABLES)
