/*
 * coverage.h
 *    Deciding, from the rows that a search has found, whether it has scanned enough inverted lists.
 */
#ifndef VDB_COVERAGE_H
#define VDB_COVERAGE_H

#include "engine/finder.h"

/* The distance, in the operator's terms, up to which rows are in the rule's sample for a small k.
 */
extern double vdb_coverage_get_sample_limit(const VdbFinder *finder);

/*
 * Call when no probe has more to give, and the pool has been refined. If too many neighbours are
 * likely to be missing, raises the probes' minimum list counts and returns true.
 */
extern bool vdb_coverage_widen_probes(VdbFinder *finder);

#endif
