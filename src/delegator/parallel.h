/*
 * parallel.h
 *    A VdbSearch below a Gather Merge, in which every process yields its own part of the answer.
 */
#ifndef VDB_PARALLEL_H
#define VDB_PARALLEL_H

#include "delegator/scan.h"

/* The node's methods. */
extern Size vdb_parallel_estimate(CustomScanState *node, ParallelContext *context);
extern void vdb_parallel_initialize(CustomScanState *node, ParallelContext *context, void *memory);
extern void vdb_parallel_reinitialize(CustomScanState *node, ParallelContext *context,
                                      void *memory);
extern void vdb_parallel_join(CustomScanState *node, shm_toc *toc, void *memory);
extern void vdb_parallel_shut_down(CustomScanState *node);

/* NULL if this process searches alone. */
extern VdbShare *vdb_parallel_share(const VdbSearchState *state);

/* In a worker, hands the counts of its work to the leader, the first time only. */
extern void vdb_parallel_report(VdbSearchState *state);

#endif
