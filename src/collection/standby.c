/*
 * standby.c
 *    Inferring from hot_standby_feedback that no standby has a long transaction.
 *
 * A standby replays an ACCESS EXCLUSIVE lock by queueing for it, so one long reader of the table
 * blocks replay and all later readers. A weaker lock would let an open transaction miss the rows of
 * a new segment. So a worker postpones its DDL instead.
 *
 * Feedback is an xmin, sent every wal_receiver_status_interval. The worker commits transaction ids
 * as markers. An xmin above a marker proves that the standby has no snapshot older than the marker.
 */
#include "postgres.h"

#include "access/parallel.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/pg_class.h"
#include "commands/defrem.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "replication/walreceiver.h"
#include "storage/spin.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/shared_memory.h"
#include "collection/config.h"
#include "collection/standby.h"
#include "collection/statement.h"

/*
 * The interval between markers is the duration of the wait divided by WAIT_DIVISOR, and at least
 * MIN_INTERVAL_MS. It grows so that replay lag or overlapping short queries cannot starve the DDL.
 */
#define MIN_INTERVAL_MS 1000
#define WAIT_DIVISOR 10

/* A marker that is older than this many intervals is too old to be evidence. */
#define MAX_MARKER_INTERVALS 4

/* If the accepted marker is older than this, the wait is repeated once with recent markers. */
#define RECHECK_AGE_MS 30'000

/* A wait with no check for this long starts again, as after a standby has disconnected. */
#define ABANDONED_WAIT_MS 900'000

/* The feedback of a standby with more replay lag does not describe the time of the replay. */
#define MAX_REPLAY_LAG "1 min"

typedef struct Marker
{
    TransactionId xid;
    TimestampTz created;
} Marker;

typedef struct WaitState
{
    Marker older_marker;
    Marker newer_marker;
    TimestampTz start_time; /* 0 unless the previous check failed */
    TimestampTz last_check_time;
    bool is_rechecking;
} WaitState;

/* One wait serves all databases, and outlasts the workers, which take turns in their slots. */
typedef struct SharedWait
{
    slock_t mutex;
    WaitState state;
} SharedWait;

/* On a standby, the snapshot that is registered until the transaction ends. */
static Snapshot retained_snapshot;
static ExecutorStart_hook_type next_executor_start;

/* Return the oldest xmin that a connected standby reports, or InvalidTransactionId. */
static TransactionId
get_standby_xmin(void)
{
    VdbRole caller = vdb_become_superuser();
    List *xmins = vdb_execute(
        "SELECT x FROM pg_stat_replication LEFT JOIN pg_replication_slots s ON active_pid = pid,"
        " coalesce(backend_xmin, s.xmin) x WHERE x IS NOT NULL"
        " AND coalesce(replay_lag, '0') < '" MAX_REPLAY_LAG "' ORDER BY age(x) DESC LIMIT 1");

    vdb_resume(caller);
    return xmins != NIL ? (TransactionId) strtoul(linitial(xmins), NULL, 10) : InvalidTransactionId;
}

/* Return whether `xmin` is above a recent marker. If it is not, add a marker when one is due. */
static bool
has_passed_marker(WaitState *state, TransactionId xmin)
{
    TimestampTz now = GetCurrentTimestamp();

    if ((now - state->last_check_time) / 1000 > ABANDONED_WAIT_MS)
        *state = (WaitState){0};
    if (state->start_time == 0)
        state->start_time = now;
    state->last_check_time = now;

    int64 interval_ms = Max(MIN_INTERVAL_MS, (now - state->start_time) / 1000 / WAIT_DIVISOR);
    int64 age_ms = (now - state->older_marker.created) / 1000;

    if (age_ms <= MAX_MARKER_INTERVALS * interval_ms &&
        TransactionIdFollows(xmin, state->older_marker.xid))
    {
        bool has_passed = age_ms <= RECHECK_AGE_MS || state->is_rechecking;

        state->is_rechecking = !has_passed;
        state->start_time = 0;
        return has_passed;
    }
    if ((now - state->newer_marker.created) / 1000 >= interval_ms)
    {
        state->older_marker = state->newer_marker;
        state->newer_marker = (Marker){GetTopTransactionId(), now};
    }
    return false;
}

static void
initialize_shared_wait(void *memory)
{
    SharedWait *shared = memory;

    SpinLockInit(&shared->mutex);
    shared->state = (WaitState){0};
}

void
vdb_check_standbys(void)
{
    static SharedWait *shared;
    TransactionId xmin = MyBackendType == B_BG_WORKER ? get_standby_xmin() : InvalidTransactionId;

    if (!TransactionIdIsValid(xmin))
        return;
    if (shared == NULL)
        shared = vdb_shared_memory_attach("vdb standby wait 1", sizeof(SharedWait),
                                          initialize_shared_wait);
    if (shared == NULL)
        ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY),
                errmsg("could not attach shared memory to wait for standbys"));

    /* If two workers update the state at once, one marker is lost, which only delays the DDL. */
    SpinLockAcquire(&shared->mutex);

    WaitState state = shared->state;

    SpinLockRelease(&shared->mutex);

    bool has_passed = has_passed_marker(&state, xmin);

    SpinLockAcquire(&shared->mutex);
    shared->state = state;
    SpinLockRelease(&shared->mutex);
    if (!has_passed)
        ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
                errmsg("waiting for hot_standby_feedback that shows no long transaction"),
                errhint("If this persists, end the oldest transaction on the standby, or the "
                        "oldest writing transaction on the primary."));
}

static void
release_snapshot(XactEvent event, void *argument)
{
    /* After an abort, the resource owner unregisters the snapshot. */
    if (retained_snapshot != NULL && event == XACT_EVENT_PRE_COMMIT)
        UnregisterSnapshotFromOwner(retained_snapshot, TopTransactionResourceOwner);
    retained_snapshot = NULL;
}

static bool
reads_collection(const PlannedStmt *statement)
{
    VdbCollection collection;
    ListCell *cell;

    foreach (cell, statement->rtable)
    {
        const RangeTblEntry *entry = lfirst(cell);

        if (entry->rtekind == RTE_RELATION && entry->relkind == RELKIND_PARTITIONED_TABLE &&
            OidIsValid(get_am_oid("vdb", true)) && vdb_collection_find(entry->relid, &collection))
            return true;
    }
    return false;
}

/* Between statements, a READ COMMITTED transaction keeps its locks but would have no xmin. */
static void
start_executor(QueryDesc *query, int flags)
{
    if (hot_standby_feedback && retained_snapshot == NULL && RecoveryInProgress() &&
        IsTransactionBlock() && !IsInParallelMode() && reads_collection(query->plannedstmt))
        retained_snapshot = RegisterSnapshotOnOwner(query->snapshot, TopTransactionResourceOwner);
    (next_executor_start != NULL ? next_executor_start : standard_ExecutorStart)(query, flags);
}

void
vdb_install_standby_hook(void)
{
    RegisterXactCallback(release_snapshot, NULL);
    next_executor_start = ExecutorStart_hook;
    ExecutorStart_hook = start_executor;
}
