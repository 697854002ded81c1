/*
 * scan.h
 *    The state of a VdbSearch, for the files that execute it.
 *
 * On a plain table the node scans that table itself. On a partitioned one it stands over an Append,
 * and so gets PostgreSQL's pruning:
 *
 *     VdbSearch -> Append -> a VdbSegment for each partition searched through its index,
 *                            a VdbRemote for each on a node, and an ordinary scan for the others
 */
#ifndef VDB_SCAN_H
#define VDB_SCAN_H

#include "delegator/plan.h"
#include "delegator/ranking.h"
#include "delegator/segment.h"

typedef struct VdbSearchState
{
    CustomScanState css;
    VdbSearchMode mode;
    VdbSegment own;   /* on a plain table */
    PlanState *child; /* on a partitioned one */
    List *segments;   /* those that were not pruned before execution began */

    ExprState *key; /* of the child's rows */
    List *radius;
    ExprState *query;
    ExprState *count;
    ExprState *offset;

    /* The current search. It has begun if `begun`, and then has these unless they would be empty.
     */
    MemoryContext memory;
    bool begun;
    Datum vector; /* the query's */
    VdbValue value;
    VdbSearch *search;
    VdbRanking *ranking;
    VdbSegment *early; /* has a row that was found while the nodes searched */

    struct VdbParallel *parallel; /* in shared memory; NULL in a search by one process */
    VdbView *views;               /* the leader's, until they are there */
    bool reported;
} VdbSearchState;

/* NULL unless the node is a VdbSegment. */
extern VdbSegment *vdb_leaf_segment(PlanState *node);

/* Fills in what the limit and the settings ask for. */
extern void vdb_search_state_request(VdbSearchState *state, VdbRequest *request);

/* Evaluates a LIMIT or an OFFSET. `expression` may be NULL, which also gives `if_null`. */
extern uint64 vdb_evaluate_limit(ExprState *expression, ExprContext *context, uint64 if_null);

/* As vdb_search_count_batches(), or 0 if `node` is not a VdbSearch that has begun. */
extern uint64 vdb_count_search_batches(const PlanState *node);

/* Rescans a custom scan's child now, or on its next row if its parameters have changed. */
extern void vdb_rescan_child(PlanState *parent, PlanState *child);

#endif
