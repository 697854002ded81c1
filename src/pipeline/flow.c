/*
 * flow.c
 *    Filter, flush, build: one transaction for each index, so that one's failure stops no other.
 *
 * A turn makes at most one attempt at a task, so that indexes take turns.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/relation.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/index.h"
#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/backend_status.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "base/clock.h"
#include "base/waitpoint.h"
#include "collection/seal.h"
#include "index/am.h"
#include "index/builder.h"
#include "index/flush.h"
#include "pipeline/ddnode.h"
#include "pipeline/expiry.h"
#include "pipeline/flow.h"
#include "pipeline/yield.h"
#include "storage/sweep.h"

/* How soon to look again at an index that DDL wanted. */
#define DDL_SECONDS 0.5

/* Periodic scans are at least this far apart for each index, which bounds their share of a CPU. */
#define SCAN_SECONDS_PER_INDEX 0.2

static TimestampTz
tend(Relation index)
{
    TimestampTz now = GetCurrentTimestamp(), retry;
    VdbBuilder builder = {
        {.patient = true, .yielding = true}, .throttled = true, .failure_level = WARNING};
    VdbFlushReason reason;
    VdbView view;

    vdb_view_read(&view, index);

    TimestampTz flush = vdb_flush_due(&view.manifest, &reason),
                idle = vdb_idle_from(&view.manifest);

    /* With the manifest full, the next merge makes room. */
    if (flush <= now)
    {
        vdb_flush_log(index, vdb_log_position(&view.manifest), reason);
        flush = VDB_NEVER;
    }

    builder.policy.goal = idle <= now ? VDB_GOAL_SETTLE : VDB_GOAL_KEEP_UP;
    if (vdb_builder_step(index, &builder, &retry))
    {
        /* What the merge retired can be reused once a later transaction id has come and gone. */
        (void) GetCurrentTransactionId();
        return GetCurrentTimestamp();
    }
    vdb_sweep(index);
    return Min(Min(flush, retry), idle > now ? idle : VDB_NEVER);
}

static TimestampTz
filter_and_tend(const VdbMessage *message)
{
    Relation index;

    vdb_wait_point(VDB_WAIT_RECEIVED);

    VdbVerdict verdict = vdb_ddnode_filter(message, &index);

    if (verdict != VDB_PASS)
        return verdict == VDB_DEFER ? vdb_after(GetCurrentTimestamp(), DDL_SECONDS) : VDB_NEVER;

    pgstat_report_activity(STATE_RUNNING,
                           psprintf("tending index %s", RelationGetRelationName(index)));
    vdb_yield_over(index);

    /*
     * A merge never reads the table, and DDL that affects the index locks the index. A table lock
     * would stop VACUUM's truncation and LOCK NOWAIT, which never wait and so cannot be noticed.
     */
    UnlockRelationOid(index->rd_index->indrelid, AccessShareLock);

    /* Our own snapshot must not keep retired pages from reuse. */
    InvalidateCatalogSnapshot();

    TimestampTz again = tend(index);

    relation_close(index, NoLock);
    return again;
}

/* Returns false if the index is gone, busy, or not of a partition. It leaves nothing locked. */
static bool
read_news(Oid oid, VdbSegmentNews *news)
{
    *news = (VdbSegmentNews){.segment = IndexGetRelation(oid, true)};

    Relation index = get_rel_relispartition(news->segment) ? vdb_index_try_open(oid) : NULL;
    VdbManifest manifest;

    if (index == NULL)
        return false;
    vdb_manifest_read(index, &manifest);
    relation_close(index, AccessShareLock);
    for (uint32 i = 0; i <= manifest.run_count; i++)
        news->rows += vdb_manifest_part(&manifest, i)->rows - vdb_manifest_part(&manifest, i)->dead;
    news->grown = vdb_log_position(&manifest) > 0;
    news->shrunk = manifest.totals.deleted > 0;
    return true;
}

static TimestampTz
tend_collection(const VdbMessage *message)
{
    VdbSegmentNews news;

    return read_news(message->index, &news) ? vdb_collection_tend(&news) : VDB_NEVER;
}

