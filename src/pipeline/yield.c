/*
 * yield.c
 *    Noticing that somebody is waiting for a worker.
 *
 * PostgreSQL cancels only autovacuum for that, and LockHasWaiters cannot be asked about fast-path
 * locks such as ours, so a worker looks through all the locks now and then.
 */
#include "postgres.h"

#include "catalog/partition.h"
#include "catalog/pg_database.h"
#include "postmaster/interrupt.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/interrupt.h"
#include "collection/layout.h"
#include "collection/lock.h"
#include "index/inbox.h"
#include "pipeline/yield.h"
#include "storage/locks.h"

static Oid held_index;
static LOCKTAG sealing; /* of the table's shelf */
static TimestampTz next_poll;

bool
vdb_worker_must_exit(void)
{
    LOCKTAG tag;

    if (ShutdownRequestPending)
        return true;
    SET_LOCKTAG_OBJECT(tag, InvalidOid, DatabaseRelationId, MyDatabaseId, 0);
    if (LockAcquire(&tag, RowExclusiveLock, true, true) == LOCKACQUIRE_NOT_AVAIL)
        return true;
    LockRelease(&tag, RowExclusiveLock, true);
    return false;
}

static bool
waits_for_us(const LockInstanceData *lock)
{
    const LOCKTAG *tag = &lock->locktag;

    if (memcmp(tag, &sealing, sizeof(LOCKTAG)) == 0)
        return true;
    if (lock->waitLockMode == NoLock)
        return false;

    /* This is how the CONCURRENTLY commands wait. */
    if (tag->locktag_type == LOCKTAG_VIRTUALTRANSACTION)
        return tag->locktag_field1 == (uint32) VDB_OWN_BACKEND &&
               tag->locktag_field2 == VDB_OWN_LOCAL_XID;

    /* This is how vdb_task_drop_outgrown does. */
    if (tag->locktag_type == LOCKTAG_TUPLE)
        return tag->locktag_field1 == MyDatabaseId && tag->locktag_field2 == held_index &&
               lock->waitLockMode == ExclusiveLock && vdb_lock_key(tag) >= VDB_FIRST_RUN_ID;

    if (tag->locktag_type != LOCKTAG_RELATION || tag->locktag_field1 != MyDatabaseId)
        return false;
    return tag->locktag_field2 == held_index &&
           DoLockModesConflict(lock->waitLockMode, RowExclusiveLock);
}

static bool
anybody_waits(void)
{
    LockData *locks = GetLockStatusData();
    bool waits = false;

    for (int i = 0; i < locks->nelements; i++)
        waits |= waits_for_us(&locks->locks[i]);
    pfree(locks->locks);
    pfree(locks);
    return waits;
}

static void
poll(void)
{
    TimestampTz now = GetCurrentTimestamp();

    /* A merge reads no table, so it must not keep VACUUM from removing rows either. */
    InvalidateCatalogSnapshotConditionally();

    if (now < next_poll)
        return;
    next_poll = TimestampTzPlusMilliseconds(now, VDB_YIELD_POLL_MS);

    if (vdb_worker_must_exit() || anybody_waits())
        ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE), errmsg("vdb worker is giving way"));
    vdb_inbox_call_help();
}

void
vdb_yield_over(Relation index)
{
    vdb_interrupt_hook = index ? poll : NULL;
    if (index == NULL)
        return;

    Oid table = index->rd_index->indrelid;

    held_index = RelationGetRelid(index);
    sealing = vdb_sealing_tag(MyDatabaseId, vdb_segment_bound(table) != NULL
                                                ? get_partition_parent(table, true)
                                                : InvalidOid);
    next_poll = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), VDB_YIELD_POLL_MS);
}
