/*
 * build.c
 *    Choosing a run's engine.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "engine/build.h"
#include "engine/packer.h"
#include "engine/postings.h"
#include "engine/terms.h"
#include "faiss/kmeans.h"

/* A build of the widest vectors cannot do with less. */
#define MIN_MEMORY_KB (8 * 1024)

/* More only makes a sort miss the caches, and puts off its next look at whether it should stop. */
#define SORT_MEMORY ((size_t) 32 << 20)

size_t
vdb_build_memory(void)
{
    return (size_t) Max(maintenance_work_mem, MIN_MEMORY_KB) * 1024;
}

void
vdb_build_run(Relation index, const VdbDirectory *directory, uint64 vectors,
              const VdbBuildOptions *options, VdbRun *run)
{
    MemoryContext memory =
        AllocSetContextCreate(CurrentMemoryContext, "vdb build", ALLOCSET_DEFAULT_SIZES);
    MemoryContext outer = MemoryContextSwitchTo(memory);
    VdbDirectory rows = {0};
    VdbWriter writer;
    VdbView view;

    vdb_view_read_bulk(&view, index);
    for (uint32 i = 0; i < directory->count; i++)
        if (directory->extents[i].kind == VDB_PAGE_ROWS)
            vdb_directory_add(&rows, directory->extents[i]);

    vdb_writer_begin(&writer, index, run->id, VDB_PAGE_CODES);
    if (vectors < VDB_MIN_INDEXED_ROWS || options->flat)
        vdb_store_flat(&view, &rows, &writer, run);
    else
    {
        float *origin = palloc(view.dim * sizeof(float));

        if (view.dim > 0)
        {
            (options->factory ? vdb_build_shards : vdb_build_lists)(&view, &rows, vectors, options,
                                                                    &writer, run, origin);
            run->faiss = vdb_faiss_version();
        }
        else
        {
            options->on_phase(index, options->caller, VDB_PHASE_WRITE);
            run->coded = vectors;
        }
        if (vdb_has_terms(&view))
            vdb_build_terms(&view, &rows, &writer, run);
        run->postings = vdb_postings_write(&view, &rows, origin,
                                           Min(vdb_build_memory() / 2, SORT_MEMORY), &writer);
    }
    vdb_directory_write(directory, &writer, run);
    vdb_writer_finish(&writer);
    run->code_extents += writer.extents;
    run->format = VDB_FORMAT_VERSION;

    MemoryContextSwitchTo(outer);
    MemoryContextDelete(memory);
}
