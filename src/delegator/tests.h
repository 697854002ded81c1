/*
 * tests.h
 *    From a plan's tests of filter columns to the keys that they allow.
 */
#ifndef VDB_TESTS_H
#define VDB_TESTS_H

#include "nodes/execnodes.h"

#include "engine/search.h"

/* `tests` and `values` are as in VdbFilter. Sets the source's, with one for each tested column. */
extern void vdb_tests_evaluate(VdbSource *source, const List *tests, const List *values,
                               ExprContext *context);

#endif
