/*
 * toast_reader.c
 *    One index scan of the TOAST table, restarted for each value.
 *
 * Vectors of over about 500 dimensions are TOASTed. detoast_attr uses no buffer access strategy, so
 * a scan of a table of those would evict every other page of the server.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/genam.h"
#include "access/heapam.h"
#include "access/toast_internals.h"
#include "storage/bufmgr.h"
#include "utils/fmgroids.h"

#include "base/compat.h"
#include "base/resize.h"
#include "index/toast_reader.h"

#define CHUNK_ID_COLUMN 1
#define CHUNK_DATA_COLUMN 3

struct VdbToastReader
{
    Oid toast_oid;
    MemoryContext memory;
    SnapshotData snapshot;
    IndexScanDesc scan; /* NULL until the first out-of-line value */
    TupleTableSlot *slot;
    BufferAccessStrategy strategy;
    struct varlena *value;
};

VdbToastReader *
vdb_toast_reader_begin(Relation table)
{
    VdbToastReader *reader = palloc0(sizeof(VdbToastReader));

    if (table->rd_tableam == GetHeapamTableAmRoutine())
        reader->toast_oid = table->rd_rel->reltoastrelid;
    reader->memory = CurrentMemoryContext;
    return reader;
}

static void
begin_scan(VdbToastReader *reader)
{
    Relation toast = table_open(reader->toast_oid, AccessShareLock);
    Relation index =
        index_open(toast_get_valid_index(reader->toast_oid, AccessShareLock), AccessShareLock);

#if PG_VERSION_NUM >= 180000
    reader->scan = index_beginscan(toast, index, get_toast_snapshot(), NULL, 1, 0);
#else
    init_toast_snapshot(&reader->snapshot);
    reader->scan = index_beginscan(toast, index, &reader->snapshot, 1, 0);
#endif
    reader->slot = table_slot_create(toast, NULL);
    reader->strategy = GetAccessStrategy(BAS_BULKREAD);
}

/* Returns the scan's next chunk, or NULL. The heap fetch uses the buffer that this has pinned. */
static struct varlena *
fetch_chunk(VdbToastReader *reader)
{
    IndexFetchHeapData *fetch = (IndexFetchHeapData *) reader->scan->xs_heapfetch;
    ItemPointer tid;

    while ((tid = index_getnext_tid(reader->scan, ForwardScanDirection)) != NULL)
    {
        table_index_fetch_reset(&fetch->xs_base);
        fetch->xs_cbuf =
            ReadBufferExtended(fetch->xs_base.rel, MAIN_FORKNUM, ItemPointerGetBlockNumber(tid),
                               RBM_NORMAL, reader->strategy);
        if (index_fetch_heap(reader->scan, reader->slot))
            return (struct varlena *) DatumGetPointer(
                slot_getattr(reader->slot, CHUNK_DATA_COLUMN, &(bool){false}));
    }
    return NULL;
}

/* Fills reader->value. Returns false unless the chunks add up to the pointer's size. */
static bool
fetch_value(VdbToastReader *reader, varatt_external pointer)
{
    size_t size = VARATT_EXTERNAL_GET_EXTSIZE(pointer), fetched_size = 0;
    ScanKeyData key;

    ScanKeyInit(&key, CHUNK_ID_COLUMN, BTEqualStrategyNumber, F_OIDEQ,
                ObjectIdGetDatum(pointer.va_valueid));
    index_rescan(reader->scan, &key, 1, NULL, 0);
    reader->value = vdb_resize(reader->value, VARHDRSZ + size, 1);
    if (size + VARHDRSZ < (size_t) pointer.va_rawsize)
        SET_VARSIZE_COMPRESSED(reader->value, VARHDRSZ + size);
    else
        SET_VARSIZE(reader->value, VARHDRSZ + size);

    while (fetched_size < size)
    {
        struct varlena *chunk = fetch_chunk(reader);

        if (chunk == NULL || VARSIZE_ANY_EXHDR(chunk) > size - fetched_size)
            return false;
        memcpy((char *) reader->value + VARHDRSZ + fetched_size, VARDATA_ANY(chunk),
               VARSIZE_ANY_EXHDR(chunk));
        fetched_size += VARSIZE_ANY_EXHDR(chunk);
    }
    return true;
}

Datum
vdb_toast_reader_fetch(VdbToastReader *reader, Datum value)
{
    varatt_external pointer;

    if (!VARATT_IS_EXTERNAL_ONDISK(DatumGetPointer(value)))
        return value;
    VARATT_EXTERNAL_GET_POINTER(pointer, DatumGetPointer(value));
    if (pointer.va_toastrelid != reader->toast_oid)
        return value;

    MemoryContext outer = MemoryContextSwitchTo(reader->memory);

    if (reader->scan == NULL)
        begin_scan(reader);

    /* For a corrupted value, the caller's detoast_attr raises the error. */
    if (fetch_value(reader, pointer))
        value = PointerGetDatum(reader->value);
    MemoryContextSwitchTo(outer);
    return value;
}

void
vdb_toast_reader_end(VdbToastReader *reader)
{
    if (reader->scan == NULL)
        return;

    Relation toast = reader->scan->heapRelation, index = reader->scan->indexRelation;

    ExecDropSingleTupleTableSlot(reader->slot);
    index_endscan(reader->scan);
    index_close(index, AccessShareLock);
    table_close(toast, AccessShareLock);
}
