/*
 * index.h
 *    One FAISS index: building it, storing it, mapping it and searching it.
 *
 * Every coordinate given to FAISS must be finite and at most VDB_FAISS_MAX_COORDINATE. NaN hangs a
 * graph search, and a distance that overflows crashes inverted lists.
 */
#ifndef VDB_FAISS_INDEX_H
#define VDB_FAISS_INDEX_H

#include "faiss/factory.h"
#include "kernel/distance.h"

#define VDB_FAISS_MAX_COORDINATE 1e4F

/* A graph search takes time by the square of its width, and cannot be interrupted. */
#define VDB_FAISS_MAX_EFFORT 8192

/* Enough for any product quantiser. */
#define VDB_FAISS_MIN_TRAINING 256

typedef struct VdbFaissIndex VdbFaissIndex;

/* Whether FAISS has this kind of index for L1 or the inner product. All have L2. */
extern bool vdb_faiss_has_metric(const VdbFactory *factory, VdbMetric metric);

/* It is freed with the current memory context. `memory` is about what it will take. */
extern VdbFaissIndex *vdb_faiss_create(const VdbFactory *factory, int dim, VdbMetric metric,
                                       size_t memory);

/*
 * Likewise. Returns NULL if the file cannot be read. A corrupted size also makes an allocation
 * fail, so that raises an error only if the caller has just `verified` the file's checksum.
 */
extern VdbFaissIndex *vdb_faiss_map(const VdbFactory *factory, const char *path, size_t size,
                                    bool verified);

/* After an error in either, the index is fit only to be freed. Labels count up from 0. */
extern void vdb_faiss_train(VdbFaissIndex *index, const float *points, int count);
extern void vdb_faiss_add(VdbFaissIndex *index, const float *points, int count);

/* `sink` may raise errors. */
typedef void (*VdbSink)(void *state, const char *data, size_t size);
extern void vdb_faiss_write(const VdbFaissIndex *index, VdbSink sink, void *state);

typedef struct VdbFaissEffort
{
    int width; /* of a graph search, or the lists to scan */
    int depth; /* how many labels to return */
} VdbFaissEffort;

/* Whether searches of this kind of index can be given a bitmap. */
static inline bool
vdb_faiss_takes_bitmap(const VdbFactory *factory)
{
    return factory->lists != 0 || factory->links > 0;
}

/*
 * Fills in labels by rising distance, and returns how many: fewer than the depth if the search met
 * no more. `wanted` is NULL, or has a bit for each label. Returns -1 if the index is mapped and its
 * file turns out to be unreadable or corrupted.
 */
extern int vdb_faiss_search(const VdbFaissIndex *index, const float *query, VdbFaissEffort effort,
                            const uint8 *wanted, int64 *labels, float *distances);

#endif
