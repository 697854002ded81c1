/*
 * train.h
 *    Phases 1 to 4 of a build: see model.h.
 */
#ifndef VDB_TRAIN_H
#define VDB_TRAIN_H

#include "engine/model.h"

extern void vdb_train_tops(const VdbModel *model);
extern void vdb_train_sample(const VdbModel *model);
extern void vdb_train_share_leaves(const VdbModel *model);
extern void vdb_train_leaves(const VdbModel *model);

#endif
