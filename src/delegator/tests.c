/*
 * tests.c
 *    Evaluating the values that filter columns are compared with.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "nodes/nodeFuncs.h"
#include "utils/array.h"
#include "utils/date.h"
#include "utils/fmgrprotos.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

#include "delegator/plan.h"
#include "delegator/tests.h"
#include "index/keys.h"

/* The type whose keys a value has. */
static Oid
key_type(Oid type)
{
    type = getBaseType(type);
    return vdb_key_type_is_indexable(type) ? type : TEXTOID;
}

static void
add_elements(VdbRanges *keys, ArrayType *array)
{
    ArrayIterator iterator = array_create_iterator(array, 0, NULL);
    Oid type = key_type(ARR_ELEMTYPE(array));
    Datum value;
    bool null;

    while (array_iterate(iterator, &value, &null))
        if (!null)
            vdb_keys_add(keys, BTEqualStrategyNumber, type, value);
    vdb_ranges_normalize(keys);
}

/*
 * Adds the dates that can satisfy `strategy` against a timestamp or timestamptz. Truncating it to a
 * date preserves the order only to within a day, because a time zone can skip or repeat midnight.
 */
static void
add_date_comparison(VdbRanges *keys, int strategy, Oid given, Datum value)
{
    Datum date =
        DirectFunctionCall1(given == TIMESTAMPOID ? timestamp_date : timestamptz_date, value);
    uint64 key = vdb_key_of(DATEOID, date), margin_days = given == TIMESTAMPTZOID;

    vdb_ranges_add(keys, strategy < BTEqualStrategyNumber ? VDB_NULL_KEY + 1 : key - margin_days,
                   strategy > BTEqualStrategyNumber ? PG_UINT64_MAX : key + margin_days);
}

static void
add_comparison(VdbRanges *keys, int strategy, Oid column, Oid given, Datum value)
{
    int overflow = 0;

    if (column == DATEOID && given != column)
    {
        add_date_comparison(keys, strategy, given, value);
        return;
    }
    if (column == TIMESTAMPOID && given == DATEOID)
        value = TimestampGetDatum(date2timestamp_opt_overflow(DatumGetDateADT(value), &overflow));
    else if (column == TIMESTAMPTZOID && given != column)
        value = TimestampTzGetDatum(
            given == DATEOID
                ? date2timestamptz_opt_overflow(DatumGetDateADT(value), &overflow)
                : timestamp2timestamptz_opt_overflow(DatumGetTimestamp(value), &overflow));
    else
        column = given;

    if (overflow != 0)
        vdb_ranges_add(keys, VDB_NULL_KEY + 1, PG_UINT64_MAX);
    else
        vdb_keys_add(keys, strategy, column, value);
}

static VdbRanges
evaluate(int test, Oid column, ExprState *expression, ExprContext *context)
{
    VdbRanges keys = {0};
    bool null = true;
    Datum value = expression ? ExecEvalExprSwitchContext(expression, context, &null) : 0;

    if (test == VDB_TEST_NULL)
        vdb_ranges_add(&keys, VDB_NULL_KEY, VDB_NULL_KEY);
    else if (test == VDB_TEST_NOT_NULL)
        vdb_ranges_add(&keys, VDB_NULL_KEY + 1, PG_UINT64_MAX);
    else if (!null && test == VDB_TEST_IN)
        add_elements(&keys, DatumGetArrayTypeP(value));
    else if (!null)
        add_comparison(&keys, test, column, key_type(exprType((Node *) expression->expr)), value);
    return keys;
}

void
vdb_tests_evaluate(VdbSource *source, const List *tests, const List *values, ExprContext *context)
{
    VdbKeyTest *found = values ? palloc(list_length(values) * sizeof(VdbKeyTest)) : NULL;

    source->tests = found;
    for (int i = 0; i < list_length(values); i++)
    {
        int column = list_nth_int(tests, 2 * i);
        Oid type = source->view->reader.index->rd_opcintype[column];
        VdbKeyTest test = {column - 1, evaluate(list_nth_int(tests, 2 * i + 1), type,
                                                list_nth(values, i), context)};
        int same = 0;

        while (same < source->tested && found[same].column != test.column)
            same++;
        if (same < source->tested)
            test.keys = vdb_ranges_intersect(&found[same].keys, &test.keys);
        else
            source->tested++;
        found[same] = test;
    }
}
