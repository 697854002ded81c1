/*
 * task.h
 *    The life of a task.
 *
 *     Init -> InProgress -> Done
 *                |   ^
 *                v   |
 *                Retry -> Failed, after VDB_MAX_ATTEMPTS
 *
 * Whoever works on a task holds the lock on its id, which dies with the process. The attempt is
 * counted before the work, so a task that crashes the server is given up like any other.
 */
#ifndef VDB_TASK_H
#define VDB_TASK_H

#include "index/policy.h"

#define VDB_MAX_ATTEMPTS 5

/* Stores a task for what the policy wants done next, if there is anything. */
extern void vdb_task_plan(Relation index, const VdbPolicy *policy);

/*
 * Locks a task that can run now, counts the attempt and copies it to *started. Otherwise returns
 * false, and sets *next to when one may, or to VDB_NEVER.
 */
extern bool vdb_task_start(Relation index, const VdbPolicy *policy, VdbTask *started,
                           TimestampTz *next);

extern void vdb_task_set_phase(Relation index, uint64 id, VdbTaskPhase phase);

/* These end an attempt that published nothing. One that was only interrupted does not count. */
extern void vdb_task_fail(Relation index, uint64 id, const char *error);
extern void vdb_task_put_back(Relation index, uint64 id);

/* Forgets the unfinished tasks that nobody is working on, or just the failed ones. */
extern void vdb_task_drop_waiting(Relation index, bool only_failed);

/*
 * Forgets the tasks whose outputs would be merged again at once, unless they have failed. A worker
 * gives way to that; any other process is waited for.
 */
extern void vdb_task_drop_outgrown(Relation index);

/* Waits for the smallest running task to end. Returns false if none is running. */
extern bool vdb_task_await(Relation index);

/* What a stored task has come to, given whether anybody holds its lock. */
extern VdbTask vdb_task_observe(const VdbTask *task, bool locked);

/* When a task in the state Retry may run again. */
extern TimestampTz vdb_task_retry_time(const VdbTask *task);

#endif
