/*
 * mapping.h
 *    Searching this backend's mappings of the cache's files.
 *
 * A file that is missing, unreadable or corrupted is written again, and the call is repeated.
 */
#ifndef VDB_MAPPING_H
#define VDB_MAPPING_H

#include "engine/shards.h"

/* The arguments of vdb_faiss_search. Each output array has room for effort.depth elements. */
typedef struct VdbShardQuery
{
    const float *vector;
    VdbFaissEffort effort;
    const uint8 *label_bitmap;
    int64 *labels;
    float *distances;
    VdbAddress *addresses; /* of the row that each of `labels` stands for */
} VdbShardQuery;

/* Returns the number of results, or -1 with a warning if the shard cannot be cached. */
extern int vdb_mapping_search(const VdbShards *shards, int number, const VdbShardQuery *query);

/* Verifies and maps a shard's file. Returns false with a warning if it cannot be cached. */
extern bool vdb_mapping_load(const VdbShards *shards, int number);

/* A removed file keeps its disk space while it is mapped. Searches call this now and then. */
extern void vdb_mappings_tidy(void);

#endif
