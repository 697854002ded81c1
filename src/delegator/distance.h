/*
 * distance.h
 *    Recognising an index's distance in the many ways in which queries spell it.
 */
#ifndef VDB_DELEGATOR_DISTANCE_H
#define VDB_DELEGATOR_DISTANCE_H

#include "nodes/pathnodes.h"

#include "kernel/distance.h"

/* An expression that rises or falls with the distance between a row's vector and a query. */
typedef struct VdbDistance
{
    Expr *expression;
    Expr *vector;
    Expr *query;
    VdbMetric metric;
    Oid operator; /* the class's, however the query spells it */

    /* Where it is linear, it is scale * distance + shift. Otherwise only scale's sign counts. */
    double scale;
    double shift;
    bool linear;
    bool coarse; /* whether it rounds so much that many distances tie */
} VdbDistance;

/* Whether it is the distance of the index's operator class, whatever its vector. */
extern bool vdb_parse_distance(Expr *expression, const IndexOptInfo *index, VdbDistance *distance);

/* Whether the query's first path key wants the nearest rows first, by the index's own distance. */
extern bool vdb_match_order(const PlannerInfo *root, IndexOptInfo *index, VdbDistance *distance);

/*
 * Whether the clause holds only up to some distance. If so, `radius` is set to the three
 * expressions from which that is (first - third) / second.
 */
extern bool vdb_match_radius(Expr *clause, IndexOptInfo *index, VdbDistance *distance,
                             List **radius);

extern Const *vdb_float8_const(double value);

#endif
