/*
 * work_queue.h
 *    The table of pending messages, sorted by database and index. The caller does the locking.
 *
 * An index has at most one entry, into which its messages are merged. A database entry, whose index
 * is InvalidOid, requests a scan of all the database's indexes.
 */
#ifndef VDB_WORK_QUEUE_H
#define VDB_WORK_QUEUE_H

#include "datatype/timestamp.h"

/* As a message's index: the database's timer for expiring rows. No relation has this OID. */
#define VDB_EXPIRY_TIMER ((Oid) 1)

typedef enum VdbMessageKind
{
    VDB_MESSAGE_INSERT = 0x1,
    VDB_MESSAGE_DELETE = 0x2, /* VACUUM has marked rows dead */
    VDB_MESSAGE_FLUSH = 0x4,  /* there is a new flat run */
    VDB_MESSAGE_CREATE = 0x8, /* the index is new */
    VDB_MESSAGE_REMIND = 0x10 /* work may have come due */
} VdbMessageKind;

typedef struct VdbMessage
{
    Oid database;
    Oid index; /* InvalidOid for every index of the database */
    Oid file;  /* the relation file that it is about; InvalidOid for whichever the index has */
    uint32 kinds;
    uint64 position; /* of the latest insert */
} VdbMessage;

typedef struct VdbQueueEntry
{
    VdbMessage message;
    TimestampTz due;        /* VDB_NEVER if no message is waiting */
    TimestampTz retry_time; /* lower bound on `due`, after a failure */

    /* Earliest periodic scan. Nonzero keeps a database entry, as a record of its first scan. */
    TimestampTz next_scan_time;
    int taker_count;   /* workers that are handling the entry's messages */
    int failure_count; /* consecutive */
} VdbQueueEntry;

typedef struct VdbQueue
{
    int entry_count;
    VdbQueueEntry entries[];
} VdbQueue;

/* With this many entries, a message for another index goes to its database entry. */
extern int vdb_queue_get_index_limit(void);

/* The length of VdbQueue.entries, which is the same in every process. */
extern int vdb_queue_get_capacity(void);

/* Adds a later message about the same index to `message`. */
extern void vdb_message_merge(VdbMessage *message, const VdbMessage *later);

extern VdbMessage vdb_message_make_reminder(Oid database, Oid index);

/* Entry pointers are valid until the next change of the queue. NULL means no such entry. */
extern VdbQueueEntry *vdb_queue_find(VdbQueue *queue, Oid database, Oid index);
extern VdbQueueEntry *vdb_queue_find_earliest(VdbQueue *queue, Oid database);

/* Returns the entry that holds the message, or NULL if the queue is full. */
extern VdbQueueEntry *vdb_queue_add(VdbQueue *queue, const VdbMessage *message, TimestampTz due);

/* Removes the entry if it has no waiting message, no taker and no scan to record. */
extern void vdb_queue_remove_if_unused(VdbQueue *queue, VdbQueueEntry *entry);

/* Schedules a retry for the index, with exponential back-off. */
extern void vdb_queue_fail_index(VdbQueue *queue, Oid database, Oid index, TimestampTz now);

/*
 * Replaces the database's waiting messages with one scan, with exponential back-off. Repeated
 * failures remove the scan too, since the database may have been dropped.
 */
extern void vdb_queue_fail_database(VdbQueue *queue, Oid database, TimestampTz now);

#endif
