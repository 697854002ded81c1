/*
 * expiry.c
 *    One transaction for each dropped segment and each batch of deleted rows.
 *
 * The ACCESS EXCLUSIVE lock of a drop is then never held during a deletion.
 */
#include "postgres.h"

#include "access/xact.h"
#include "commands/defrem.h"
#include "miscadmin.h"
#include "utils/backend_status.h"
#include "utils/snapmgr.h"

#include "base/attempt.h"
#include "base/clock.h"
#include "collection/expiry.h"
#include "collection/failure.h"
#include "collection/layout.h"
#include "collection/seal.h"
#include "node/expiry.h"
#include "node/protect.h"
#include "node/site.h"
#include "pipeline/expiry.h"
#include "pipeline/yield.h"

/* The period of the passes is the shortest ttl divided by TTL_DIVISOR, within these limits. */
#define TTL_DIVISOR 10
#define MIN_PERIOD_SECONDS 1
#define MAX_PERIOD_SECONDS 10

/* After deleting from one segment for this long, a pass goes on to the next segment. */
#define SEGMENT_TIME_SLICE_MS 500

typedef struct ExpiryPass
{
    MemoryContext memory;
    List *segments; /* of all collections that have a ttl */
    Oid segment;    /* the current member of `segments` */
    VdbExpiryStatus status;
    TimestampTz next_pass;
} ExpiryPass;

static void
request_pass(ExpiryPass *pass, TimestampTz time)
{
    pass->next_pass = Min(pass->next_pass, time);
}

static void
request_pass_after(ExpiryPass *pass, double seconds)
{
    request_pass(pass, vdb_after(GetCurrentTimestamp(), seconds));
}

static double
get_period_seconds(const VdbCollection *collection)
{
    const Interval *ttl = &collection->ttl;
    double seconds = ((double) ttl->month * DAYS_PER_MONTH + ttl->day) * SECS_PER_DAY +
                     (double) ttl->time / USECS_PER_SEC;

    return Max(MIN_PERIOD_SECONDS, Min(seconds / TTL_DIVISOR, MAX_PERIOD_SECONDS));
}

/* With preloading, a worker may serve a database that does not have the extension. */
static bool
has_extension(void)
{
    return OidIsValid(get_am_oid("vdb", true));
}

static void
list_segments(ExpiryPass *pass)
{
    ListCell *cell;

    foreach (cell, has_extension() ? vdb_list_collections() : NIL)
    {
        const VdbCollection *collection = lfirst(cell);

        if (!collection->expires)
            continue;

        ErrorData *error = vdb_attempt(vdb_check_not_suspended, NULL);
        List *segments = error == NULL ? vdb_list_segments(collection->table) : NIL;
        MemoryContext transaction_memory = MemoryContextSwitchTo(pass->memory);

        pass->segments = list_concat(pass->segments, segments);
        MemoryContextSwitchTo(transaction_memory);
        vdb_report_outcome(collection->table, VDB_OPERATION_EXPIRE, error);
        request_pass_after(pass,
                           error == NULL ? get_period_seconds(collection) : MIN_PERIOD_SECONDS);
    }
}

static void
drop_segment(ExpiryPass *pass)
{
    request_pass(pass, vdb_drop_expired_segment(pass->segment));
}

/* postgres_fdw has no timeout, so first make sure that the node answers within vdb.node_timeout. */
static void
check_node(Oid segment)
{
    if (!vdb_segment_is_moved(segment))
        ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
                errmsg("cannot delete from a foreign table that vdb_move_segment did not create"),
                errhint("The foreign table is dropped when its whole range has expired."));

    VdbSite site = vdb_site_of(segment);

    site.call->patient = false;
    vdb_site_execute(&site, "SELECT 1");
    vdb_site_end(&site);
}

static void
drop_node_tables(ExpiryPass *pass)
{
    if (has_extension() && vdb_node_drop_expired())
        request_pass_after(pass, MAX_PERIOD_SECONDS);
}

static void
delete_rows(ExpiryPass *pass)
{
    pass->status = vdb_delete_expired_rows(pass->segment, check_node);
}

/* Run step(pass) in a transaction. Log its error, if any, and continue. */
static void
run_step(void (*step)(ExpiryPass *), ExpiryPass *pass)
{
    pass->status = VDB_EXPIRY_DONE;
    PG_TRY();
    {
        SetCurrentStatementStartTimestamp();
        StartTransactionCommand();
        PushActiveSnapshot(GetTransactionSnapshot());
        step(pass);
        PopActiveSnapshot();
        CommitTransactionCommand();
    }
    PG_CATCH();
    {
        HOLD_INTERRUPTS();
        EmitErrorReport();
        AbortOutOfAnyTransaction();
        FlushErrorState();
        RESUME_INTERRUPTS();
        pass->status = VDB_EXPIRY_DONE;
        request_pass_after(pass, MAX_PERIOD_SECONDS);
    }
    PG_END_TRY();
    MemoryContextSwitchTo(pass->memory);
}

static void
expire_segment(ExpiryPass *pass)
{
    TimestampTz deadline =
        TimestampTzPlusMilliseconds(GetCurrentTimestamp(), SEGMENT_TIME_SLICE_MS);

    run_step(drop_segment, pass);
    do
        run_step(delete_rows, pass);
    while (pass->status == VDB_EXPIRY_MORE && GetCurrentTimestamp() < deadline);
    if (pass->status != VDB_EXPIRY_DONE)
        request_pass_after(pass, pass->status == VDB_EXPIRY_MORE ? 0 : MIN_PERIOD_SECONDS);
}

TimestampTz
vdb_expire_collections(void)
{
    ExpiryPass pass = {CurrentMemoryContext, .next_pass = VDB_NEVER};
    ListCell *cell;

    pgstat_report_activity(STATE_RUNNING, "expiring rows");
    run_step(list_segments, &pass);
    foreach (cell, pass.segments)
    {
        if (vdb_worker_must_exit())
        {
            request_pass_after(&pass, 0);
            break;
        }
        pass.segment = lfirst_oid(cell);
        expire_segment(&pass);
    }
    if (!vdb_worker_must_exit())
        run_step(drop_node_tables, &pass);
    list_free(pass.segments);
    pgstat_report_activity(STATE_IDLE, NULL);
    return pass.next_pass;
}
