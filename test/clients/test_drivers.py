"""pgvector-python, on each driver and in each ORM."""

import asyncio
import io
from contextlib import closing

import asyncpg
import django
import pgvector.asyncpg
import pgvector.django
import pgvector.psycopg
import pgvector.psycopg2
import psycopg
import psycopg2
import pytest
import sqlalchemy as sa
from django.conf import settings
from django.db import connection, migrations, models
from django.db.migrations.state import ProjectState
from pgvector.sqlalchemy import BIT, HALFVEC, SPARSEVEC, VECTOR
from rows import COUNT, DIM, QUERY, VECTORS, K, as_list, assert_nearest
from sqlalchemy import orm

try:
    from pgvector import Bit, HalfVector, SparseVector, Vector
except ImportError:  # before 0.4
    from pgvector.utils import Bit, HalfVector, SparseVector, Vector

# By column: its type, and its index's method, metric and operator.
COLUMNS = {
    "v": ("vector", "ivfflat", "l2", "<->"),
    "h": ("halfvec", "hnsw", "cosine", "<=>"),
    "s": ("sparsevec", "hnsw", "ip", "<#>"),
    "b": ("bit", "hnsw", "hamming", "<~>"),
}
OPTIONS = {"hnsw": {"m": 16, "ef_construction": 64}, "ivfflat": {"lists": 100}}
EXTENSION = "CREATE EXTENSION IF NOT EXISTS vector"
TABLE = f"""CREATE TABLE items (
    id int PRIMARY KEY, v vector({DIM}), h halfvec({DIM}), s sparsevec({DIM}), b bit({DIM}))"""
INDEXES = "".join(
    f"CREATE INDEX items_{name} ON items USING {method} ({name} {kind}_{metric}_ops);"
    for name, (kind, method, metric, _) in COLUMNS.items()
)


def values(x, bit=Bit):
    return x, HalfVector(x), SparseVector(x), bit(x > 0)


def digits(bits):
    return Bit(bits).to_text()


def searches(placeholder, bit=Bit):
    """For each column: its index and metric, a statement, and that statement's parameters."""
    for (name, (*_, metric, operator)), query in zip(
        COLUMNS.items(), values(QUERY, bit), strict=True
    ):
        statement = f"SELECT id, {name} {operator} {placeholder} FROM items ORDER BY 2 LIMIT {K}"
        yield f"items_{name}", metric, statement, [query]


def assert_stored(rows):
    """The three columns of floats, in the order of id."""
    assert [[as_list(each) for each in row] for row in rows] == [[x] * 3 for x in VECTORS.tolist()]


@pytest.mark.parametrize("copy", [False, True], ids=["insert", "copy"])
@pytest.mark.parametrize("binary", [False, True], ids=["text", "binary"])
def test_psycopg(cluster, database, through, binary, copy):
    mark, form = ("%b", "binary") if binary else ("%t", "text")
    rows = [(id, *values(x)) for id, x in enumerate(VECTORS)]
    with psycopg.connect(cluster.conninfo(database), autocommit=True) as db:
        db.execute(EXTENSION)
        pgvector.psycopg.register_vector(db)
        db.execute(TABLE)
        cursor = db.cursor(binary=binary)
        if copy:
            with cursor.copy(f"COPY items FROM STDIN (FORMAT {form})") as stream:
                stream.set_types(["int4", *(kind for kind, *_ in COLUMNS.values())])
                for row in rows:
                    stream.write_row(row)
            with cursor.copy(f"COPY items (v, h, s) TO STDOUT (FORMAT {form})") as stream:
                stream.set_types(["vector", "halfvec", "sparsevec"])
                assert_stored(stream.rows())
        else:
            cursor.executemany(f"INSERT INTO items VALUES ({', '.join([mark] * 5)})", rows)
            assert_stored(cursor.execute("SELECT v, h, s FROM items ORDER BY id"))
        db.execute(INDEXES)
        for index, metric, statement, parameters in searches(mark):
            # Enough to be prepared, and then offered a generic plan.
            for _ in range(12):
                with through(index):
                    assert_nearest(cursor.execute(statement, parameters).fetchall(), metric)


@pytest.mark.parametrize("copy", [False, True], ids=["insert", "copy"])
def test_psycopg2(address, through, copy):
    with closing(psycopg2.connect(**address)) as db, db.cursor() as cursor:
        cursor.execute(EXTENSION)
        pgvector.psycopg2.register_vector(db, arrays=True)
        cursor.execute(f"{TABLE}; {INDEXES}")
        if copy:
            lines = (
                "\t".join([str(id), *(each.to_text() for each in (Vector(x), *values(x)[1:]))])
                for id, x in enumerate(VECTORS)
            )
            cursor.copy_from(io.StringIO("\n".join(lines)), "items")
        else:
            rows = [(id, *values(x, digits)) for id, x in enumerate(VECTORS)]
            cursor.executemany("INSERT INTO items VALUES (%s, %s, %s, %s, %s)", rows)
        db.commit()
        cursor.execute("SELECT v, h, s FROM items ORDER BY id")
        assert_stored(cursor)
        cursor.execute("SELECT ARRAY[v], ARRAY[h], ARRAY[s] FROM items ORDER BY id")
        assert_stored([each for [each] in row] for row in cursor)
        for index, metric, statement, parameters in searches("%s", digits):
            with through(index):
                cursor.execute(statement, parameters)
            assert_nearest(cursor.fetchall(), metric)


