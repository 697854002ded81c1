/*
 * merge.h
 *    Replacing several runs with one.
 */
#ifndef VDB_MERGE_H
#define VDB_MERGE_H

#include "storage/manifest.h"

/* Carries out a task that the caller has started. Blocks no read, write, flush or VACUUM. */
extern void vdb_merge(Relation index, const VdbTask *task, int workers);

#endif
