/*
 * remote.h
 *    VdbRemote, the plan node for a foreign partition below a VdbSearch.
 *
 * It stands over postgres_fdw's own scan, whose SQL has the filters that are safe to send. The
 * search wraps that SQL in a top-k query. Where that will not do, the scan itself is run.
 */
#ifndef VDB_REMOTE_H
#define VDB_REMOTE_H

#include "delegator/plan.h"
#include "delegator/segment.h"

typedef struct VdbRemote
{
    CustomScanState css;
    VdbSegment segment;
    Oid user;
    const char *source;  /* a subquery, which calls the column with number n "cn" */
    const List *columns; /* the numbers of those that are wanted */
    AttrNumber vector;
    List *parameters;
    struct AttInMetadata *input;
    char **row; /* to yield next, as text, in the order of `columns` */
} VdbRemote;

extern const CustomScanMethods vdb_remote_scan_methods;

/* Returns NULL unless the partition is on a node. `vector` is a column of the parent. */
extern Path *vdb_remote_path(RelOptInfo *parent, RelOptInfo *leaf, Expr *vector);

/* NULL unless the node is a VdbRemote whose rows come from the search's own query. */
extern VdbRemote *vdb_remote_state(PlanState *node);

#endif
