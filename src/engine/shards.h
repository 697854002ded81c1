/*
 * shards.h
 *    How a run keeps FAISS indexes.
 *
 * FAISS builds an index in one process's memory, so a run deals its rows at random into shards
 * that fit there. The items:
 *
 *     for each shard:  blocks of flat codes that lead to its strays, and its file, a page at a time
 *     the root:        VdbShardRoot, a VdbList whose centroid is the origin, a VdbShard for each
 *
 * A file is FAISS's serialised index, and then the address of the row that each label stands for.
 * Strays are the few rows that lie too far out for the frame, and that FAISS never sees.
 */
#ifndef VDB_SHARDS_H
#define VDB_SHARDS_H

#include "port/pg_crc32c.h"

#include "engine/lists.h"
#include "faiss/index.h"
#include "storage/manifest.h"
#include "storage/stream.h"

/* What FAISS is given for a point of code space: (point - origin) / radius, padded with zeros. */
typedef struct VdbFrame
{
    VdbFactory factory;
    uint16 dim;

    /* FAISS's. Where it lacks the index's own this is L2, and the tuning makes up for that. */
    uint8 metric;

    /* Whether all points are equally long, which makes every metric but L1 order as L2 does. */
    uint8 even;
    float radius; /* which few points have a coordinate beyond */
} VdbFrame;

typedef struct VdbShardRoot
{
    uint8 name[16]; /* random, since run ids repeat after a restore */
    VdbFrame frame;

    /* For queries like the rows, and for strangers (shard_tune.h). */
    VdbTuning width;
    VdbTuning depth;
    VdbTuning strange_width;
    VdbTuning strange_depth;

    float spread;  /* the typical squared distance of a point from the mean */
    float homely;  /* the remoteness up to which a query is like the rows */
    float strange; /* that of strangers */
} VdbShardRoot;

/* Strangers are dear to tune for, so their tunings go no further than this. */
#define VDB_STRANGE_K 10
#define VDB_STRANGE_MISSES 0.02

typedef struct VdbShard
{
    VdbAddress file;
    uint64 bytes;
    VdbAddress stray_codes;
    uint32 strays;
    uint32 rows; /* in the file */
    uint32 lists;
    pg_crc32c checksum; /* of the file */
} VdbShard;

static_assert(sizeof(VdbShardRoot) == 632 && sizeof(VdbShard) == 40, "on-disk layout changed");

/* A private copy of a run's root. */
typedef struct VdbShards
{
    const VdbView *view;
    const VdbRun *run;
    VdbShardRoot root;
    float *origin;
    VdbShard *each;
} VdbShards;

extern void vdb_shards_read(VdbShards *shards, const VdbView *view, const VdbRun *run);

/* Passes a shard's file from the index's pages to a sink, and then checks its sum. */
extern void vdb_shard_copy_file(const VdbShards *shards, int number, VdbSink sink, void *state);

/* Whether the open file `descriptor` starts with the bytes that the shard's first page holds. */
extern bool vdb_shard_matches_header(const VdbShards *shards, int number, int descriptor);

/* Writes a file to a run's pages, and describes it in the shard. */
extern void vdb_shard_write_file(VdbShard *shard, VdbWriter *writer, const VdbFaissIndex *index,
                                 const VdbAddress *addresses);

/* Fills frame->dim coordinates of `to`. Returns the greatest of them, in radii. */
extern float vdb_frame_map(const VdbFrame *frame, const float *origin, const float *point,
                           float *to, int dim);

/* Rounding to bytes cuts off coordinates at the radius, which beyond this loses too much. */
#define VDB_FRAME_MARGIN 1.5F

/*
 * How far off a query's nearest row is, by FAISS's distance, beside a typical row. `gap` is the
 * query's squared distance from the mean.
 */
static inline float
vdb_shards_remoteness(const VdbShardRoot *root, float closest, float gap)
{
    if (root->frame.metric == VDB_METRIC_IP)
        return closest;
    return (root->frame.metric == VDB_METRIC_L1 ? closest * closest : closest) /
           (1 + gap / Max(root->spread, 1e-30F));
}

/* Rather than ask FAISS for more than this, a search reads all the rows. */
static inline int
vdb_shard_max_depth(const VdbShard *shard)
{
    return (int) Min(Max(shard->rows / 4, 1), VDB_FAISS_MAX_EFFORT);
}

/* 1 if the kind of index has no width. */
static inline int
vdb_shard_max_width(const VdbFrame *frame, const VdbShard *shard)
{
    if (vdb_factory_is_graph(&frame->factory))
        return vdb_shard_max_depth(shard);
    return (int) Min(Max(shard->lists, 1), VDB_FAISS_MAX_EFFORT);
}

#endif
