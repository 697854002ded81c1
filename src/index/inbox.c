/*
 * inbox.c
 *    Locking the work queue, and assigning worker slots to databases.
 *
 * Static functions require inbox->lock unless they take it.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "storage/latch.h"
#include "storage/lwlock.h"

#include "base/clock.h"
#include "base/shared_memory.h"
#include "index/inbox.h"

#define MAX_WORKERS 8

/* One of this many of the server's worker processes may be ours. */
#define WORKER_SHARE 3

/* These two do not follow vdb.clock_rate, which does not make processes start faster. */
#define START_TIMEOUT_MS 10000
#define ATTACH_RETRY_MS 60000

typedef struct WorkerSlot
{
    TimestampTz expiry_time; /* 0 if free, the start deadline if reserved, VDB_NEVER if joined */
    uint32 generation;
    Oid database; /* InvalidOid until the worker is assigned */
    Latch *latch; /* NULL until the worker has joined */
    bool is_busy;
} WorkerSlot;

typedef struct Inbox
{
    LWLock lock;
    uint32 generation;
    WorkerSlot slots[MAX_WORKERS];
} Inbox;

static Inbox *inbox;
static VdbQueue *queue; /* follows *inbox in the shared segment */

/* In a worker. */
static WorkerSlot *own_slot;
static VdbMessage taken_message;

static void
initialize_inbox(void *address)
{
    Inbox *created = memset(address, 0, sizeof(Inbox) + sizeof(VdbQueue));

    LWLockInitialize(&created->lock, LWLockNewTrancheId());
}

bool
vdb_inbox_attach(void)
{
    static TimestampTz retry_time;

    if (inbox != NULL || !IsUnderPostmaster || GetCurrentTimestamp() < retry_time)
        return inbox != NULL;
    retry_time = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), ATTACH_RETRY_MS);

    size_t size =
        sizeof(Inbox) + sizeof(VdbQueue) + vdb_queue_get_capacity() * sizeof(VdbQueueEntry);

    inbox = vdb_shared_memory_attach("vdb inbox 2", size, initialize_inbox);
    if (inbox == NULL)
        return false;
    queue = (VdbQueue *) (inbox + 1);
    LWLockRegisterTranche(inbox->lock.tranche, "VdbInbox");
    return true;
}

int
vdb_inbox_get_slot_count(void)
{
    return Min(max_worker_processes / WORKER_SHARE, MAX_WORKERS);
}

/* Returns the current time. */
static TimestampTz
lock_inbox(void)
{
    TimestampTz now = GetCurrentTimestamp();

    LWLockAcquire(&inbox->lock, LW_EXCLUSIVE);
    return now;
}

static void
unlock_inbox(void)
{
    LWLockRelease(&inbox->lock);
}

typedef struct SlotSummary
{
    int worker_count; /* of one database */
    WorkerSlot *idle; /* one of those workers */
    WorkerSlot *unassigned;
    WorkerSlot *free;
} SlotSummary;

static SlotSummary
summarize_slots(Oid database, TimestampTz now)
{
    SlotSummary summary = {0};

    for (WorkerSlot *slot = inbox->slots; slot < inbox->slots + vdb_inbox_get_slot_count(); slot++)
    {
        if (slot->expiry_time <= now)
            summary.free = slot;
        else if (!OidIsValid(slot->database))
            summary.unassigned = slot;
        else if (slot->database == database)
        {
            summary.worker_count++;
            summary.idle = slot->is_busy ? summary.idle : slot;
        }
    }
    return summary;
}

static bool
start_worker(WorkerSlot *slot, TimestampTz now)
{
    BackgroundWorker worker = {
        .bgw_name = "vdb worker",
        .bgw_type = "vdb worker",
        .bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
        .bgw_start_time = BgWorkerStart_RecoveryFinished,
        .bgw_restart_time = BGW_NEVER_RESTART,
        .bgw_library_name = "$libdir/vdb",
        .bgw_function_name = "vdb_worker_main",
        .bgw_main_arg = UInt32GetDatum(++inbox->generation),
    };

    if (!RegisterDynamicBackgroundWorker(&worker, NULL))
        return false;
    *slot = (WorkerSlot){.expiry_time = TimestampTzPlusMilliseconds(now, START_TIMEOUT_MS),
                         .generation = inbox->generation};
    return true;
}

/* Starts an unassigned worker if there is none, or else wakes it. Returns whether there is one. */
static bool
call_unassigned(TimestampTz now, bool wake)
{
    SlotSummary summary = summarize_slots(InvalidOid, now);

    if (summary.unassigned == NULL)
        return summary.free != NULL && start_worker(summary.free, now);
    if (wake && summary.unassigned->latch != NULL)
        SetLatch(summary.unassigned->latch);
    return true;
}

