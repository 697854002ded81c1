/*
 * lock.c
 *    Try-locks, and one short wait.
 *
 * Under a weaker lock than ACCESS EXCLUSIVE, a running transaction could miss the new segment. A
 * process that waits for that lock holds up all who come after it, and can complete a deadlock. So
 * we only try, with one exception. On a table that is never free, of short transactions that
 * overlap, we join the queue for about as long as those take, while holding nothing they need.
 */
#include "postgres.h"

#include "catalog/partition.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "utils/lsyscache.h"

#include "base/attempt.h"
#include "base/clock.h"
#include "collection/lock.h"
#include "collection/statement.h"

/* A transaction that outlasts this is long. */
#define SHORT_MS 250

/* Any other lock is tried for this long. */
#define BRIEF_MS 5

/* How long we insist, unless lock_timeout says. In no queue, we would notice no deadlock. */
#define PATIENCE_SECONDS 30
#define PAUSE_MS 20

static void
busy(Oid relation)
{
    ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
            errmsg("could not obtain lock on relation \"%s\"", get_rel_name(relation)),
            errdetail("Another transaction is using it."));
}

static void
pause_a_millisecond(void)
{
    CHECK_FOR_INTERRUPTS();
    pg_usleep(1000);
}

static void
try_lock(Oid relation, LOCKMODE mode)
{
    for (int waited = 0; !ConditionalLockRelationOid(relation, mode); waited++)
    {
        if (waited == BRIEF_MS)
            busy(relation);
        pause_a_millisecond();
    }
}

int
vdb_watch_users(Oid relation)
{
    LOCKTAG tag;
    int count, waited = 0;

    SET_LOCKTAG_RELATION(tag, MyDatabaseId, relation);

    const VirtualTransactionId *users = GetLockConflicts(&tag, AccessExclusiveLock, &count);

    for (int i = 0; i < count; i++)
        while (!VirtualXactLock(users[i], false))
        {
            if (++waited > SHORT_MS)
                busy(relation);
            pause_a_millisecond();
        }
    return waited;
}

/* The tables at the other end of the shelf's foreign keys, in either direction. */
static List *
related_tables(Oid shelf)
{
    List *tables = NIL;
    ListCell *cell;

    foreach (cell, vdb_execute("SELECT DISTINCT CASE conrelid WHEN %u THEN confrelid ELSE conrelid "
                               "END FROM pg_constraint WHERE contype = 'f' AND %u IN (conrelid, "
                               "confrelid)",
                               shelf, shelf))
        tables = list_concat(tables, find_all_inheritors(atooid(lfirst(cell)), NoLock, NULL));
    return tables;
}

void
vdb_lock_shelf(Oid shelf, const List *segments, bool dropping)
{
    ListCell *cell;

    /* A worker that is merging has locked an index, but not its table. */
    List *indexes = dropping ? vdb_execute("SELECT indexrelid FROM pg_index WHERE indrelid = %u",
                                           linitial_oid(segments))
                             : NIL;

    foreach (cell, indexes)
        vdb_watch_users(atooid(lfirst(cell)));
    foreach (cell, get_partition_ancestors(shelf))
        try_lock(lfirst_oid(cell), AccessShareLock);

    if (!ConditionalLockRelationOid(shelf, AccessExclusiveLock))
    {
        vdb_set_local("lock_timeout", psprintf("%d", 2 * (vdb_watch_users(shelf) + BRIEF_MS)));
        LockRelationOid(shelf, AccessExclusiveLock);
    }

    /* This also bounds any wait of the DDL that we have not foreseen. */
    vdb_set_local("lock_timeout", psprintf("%d", BRIEF_MS));
    foreach (cell, segments)
        try_lock(lfirst_oid(cell), AccessExclusiveLock);
    foreach (cell, indexes)
        try_lock(atooid(lfirst(cell)), AccessExclusiveLock);
    foreach (cell, related_tables(shelf))
        try_lock(lfirst_oid(cell), dropping ? AccessExclusiveLock : ShareRowExclusiveLock);
}

void
vdb_insist(void (*function)(void *argument), void *argument)
{
    TimestampTz end = LockTimeout > 0
                          ? TimestampTzPlusMilliseconds(GetCurrentTimestamp(), LockTimeout)
                          : vdb_after(GetCurrentTimestamp(), PATIENCE_SECONDS);
    ErrorData *error;

    while ((error = vdb_attempt(function, argument)) != NULL)
    {
        if (error->sqlerrcode != ERRCODE_LOCK_NOT_AVAILABLE || GetCurrentTimestamp() >= end)
            ReThrowError(error);
        pg_usleep(PAUSE_MS * 1000L);
        CHECK_FOR_INTERRUPTS();
    }
}
