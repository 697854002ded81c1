/*
 * plan.h
 *    VdbSearch, from path to executor.
 */
#ifndef VDB_PLAN_H
#define VDB_PLAN_H

#include "nodes/extensible.h"
#include "optimizer/paths.h"
#include "optimizer/planner.h"

#include "delegator/distance.h"
#include "delegator/shape.h"

#define VDB_SEARCH_NAME "VdbSearch"
#define VDB_SEGMENT_NAME "VdbSegment"

/* Tests of a filter column, beside B-tree strategies. */
enum
{
    VDB_TEST_IN = -1,
    VDB_TEST_NULL = -2,
    VDB_TEST_NOT_NULL = -3
};

/* What a search can use of its table's filter. */
typedef struct VdbFilter
{
    List *tests;     /* integers: for each, the index's column and the test */
    List *values;    /* for each, the expression that it compares with, or NULL */
    List *radius;    /* as from vdb_match_radius */
    Path *bitmap;    /* a BitmapHeapPath over other indexes */
    bool repeatable; /* whether there is more to test than the columns, and twice does no harm */
} VdbFilter;

typedef struct VdbSearchPath
{
    CustomPath custom;
    IndexOptInfo *index; /* over partitions, the parent's if any is remote, else that of one */
    VdbDistance distance;
    VdbFilter filter;
    VdbSearchMode mode;
    bool exact; /* when it was costed */
    bool has_unindexed_partitions;
} VdbSearchPath;

/* Positions in a plan's custom_exprs, any of which may be NULL. A VdbSegment has the first two. */
enum
{
    VDB_EXPR_VECTOR,
    VDB_EXPR_TESTS, /* a list */
    VDB_EXPR_QUERY,
    VDB_EXPR_KEY,    /* the sort key */
    VDB_EXPR_RADIUS, /* a list */
    VDB_EXPR_COUNT,
    VDB_EXPR_OFFSET,
    VDB_EXPRS
};

/* Its custom_private has a list of these values, the filter's tests, and a list of estimates. */
enum
{
    VDB_PRIVATE_INDEX,
    VDB_PRIVATE_OPERATOR,
    VDB_PRIVATE_TYPE,
    VDB_PRIVATE_FOREIGN, /* whether the operator is pgvector's */
    VDB_PRIVATE_SEALED,
    VDB_PRIVATE_MODE,
    VDB_PRIVATE_TIES,
    VDB_PRIVATE_DESCENDING,
    VDB_PRIVATE_NULLS_FIRST,
    VDB_PRIVATE_EXACT,
    VDB_PRIVATE_VALUES
};

enum
{
    VDB_ESTIMATE_SELECTIVITY,
    VDB_ESTIMATE_BITMAP, /* its rows */
    VDB_ESTIMATE_TEST,   /* nanoseconds to test a row */
    VDB_ESTIMATE_SCAN,   /* and to test them all */
    VDB_ESTIMATES
};

static inline void *
vdb_plan_expression(const PlanState *node, int position)
{
    return list_nth(((const CustomScan *) node->plan)->custom_exprs, position);
}

static inline Oid
vdb_plan_value(const PlanState *node, int position)
{
    return list_nth_oid(linitial(((const CustomScan *) node->plan)->custom_private), position);
}

static inline const List *
vdb_plan_tests(const PlanState *node)
{
    return lsecond(((const CustomScan *) node->plan)->custom_private);
}

static inline double
vdb_plan_estimate(const PlanState *node, int position)
{
    const List *estimates = lthird(((const CustomScan *) node->plan)->custom_private);

    return DatumGetFloat8(list_nth_node(Const, estimates, position)->constvalue);
}

/* Of finding the first batch. */
typedef struct VdbSearchCost
{
    Cost fixed;   /* for each process of a parallel search */
    Cost divided; /* among them */
} VdbSearchCost;

extern const CustomScanMethods vdb_search_scan_methods;
extern const CustomScanMethods vdb_segment_scan_methods;

/* path.c */

/* NULL unless the path is a VdbSearch. */
extern const VdbSearchPath *vdb_search_path(const Path *path);

/* It has no filter or cost yet. */
extern VdbSearchPath *vdb_new_search_path(PlannerInfo *root, RelOptInfo *rel, IndexOptInfo *index,
                                          const VdbDistance *distance, VdbSearchMode mode);

/* A VdbSegment that searches as a partition's VdbSearch would. */
extern Path *vdb_segment_path(const VdbSearchPath *search);

/* Makes it a partial path, if workers would repay their start. `pages` are those of its indexes. */
extern void vdb_add_parallel_path(PlannerInfo *root, VdbSearchPath *search, VdbSearchCost cost,
                                  double pages);

extern void vdb_add_search_paths(PlannerInfo *root, RelOptInfo *rel, RangeTblEntry *table);

/* plan.c */
extern Plan *vdb_make_search_plan(PlannerInfo *root, RelOptInfo *rel, CustomPath *custom,
                                  List *targets, List *clauses, List *children);
extern Plan *vdb_make_segment_plan(PlannerInfo *root, RelOptInfo *rel, CustomPath *custom,
                                   List *targets, List *clauses, List *children);

/* filter.c */
extern void vdb_plan_filter(PlannerInfo *root, IndexOptInfo *index, const VdbDistance *order,
                            VdbFilter *filter);

/* lateral.c */
extern void vdb_share_lateral_searches(PlannerInfo *root, RelOptInfo *rel, RangeTblEntry *subquery);

/* split.c */
extern void vdb_add_split_paths(PlannerInfo *root, RelOptInfo *rel);
extern void vdb_remove_unordered_appends(RelOptInfo *rel);
extern void vdb_reveal_partitions(PlannerInfo *root);

/* cost.c */
extern void vdb_hedge_row_estimate(PlannerInfo *root, RelOptInfo *rel);

/* For a table that holds this share of the rows that the search is for. A parallel search is exact.
 */
extern VdbSearchCost vdb_search_cost(PlannerInfo *root, const VdbSearchPath *search, double share,
                                     bool is_parallel);

/* Of yielding every row after that. */
extern Cost vdb_search_rest_cost(PlannerInfo *root, const VdbSearchPath *search);

/* Of giving a row that comes from no index its place. */
extern Cost vdb_ranking_cost(PlannerInfo *root);

/* Returns what a Sort of `input` that keeps `row_limit` rows adds before its first row. */
extern Cost vdb_estimate_sort_cost(PlannerInfo *root, Path *input, double row_limit);

/* Whether the query without its OFFSET would sort a scan of the table rather than use `search`. */
extern bool vdb_first_page_is_sorted(PlannerInfo *root, const Path *search);

extern void vdb_set_search_cost(PlannerInfo *root, VdbSearchPath *search, Cost first, Cost rest);

/* rewrite.c */

/* Whether `path` takes its order from a serial search for the nearest rows, which returns pages. */
extern bool vdb_is_paged(const Path *path);

extern void vdb_rewrite_upper_paths(PlannerInfo *root, UpperRelationKind stage, RelOptInfo *rel);

extern void vdb_planner_install(void);

#endif