@pytest.mark.parametrize("copy", [False, True], ids=["insert", "copy"])
def test_asyncpg(address, through, copy):
    def bit(bits):
        return asyncpg.BitString(digits(bits))

    async def use():
        db = await asyncpg.connect(**address)
        await db.execute(f"{EXTENSION}; {TABLE}; {INDEXES}")
        await pgvector.asyncpg.register_vector(db)
        rows = [(id, *values(x, bit)) for id, x in enumerate(VECTORS)]
        if copy:
            await db.copy_records_to_table("items", records=rows)
        else:
            await db.executemany("INSERT INTO items VALUES ($1, $2, $3, $4, $5)", rows)
        assert_stored(await db.fetch("SELECT v, h, s FROM items ORDER BY id"))
        for index, metric, statement, parameters in searches("$1", bit):
            for _ in range(7):
                with through(index):
                    assert_nearest(await db.fetch(statement, *parameters), metric)
        await db.close()

    asyncio.run(use())


def fields(x):
    return dict(zip(COLUMNS, values(x, digits), strict=True))


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_sqlalchemy(url, through, driver):
    class Base(orm.DeclarativeBase):
        pass

    class Item(Base):
        __tablename__ = "items"
        id = orm.mapped_column(sa.Integer, primary_key=True)
        v = orm.mapped_column(VECTOR(DIM))
        h = orm.mapped_column(HALFVEC(DIM))
        s = orm.mapped_column(SPARSEVEC(DIM))
        b = orm.mapped_column(BIT(DIM))

    for name, (kind, method, metric, _) in COLUMNS.items():
        sa.Index(
            f"items_{name}",
            getattr(Item, name),
            postgresql_using=method,
            postgresql_with=OPTIONS[method],
            postgresql_ops={name: f"{kind}_{metric}_ops"},
        )

    engine = sa.create_engine(url(driver), poolclass=sa.NullPool)
    with orm.Session(engine) as session:
        session.execute(sa.text(EXTENSION))
        Base.metadata.create_all(session.connection())
        session.add_all(Item(id=id, **fields(x)) for id, x in enumerate(VECTORS))
        session.commit()
        assert_stored(session.execute(sa.select(Item.v, Item.h, Item.s).order_by(Item.id)))

        methods = ("l2_distance", "cosine_distance", "max_inner_product", "hamming_distance")
        for (name, query), method in zip(fields(QUERY).items(), methods, strict=True):
            distance = getattr(getattr(Item, name), method)(query).label("distance")
            with through(f"items_{name}"):
                found = session.execute(sa.select(Item.id, distance).order_by(distance).limit(K))
                assert_nearest(found.all(), COLUMNS[name][2])
                session.commit()  # a plan is logged when its portal closes

        mean = session.scalar(sa.select(sa.func.avg(Item.v, type_=VECTOR)))
        assert as_list(mean) == pytest.approx(VECTORS.mean(axis=0).tolist(), abs=1e-5)

    reflected = sa.Table("items", sa.MetaData(), autoload_with=engine)
    assert [type(reflected.c[name].type) for name in "vhs"] == [VECTOR, HALFVEC, SPARSEVEC]
    methods = {index.dialect_options["postgresql"]["using"] for index in reflected.indexes}
    assert methods == set(OPTIONS)


def test_django(address, through):
    database = {"HOST": address["host"], "USER": address["user"], "NAME": address["database"]}
    settings.configure(
        DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", **database}}
    )
    django.setup()
    vectors = pgvector.django
    kinds = {"hnsw": vectors.HnswIndex, "ivfflat": vectors.IvfflatIndex}

    migration = migrations.Migration("initial", "shop")
    migration.operations = [
        vectors.VectorExtension(),
        migrations.CreateModel(
            "Item",
            [
                ("id", models.IntegerField(primary_key=True)),
                ("v", vectors.VectorField(dimensions=DIM)),
                ("h", vectors.HalfVectorField(dimensions=DIM)),
                ("s", vectors.SparseVectorField(dimensions=DIM)),
                ("b", vectors.BitField(length=DIM)),
            ],
        ),
    ]
    for name, (kind, method, metric, _) in COLUMNS.items():
        index = kinds[method](
            name=f"items_{name}",
            fields=[name],
            opclasses=[f"{kind}_{metric}_ops"],
            **OPTIONS[method],
        )
        migration.operations.append(migrations.AddIndex("Item", index))
    with connection.schema_editor() as editor:
        model = migration.apply(ProjectState(), editor).apps.get_model("shop", "Item")

    for id, x in enumerate(VECTORS):
        model.objects.create(id=id, **fields(x))
    assert_stored(model.objects.order_by("id").values_list(*"vhs"))
    functions = ("L2Distance", "CosineDistance", "MaxInnerProduct", "HammingDistance")
    for (name, query), function in zip(fields(QUERY).items(), functions, strict=True):
        items = model.objects.annotate(distance=getattr(vectors, function)(name, query))
        with through(f"items_{name}"):
            found = list(items.exclude(id=0).order_by("distance").values_list("id", "distance")[:K])
        assert_nearest(found, COLUMNS[name][2], range(1, COUNT))
    connection.close()
