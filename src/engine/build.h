/*
 * build.h
 *    Building a run over extents of rows.
 */
#ifndef VDB_BUILD_H
#define VDB_BUILD_H

#include "faiss/factory.h"
#include "storage/directory.h"

/* A run with fewer live vectors than this stays flat. */
#define VDB_MIN_INDEXED_ROWS 1024

/* As pg_stat_progress_create_index numbers them; 1 is PostgreSQL's "initializing". */
typedef enum VdbBuildPhase
{
    VDB_PHASE_SCAN = 2,
    VDB_PHASE_TRAIN,
    VDB_PHASE_ASSIGN,
    VDB_PHASE_WRITE,
} VdbBuildPhase;

typedef struct VdbBuildOptions
{
    const VdbFactory *factory; /* NULL for vdb's own lists */
    int workers;
    bool flat;     /* however many rows there are */
    bool progress; /* whether this is CREATE INDEX, with rows to count in its progress */

    /* Called as each phase after the scan begins. */
    void (*on_phase)(Relation index, const void *caller, VdbBuildPhase phase);
    const void *caller;
} VdbBuildOptions;

/*
 * Writes codes and a directory, within maintenance_work_mem, for a run that the caller has begun
 * and will publish. Fills in everything but its id, rows and dead. `vectors` is about how many
 * live rows with vectors the extents hold.
 */
extern void vdb_build_run(Relation index, const VdbDirectory *directory, uint64 vectors,
                          const VdbBuildOptions *options, VdbRun *run);

extern size_t vdb_build_memory(void);

/*
 * The two engines, for vdb_build_run. They take only the extents that have vectors, and set
 * `origin` to about the mean of their points.
 */
extern void vdb_build_lists(const VdbView *view, const VdbDirectory *rows, uint64 vectors,
                            const VdbBuildOptions *options, VdbWriter *writer, VdbRun *run,
                            float *origin);
extern void vdb_build_shards(const VdbView *view, const VdbDirectory *rows, uint64 vectors,
                             const VdbBuildOptions *options, VdbWriter *writer, VdbRun *run,
                             float *origin);

#endif
