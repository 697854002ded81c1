"""vdb's types against pgvector's, on generated values and malformed input.

The calls come from pgvector's catalog, so one that vdb lacks fails. docs/vector.md lists the
differences that are allowed.
"""

import math
import random
import re
import struct
from collections import namedtuple
from contextlib import ExitStack, closing

import numpy as np
import psycopg
import pytest
from psycopg.types.json import Jsonb
from support import column

from bench.table import COPY_HEADER, COPY_TRAILER

TYPES = ("vector", "halfvec", "sparsevec")
SIZES = (1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 130, 257)
MOST = 16000
EXCERPT = 48

# Around zero, and the ends of the ranges of 16-bit floats and then of 32-bit ones.
EDGES = (0, 1, 2**-25, 2**-25 + 2**-40, 2**-24, 3 * 2**-25, 2**-14 - 2**-25, 2**-14, 1 + 2**-11)
EDGES += (1 + 3 * 2**-11, 2049, 255.9, 256, 32752, 65504, 65519.99)
WIDE_EDGES = (*EDGES, 65520, 65536, 2**-149, 2**-127, 2**-126, 2**64, 3.4028234e38)

WORDS = ("", " ", "nan", "NaN", "-nan", "inf", "-Infinity", "infinit", "1e39", "-4e38", "1e-46")
WORDS += ("1e-45", "65519", "65520", "-6.6e4", "1e-8", "0x1p3", "0x", "0x1p200", "0x1p-200", "+1")
WORDS += (".5", "5.", ".", "1e", "1e+", "e1", "--1", "1_0", "0e999", "-0", "00012", "1e99999999999")
WORDS += ("0.0.1", "0x0.0.1", "0xx1")
WORDS += ("2147483648", "-2147483649", "1000000001", "0." + "0" * 60 + "1", "9" * 60, "é", "1 2")

OWNED = """IN (SELECT objid FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
               WHERE deptype = 'e' AND extname <> 'plpgsql')"""
ARGUMENTS = "string_to_array(oidvectortypes(proargtypes), ', ')"
CATALOGS = {
    "types": f"""SELECT typname, typlen, typbyval, typalign, typstorage, typcategory, typdelim,
                        typarray::regtype, typinput, typoutput, typreceive, typsend, typmodin
                 FROM pg_type WHERE oid {OWNED}""",
    "functions": f"""SELECT oid::regprocedure, prorettype::regtype, prokind, provolatile,
                            proisstrict, proparallel, proleakproof
                     FROM pg_proc WHERE oid {OWNED} AND proname !~ '^(hnsw|ivfflat)'""",
    "aggregates": f"""SELECT aggfnoid::regprocedure, aggtransfn, aggfinalfn, aggcombinefn,
                             aggtranstype::regtype, agginitval
                      FROM pg_aggregate WHERE aggfnoid {OWNED}""",
    "casts": f"""SELECT castsource::regtype, casttarget::regtype, castfunc::regprocedure,
                        castcontext FROM pg_cast WHERE oid {OWNED}""",
    "operators": f"""SELECT oid::regoperator, oprcode::regprocedure, oprcom::regoperator,
                            oprnegate::regoperator,
                            CASE WHEN oprname <> '<>' THEN (oprrest, oprjoin) END
                     FROM pg_operator WHERE oid {OWNED}""",
    "classes": f"""SELECT DISTINCT opcname, opcintype::regtype, amopopr::regoperator, amoppurpose
                   FROM pg_opclass c JOIN pg_amop ON amopfamily = opcfamily WHERE c.oid {OWNED}""",
}

# Each gives the function behind a call, the call as a template, its operands and its result.
CALLS = {
    "functions": f"""SELECT proname, proname || '({{}})', {ARGUMENTS}, prorettype::regtype
                     FROM pg_proc WHERE oid {OWNED} AND prokind = 'f'
                     AND 'internal'::regtype <> ALL (proargtypes)""",
    "operators": f"""SELECT proname, '{{}} ' || oprname || ' {{}}', {ARGUMENTS}, oprresult::regtype
                     FROM pg_operator o JOIN pg_proc p ON p.oid = oprcode WHERE o.oid {OWNED}""",
    "casts": f"""SELECT proname, '{{}}::' || casttarget::regtype || modifier,
                        ARRAY[castsource::regtype::text], casttarget::regtype
                 FROM pg_cast c JOIN pg_proc p ON p.oid = castfunc, unnest('{{"",(3)}}'::text[])
                      modifier
                 WHERE c.oid {OWNED} AND (modifier = '' OR casttarget <> 'real[]'::regtype)""",
}

