/*
 * shard_plan.h
 *    Fitting a kind of FAISS index to a run's rows and to the build's memory.
 */
#ifndef VDB_SHARD_PLAN_H
#define VDB_SHARD_PLAN_H

#include "engine/shards.h"
#include "engine/survey.h"

typedef struct VdbShardPlan
{
    VdbFrame frame; /* each shard has at most its factory's lists */
    float evenness; /* how far a squared length may be from the norm's, in an even frame */
    int participants;
    uint32 shards;
    size_t memory;    /* for each participant */
    uint32 trainable; /* points that fit in it */
} VdbShardPlan;

/* How many rows one FAISS index can have, if it is built in this much memory. */
extern uint64 vdb_shard_capacity(const VdbFactory *factory, int dim, size_t memory);

/* About how much building one takes. */
extern size_t vdb_shard_memory(const VdbFactory *factory, int dim, uint32 rows, uint32 training);

/* The trials must have their norm and origin. */
extern VdbShardPlan vdb_shard_plan(const VdbFactory *factory, const VdbTrials *trials,
                                   const VdbSurvey *survey, uint64 rows, int workers,
                                   size_t memory);

/* The factory for a shard of this many rows, and how many of them to train it on. */
extern VdbFactory vdb_shard_factory(const VdbShardPlan *plan, uint32 rows, uint32 *training);

#endif
