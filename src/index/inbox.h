/*
 * inbox.h
 *    The shared work queue, and the worker processes that serve it.
 *
 * A worker starts unassigned. It sleeps, connected to no database, until a message is due in a
 * database that has no idle worker, and then serves that database until it exits. While the queue
 * has a message for a database with no worker, and a slot is free, one worker is unassigned.
 */
#ifndef VDB_INBOX_H
#define VDB_INBOX_H

#include "index/work_queue.h"

/* Returns false if the shared memory is unavailable. The other functions require it. */
extern bool vdb_inbox_attach(void);

/* Returns 0 if max_worker_processes allows no vdb worker. */
extern int vdb_inbox_get_slot_count(void);

/*
 * Queues a message that is not to be taken for delay_seconds. Returns whether a worker is running
 * or starting for it. Raises no error, so a commit can call it.
 */
extern bool vdb_inbox_post(const VdbMessage *message, double delay_seconds);

/*
 * Queues a scan of the database's indexes, if it has had none since the server started. A
 * `periodic` request also repeats the scan, unless vdb_inbox_defer_scan has postponed that.
 */
extern void vdb_inbox_request_scan(Oid database, bool periodic);

/* Whether a message about this index of our database is waiting or being handled. */
extern bool vdb_inbox_has(Oid index);

extern bool vdb_inbox_is_worker(void);

/* The remaining functions are for workers. */

/* Takes the slot that was reserved with `generation`. Returns false if the reservation expired. */
extern bool vdb_inbox_join(uint32 generation);

/*
 * Assigns the worker to a database, and returns its OID. Otherwise returns InvalidOid and sets
 * *next_due, which is VDB_NEVER if the worker has left its slot and must exit.
 */
extern Oid vdb_inbox_claim_database(TimestampTz *next_due);

/* Takes a message that is due. Otherwise returns false, and sets *next_due. */
extern bool vdb_inbox_take(VdbMessage *message, TimestampTz *next_due);

/* For a worker that has been busy a while: calls another if a message is due meanwhile. */
extern void vdb_inbox_call_help(void);

typedef struct VdbWorkResult
{
    TimestampTz next_due; /* of a reminder, or VDB_NEVER */
    bool failed;          /* retry with back-off instead */
} VdbWorkResult;

/* Ends the work on the message last taken. */
extern void vdb_inbox_finish(VdbWorkResult result);

/* Queues a reminder for an index found by a scan. Returns false if the queue is too long. */
extern bool vdb_inbox_add_scanned(Oid index);

/* Records the result for an index that a scan had to handle itself. */
extern void vdb_inbox_finish_scanned(Oid index, VdbWorkResult result);

/* Ignores periodic scan requests for our database until `next_scan_time`. */
extern void vdb_inbox_defer_scan(TimestampTz next_scan_time);

/* Leaves the worker's slot if another database needs it now. Returns whether it did. */
extern bool vdb_inbox_leave_if_contended(void);

/* Leaves the slot unless this is its database's only worker and a message is due before `limit`. */
extern bool vdb_inbox_leave_if_idle(TimestampTz limit);

/* For a worker's exit. If `failed`, its message, or else its database, is retried with back-off. */
extern void vdb_inbox_leave(bool failed);

#endif