ATTEMPT = """
CREATE FUNCTION attempt(expression text, operands text[], OUT result text, OUT state text,
                        OUT message text) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('SELECT (%s)::text', expression) INTO result USING operands;
EXCEPTION WHEN OTHERS THEN
    state := SQLSTATE;
    message := SQLERRM;
END $$"""

Outcome = namedtuple("Outcome", "result state message")
Operand = namedtuple("Operand", "text numbers", defaults=[None])


@pytest.fixture(scope="module")
def both(beside_pgvector):
    """Connections to a database that has vdb, and to one that has pgvector."""
    with ExitStack() as stack:
        connections = []
        for extension in ("vdb", "vector"):
            name = f"only_{extension}"
            beside_pgvector.create_database(name, [extension])
            stack.callback(beside_pgvector.drop_database, name)
            db = stack.enter_context(closing(beside_pgvector.connect(name)))
            db.execute(f"SET log_min_messages = fatal; {ATTEMPT}")
            connections.append(db)
        yield connections


def numbers(rng, dim, half=False):
    """Floats, of a style that is drawn for the whole vector."""
    draw = np.random.default_rng(rng.getrandbits(32))
    x = rng.choice(
        [
            lambda: draw.standard_normal(dim),
            lambda: draw.standard_normal(dim) / math.sqrt(dim),
            lambda: draw.integers(-1, 2, dim),
            lambda: draw.choice(EDGES if half else WIDE_EDGES, dim),
            lambda: draw.choice(EDGES, dim),
            lambda: 10 ** draw.uniform(*((-9, 4.8) if half else (-46, 38.5)), dim),
            lambda: draw.random(dim) * 10 ** rng.uniform(*((-8, 4.8) if half else (-44, 38.5))),
        ]
    )()
    kept = draw.random(dim) < rng.choice([1, 1, 1, 1, 1, 1, 0.5, 0.5, 0.1, 0])
    return (x * kept * draw.choice([-1.0, 1.0], dim)).astype(np.float32)


def literal(rng, kind, x):
    style = rng.choice(["{:.9g}", "{:.9g}", "{!r}", " {:+.12E} "])
    words = [style.format(number) for number in x.tolist()]
    if kind != "sparsevec":
        return f"[{','.join(words)}]"
    pairs = [f"{i + 1}:{word}" for i, word in enumerate(words) if x[i] or rng.random() < 0.05]
    return f"{{{','.join(rng.sample(pairs, len(pairs)))}}}/{len(x)}"


def array(rng, kind, dim):
    x = numbers(rng, dim, half=rng.random() < 0.5).tolist()
    odd = ["NULL", "NaN", "Infinity", "-Infinity"]
    if kind == "integer[]":
        x, odd = [int(n) % 2**31 * (-1 if n < 0 else 1) for n in x], ["NULL", "-2147483648"]
    elif kind != "real[]":
        x = [n * (1 + rng.uniform(-1e-7, 1e-7)) for n in x]
        odd += ["1e39", "-1e300", "1e-46", "1e-300"]
    words = list(map(str, x))
    if rng.random() < 0.3:
        words[rng.randrange(dim)] = rng.choice(odd)
    text = f"{{{','.join(words)}}}"
    return rng.choice([text] * 12 + ["{}", f"{{{text},{text}}}", f"[0:{dim - 1}]={text}"])


