/*
 * subtask.h
 *    Splitting a request among segments, as Milvus's organizeSubTask does.
 */
#ifndef VDB_SUBTASK_H
#define VDB_SUBTASK_H

#include "delegator/segment.h"

typedef enum VdbScope
{
    VDB_SCOPE_HISTORICAL, /* sealed segments */
    VDB_SCOPE_STREAMING,  /* growing ones */
} VdbScope;

typedef struct VdbSubtask
{
    VdbScope scope;
    Oid node; /* a foreign server, or InvalidOid for this one */
    List *segments;
} VdbSubtask;

/*
 * Returns one subtask for each node's sealed segments, and last one for the growing ones, leaving
 * out those that would be empty. It runs nothing.
 */
extern List *vdb_organize_subtasks(const List *segments);

#endif