static VdbWorkResult
handle_error(void)
{
    bool gave_way = geterrcode() == ERRCODE_OBJECT_IN_USE;
    bool interrupted = gave_way || geterrcode() == ERRCODE_QUERY_CANCELED;

    HOLD_INTERRUPTS();
    if (!gave_way)
        EmitErrorReport();
    AbortOutOfAnyTransaction();
    FlushErrorState();
    RESUME_INTERRUPTS();
    return (VdbWorkResult){vdb_after(GetCurrentTimestamp(), DDL_SECONDS), .failed = !interrupted};
}

static VdbWorkResult
in_transaction(TimestampTz (*stage)(const VdbMessage *), const VdbMessage *message)
{
    MemoryContext memory = CurrentMemoryContext;
    volatile VdbWorkResult result = {0};

    PG_TRY();
    {
        SetCurrentStatementStartTimestamp();
        StartTransactionCommand();
        result.next_due = stage(message);
        CommitTransactionCommand();
    }
    PG_CATCH();
    {
        result = handle_error();
    }
    PG_END_TRY();
    vdb_yield_over(NULL);
    MemoryContextSwitchTo(memory);
    pgstat_report_activity(STATE_IDLE, NULL);
    return result;
}

/* A segment that is full is sealed first, since that makes its next merge a compaction. */
static VdbWorkResult
handle_index(const VdbMessage *message)
{
    VdbWorkResult collection = in_transaction(tend_collection, message);
    VdbWorkResult index = in_transaction(filter_and_tend, message);

    /* A failure in the collection must not delay the index's next merge. */
    if (collection.failed && !index.failed && index.next_due <= GetCurrentTimestamp())
        return index;
    return (VdbWorkResult){Min(collection.next_due, index.next_due),
                           collection.failed || index.failed};
}

static List *
list_indexes(void)
{
    MemoryContext memory = CurrentMemoryContext;
    List *indexes = NIL;

    StartTransactionCommand();

    Relation classes = table_open(RelationRelationId, AccessShareLock);
    TableScanDesc scan = table_beginscan_catalog(classes, 0, NULL);
    HeapTuple tuple;

    while ((tuple = heap_getnext(scan, ForwardScanDirection)) != NULL)
    {
        const FormData_pg_class *class = (const FormData_pg_class *) GETSTRUCT(tuple);

        if (class->relkind != RELKIND_INDEX || class->relpersistence == RELPERSISTENCE_TEMP ||
            !vdb_is_method(class->relam))
            continue;

        MemoryContext transaction = MemoryContextSwitchTo(memory);

        indexes = lappend_oid(indexes, class->oid);
        MemoryContextSwitchTo(transaction);
    }
    table_endscan(scan);
    table_close(classes, AccessShareLock);
    CommitTransactionCommand();
    MemoryContextSwitchTo(memory);
    return indexes;
}

/* Returns false if the worker must exit before the scan is complete. */
static bool
scan_database(void)
{
    List *indexes = list_indexes();
    bool complete = true;
    ListCell *cell;

    foreach (cell, indexes)
    {
        VdbMessage reminder = vdb_message_make_reminder(MyDatabaseId, lfirst_oid(cell));

        if (vdb_inbox_add_scanned(reminder.index))
            continue;
        complete = !vdb_worker_must_exit();
        if (!complete)
            break;
        vdb_inbox_finish_scanned(reminder.index, handle_index(&reminder));
    }
    vdb_inbox_defer_scan(
        vdb_after(GetCurrentTimestamp(), SCAN_SECONDS_PER_INDEX * list_length(indexes)));
    list_free(indexes);
    return complete;
}

VdbWorkResult
vdb_flow_handle(const VdbMessage *message)
{
    if (message->index == VDB_EXPIRY_TIMER)
        return (VdbWorkResult){.next_due = vdb_expire_collections()};
    if (OidIsValid(message->index))
        return handle_index(message);
    vdb_inbox_finish_scanned(VDB_EXPIRY_TIMER, (VdbWorkResult){.next_due = DT_NOBEGIN});
    return (VdbWorkResult){.next_due = scan_database() ? VDB_NEVER : GetCurrentTimestamp()};
}
