/*
 * check.c
 *    Comparing an index with its table.
 *
 * Both sides' row ids go into one sort, each with a fingerprint of its vector. Rows that the
 * snapshot cannot see may come and go meanwhile, and are passed over.
 */
#include "postgres.h"

#include <math.h>

#include "access/tableam.h"
#include "catalog/index.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "utils/guc.h"
#include "utils/snapmgr.h"
#include "utils/tuplesort.h"

#include "base/compat.h"
#include "index/am.h"
#include "index/check.h"
#include "storage/directory.h"

/* Encoding a vector again on another CPU may round a few steps differently. */
#define TOLERANCE 1e-3

/* A key is a row id followed by one bit, which puts the table's row first. */
enum
{
    COLUMN_KEY,
    COLUMN_NORM, /* negative for a bare row, by its flags */
    COLUMN_SUM,  /* of the direction's coordinates, or a hash of a vector that is kept whole */
    COLUMN_KEYS, /* a hash of the filter columns' */
    COLUMNS
};

typedef struct Comparison
{
    VdbEncoder encoder;
    Tuplesortstate *sort;
    TupleTableSlot *slot;
} Comparison;

static double
vector_sum(const VdbRow *row, const VdbView *view)
{
    const uint8 *start = (const uint8 *) row->steps;
    int32 sum = 0;

    if (!vdb_type_is_dense(view->type))
        return hash_bytes(start, (int) ((const uint8 *) vdb_row_keys(row, view) - start));
    for (int i = 0; i < view->dim; i++)
        sum += row->steps[i];
    return (double) row->step * sum;
}

static void
add_row(Comparison *comparison, const VdbRow *row, VdbPageKind kind, bool from_index)
{
    TupleTableSlot *slot = ExecClearTuple(comparison->slot);
    const VdbView *view = comparison->encoder.view;
    bool bare = kind == VDB_PAGE_BARE;

    slot->tts_values[COLUMN_KEY] = Int64GetDatum((int64) (vdb_row_id(row) << 1 | from_index));
    slot->tts_values[COLUMN_NORM] = Float8GetDatum(bare ? -1.0 - row->flags : row->norm);
    slot->tts_values[COLUMN_SUM] = Float8GetDatum(bare ? 0 : vector_sum(row, view));
    slot->tts_values[COLUMN_KEYS] =
        Float8GetDatum(bare ? 0
                            : hash_bytes((const uint8 *) vdb_row_keys(row, view),
                                         (int) (view->manifest.columns * sizeof(uint64))));
    memset(slot->tts_isnull, false, COLUMNS);
    tuplesort_puttupleslot(comparison->sort, ExecStoreVirtualTuple(slot));
}

static void
add_table_row(Relation index, ItemPointer tid, Datum *values, bool *nulls, bool alive, void *state)
{
    Comparison *comparison = state;
    VdbPageKind kind = vdb_encode_values(&comparison->encoder, index, tid, values, nulls);

    add_row(comparison, comparison->encoder.row, kind, false);
}

static void
add_table_rows(Comparison *comparison, Relation table, Relation index, Snapshot snapshot)
{
    Oid user;
    int security;

    /* The index's expressions are its owner's code, and even reading them can run it. */
    GetUserIdAndSecContext(&user, &security);
    SetUserIdAndSecContext(table->rd_rel->relowner, security | SECURITY_RESTRICTED_OPERATION);

    int level = NewGUCNestLevel();

    RestrictSearchPath();

    IndexInfo *info = BuildIndexInfo(index);

    info->ii_Concurrent = true; /* which makes the scan go by our snapshot */
    table_index_build_scan(table, index, info, true, false, add_table_row, comparison,
                           table_beginscan_strat(table, snapshot, 0, NULL, true, true));
    AtEOXact_GUC(false, level);
    SetUserIdAndSecContext(user, security);
}

static void
add_index_rows(Comparison *comparison, const VdbView *view)
{
    VdbBatch *batch = vdb_batch_create();
    VdbDirectory directory = {0};

    vdb_directory_add_all(&directory, view);
    for (uint32 i = 0; i < directory.count; i++)
    {
        vdb_batch_read(batch, view, directory.extents[i], NULL);
        for (int j = 0; j < batch->count; j++)
            if (!(vdb_batch_row(batch, j)->flags & VDB_ROW_DEAD))
                add_row(comparison, vdb_batch_row(batch, j), directory.extents[i].kind, true);
    }
    vdb_batch_free(batch);
}

static void
report_row(Relation index, int64 key, const char *problem)
{
    vdb_damaged(index, "The table's row (%u,%d) %s.", vdb_address_block(key >> 1),
                vdb_address_offset(key >> 1), problem);
}

static void
compare(Tuplesortstate *sort, TupleTableSlot *slot, Relation index)
{
    int64 wanted = -1; /* the key of the latest row of the table */
    double norm = 0, sum = 0;
    Datum keys = 0;
    bool found = true;

    while (tuplesort_gettupleslot(sort, true, false, slot, NULL))
    {
        CHECK_FOR_INTERRUPTS();
        slot_getallattrs(slot);

        int64 key = DatumGetInt64(slot->tts_values[COLUMN_KEY]);
        double row_norm = DatumGetFloat8(slot->tts_values[COLUMN_NORM]);
        double row_sum = DatumGetFloat8(slot->tts_values[COLUMN_SUM]);

        if (key % 2 == 0)
        {
            if (!found)
                break;
            wanted = key;
            norm = row_norm;
            sum = row_sum;
            keys = slot->tts_values[COLUMN_KEYS];
            found = false;
        }
        else if (key == wanted + 1)
        {
            if (found)
                report_row(index, key, "is in the index twice");
            if (!(fabs(row_norm - norm) <= 1e-9 * fabs(norm) && fabs(row_sum - sum) <= TOLERANCE))
                report_row(index, key, "has another vector in the index");
            if (slot->tts_values[COLUMN_KEYS] != keys)
                report_row(index, key, "has other filter values in the index");
            found = true;
        }
    }
    if (!found)
        report_row(index, wanted, "is missing from the index");
}

void
vdb_index_check(Relation table, Relation index)
{
    Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
    TupleDesc columns = CreateTemplateTupleDesc(COLUMNS);
    Comparison comparison;
    VdbView view;

    vdb_view_read_bulk(&view, index);
    if (view.metric != vdb_index_metric(index) || view.type != vdb_index_type(index) ||
        (int) view.manifest.columns != IndexRelationGetNumberOfKeyAttributes(index) - 1)
        vdb_damaged(index, "The manifest does not match the index's definition.");
    vdb_check_structure(&view);

    for (int i = 0; i < COLUMNS; i++)
        TupleDescInitEntry(columns, (AttrNumber) (i + 1), NULL,
                           i == COLUMN_KEY ? INT8OID : FLOAT8OID, -1, 0);
    vdb_encoder_init(&comparison.encoder, &view);
    comparison.slot = MakeSingleTupleTableSlot(columns, &TTSOpsMinimalTuple);
    comparison.sort = tuplesort_begin_heap(
        columns, 1, &(AttrNumber){COLUMN_KEY + 1}, &(Oid){Int8LessOperator}, &(Oid){InvalidOid},
        &(bool){false}, maintenance_work_mem, NULL, TUPLESORT_NONE);
    add_index_rows(&comparison, &view);
    add_table_rows(&comparison, table, index, snapshot);
    tuplesort_performsort(comparison.sort);
    compare(comparison.sort, comparison.slot, index);

    ExecDropSingleTupleTableSlot(comparison.slot);
    tuplesort_end(comparison.sort);
    UnregisterSnapshot(snapshot);
}
