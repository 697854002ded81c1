/*
 * tuning.h
 *    How far a search of a run must go for the recall that the user asks for.
 *
 * When a run is built, some of its rows serve as queries. For each of their true neighbours we
 * note how far a search must go to meet it, and keep the quantiles.
 */
#ifndef VDB_TUNING_H
#define VDB_TUNING_H

#define VDB_TUNED_KS 3      /* for k of 1, 10 and 100 */
#define VDB_TUNED_MAX_K 100 /* the last of them */
#define VDB_TUNED_LEVELS 12 /* for missing 1/2, 1/4, ... of the neighbours */

static const int vdb_tuned_ks[VDB_TUNED_KS] = {1, 10, VDB_TUNED_MAX_K};

/* For one measure of how far a search goes. */
typedef struct VdbTuning
{
    float quantiles[VDB_TUNED_KS][VDB_TUNED_LEVELS];
} VdbTuning;

/* What each neighbour of each query needs, by k. */
typedef struct VdbNeeds
{
    float *values[VDB_TUNED_KS];
    int count[VDB_TUNED_KS];
} VdbNeeds;

extern void vdb_needs_init(VdbNeeds *needs, int queries);

static inline void
vdb_needs_add(VdbNeeds *needs, int tuned_k, double need)
{
    needs->values[tuned_k][needs->count[tuned_k]++] = (float) need;
}

/* Reorders the values, of which there may be none. */
extern float vdb_quantile(float *values, int count, double share);

extern void vdb_tuning_fit(VdbTuning *tuning, VdbNeeds *needs);

/* What it takes to miss only this share of the k nearest. May be infinite. */
extern double vdb_tuning_get(const VdbTuning *tuning, double k, double misses);

/* How many standard errors below its estimate a row's bound must be. */
extern float vdb_tuning_sigmas(double recall);

#endif