def operand(rng, function, kind, dim):
    if kind in TYPES:
        x = numbers(rng, dim, kind == "halfvec")
        stored = x.astype(np.float16) if kind == "halfvec" else x
        return Operand(literal(rng, kind, x), stored.astype(float))
    if kind == "bit":
        return Operand("".join(rng.choices("01", rng.choice([(1, 1), (9, 1), (1, 0)]), k=dim)))
    if function.endswith(("_accum", "_combine", "_avg")):
        sums = ",".join(map(str, numbers(rng, dim, rng.random() < 0.5).tolist()))
        return Operand(rng.choice([f"{{{rng.randint(1, 9)},{sums}}}"] * 5 + ["{0}"]))
    if kind == "cstring":
        return operand(rng, function, function.removesuffix("_in"), dim)
    if kind == "cstring[]":
        sizes = [dim, 0, -1, MOST, MOST + 1, 10**9, 10**9 + 1, 2**31, "a", "1,2", ""]
        return Operand(f"{{{rng.choice(sizes)}}}")
    if kind.endswith("[]"):
        return Operand(array(rng, kind, dim))
    if function == "subvector":
        ends = [2**31 - 1, -(2**31)]
        return Operand(str(rng.choice([*ends, *rng.choices(range(-2, dim + 3), k=8)])))
    choices = {"integer": [-1, -1, -1, dim, dim, dim + 1], "boolean": [True, False], "oid": [0]}
    return Operand(str(rng.choice(choices[kind])))


def operands(rng, function, kinds):
    dim = rng.choice(SIZES[: rng.choice([3, len(SIZES)])])
    drawn = [operand(rng, function, kind, dim + (rng.random() < 0.05)) for kind in kinds]
    return [drawn[0]] * len(kinds) if len(set(kinds)) == 1 and rng.random() < 0.1 else drawn


def attempt(db, expression, rows):
    query = """SELECT attempt.* FROM jsonb_array_elements(%s) row,
               attempt(%s, ARRAY(SELECT jsonb_array_elements_text(row)))"""
    return [Outcome(*row) for row in db.execute(query, [Jsonb(rows), expression])]


def outcomes(both, expression, rows):
    return zip(*(attempt(db, expression, rows) for db in both), strict=True)


def shortened(message):
    def excerpt(match):
        text = match[0].encode()
        return match[0] if len(text) <= EXCERPT else text[:EXCERPT].decode(errors="ignore") + "..."

    return message and re.sub(r'(?<=").*(?=")', excerpt, message, flags=re.DOTALL)


def same(ours, theirs):
    return ours in (theirs, theirs._replace(message=shortened(theirs.message)))


def exact(function, a, b=None):
    """In double precision, for operands on which pgvector's sums overflow or underflow."""
    norm = np.linalg.norm
    formulas = {
        "_norm": lambda: norm(a),
        "l2_distance": lambda: norm(a - b),
        "l2_squared_distance": lambda: norm(a - b) ** 2,
        "l1_distance": lambda: norm(a - b, 1),
        "negative_inner_product": lambda: -(a @ b),
        "inner_product": lambda: a @ b,
        "cosine_distance": lambda: 1 - a @ b / norm(a) / norm(b) if a.any() and b.any() else np.nan,
        "spherical_distance": lambda: math.acos(np.clip(a @ b, -1, 1)) / math.pi,
    }
    return next(formula for name, formula in formulas.items() if function.endswith(name))()


def same_distance(function, vectors, ours, theirs):
    sizes = np.abs(np.concatenate(vectors))
    if ((sizes > 0) & (sizes < 1e-9) | (sizes > 1e9)).any():
        theirs = exact(function, *vectors)
    if "spherical" in function:
        ours, theirs = math.cos(math.pi * ours), math.cos(math.pi * theirs)
    scale = 1 if "cosine" in function else abs(theirs)
    if "product" in function or "spherical" in function:
        scale = math.prod(map(np.linalg.norm, vectors)) + ("spherical" in function)
    # The documented bound, once for each side.
    error = 2 * (len(vectors[0]) / 32 + 16) * 2**-23 * scale
    return abs(ours - theirs) <= error or (math.isnan(ours) and math.isnan(theirs))


