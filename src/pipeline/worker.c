/*
 * worker.c
 *    A background worker: serves one database's messages, and exits when there are none.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/wait_event.h"

#include "base/clock.h"
#include "base/export.h"
#include "pipeline/flow.h"
#include "pipeline/worker.h"
#include "pipeline/yield.h"

#define LINGER_SECONDS 1

/* An idle worker stays connected for a message that is due this soon, such as a flush by age. */
#define CONNECTED_WAIT_SECONDS 70

/* A worker serves its database for this long before another database can take its slot. */
#define TIME_SLICE_MS 1000

static void
leave_on_exit(int code, Datum argument)
{
    vdb_inbox_leave(code != 0);
}

void
vdb_background_begin(void)
{
    pqsignal(SIGHUP, SignalHandlerForConfigReload);
    pqsignal(SIGTERM, die);
}

void
vdb_background_wait(long milliseconds)
{
    if (milliseconds > 0)
        (void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, milliseconds,
                         PG_WAIT_EXTENSION);
    ResetLatch(MyLatch);
    QueryCancelPending = false; /* between messages there is nothing to cancel */
    CHECK_FOR_INTERRUPTS();
    if (ConfigReloadPending)
    {
        ConfigReloadPending = false;
        ProcessConfigFile(PGC_SIGHUP);
    }
}

/* Returns InvalidOid if no database needs a worker, now or later. */
static Oid
wait_for_database(void)
{
    TimestampTz next_due;
    Oid database;

    while (!OidIsValid(database = vdb_inbox_claim_database(&next_due)) && next_due != VDB_NEVER)
        vdb_background_wait(TimestampDifferenceMilliseconds(GetCurrentTimestamp(), next_due));
    return database;
}

static void
serve(void)
{
    TimestampTz start_time = GetCurrentTimestamp(), active_time = start_time, next_due;
    VdbMessage message;

    /* Our successor, if we leave messages behind, waits for the DDL before it connects. */
    while (!vdb_worker_must_exit())
    {
        long wait = 0;

        if (vdb_inbox_take(&message, &next_due))
        {
            vdb_inbox_finish(vdb_flow_handle(&message));
            active_time = GetCurrentTimestamp();
            if (TimestampDifferenceExceeds(start_time, active_time, TIME_SLICE_MS) &&
                vdb_inbox_leave_if_contended())
                return;
        }
        else
        {
            TimestampTz now = GetCurrentTimestamp();

            if (vdb_inbox_leave_if_contended() ||
                (now >= vdb_after(active_time, LINGER_SECONDS) &&
                 vdb_inbox_leave_if_idle(vdb_after(now, CONNECTED_WAIT_SECONDS))))
                return;
            wait = TimestampDifferenceMilliseconds(
                now, Min(next_due, TimestampTzPlusMilliseconds(now, VDB_YIELD_POLL_MS)));
        }
        vdb_background_wait(wait);
    }
}

extern PGDLLEXPORT void vdb_worker_main(Datum generation);

void
vdb_worker_main(Datum generation)
{
    vdb_background_begin();
    if (!vdb_inbox_attach() || !vdb_inbox_join(DatumGetUInt32(generation)))
        return;
    before_shmem_exit(leave_on_exit, 0);
    BackgroundWorkerUnblockSignals();

    Oid database = wait_for_database();

    if (!OidIsValid(database))
        return;

    /* It runs as the bootstrap superuser, but for DDL on a collection, which is its owner's. */
    BackgroundWorkerInitializeConnectionByOid(database, InvalidOid, 0);

    /* From here on, stop at the next check, which does not count against the task in hand. */
    pqsignal(SIGTERM, SignalHandlerForShutdownRequest);

    /* A commit that waited for a standby would keep its locks, deaf to DDL. */
    SetConfigOption("synchronous_commit", "local", PGC_SUSET, PGC_S_OVERRIDE);

    /* Limits that are meant for users' transactions would make long merges fail for ever. */
    SetConfigOption("default_transaction_read_only", "off", PGC_SUSET, PGC_S_OVERRIDE);
    SetConfigOption("lock_timeout", "0", PGC_SUSET, PGC_S_OVERRIDE);
#if PG_VERSION_NUM >= 170000
    SetConfigOption("transaction_timeout", "0", PGC_SUSET, PGC_S_OVERRIDE);
#endif
    serve();
}
