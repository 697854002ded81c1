"""Random transactions, and the model of what they have committed."""

import itertools
from contextlib import contextmanager

import psycopg
from support import value

from stress.searches import search
from stress.tables import TENANTS, WRITERS
from stress.verdict import require

LEVELS = ("READ COMMITTED", "READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE")
COLUMNS = "tag, tenant, draw, embedding"


@contextmanager
def transaction(db, table, level="REPEATABLE READ"):
    with db.transaction():
        db.execute(f"SET TRANSACTION ISOLATION LEVEL {level}")
        # TRUNCATE and rewrites hide rows from older snapshots. A collection gets neither, so that
        # its seals meet transactions that have no lock yet.
        if table.layout != "collection":
            db.execute(f"LOCK ONLY {table.name} IN ACCESS SHARE MODE")
        yield


class Writer:
    """Alone changes the rows whose tags leave its number as a remainder, so it knows them all."""

    def __init__(self, table, number, tally):
        self.table, self.number, self.tally = table, number, tally
        self.tags = itertools.count(number, WRITERS)
        self.share = table.rows // WRITERS
        self.committed = {}  # tag: (tenant, draw)
        self.in_doubt = None  # what a COMMIT that was never answered would have left
        self.truncations = 0

    def check(self, db):
        self._notice_truncation(db)
        query = f"SELECT tag, tenant, draw FROM {self.table.name} WHERE tag % {WRITERS} = "
        rows = db.execute(f"{query} {self.number}").fetchall()
        stored = {tag: (tenant, draw) for tag, tenant, draw in rows}
        require(len(stored) == len(rows), f"{self.table.name} has a row twice")
        if stored == self.in_doubt:
            self.committed = stored
        self.in_doubt = None
        differing = sorted({tag for tag, _ in stored.items() ^ self.committed.items()})
        require(not differing, f"{self.table.name} differs from the model at {differing[:20]}")
        self.tally.add("checks", "model")

    def step(self, db, random):
        level = random.choice(LEVELS)
        with self._changing(db, level) as rows:
            if random.random() < 0.1:
                self.check(db)
            for _ in range(random.randint(1, 4)):
                if random.random() < 0.75:
                    self._change(db, random, rows)
                    continue
                inner, undo = dict(rows), random.random() < 0.5
                with db.transaction(force_rollback=undo):
                    self._change(db, random, inner)
                self.tally.add("transactions", f"savepoints {'undone' if undo else 'released'}")
                if not undo:
                    rows.clear()
                    rows.update(inner)
            if level != "READ COMMITTED" and random.random() < 0.2:
                search(db, self.table, random, self.tally)
            if random.random() < 0.15:
                self.tally.add("transactions", "rolled back")
                raise psycopg.Rollback

    def renew(self, db, random, share):
        """Replaces the oldest of its rows, and makes up their number."""
        with self._changing(db, "READ COMMITTED") as rows:
            self._remove(db, rows, list(rows)[: int(share * len(rows))])
            self._copy(db, random, rows, max(self.share - len(rows), 1))

    @contextmanager
    def _changing(self, db, level):
        offered = None
        try:
            with transaction(db, self.table, level):
                self._notice_truncation(db)
                rows = dict(self.committed)
                yield rows
                # psycopg hides a connection's loss in a savepoint's rollback, and commits nothing.
                offered = None if db.broken else rows
        except psycopg.Error:
            self.in_doubt = offered if db.broken else None
            raise
        if offered is not None:
            self.committed = offered
            self.tally.add("transactions", "committed")

    def _notice_truncation(self, db):
        least = self.table.truncations
        count = value(db, "SELECT count FROM truncations WHERE name = %s", [self.table.name])
        require(count >= least, "a TRUNCATE was lost")
        if count != self.truncations:
            self.committed, self.in_doubt, self.truncations = {}, None, count

    def _change(self, db, random, rows):
        count = random.choice([1, 5, self.share // 20, self.share // 4])
        if len(rows) < 0.8 * self.share:
            change, count = self._copy, self.share // 3
        elif len(rows) > 1.2 * self.share:
            change, count = self._delete, self.share // 3
        else:
            changes = [self._insert, self._copy, self._upsert, self._update, self._delete]
            change = random.choice([*changes, self._touch])
        change(db, random, rows, count)
        self.tally.add("writes", change.__name__.lstrip("_"))

    def _assign(self, random, rows, tags):
        """Gives rows new values in the model, and returns them as COLUMNS."""
        for tag in tags:
            rows[tag] = (random.choice([None, *range(TENANTS)]), self.table.draw(random))
        self.tally.add("rows", "written", len(tags))
        return [(tag, *rows[tag], self.table.pool[rows[tag][1]]) for tag in tags]

    def _fresh(self, count):
        return list(itertools.islice(self.tags, count))

    def _execute(self, db, statement, values):
        """Runs a statement that must change one row for each of `values`, which it calls $new."""
        new = f"unnest(%s::bigint[], %s::int[], %s::int[], %s::text[]::{self.table.type}[])"
        statement = statement.replace("$new", f"{new} new ({COLUMNS})")
        count = db.execute(statement, list(map(list, zip(*values, strict=True)))).rowcount
        require(count == len(values), f"{count} rows changed, not {len(values)}: {statement}")

    def _insert(self, db, random, rows, count):
        for row in self._assign(random, rows, self._fresh(min(count, 5))):
            db.execute(f"INSERT INTO {self.table.name} ({COLUMNS}) VALUES (%s, %s, %s, %s)", row)

    def _copy(self, db, random, rows, count):
        with db.cursor().copy(f"COPY {self.table.name} ({COLUMNS}) FROM STDIN") as stream:
            for row in self._assign(random, rows, self._fresh(count)):
                stream.write_row(row)

    def _upsert(self, db, random, rows, count):
        name, tags = self.table.name, random.sample(list(rows), count) + self._fresh(count)
        statement = f"""
            INSERT INTO {name} (id, {COLUMNS})
            SELECT coalesce(id, nextval('{name}_id_seq')), new.*
            FROM $new LEFT JOIN {name} USING (tag)
            ON CONFLICT (id) DO UPDATE
            SET tenant = excluded.tenant, draw = excluded.draw, embedding = excluded.embedding"""
        self._execute(db, statement, self._assign(random, rows, tags))

    def _update(self, db, random, rows, count):
        statement = f"""UPDATE {self.table.name} t
                        SET tenant = new.tenant, draw = new.draw, embedding = new.embedding
                        FROM $new WHERE t.tag = new.tag"""
        self._execute(db, statement, self._assign(random, rows, random.sample(list(rows), count)))

    def _delete(self, db, random, rows, count):
        """Taking the oldest rows empties whole extents and segments."""
        tags = list(rows)
        self._remove(db, rows, random.choice([tags[:count], random.sample(tags, count)]))

    def _remove(self, db, rows, tags):
        count = db.execute(f"DELETE FROM {self.table.name} WHERE tag = ANY (%s)", [tags]).rowcount
        require(count == len(tags), f"{count} rows of {self.table.name} deleted, not {len(tags)}")
        self.tally.add("rows", "deleted", count)
        for tag in tags:
            del rows[tag]

    def _touch(self, db, random, rows, count):
        """Anybody's rows, in a column that the model ignores: makes HOT chains and conflicts."""
        where = f"id % 300 = {random.randrange(300)}"
        db.execute(f"UPDATE {self.table.name} SET touches = touches + 1 WHERE {where}")
