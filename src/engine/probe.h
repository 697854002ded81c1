/*
 * probe.h
 *    Scanning the codes of one run, most promising lists first.
 */
#ifndef VDB_PROBE_H
#define VDB_PROBE_H

#include "engine/heap.h"
#include "engine/pool.h"
#include "engine/visited.h"
#include "storage/manifest.h"

/* What searches have done, for EXPLAIN. */
typedef struct VdbWork
{
    uint64 runs;
    uint64 lists;
    uint64 codes;
    uint64 faiss_searches;
    uint64 ef_search; /* the greatest */
    uint64 postings;  /* rows that filter columns led to */
    uint64 listed;    /* rows that other indexes did */
    uint64 table_scans;
    uint64 refines;  /* distances from the index's 16-bit vectors */
    uint64 rechecks; /* distances from the table's */
} VdbWork;

static inline void
vdb_work_add(VdbWork *sum, const VdbWork *work)
{
    sum->runs += work->runs;
    sum->lists += work->lists;
    sum->codes += work->codes;
    sum->faiss_searches += work->faiss_searches;
    sum->ef_search = Max(sum->ef_search, work->ef_search);
    sum->postings += work->postings;
    sum->listed += work->listed;
    sum->table_scans += work->table_scans;
    sum->refines += work->refines;
    sum->rechecks += work->rechecks;
}

/* What the probes of one search have in common. */
typedef struct VdbProbing
{
    const float *point; /* the query in code space */
    double length;      /* its length there */
    double recall;
    int probes; /* these two override the recall, unless they are 0 */
    int ef_search;
    VdbPool codes;
    VdbVisitedSet visited;
} VdbProbing;

/* In rising order of what is left to do. */
typedef enum VdbStep
{
    VDB_STEP_DONE,
    VDB_STEP_AGAIN,
    VDB_STEP_SCAN, /* the probe can do no more, and the search must read all of the run's rows */
} VdbStep;

typedef struct VdbProbe VdbProbe;

/* For a run of vdb's own lists. */
extern VdbProbe *vdb_probe_begin(VdbProbing *probing, const VdbView *view, const VdbRun *run,
                                 VdbWork *work);

/*
 * Adds some more of the run's codes to the pool, unless it has enough for the run's k nearest rows.
 * The search wants none beyond `kth`, in code space. While that is infinite, the run goes on until
 * it has given every code. `counts_rejected` says that k includes rows that were rejected.
 */
extern VdbStep vdb_probe_step(VdbProbe *probe, double k, double kth, bool counts_rejected);

extern int vdb_probe_get_scanned_count(const VdbProbe *probe);

/*
 * Makes the next steps go on to `factor` times as many lists as the probe has scanned. Returns
 * false, and does nothing, if the probe has not met the previous such request.
 */
extern bool vdb_probe_widen(VdbProbe *probe, double factor);

/* Adds lists of codes that have one centroid. Each has its address as its value, and its count. */
extern void vdb_probe_codes(VdbProbing *probing, const VdbView *view, const float *origin,
                            VdbEntry *lists, size_t count, VdbWork *work);

/* The same for one list of flat codes. */
extern void vdb_probe_flat(VdbProbing *probing, const VdbView *view, VdbAddress start, uint64 codes,
                           VdbWork *work);

#endif
