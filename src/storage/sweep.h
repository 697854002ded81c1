/*
 * sweep.h
 *    The one way in which pages are freed.
 */
#ifndef VDB_SWEEP_H
#define VDB_SWEEP_H

#include "utils/rel.h"

/*
 * Retires the extents that no run uses and no merge is writing: those of merged runs, and those
 * that a failure or a crash left behind. The caller must not be in the middle of a merge. Does
 * nothing if somebody holds VDB_LOCK_SWEEP.
 */
extern void vdb_sweep(Relation index);

#endif
