/*
 * search.h
 *    The rows of one or several indexes, nearest first.
 */
#ifndef VDB_SEARCH_H
#define VDB_SEARCH_H

#include "storage/itemptr.h"

#include "base/ranges.h"
#include "engine/probe.h"
#include "engine/share.h"
#include "type/value.h"

/* The keys that a filter column must have. */
typedef struct VdbKeyTest
{
    int column;
    VdbRanges keys;
} VdbKeyTest;

/* An index to search. Those of one search have the same type, metric and dimensions. */
typedef struct VdbSource
{
    const VdbView *view; /* read after the caller took its snapshot */
    void *caller;        /* for the request's functions */
    VdbWork *work;
    VdbSharedSource *shared; /* in a parallel search */

    const VdbKeyTest *tests;
    int tested;

    /* The planner's guesses: the share of the rows that pass, and the nanoseconds to test one. */
    double selectivity;
    double test_cost;
} VdbSource;

/* The top 16 bits of a row's address are free for the number of its source. */
#define VDB_MAX_SOURCES (1 << 16)

typedef struct VdbRequest
{
    const VdbSource *sources;
    int source_count;
    VdbShare *share; /* in a parallel search, whose recall must be 1 */

    const VdbValue *query; /* may be NULL */
    bool foreign;          /* whether the operator is pgvector's */
    double recall;
    int probes;
    int ef_search;

    /* No row beyond this is wanted. It may be infinite. */
    double radius;

    /* Where the rows go whose distance is NULL or NaN, and whether the others need an order. */
    bool nulls_first;
    bool nans_first;
    bool unordered;

    /* How many rows to find and put in order, and whether to add those that tie with the last. */
    uint64 k;
    bool ties;

    /*
     * The LIMIT, where k is LIMIT + OFFSET. Rows come in sorted batches, which are in order with
     * each other only when the search is exact. Requests whose k differ by a multiple of page_size
     * return prefixes of one sequence, and no page of it spans two batches unless `ties` is set.
     */
    uint64 page_size;

    /* Whether to go on after k rows, until every row has come once. */
    bool more;

    /* Whether the table has this row and the caller wants it. Asked at most once a row. */
    bool (*accept)(void *caller, ItemPointer tid);

    /*
     * The ids of all rows that may pass, or NULL unless they can be found and read, at `per_row`
     * each, within a budget of nanoseconds. `doubtful` says that fewer pass than were expected.
     */
    const VdbRanges *(*list)(void *caller, double budget, double per_row, bool doubtful);

    /* A hint that this row is about to be asked for. */
    void (*expect)(void *caller, ItemPointer tid);

    /* The operator's own distance to a row that was accepted. */
    double (*measure)(void *caller, ItemPointer tid);
} VdbRequest;

typedef struct VdbSearch VdbSearch;

/*
 * The search holds no buffer between calls. Call it always in one memory context, and reset that
 * after vdb_search_end().
 */
extern VdbSearch *vdb_search_begin(const VdbRequest *request);

/* Returns the row's source, or NULL at the end. */
extern const VdbSource *vdb_search_next(VdbSearch *search, ItemPointer tid);

/* Returns how many batches vdb_search_next() has gone past the end of. */
extern uint64 vdb_search_count_batches(const VdbSearch *search);

/* Removes the search's temporary files. */
extern void vdb_search_end(VdbSearch *search);

#endif
