/*
 * shard_probe.h
 *    Asking a run's FAISS indexes for candidates.
 */
#ifndef VDB_SHARD_PROBE_H
#define VDB_SHARD_PROBE_H

#include "engine/probe.h"

typedef struct VdbShardProbe VdbShardProbe;

extern VdbShardProbe *vdb_shard_probe_begin(VdbProbing *probing, const VdbView *view,
                                            const VdbRun *run, VdbWork *work);

/* As vdb_probe_step. */
extern VdbStep vdb_shard_probe_step(VdbShardProbe *probe, double k, double kth);

#endif
