"""Faults that users of other vector indexes have met, with the rows in each place they can be.

In test/cases/, `-- =>` gives a statement's answer as `psql -At` prints it. The statement must use
the index unless it says `-- any plan =>`. `-- step:` names a method of Script.
"""

import re
import threading
from contextlib import ExitStack

import pytest
from support import Point, held_at, searches, using

from tools.cluster import ROOT

pytestmark = pytest.mark.usefixtures("method")

CASES = sorted(ROOT.glob("test/cases/*.sql"))
ITEM = re.compile(
    r"^-- step: (?P<step>.*)$"
    r"|^(?P<sql>DO \$\$[^$]*\$\$;|[A-Z][^;]*;)(?: -- (?P<any>any plan )?=> (?P<answer>.*))?$",
    re.M,
)


class Script:
    def __init__(self, cluster, database, layout, stack):
        self.cluster, self.database, self.layout, self.stack = cluster, database, layout, stack
        self.stop = threading.Event()
        self.db = self.connect()

    def connect(self):
        db = self.stack.enter_context(self.cluster.connect(self.database))
        db.execute(f"SET vdb.background = {self.layout == 'background'}")
        db.execute("SET enable_seqscan = off")
        return db

    def create_index(self, statement):
        """Rows that are to be in the log are taken out first, and put back afterwards."""
        later = {"log": "true", "background": "true", "both": "id % 3 = 0"}.get(
            self.layout, "false"
        )
        self.db.execute(f"CREATE TEMP TABLE later AS SELECT * FROM t WHERE {later}")
        self.db.execute(f"DELETE FROM t WHERE {later}")
        self.db.execute("VACUUM t")
        self.db.execute(using(statement))
        self.db.execute("INSERT INTO t SELECT * FROM later; DROP TABLE later")

    def check(self, statement, answer, any_plan):
        if (
            self.layout == "runs"
            and not self.db.execute("SELECT WHERE pg_is_in_recovery()").rowcount
        ):
            self.db.execute("SELECT vdb_compact('t')")
        assert any_plan or searches(self.db, statement), statement
        result = self.db.execute(statement).pgresult
        fields = [result.get_value(0, i).decode() for i in range(result.nfields)]
        assert (result.ntuples, "|".join(fields)) == (1, answer), statement
        self.db.execute("SELECT vdb_check('t')")

    def crash(self):
        self.cluster.crash()
        self.db = self.connect()

    def attach_standby(self):
        self.standby = self.cluster.standby()

    def use_standby(self):
        self.standby.catch_up()
        self.cluster = self.standby
        self.db = self.connect()

    def promote(self):
        self.cluster.promote()

    def begin_merge(self):
        self.db.execute("INSERT INTO t VALUES (0, '[0,0,0]'); DELETE FROM t WHERE id = 0")
        self.merging = self.stack.enter_context(ExitStack())
        compact = "SELECT vdb_compact('t')"
        self.merging.enter_context(held_at(Point.BUILT, self.db, self.connect(), compact))

    def end_merge(self):
        self.merging.close()

    def begin_vacuuming(self):
        def loop(db):
            while not self.stop.is_set():
                db.execute("VACUUM t")
            self.vacuumed = True

        self.vacuum = threading.Thread(target=loop, args=[self.connect()])
        self.vacuum.start()
        self.stack.callback(self.stop.set)

    def end_vacuuming(self):
        self.stop.set()
        self.vacuum.join()
        assert self.vacuumed


@pytest.mark.parametrize("layout", ["as written", "log", "runs", "both", "background"])
@pytest.mark.parametrize("path", CASES, ids=[path.stem for path in CASES])
def test_case(request, new_cluster, path, layout):
    text = path.read_text()
    if re.search("step: (crash|attach standby)", text):
        cluster, database = new_cluster(), "postgres"
    else:
        cluster, database = map(request.getfixturevalue, ("cluster", "database"))

    answers = 0
    with ExitStack() as stack:
        script = Script(cluster, database, layout, stack)
        for item in ITEM.finditer(text):
            if item["step"]:
                getattr(script, item["step"].replace(" ", "_"))()
            elif item["answer"]:
                script.check(item["sql"], item["answer"], item["any"])
                answers += 1
            elif item["sql"].startswith("CREATE INDEX"):
                script.create_index(item["sql"])
            else:
                script.db.execute(item["sql"])
    assert answers == text.count("=> ") - text.count("<=> ") > 0
