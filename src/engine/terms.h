/*
 * terms.h
 *    An inverted index of a run's sparse vectors: for each position, the rows that have it.
 *
 * Rows are numbered within windows, each small enough for its sums to stay in the CPU's cache, and
 * for a build to hold in memory. The items:
 *
 *     for each window and term:  a VdbTerm, and then its hits, padded to a whole line
 *     among those:               a tree from (window, term) to them, and one from (window, row)
 *     the root:                  VdbTermsRoot
 */
#ifndef VDB_TERMS_H
#define VDB_TERMS_H

#include "engine/build.h"
#include "engine/probe.h"
#include "engine/row.h"

#define VDB_WINDOW_ROWS 65536

typedef struct VdbHit
{
    uint16 row;
    int16 steps;
} VdbHit;

/* The largest element is INT16_MAX steps. Under cosine the elements are those of unit vectors. */
typedef struct VdbTerm
{
    int32 index;
    uint32 hits;
    double step;
} VdbTerm;

#define VDB_LINE_SIZE 64

typedef struct VdbTermsRoot
{
    VdbAddress terms;
    VdbAddress rows;
    uint32 windows;
    uint32 widest; /* in rows */
} VdbTermsRoot;

static_assert(sizeof(VdbHit) == 4 && sizeof(VdbTerm) == 16 && sizeof(VdbTermsRoot) == 24,
              "on-disk layout changed");

static inline uint64
vdb_window_key(uint32 window, uint32 number)
{
    return (uint64) window << 32 | number;
}

/* Under L2 and L1, a term that a row lacks counts as much as one that it has. */
static inline bool
vdb_has_terms(const VdbView *view)
{
    return view->type == VDB_SPARSEVEC &&
           (view->metric == VDB_METRIC_IP || view->metric == VDB_METRIC_COSINE);
}

/* term_build.c. Sets the run's root, lists and coded. */
extern void vdb_build_terms(const VdbView *view, const VdbDirectory *rows, VdbWriter *writer,
                            VdbRun *run);

/* term_probe.c */

extern VdbTermsRoot vdb_terms_read(const VdbView *view, const VdbRun *run);

typedef struct VdbTermProbe VdbTermProbe;

extern VdbTermProbe *vdb_term_probe_begin(VdbProbing *probing, const VdbQuery *query,
                                          const VdbView *view, const VdbRun *run, VdbWork *work);

/* As vdb_probe_step, but `kth` is the operator's distance. */
extern VdbStep vdb_term_probe_step(VdbTermProbe *probe, double k, double kth);

#endif
