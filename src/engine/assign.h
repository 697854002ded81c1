/*
 * assign.h
 *    Phase 6 of a build: see model.h.
 */
#ifndef VDB_ASSIGN_H
#define VDB_ASSIGN_H

#include "engine/model.h"
#include "engine/sorter.h"

/* `progress` is the progress parameter that counts rows, or -1. */
extern void vdb_assign_rows(const VdbModel *model, VdbSorter *sorter, int progress);

#endif
