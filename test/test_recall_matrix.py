"""A slice of the benchmark's recall matrix, and vdb_measure_recall on rows that mislead it."""

import numpy as np
import pytest
from support import create, recall, value

from bench import recall_data
from bench.recall_matrix import METHODS, measure_cells

QUERY_COUNT = 100


def generate(name, row_count):
    rows, queries = recall_data.generate(recall_data.GENERATED[name], row_count, QUERY_COUNT)
    return rows, queries | recall_data.derive_queries(rows, queries["held-out"])


def assert_cells_pass(db, rows, queries, metric, method, query_counts):
    cells = list(measure_cells(db, "rows", rows, queries, [metric], [method], query_counts))
    assert cells
    assert [cell for cell in cells if not cell.passed] == []


@pytest.mark.parametrize(
    ("name", "metric"),
    [("grouped", "cosine"), ("lengths", "l2"), ("offset", "ip"), ("grouped", "hamming")],
)
def test_lists_keep_recall(db, name, metric):
    assert_cells_pass(db, *generate(name, 40_000), metric, "vdb", {1: 100, 10: 100, 100: 20})


@pytest.mark.parametrize("method", METHODS[1:])
@pytest.mark.parametrize(
    ("name", "metric"), [("grouped", "cosine"), ("lengths", "l2"), ("skewed", "ip")]
)
def test_faiss_indexes_keep_recall(db, name, metric, method):
    assert_cells_pass(db, *generate(name, 8000), metric, method, {10: 50})


@pytest.mark.parametrize("method", METHODS)
def test_short_queries_against_rows_of_nearly_equal_length(db, method):
    random = np.random.default_rng(0)
    directions = recall_data.normalize(recall_data.sample_skewed(random, 4050, 0))
    rows = directions[50:] * random.uniform(512, 514, (4000, 1)).astype(np.float32)
    assert_cells_pass(db, rows, {"short": directions[:50]}, "l2", method, {10: 50})


def test_recall_holds_when_each_run_has_few_of_the_neighbours(db):
    rows, queries = generate("lengths", 40_000)
    create(db, rows, built=0)
    assert value(db, "SELECT count(*) FROM vdb_runs") > 2
    assert recall(db, rows, queries["means"]) >= 0.94


def test_measured_recall_is_not_inflated_by_sibling_rows(db):
    rows, queries = generate("grouped", 20_000)
    create(db, rows, "cosine")
    db.execute("SET vdb.probes = 2; SELECT setseed(0)")
    actual = recall(db, rows, queries["held-out"], "cosine")
    assert actual < 0.8
    assert value(db, "SELECT vdb_measure_recall('items_vdb')") == pytest.approx(actual, abs=0.15)


def test_measuring_recall_leaves_the_index_option_in_force(db):
    rows, _ = generate("skewed", 20_000)
    create(db, rows, options="WITH (recall = 0.1)")
    with db.transaction():
        assert value(db, "SELECT vdb_measure_recall('items_vdb', samples => 30)") < 0.9
        assert value(db, "SELECT source FROM pg_settings WHERE name = 'vdb.recall'") == "default"


@pytest.mark.parametrize(
    ("expression", "operator_class"),
    [
        ("(ARRAY[65504, -65504, i % 2 * 65504]::halfvec(3))", "halfvec_l2_ops"),
        ("(i::bit(12))", "bit_hamming_ops"),
        ("(ARRAY[i, 0, 1]::vector::sparsevec(3))", "sparsevec_ip_ops"),
    ],
)
def test_measuring_recall_of_other_types(db, expression, operator_class):
    db.execute(f"""CREATE TABLE numbers AS SELECT generate_series(1, 103) i;
                   CREATE INDEX numbers_vdb ON numbers USING vdb ({expression} {operator_class})""")
    assert value(db, "SELECT vdb_measure_recall('numbers_vdb')") == 1
