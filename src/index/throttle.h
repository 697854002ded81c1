/*
 * throttle.h
 *    Cost-based delay for merges, with VACUUM's settings.
 */
#ifndef VDB_THROTTLE_H
#define VDB_THROTTLE_H

#include "utils/rel.h"

/* In milliseconds: autovacuum's cost delay in a vdb worker, and otherwise vacuum_cost_delay. */
extern double vdb_throttle_get_delay(void);

/* Makes vdb_check_interrupts sleep for the pages that `task` uses, until vdb_throttle_end. */
extern void vdb_throttle_begin(Relation index, uint64 task);

/* Does nothing unless vdb_throttle_begin was called. */
extern void vdb_throttle_end(void);

#endif
