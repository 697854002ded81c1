/*
 * work_queue.c
 *    A sorted array of queue entries.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lock.h"

#include "base/clock.h"
#include "index/work_queue.h"

/* Retries are 1, 4, 16, 64 and then 256 seconds apart. */
#define BACKOFF_STEPS 5

#define MAX_INDEX_ENTRIES 65536
#define RESERVED_DATABASE_ENTRIES 8192

/* The lock table is sized for the relations in use, and an entry outlasts its writer's lock. */
int
vdb_queue_get_index_limit(void)
{
    return (int) Min(2 * (int64) max_locks_per_xact * MaxBackends, MAX_INDEX_ENTRIES);
}

int
vdb_queue_get_capacity(void)
{
    return vdb_queue_get_index_limit() + RESERVED_DATABASE_ENTRIES;
}

void
vdb_message_merge(VdbMessage *message, const VdbMessage *later)
{
    if (message->kinds == 0)
        *message = *later;
    else if (message->file != later->file)
        message->file = InvalidOid; /* either may be the one that was committed */
    message->kinds |= later->kinds;
    message->position = Max(message->position, later->position);
}

VdbMessage
vdb_message_make_reminder(Oid database, Oid index)
{
    return (VdbMessage){.database = database, .index = index, .kinds = VDB_MESSAGE_REMIND};
}

static VdbQueueEntry *
get_end(VdbQueue *queue)
{
    return queue->entries + queue->entry_count;
}

/* Returns the first entry that does not sort before (database, index). */
static VdbQueueEntry *
find_lower_bound(VdbQueue *queue, Oid database, Oid index)
{
    VdbQueueEntry *low = queue->entries, *high = get_end(queue);

    while (low < high)
    {
        VdbQueueEntry *middle = low + (high - low) / 2;
        const VdbMessage *key = &middle->message;

        if (key->database < database || (key->database == database && key->index < index))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

VdbQueueEntry *
vdb_queue_find(VdbQueue *queue, Oid database, Oid index)
{
    VdbQueueEntry *entry = find_lower_bound(queue, database, index);
    bool found = entry < get_end(queue) && entry->message.database == database &&
                 entry->message.index == index;

    return found ? entry : NULL;
}

VdbQueueEntry *
vdb_queue_find_earliest(VdbQueue *queue, Oid database)
{
    VdbQueueEntry *earliest = NULL;

    for (VdbQueueEntry *entry = find_lower_bound(queue, database, InvalidOid);
         entry < get_end(queue) && entry->message.database == database; entry++)
        if (entry->due < (earliest ? earliest->due : VDB_NEVER))
            earliest = entry;
    return earliest;
}

/*
 * Removes the index entries of `database`, or for InvalidOid all entries with no waiting message.
 * Entries that a worker has taken stay.
 */
static void
purge_entries(VdbQueue *queue, Oid database)
{
    VdbQueueEntry *kept = queue->entries;

    for (const VdbQueueEntry *entry = queue->entries; entry < get_end(queue); entry++)
    {
        bool selected = OidIsValid(database) ? entry->message.database == database &&
                                                   OidIsValid(entry->message.index)
                                             : entry->due == VDB_NEVER;

        if (!selected || entry->taker_count > 0)
            *kept++ = *entry;
    }
    queue->entry_count = (int) (kept - queue->entries);
}

static VdbQueueEntry *
insert_entry(VdbQueue *queue, Oid database, Oid index)
{
    if (queue->entry_count == vdb_queue_get_capacity())
        purge_entries(queue, InvalidOid);
    if (queue->entry_count == vdb_queue_get_capacity())
        return NULL;

    VdbQueueEntry *entry = find_lower_bound(queue, database, index);

    memmove(entry + 1, entry, (get_end(queue) - entry) * sizeof(VdbQueueEntry));
    queue->entry_count++;
    *entry = (VdbQueueEntry){.message = {.database = database, .index = index}, .due = VDB_NEVER};
    return entry;
}

VdbQueueEntry *
vdb_queue_add(VdbQueue *queue, const VdbMessage *message, TimestampTz due)
{
    VdbQueueEntry *entry = vdb_queue_find(queue, message->database, message->index);
    VdbMessage scan = vdb_message_make_reminder(message->database, InvalidOid);

    if (entry == NULL)
    {
        VdbQueueEntry *database_entry = vdb_queue_find(queue, message->database, InvalidOid);

        if ((queue->entry_count >= vdb_queue_get_index_limit() &&
             message->index != VDB_EXPIRY_TIMER) ||
            (database_entry != NULL && database_entry->retry_time != 0))
        {
            message = &scan;
            entry = database_entry;
        }
    }
    if (entry == NULL && (entry = insert_entry(queue, message->database, message->index)) == NULL)
        return NULL;
    vdb_message_merge(&entry->message, message);
    entry->due = Min(entry->due, Max(due, entry->retry_time));
    return entry;
}

void
vdb_queue_remove_if_unused(VdbQueue *queue, VdbQueueEntry *entry)
{
    if (entry->due != VDB_NEVER || entry->taker_count > 0 || entry->next_scan_time != 0)
        return;
    queue->entry_count--;
    memmove(entry, entry + 1, (get_end(queue) - entry) * sizeof(VdbQueueEntry));
}

/* Counts a failure, and returns the seconds until the retry. */
static int
count_failure(VdbQueueEntry *entry)
{
    entry->failure_count += entry->failure_count < BACKOFF_STEPS;
    return 1 << 2 * (entry->failure_count - 1);
}

void
vdb_queue_fail_index(VdbQueue *queue, Oid database, Oid index, TimestampTz now)
{
    VdbMessage reminder = vdb_message_make_reminder(database, index);
    VdbQueueEntry *entry =
        vdb_queue_add(queue, &reminder, vdb_after(now, 1 << 2 * (BACKOFF_STEPS - 1)));

    if (entry != NULL && entry->message.index == index)
        entry->due = entry->retry_time = vdb_after(now, count_failure(entry));
}

void
vdb_queue_fail_database(VdbQueue *queue, Oid database, TimestampTz now)
{
    VdbMessage scan = vdb_message_make_reminder(database, InvalidOid);

    purge_entries(queue, database);

    VdbQueueEntry *entry = vdb_queue_add(queue, &scan, now);

    if (entry == NULL)
        return;

    /* Not vdb_after: a worker that failed to connect may have half of its settings. */
    entry->due = entry->retry_time = now + count_failure(entry) * USECS_PER_SEC;
    if (entry->failure_count == BACKOFF_STEPS)
    {
        entry->due = VDB_NEVER;
        entry->next_scan_time = 0;
        vdb_queue_remove_if_unused(queue, entry);
    }
}
