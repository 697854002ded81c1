/*
 * failure.h
 *    The last error of each operation on a segment, for the view vdb_collection_errors.
 */
#ifndef VDB_FAILURE_H
#define VDB_FAILURE_H

#include "access/htup.h"
#include "nodes/pg_list.h"

typedef enum VdbOperation
{
    VDB_OPERATION_SEAL,
    VDB_OPERATION_DROP,
    VDB_OPERATION_EXPIRE
} VdbOperation;

/*
 * Record that `operation` on `segment` raised `error`, and emit a warning. If `error` is NULL,
 * delete the record. A worker does not warn of a lock conflict. A cancellation is raised again.
 */
extern void vdb_report_outcome(Oid segment, VdbOperation operation, ErrorData *error);

/* Delete the records of `table` and of all its partitions. */
extern void vdb_clear_failures(Oid table);

typedef struct VdbFailure
{
    Oid segment;
    const char *operation;
    const char *message;
    HeapTuple tuple; /* the row of vdb_collection_failures */
} VdbFailure;

/* Return a VdbFailure for each record. The list is empty on a standby. */
extern List *vdb_list_failures(void);

#endif