def same_but_for_last_bits(kind, ours, theirs):
    precision = np.float16 if kind == "halfvec" else np.float32
    element = r"(?<=[\[,:])[-+.e\d]+(?=[\],}])"
    a, b = (np.array(re.findall(element, text), precision) for text in (ours, theirs))
    alike = re.sub(element, "", ours) == re.sub(element, "", theirs)
    return alike and (abs(a - b) <= abs(np.spacing(b))).all()


def agree(function, returns, given, ours, theirs):
    # pgvector refuses two empty states, which a parallel average of no rows combines.
    if function.endswith("_combine") and all(each.text == "{0}" for each in given):
        return ours.result == "{0}"
    if same(ours, theirs):
        return True
    if ours.result is None or theirs.result is None:
        return False
    if returns == "double precision" and given[0].numbers is not None:
        vectors = [each.numbers for each in given]
        return same_distance(function, vectors, float(ours.result), float(theirs.result))
    return function == "l2_normalize" and same_but_for_last_bits(returns, ours[0], theirs[0])


def report(differences):
    assert not differences, "\n".join(
        "\n  ".join(f"{part!r:.240}" for part in each) for each in list(differences.values())[:30]
    )


def compare(both, expression, rows):
    """Requires the same outcomes, and returns them."""
    pairs = list(outcomes(both, expression, rows))
    report(
        {
            (ours.state, theirs.state): (expression, row, ours, theirs)
            for row, (ours, theirs) in zip(rows, pairs, strict=True)
            if not same(ours, theirs)
        }
    )
    return [ours for ours, _ in pairs]


@pytest.mark.parametrize("catalog", CATALOGS)
def test_catalog(both, catalog):
    query = f"SELECT entry::text FROM ({CATALOGS[catalog]}) entry"
    ours, theirs = (set(column(db, query)) for db in both)
    assert theirs
    assert theirs - ours == set()
    assert {entry for entry in ours - theirs if not re.match(r'\("?_?vdb_', entry)} == set()


@pytest.mark.parametrize("catalog", CALLS)
def test_calls(both, catalog):
    calls, differences = both[1].execute(CALLS[catalog]).fetchall(), {}
    assert calls
    for function, template, kinds, returns in calls:
        # A bare bit would mean bit(1).
        cast = [f"$1[{i + 1}]::{k.replace('bit', 'pg_catalog.bit')}" for i, k in enumerate(kinds)]
        expression = template.format(*([", ".join(cast)] if catalog == "functions" else cast))
        rng = random.Random(expression)
        cases = [operands(rng, function, kinds) for _ in range(250)]
        pairs = list(outcomes(both, expression, [[each.text for each in row] for row in cases]))
        assert any(theirs.result for _, theirs in pairs), f"{expression} never succeeded"
        for given, (ours, theirs) in zip(cases, pairs, strict=True):
            if not agree(function, returns, given, ours, theirs):
                texts = [each.text for each in given]
                differences[function, ours.state, theirs.state] = expression, *texts, ours, theirs
    report(differences)


def test_aggregates(both):
    query = f"SELECT proname, {ARGUMENTS} FROM pg_proc WHERE prokind = 'a' AND oid {OWNED}"
    aggregates = both[1].execute(query).fetchall()
    assert aggregates
    for name, [kind] in aggregates:
        rng = random.Random(name + kind)
        groups = [
            [each.text for each in operands(rng, name, [kind] * rng.choice([1, 2, 3, 6]))] + [None]
            for _ in range(150)
        ]
        expression = f"SELECT {name}(x::{kind}) FROM unnest($1) x"
        results = compare(both, expression, [*groups, [], [None]])
        assert {None, "22000"} <= {each.state for each in results}


def mutated(rng, text):
    tokens = re.findall(r"[^][{},:/]+|.", text)
    for _ in range(rng.choice([1, 1, 2])):
        at = rng.randrange(len(tokens))
        number = tokens[at] not in "[]{},:/" and rng.random() < 0.8
        new = rng.choice(WORDS if number else [*"[]{},:/ \t\n\v\f\r\"'-0", ""])
        tokens[at] = rng.choice([new, new, new, new + tokens[at], tokens[at] + new])
    return "".join(tokens[: rng.choice([None] * 9 + [at])])


