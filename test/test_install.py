"""The install scripts run as a superuser, in a schema where others may have created things."""

import itertools

import psycopg
import pytest
from support import column

TYPES = "oid regclass regproc regtype regnamespace int2 int4 int8 float8 name text".split()  # noqa: SIM905
SYMBOLS = ("=", "<>", "<", ">", "+", "-", "/", "||", "~")


def plant(db, functions):
    """Overloads that would fit better than the objects that the scripts mean, if they could."""
    body = "RETURNS bool LANGUAGE plpgsql AS 'BEGIN RAISE ''planted code ran''; END'"
    for left, right in itertools.product(TYPES, repeat=2):
        db.execute(f"CREATE FUNCTION planted({left}, {right}) {body}")
        for symbol in SYMBOLS:
            arguments = f"LEFTARG = {left}, RIGHTARG = {right}"
            db.execute(f"CREATE OPERATOR {symbol} (FUNCTION = planted, {arguments})")
    for name, own in functions:
        for other in set(TYPES) - {own}:
            db.execute(f"CREATE FUNCTION {name}({other}) {body}")


@pytest.mark.parametrize("extension", ["vdb", "vector"])
def test_scripts_and_views_use_nothing_planted(new_cluster, extension):
    with new_cluster(compat=True).connect() as db:
        functions = db.execute("""SELECT proname, typname FROM pg_proc
                                  JOIN pg_type t ON t.oid = proargtypes[0]
                                  WHERE proname ~ '^vdb_' AND pronargs = 1""").fetchall()
        db.execute("DROP EXTENSION vdb")
        plant(db, functions)
        db.execute(f"CREATE EXTENSION {extension}; SET search_path = pg_catalog")
        used = """SELECT pg_describe_object(classid, objid, 0) || ' uses '
                         || pg_describe_object(refclassid, refobjid, 0)
                  FROM pg_depend WHERE classid = 'pg_rewrite'::regclass::oid AND refobjid IN (
                      SELECT unnest(ARRAY[p.oid, o.oid]) FROM pg_proc p
                      LEFT JOIN pg_operator o ON oprcode::oid = p.oid WHERE prosrc ~ 'planted')"""
        assert column(db, used) == []
        with pytest.raises(psycopg.errors.RaiseException, match="planted code ran"):
            db.execute("SELECT public.vdb_may_see(0::oid)")
