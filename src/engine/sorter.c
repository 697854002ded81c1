/*
 * sorter.c
 *    Items as tuples of (key, bytes), for PostgreSQL's tuplesort.
 */
#include "postgres.h"

#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "executor/tuptable.h"

#include "base/compat.h"
#include "engine/sorter.h"

/* Makes keys order as signed ones. */
#define SIGN (UINT64CONST(1) << 63)

struct VdbSorter
{
    Tuplesortstate *sort;
    TupleTableSlot *in;
    TupleTableSlot *out;
    bytea *bytes;
};

VdbSorter *
vdb_sorter_begin(size_t size, size_t memory, SortCoordinate coordinate)
{
    VdbSorter *sorter = palloc(sizeof(VdbSorter));
    TupleDesc columns = CreateTemplateTupleDesc(2);

    TupleDescInitBuiltinEntry(columns, 1, "key", INT8OID, -1, 0);
    TupleDescInitBuiltinEntry(columns, 2, "item", TEXTOID, -1, 0);
    TupleDescAttr(columns, 1)->attstorage = TYPSTORAGE_PLAIN; /* keeps the item aligned */
    populate_compact_attribute(columns, 1);

    sorter->sort = tuplesort_begin_heap(columns, 1, &(AttrNumber){1}, &(Oid){Int8LessOperator},
                                        &(Oid){InvalidOid}, &(bool){false}, (int) (memory / 1024),
                                        coordinate, TUPLESORT_NONE);
    sorter->in = MakeSingleTupleTableSlot(columns, &TTSOpsVirtual);
    sorter->out = MakeSingleTupleTableSlot(columns, &TTSOpsMinimalTuple);
    sorter->bytes = palloc(VARHDRSZ + size);
    SET_VARSIZE(sorter->bytes, VARHDRSZ + size);
    return sorter;
}

void
vdb_sorter_put(VdbSorter *sorter, uint64 key, const void *item)
{
    TupleTableSlot *slot = ExecClearTuple(sorter->in);

    memcpy(VARDATA(sorter->bytes), item, VARSIZE(sorter->bytes) - VARHDRSZ);
    slot->tts_values[0] = UInt64GetDatum(key ^ SIGN);
    slot->tts_values[1] = PointerGetDatum(sorter->bytes);
    slot->tts_isnull[0] = slot->tts_isnull[1] = false;
    tuplesort_puttupleslot(sorter->sort, ExecStoreVirtualTuple(slot));
}

void
vdb_sorter_sort(VdbSorter *sorter)
{
    tuplesort_performsort(sorter->sort);
}

const void *
vdb_sorter_get(VdbSorter *sorter, uint64 *key)
{
    bool null;

    if (!tuplesort_gettupleslot(sorter->sort, true, false, sorter->out, NULL))
        elog(ERROR, "sorted items ended early");
    *key = DatumGetUInt64(slot_getattr(sorter->out, 1, &null)) ^ SIGN;
    return VARDATA(DatumGetPointer(slot_getattr(sorter->out, 2, &null)));
}

void
vdb_sorter_end(VdbSorter *sorter)
{
    ExecDropSingleTupleTableSlot(sorter->in);
    ExecDropSingleTupleTableSlot(sorter->out);
    tuplesort_end(sorter->sort);
}
