/*
 * dispatch.h
 *    Running the subtasks of other nodes, while the local ones run.
 */
#ifndef VDB_DISPATCH_H
#define VDB_DISPATCH_H

#include "delegator/scan.h"

/* Sends each node its query, and waits for none. Returns NIL if no subtask is a node's. */
extern List *vdb_dispatch(VdbSearchState *state, const List *subtasks, const VdbRequest *request);

/* Hands each row of the answers to `take`, or decides what to do about those that are missing. */
extern void vdb_collect(VdbSearchState *state, const List *dispatched,
                        void (*take)(VdbSearchState *state, TupleTableSlot *slot));

#endif
