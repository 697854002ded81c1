/*
 * segment.h
 *    One table of a search, and its side of that search: fetching rows and testing the filter.
 */
#ifndef VDB_DELEGATOR_SEGMENT_H
#define VDB_DELEGATOR_SEGMENT_H

#include "nodes/execnodes.h"

#include "delegator/listing.h"
#include "engine/search.h"

typedef struct VdbSegment
{
    Oid table;
    Oid node; /* the server of a foreign table */
    bool sealed;
    VdbWork work;

    /* The plan node that yields its rows. Unless that is a search's, it yields all that pass. */
    PlanState *outlet;

    /* For one that its node searches. */
    struct VdbRemote *remote;

    /* The rest is for a table that is searched through an index. */
    ScanState *scan;
    Oid index_oid;
    Relation index;
    FmgrInfo distance; /* looked up on first use */
    struct IndexFetchTableData *fetch;
    ExprState *filter;
    ExprState *vector;
    List *values; /* of the tests of filter columns */
    VdbListing listing;
    Datum query;
    VdbSharedSource *shared; /* in a parallel search */
    bool wanted;             /* whether pruning has left it in the current search */

    /* The row that the scan is to yield next, if it is valid. */
    ItemPointerData answer;
} VdbSegment;

/* Takes over the scan's qual, which the search tests itself. */
extern void vdb_segment_begin(VdbSegment *segment, CustomScanState *scan, int flags);
extern void vdb_segment_end(VdbSegment *segment);

/* Opens a view, and counts a scan of the index. */
extern VdbSource vdb_segment_source(VdbSegment *segment, Datum query);

/* Sets a request's functions, whose callers are segments. */
extern void vdb_segment_serve(VdbRequest *request);

/* The scan's two methods for ExecScan. The first yields the answer, once. */
extern TupleTableSlot *vdb_segment_take_answer(VdbSegment *segment);
extern bool vdb_segment_recheck(VdbSegment *segment, TupleTableSlot *slot);

#endif
