/*
 * flush.c
 *    Read the log from the checkpoint, write its run, and advance the checkpoint.
 *
 * The rows and codes stay where they are, so writing the run means writing its directory. One WAL
 * record then lists the run, moves the checkpoint and starts the next log. A crash before that
 * leaves the log as it was, so each entry reaches a run exactly once.
 */
#include "postgres.h"

#include "base/clock.h"
#include "base/waitpoint.h"
#include "engine/build.h"
#include "index/flush.h"
#include "storage/locks.h"

#define IDLE_SECONDS 1

/* A log too small to be given lists is no quicker to search as a run, so it can wait longer. */
#define SMALL_IDLE_SECONDS 10

#define AGE_SECONDS 60

TimestampTz
vdb_idle_from(const VdbManifest *manifest)
{
    return vdb_after(manifest->last_insert, IDLE_SECONDS);
}

TimestampTz
vdb_flush_due(const VdbManifest *manifest, VdbFlushReason *reason)
{
    TimestampTz old = vdb_after(manifest->log.created, AGE_SECONDS);
    TimestampTz idle = manifest->log.coded >= VDB_MIN_INDEXED_ROWS
                           ? vdb_idle_from(manifest)
                           : vdb_after(manifest->last_insert, SMALL_IDLE_SECONDS);

    if (manifest->sealed > manifest->checkpoint + 1)
    {
        *reason = VDB_FLUSH_MANUAL;
        return DT_NOBEGIN;
    }
    *reason = idle <= old ? VDB_FLUSH_IDLE : VDB_FLUSH_AGE;
    return manifest->log.rows > 0 ? Min(idle, old) : VDB_NEVER;
}

/* Rows may still arrive meanwhile, but only in the extents that the log has already. */
static VdbRun
write_run(const VdbView *view)
{
    VdbRun run = view->manifest.log;
    VdbDirectory directory = {0};
    VdbWriter writer;

    vdb_directory_add_run(&directory, view, &run);
    vdb_writer_begin(&writer, view->reader.index, run.id, VDB_PAGE_CODES);
    vdb_directory_write(&directory, &writer, &run);
    vdb_writer_finish(&writer);
    run.code_extents += writer.extents;
    pfree(directory.extents);
    return run;
}

static void
advance_checkpoint(Relation index, const VdbRun *written, VdbFlushReason reason)
{
    VdbEdit edit;
    VdbManifest *manifest = vdb_edit_begin(&edit, index);
    VdbRun run = manifest->log;

    run.directory = written->directory;
    run.code_extents = written->code_extents;
    vdb_manifest_add(manifest, &run);
    manifest->checkpoint += run.rows;
    manifest->totals.flushes[reason]++;
    manifest->totals.flushed_bytes += vdb_run_bytes(&run);
    manifest->log = (VdbRun){.id = ++manifest->epoch, .format = VDB_FORMAT_VERSION};
    manifest->tails = (VdbLogTails){0};
    vdb_edit_end(&edit);
}

bool
vdb_flush_log(Relation index, uint64 position, VdbFlushReason reason)
{
    VdbView view;

    vdb_lock(index, VDB_LOCK_LOG, ExclusiveLock);
    vdb_view_read(&view, index);

    bool needed = position > view.manifest.checkpoint;
    bool room = view.manifest.run_count < VDB_MAX_RUNS;

    if (needed && room)
    {
        VdbRun run = write_run(&view);

        vdb_wait_point(VDB_WAIT_RUN_WRITTEN);
        advance_checkpoint(index, &run, reason);
    }
    vdb_unlock(index, VDB_LOCK_LOG, ExclusiveLock);
    return !needed || room;
}