/* Returns the earliest waiting entry of the databases that have no worker, or NULL. */
static const VdbQueueEntry *
find_unserved(TimestampTz now)
{
    const VdbQueueEntry *earliest = NULL;
    Oid served = InvalidOid;

    for (int i = 0; i < queue->entry_count; i++)
    {
        const VdbQueueEntry *entry = &queue->entries[i];

        if (entry->message.database == served ||
            entry->due >= (earliest ? earliest->due : VDB_NEVER))
            continue;
        if (summarize_slots(entry->message.database, now).worker_count > 0)
            served = entry->message.database;
        else
            earliest = entry;
    }
    return earliest;
}

/* Returns false if a database needs an unassigned worker, and none can be started. */
static bool
dispatch_unserved(TimestampTz now)
{
    return find_unserved(now) == NULL || call_unassigned(now, true);
}

static TimestampTz
get_earliest_due(Oid database)
{
    const VdbQueueEntry *earliest = vdb_queue_find_earliest(queue, database);

    return earliest ? earliest->due : VDB_NEVER;
}

/* Whether the database has a message due, and no idle worker. */
static bool
needs_help(Oid database, TimestampTz now)
{
    return summarize_slots(database, now).idle == NULL && get_earliest_due(database) <= now;
}

bool
vdb_inbox_post(const VdbMessage *message, double delay_seconds)
{
    TimestampTz now = lock_inbox(), due = vdb_after(now, delay_seconds);
    const VdbQueueEntry *entry = vdb_queue_add(queue, message, due);
    SlotSummary summary = summarize_slots(message->database, now);
    bool has_worker = summary.worker_count > 0;

    if (entry != NULL && summary.idle == NULL && (!has_worker || entry->due <= now))
        has_worker |= call_unassigned(now, entry->due == due);
    else if (entry != NULL && summary.idle != NULL && delay_seconds == 0)
        SetLatch(summary.idle->latch);
    has_worker &= entry != NULL && entry->failure_count == 0;
    unlock_inbox();
    return has_worker;
}

void
vdb_inbox_request_scan(Oid database, bool periodic)
{
    TimestampTz now = lock_inbox();
    VdbQueueEntry *entry = vdb_queue_find(queue, database, InvalidOid);
    VdbMessage scan = vdb_message_make_reminder(database, InvalidOid);

    if (entry == NULL || entry->next_scan_time == 0 || (periodic && entry->next_scan_time <= now))
    {
        entry = vdb_queue_add(queue, &scan, now);
        if (entry != NULL)
            entry->next_scan_time = now;
    }

    /* This also repeats a start that failed because other processes had every worker slot. */
    dispatch_unserved(now);
    unlock_inbox();
}

static bool
is_pending(const VdbQueueEntry *entry)
{
    return entry != NULL && (entry->due != VDB_NEVER || entry->taker_count > 0);
}

bool
vdb_inbox_has(Oid index)
{
    lock_inbox();

    bool found = is_pending(vdb_queue_find(queue, MyDatabaseId, index)) ||
                 is_pending(vdb_queue_find(queue, MyDatabaseId, InvalidOid));

    unlock_inbox();
    return found;
}

bool
vdb_inbox_is_worker(void)
{
    return own_slot != NULL;
}

bool
vdb_inbox_join(uint32 generation)
{
    lock_inbox();
    for (WorkerSlot *slot = inbox->slots; slot < inbox->slots + MAX_WORKERS; slot++)
        if (slot->expiry_time != 0 && slot->latch == NULL && slot->generation == generation)
        {
            own_slot = slot;
            slot->expiry_time = VDB_NEVER;
            slot->latch = MyLatch;
        }
    unlock_inbox();
    return own_slot != NULL;
}

Oid
vdb_inbox_claim_database(TimestampTz *next_due)
{
    TimestampTz now = lock_inbox();
    const VdbQueueEntry *unserved = find_unserved(now);
    Oid database = unserved && unserved->due <= now ? unserved->message.database : InvalidOid;

    for (WorkerSlot *slot = inbox->slots; slot < inbox->slots + MAX_WORKERS; slot++)
        if (!OidIsValid(database) && slot->is_busy && needs_help(slot->database, now))
            database = slot->database;

    *next_due = unserved ? unserved->due : VDB_NEVER;
    own_slot->database = database;
    if (OidIsValid(database))
        dispatch_unserved(now);
    else if (unserved == NULL)
    {
        *own_slot = (WorkerSlot){0};
        own_slot = NULL;
    }
    unlock_inbox();
    return database;
}

