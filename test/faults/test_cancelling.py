"""Long work can be cancelled at any stage. Delays are in CPU time, which other load leaves alone.

`pytest -rP` shows them.
"""

import os
import time
from pathlib import Path

import psycopg
import pytest
from support import clustered, running, searches

from bench import table

STAGES = (0.15, 0.4, 0.65, 0.9)
MOST_SECONDS = 5
QUERY = "(SELECT {0} FROM items WHERE id = 5)"

# The column, its operator, and the index.
ENGINES = {
    "lists": ("embedding", "<->", "vdb (embedding, id)"),
    "graph": ("embedding", "<->", "vdb_hnsw (embedding)"),
    "ivf_sq8": ("embedding", "<->", "vdb_faiss (embedding)"),
    "ivf_pq": ("embedding", "<->", "vdb_faiss (embedding) WITH (factory = 'IVF,PQ8x6')"),
    "rabitq": ("embedding", "<->", "vdb_faiss (embedding) WITH (factory = 'RaBitQ')"),
    "bits": ("bits", "<~>", "vdb (bits bit_hamming_ops)"),
    "terms": ("sparse", "<#>", "vdb (sparse sparsevec_ip_ops)"),
}
ROWS = {"graph": 30_000, "ivf_pq": 50_000, "rabitq": 10_000}


def cpu_seconds(db):
    fields = Path(f"/proc/{db.info.backend_pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def assert_cancellable(db, what, statements):
    """They are repeated without end, so only the cancellation can stop them."""
    start = cpu_seconds(db)
    db.execute(f"DO $$ BEGIN {statements}; END $$")
    whole, delays = cpu_seconds(db) - start, []
    for stage in STAGES:
        goal = cpu_seconds(db) + max(stage * whole, 0.02)
        endless = f"DO $$ BEGIN LOOP {statements}; END LOOP; END $$"
        with (
            pytest.raises(psycopg.errors.QueryCanceled, match="user request"),
            running(db, endless) as work,
        ):
            while cpu_seconds(db) < goal and not work.done():
                time.sleep(0.005)
            db.cancel()
            asked = cpu_seconds(db)
        delays.append(cpu_seconds(db) - asked)
    print(f"{what} takes {whole:.2f} s, and stops within {max(delays):.2f} s")
    assert max(delays) < min(MOST_SECONDS, 0.5 + whole / 3)


@pytest.mark.parametrize("engine", ENGINES)
def test_builds_merges_checks_and_searches(db, engine):
    name, operator, definition = ENGINES[engine]
    table.load(db, clustered(ROWS.get(engine, 150_000), 96))
    db.execute("""SET max_parallel_workers = 0; SET maintenance_work_mem = '64MB'; SET jit = off;
                  SET statement_timeout = '10min'; SET enable_seqscan = off""")
    made_from = {"bits": "binary_quantize(embedding)", "sparse": "embedding"}
    if name in made_from:
        declared = "bit(96)" if name == "bits" else "sparsevec(96)"
        db.execute(f"""ALTER TABLE items ALTER embedding TYPE {declared} USING {made_from[name]};
                       ALTER TABLE items RENAME embedding TO {name}""")
    create = f"CREATE INDEX items_vdb ON items USING {definition}"
    assert_cancellable(db, f"{engine}: a build", f"{create}; DROP INDEX items_vdb")
    db.execute(create)

    one_more = f"INSERT INTO items SELECT (SELECT max(id) + 1 FROM items), {QUERY.format(name)}"
    assert_cancellable(db, f"{engine}: a merge", f"{one_more}; PERFORM vdb_compact('items')")
    assert_cancellable(db, f"{engine}: a check", "PERFORM vdb_check('items')")
    for recall, k in ((0.95, 10), (1, 10), (1, 10**6)):
        db.execute(f"SET vdb.recall = {recall}")
        search = f"id FROM items ORDER BY {name} {operator} {QUERY.format(name)} LIMIT {k}"
        assert searches(db, f"SELECT {search}")
        assert_cancellable(db, f"{engine}: a search for {k} at {recall}", f"PERFORM {search}")
    db.execute("SELECT vdb_check('items')")
