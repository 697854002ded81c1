/*
 * store.h
 *    Writing a run's lists, in the layout of lists.h.
 */
#ifndef VDB_STORE_H
#define VDB_STORE_H

#include "engine/model.h"
#include "engine/sorter.h"
#include "storage/directory.h"

/* Sets the run's root, coded, lists and norm. */
extern void vdb_store_lists(const VdbModel *model, VdbSorter *codes, VdbWriter *writer,
                            VdbRun *run);

#endif
