/*
 * locks.h
 *    The heavyweight locks of an index. pg_locks shows them as tuple locks on it.
 *
 * Each is released as soon as its work is done, or with the failed (sub)transaction or process.
 * Lock order: tasks, runs, the log, the sweep.
 */
#ifndef VDB_LOCKS_H
#define VDB_LOCKS_H

#include "storage/lmgr.h"
#include "utils/rel.h"

/* Exclusive to give the log another extent, or to seal it. */
#define VDB_LOCK_LOG 0

/*
 * Exclusive for a sweep, which never waits for it. Shared to publish a run, and by whoever reads
 * runs without a snapshot to keep their pages from reuse.
 */
#define VDB_LOCK_SWEEP 1

/* Exclusive to write a file of the cache. */
#define VDB_LOCK_CACHE 2

/* Higher keys are ids. A merge holds its task's and its new run's exclusively. */
#define VDB_FIRST_RUN_ID 3

static inline LOCKTAG
vdb_lock_tag(Relation index, uint64 key)
{
    LOCKTAG tag;

    SET_LOCKTAG_TUPLE(tag, index->rd_lockInfo.lockRelId.dbId, RelationGetRelid(index),
                      (uint32) (key >> 16), (uint16) key);
    return tag;
}

static inline uint64
vdb_lock_key(const LOCKTAG *tag)
{
    return (uint64) tag->locktag_field3 << 16 | tag->locktag_field4;
}

static inline void
vdb_lock(Relation index, uint64 key, LOCKMODE mode)
{
    LOCKTAG tag = vdb_lock_tag(index, key);

    (void) LockAcquire(&tag, mode, false, false);
}

static inline bool
vdb_try_lock(Relation index, uint64 key, LOCKMODE mode)
{
    LOCKTAG tag = vdb_lock_tag(index, key);

    return LockAcquire(&tag, mode, false, true) != LOCKACQUIRE_NOT_AVAIL;
}

static inline void
vdb_unlock(Relation index, uint64 key, LOCKMODE mode)
{
    LOCKTAG tag = vdb_lock_tag(index, key);

    LockRelease(&tag, mode, false);
}

#endif