void
vdb_inbox_call_help(void)
{
    TimestampTz now = lock_inbox();

    if (needs_help(own_slot->database, now))
        call_unassigned(now, true);
    else
        dispatch_unserved(now);
    unlock_inbox();
}

bool
vdb_inbox_take(VdbMessage *message, TimestampTz *next_due)
{
    TimestampTz now = lock_inbox();
    VdbQueueEntry *earliest = vdb_queue_find_earliest(queue, own_slot->database);

    *next_due = earliest ? earliest->due : VDB_NEVER;
    own_slot->is_busy = earliest != NULL && earliest->due <= now;
    if (own_slot->is_busy)
    {
        *message = taken_message = earliest->message;
        earliest->message.kinds = 0;
        earliest->due = VDB_NEVER;
        earliest->taker_count++;

        /* The connection works, so the scan's reminders must not be merged into this entry. */
        if (!OidIsValid(message->index))
            earliest->retry_time = 0;
    }
    unlock_inbox();
    return own_slot->is_busy;
}

static void
record_result(Oid index, VdbWorkResult result, TimestampTz now)
{
    VdbMessage reminder = vdb_message_make_reminder(own_slot->database, index);

    if (result.failed && OidIsValid(index))
        vdb_queue_fail_index(queue, reminder.database, index, now);
    else if (result.failed)
        vdb_queue_fail_database(queue, reminder.database, now);
    else if (result.next_due != VDB_NEVER)
        vdb_queue_add(queue, &reminder, Max(result.next_due, now));
}

void
vdb_inbox_finish(VdbWorkResult result)
{
    TimestampTz now = lock_inbox();

    record_result(taken_message.index, result, now);

    VdbQueueEntry *entry = vdb_queue_find(queue, taken_message.database, taken_message.index);

    if (!result.failed)
        entry->failure_count = 0;
    entry->taker_count--;
    vdb_queue_remove_if_unused(queue, entry);
    taken_message.database = InvalidOid;
    unlock_inbox();
}

bool
vdb_inbox_add_scanned(Oid index)
{
    TimestampTz now = lock_inbox();
    bool has_room =
        queue->entry_count < vdb_queue_get_index_limit() / 2; /* the rest is for writers */

    if (has_room)
        record_result(index, (VdbWorkResult){.next_due = now}, now);
    unlock_inbox();
    return has_room;
}

void
vdb_inbox_finish_scanned(Oid index, VdbWorkResult result)
{
    record_result(index, result, lock_inbox());
    unlock_inbox();
}

void
vdb_inbox_defer_scan(TimestampTz next_scan_time)
{
    lock_inbox();
    vdb_queue_find(queue, own_slot->database, InvalidOid)->next_scan_time = next_scan_time;
    unlock_inbox();
}

/* Frees our slot, unless the queue needs a successor and none can be started. */
static void
hand_over_slot(TimestampTz now)
{
    WorkerSlot saved = *own_slot;

    *own_slot = (WorkerSlot){0};
    if (dispatch_unserved(now))
        own_slot = NULL;
    else
        *own_slot = saved;
}

bool
vdb_inbox_leave_if_contended(void)
{
    TimestampTz now = lock_inbox();
    const VdbQueueEntry *unserved = find_unserved(now);

    if (unserved != NULL && unserved->due <= now && !call_unassigned(now, true))
        hand_over_slot(now);
    unlock_inbox();
    return own_slot == NULL;
}

bool
vdb_inbox_leave_if_idle(TimestampTz limit)
{
    TimestampTz now = lock_inbox();

    if (get_earliest_due(own_slot->database) >= limit ||
        summarize_slots(own_slot->database, now).worker_count > 1)
        hand_over_slot(now);
    unlock_inbox();
    return own_slot == NULL;
}

void
vdb_inbox_leave(bool failed)
{
    bool has_message = OidIsValid(taken_message.database);

    if (own_slot == NULL)
        return;
    if (has_message)
        vdb_inbox_finish((VdbWorkResult){.next_due = DT_NOBEGIN, .failed = failed});

    TimestampTz now = lock_inbox();

    if (failed && !has_message && OidIsValid(own_slot->database))
        vdb_queue_fail_database(queue, own_slot->database, now);
    *own_slot = (WorkerSlot){0};
    own_slot = NULL;
    dispatch_unserved(now);
    unlock_inbox();
}
