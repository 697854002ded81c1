/*
 * shard_tune.h
 *    What a search of a run's shards needs in order to find the trials' neighbours.
 *
 * The first trials are rows. The rest are strangers: means of several rows, and blends that keep
 * the data's spread, which lie between its clusters and near no row. A real query is somewhere
 * between the two kinds, and its remoteness tells where.
 */
#ifndef VDB_SHARD_TUNE_H
#define VDB_SHARD_TUNE_H

#include "engine/shards.h"
#include "engine/trials.h"

/* Fills the trials up with strangers, and returns how many rows there are before them. */
extern int vdb_shards_add_strangers(const VdbTrials *trials, bool even);

/* One shard's part in the tuning. */
typedef struct VdbShardTrial
{
    const VdbFrame *frame;
    const float *origin;
    const VdbShard *shard;
    uint32 shards;
    const VdbFaissIndex *index;
    const VdbAddress *addresses;
    const VdbTrials *own; /* has the neighbours in this shard, with their addresses as values */
    int first_stranger;
} VdbShardTrial;

/* Searches for the shard's neighbours, and offers them to `all` with what they needed. */
extern void vdb_shard_try(const VdbShardTrial *shard, const VdbTrials *all);

/* Fills in the root's tunings, once every shard has been tried. */
extern void vdb_shards_tune(const VdbTrials *all, int first_stranger, VdbShardRoot *root);

#endif
