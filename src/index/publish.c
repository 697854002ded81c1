/*
 * publish.c
 *    One WAL record adds a run to the manifest, removes the runs that it replaces and ends its
 * task.
 *
 * Until then nothing leads to the new run's pages, so a crash leaves only work for the sweep.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "index/publish.h"
#include "storage/locks.h"

static void
finish_task(VdbManifest *manifest, const VdbPublication *publication, VdbRun *run)
{
    VdbTask *task = vdb_manifest_task(manifest, publication->task);
    uint64 dead = 0;
    uint32 kept = 0;

    for (uint32 i = 0; i < manifest->run_count; i++)
        if (manifest->runs[i].task == task->id)
            dead += manifest->runs[i].dead;
        else
            manifest->runs[kept++] = manifest->runs[i];
    manifest->run_count = kept;

    /* The inputs' counts include rows that died during the merge. */
    if (dead > publication->dropped + run->dead)
        run->dead = dead - publication->dropped;

    manifest->totals.discarded += publication->dropped;
    task->state = VDB_TASK_DONE;
    task->updated = run->created;
    task->bytes = vdb_extent_bytes((uint64) run->code_extents + publication->copied);
    task->error[0] = '\0';
}

bool
vdb_publish(Relation index, const VdbPublication *publication)
{
    VdbRun run = *publication->run;
    VdbEdit edit;

    run.created = GetCurrentTimestamp();
    vdb_lock(index, VDB_LOCK_SWEEP, ShareLock);

    VdbManifest *manifest = vdb_edit_begin(&edit, index);
    bool current = publication->copied == 0 || manifest->vacuums == publication->vacuums;

    if (current)
    {
        if (publication->task != 0)
            finish_task(manifest, publication, &run);
        else
            manifest->totals.built = run.rows;
        if (run.rows > 0)
            vdb_manifest_add(manifest, &run);
        manifest->merges++;
        manifest->epoch++;
    }
    vdb_edit_end(&edit);
    vdb_unlock(index, VDB_LOCK_SWEEP, ShareLock);
    return current;
}