@pytest.mark.parametrize("kind", TYPES)
def test_malformed_text(both, kind):
    rng = random.Random(kind)
    texts = [mutated(rng, operand(rng, "", kind, rng.randint(1, 4)).text) for _ in range(3000)]
    rows = [[text, rng.choice([-1, -1, 3])] for text in texts]
    results = compare(both, f"{kind}_in($1[1]::cstring, 0, $1[2]::int)", rows)
    assert {None, "22P02", "22000", "22003"} <= {each.state for each in results}


def receive(db, kind, message):
    """COPY passes the column's type modifier, which a parameter would not."""
    try:
        with db.cursor().copy(f'COPY "{kind}_rows" FROM STDIN (FORMAT binary)') as stream:
            stream.write(COPY_HEADER + struct.pack(">hi", 1, len(message)) + message + COPY_TRAILER)
    except psycopg.Error as error:
        return Outcome(None, error.sqlstate, error.diag.message_primary)
    return Outcome(column(db, f'DELETE FROM "{kind}_rows" RETURNING x::text'), None, None)


def binary(rng, kind):
    """A message, mostly with one fault."""
    x = numbers(rng, rng.choice([1, 3, 3, 3, 9, 40]), kind == "halfvec").tolist()
    if kind == "sparsevec":
        positions = [i for i, number in enumerate(x) if number]
        fields = [("i", n) for n in (len(x), len(positions), 0, *positions)]
        fields += [("f", x[i]) for i in positions]
    else:
        fields = [("h", len(x)), ("h", 0), *(("e" if kind == "halfvec" else "f", n) for n in x)]
    fault, at = rng.randrange(6), rng.randrange(len(fields))
    if fault < 3:
        code, _ = fields[at]
        odd = [0, -1, 1, 2, 4, MOST, MOST + 1, 10**9 + 1 if code == "i" else -(2**15)]
        fields[at] = code, rng.choice(odd if code in "hi" else [math.nan, math.inf, 0.0, -0.0])
    message = b"".join(struct.pack(f">{code}", number) for code, number in fields)
    return {3: message[: rng.randrange(len(message))], 4: message + b"\0"}.get(fault, message)


@pytest.mark.parametrize("kind", TYPES)
def test_binary_input(both, kind):
    rng, differences, states = random.Random(kind), {}, set()
    for declared in (kind, f"{kind}(3)"):
        for db in both:
            db.execute(f'CREATE TEMP TABLE "{declared}_rows" (x {declared})')
        for _ in range(250):
            message = binary(rng, kind)
            ours, theirs = (receive(db, declared, message) for db in both)
            states.add(ours.state)
            if ours != theirs:
                differences[ours.state, theirs.state] = declared, message.hex(), ours, theirs
    report(differences)
    assert {None, "08P01", "22000", "22P03", "54000"} <= states


@pytest.mark.parametrize("kind", TYPES)
def test_largest_sizes(both, kind):
    rng, sizes = random.Random(kind), (MOST - 1, MOST, MOST + 1)
    rows = [[literal(rng, kind, np.arange(1.0, size + 1))] for size in sizes]
    results = compare(both, f"{kind}_send($1[1]::{kind})", rows)
    assert [each.state for each in results] == [None, None, "54000"]

    ones = f"array_fill(1, ARRAY[$1[1]::int])::{kind}"
    if kind == "sparsevec":
        compare(both, ones, [[MOST]])
        assert attempt(both[0], ones, [[MOST + 1]])[0].state == "54000"
        for dense in TYPES[:2]:
            compare(both, f"$1[1]::sparsevec::{dense}", [[f"{{9:1}}/{size}"] for size in sizes])
    else:
        compare(both, f"{ones} || '[2]'", [[size] for size in sizes])


def test_every_half(both):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    halves = np.sort(halves[np.isfinite(halves)]).astype(np.float32)
    ties = (halves[1:] + halves[:-1]) / 2
    x = np.concatenate([halves, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    rows = [[literal(random.Random(0), "vector", part)] for part in np.array_split(x, 17)]
    for cast in ("halfvec", "vector::halfvec::vector"):
        assert all(each.result for each in compare(both, f"$1[1]::{cast}", rows))
