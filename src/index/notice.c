/*
 * notice.c
 *    A transaction's notices, one for each index that it wrote to.
 */
#include "postgres.h"

#include "access/parallel.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "base/clock.h"
#include "base/compat.h"
#include "index/notice.h"

/* Inserts are worth a look only once the writers may have paused. */
#define INSERT_DELAY_SECONDS 1

/* How often a session checks that its database has been scanned and the queue has a worker. */
#define RESUME_CHECK_MS 60000

typedef struct Pending
{
    Oid index;
    VdbMessage message;
} Pending;

/* In TopTransactionContext. Most transactions write to one index, and never need the table. */
static VdbMessage latest;
static HTAB *others;
static bool is_expiry_scheduled;

static TimestampTz next_check_time;

bool
vdb_workers_are_enabled(void)
{
    return vdb_background && IsUnderPostmaster && !IsBinaryUpgrade &&
           vdb_inbox_get_slot_count() > 0;
}

static bool
workers_can_help(Relation index)
{
    return vdb_workers_are_enabled() && !RelationUsesLocalBuffers(index) && vdb_inbox_attach();
}

static VdbMessage
message_for(Relation index)
{
    return (VdbMessage){.database = MyDatabaseId,
                        .index = RelationGetRelid(index),
                        .file = index->rd_locator.relNumber};
}

bool
vdb_notice_now(Relation index, VdbMessageKind kind)
{
    VdbMessage message = message_for(index);

    /* No worker can see a file that this transaction made. */
    if (!workers_can_help(index) || index->rd_createSubid != InvalidSubTransactionId ||
        index->rd_firstRelfilelocatorSubid != InvalidSubTransactionId)
    {
        vdb_notice_later(index, kind, 0);
        return false;
    }
    message.kinds = kind;
    return vdb_inbox_post(&message, 0);
}

static void
post(const VdbMessage *message)
{
    vdb_inbox_post(message, message->kinds == VDB_MESSAGE_INSERT ? INSERT_DELAY_SECONDS : 0);
}

/* Has a worker look for the work that was pending in our database when the server stopped. */
static void
resume_pending_work(void)
{
    TimestampTz now = GetCurrentTransactionStartTimestamp();

    if (now < next_check_time || !IsNormalProcessingMode() || RecoveryInProgress())
        return;
    next_check_time = TimestampTzPlusMilliseconds(now, RESUME_CHECK_MS);
    if (OidIsValid(MyDatabaseId) && vdb_workers_are_enabled() && !vdb_inbox_is_worker() &&
        vdb_inbox_attach())
        vdb_inbox_request_scan(MyDatabaseId, false);
}

/* The rows of a transaction that aborts are in the log too. */
static void
end_transaction(XactEvent event, void *argument)
{
    if (event == XACT_EVENT_PRE_COMMIT)
        resume_pending_work();
    if (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE ||
        event == XACT_EVENT_PARALLEL_PRE_COMMIT)
        return;
    if (is_expiry_scheduled)
    {
        VdbMessage timer = vdb_message_make_reminder(MyDatabaseId, VDB_EXPIRY_TIMER);

        post(&timer);
        is_expiry_scheduled = false;
    }
    if (latest.kinds == 0)
        return;
    if (others != NULL)
    {
        HASH_SEQ_STATUS scan;
        const Pending *pending;

        hash_seq_init(&scan, others);
        while ((pending = hash_seq_search(&scan)) != NULL)
            post(&pending->message);
    }
    post(&latest);
    latest = (VdbMessage){0};
    others = NULL;
}

void
vdb_notice_install(void)
{
    RegisterXactCallback(end_transaction, NULL);

    /* A database that is only now getting the extension has no pending work. */
    if (creating_extension)
        next_check_time = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), RESUME_CHECK_MS);
    else if (!IsParallelWorker())
        resume_pending_work(); /* this session may never commit */
}

void
vdb_schedule_expiry(void)
{
    is_expiry_scheduled |= vdb_workers_are_enabled() && vdb_inbox_attach();
}

static void
set_latest_aside(void)
{
    HASHCTL table = {
        .keysize = sizeof(Oid), .entrysize = sizeof(Pending), .hcxt = TopTransactionContext};
    bool found;

    if (others == NULL)
        others = hash_create("vdb notices", 16, &table, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);

    Pending *pending = hash_search(others, &latest.index, HASH_ENTER, &found);

    if (found)
        vdb_message_merge(&pending->message, &latest);
    else
        pending->message = latest;
}

void
vdb_notice_later(Relation index, VdbMessageKind kind, uint64 position)
{
    VdbMessage message = message_for(index);

    if (!workers_can_help(index))
        return;
    message.kinds = kind;
    message.position = position;
    if (latest.index == message.index)
    {
        vdb_message_merge(&latest, &message);
        return;
    }
    if (latest.kinds != 0)
        set_latest_aside();
    latest = message;
}
