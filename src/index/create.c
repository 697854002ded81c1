/*
 * create.c
 *    CREATE INDEX: copy the table's vectors into extents, and build one run over them.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "access/toast_internals.h"
#include "access/xact.h"
#include "catalog/index.h"
#include "commands/progress.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "optimizer/paths.h"
#include "storage/spin.h"
#include "utils/backend_progress.h"
#include "utils/guc.h"
#include "utils/snapmgr.h"

#include "base/export.h"
#include "base/team.h"
#include "engine/build.h"
#include "index/am.h"
#include "index/notice.h"
#include "index/options.h"
#include "index/publish.h"
#include "index/toast_reader.h"
#include "storage/locks.h"

typedef struct Tally
{
    double table_rows;
    uint64 rows;
    uint64 vectors;
    bool broken_hot_chain;
} Tally;

/* In shared memory, followed by the parallel scan. */
typedef struct SharedScan
{
    Oid table;
    Oid index;
    uint64 run;
    bool concurrent;
    slock_t mutex;
    Tally tally;
} SharedScan;

typedef struct Copier
{
    VdbEncoder encoder;
    VdbToastReader *toast_reader;
    VdbWriter rows;
    VdbWriter bare;
    Tally tally;
} Copier;

static ParallelTableScanDesc
parallel_scan(SharedScan *scan)
{
    return (ParallelTableScanDesc) ((char *) scan + MAXALIGN(sizeof(SharedScan)));
}

static void
copy_row(Relation index, ItemPointer tid, Datum *values, bool *nulls, bool alive, void *state)
{
    Copier *copier = state;

    if (!nulls[0])
        values[0] = vdb_toast_reader_fetch(copier->toast_reader, values[0]);

    VdbPageKind kind = vdb_encode_values(&copier->encoder, index, tid, values, nulls);

    vdb_writer_put(kind == VDB_PAGE_ROWS ? &copier->rows : &copier->bare, copier->encoder.row,
                   copier->encoder.size);
    copier->tally.rows++;
    copier->tally.vectors += kind == VDB_PAGE_ROWS;
}

/* An index expression's fetch of each value locks these, which is faster if they are held. */
static void
hold_toast(Relation table)
{
    Oid toast = table->rd_rel->reltoastrelid;

    if (!OidIsValid(toast))
        return;
    LockRelationOid(toast, AccessShareLock);
    LockRelationOid(toast_get_valid_index(toast, AccessShareLock), AccessShareLock);
}

static void
copy_rows(SharedScan *scan, Relation table, Relation index, IndexInfo *info, bool parallel)
{
    Copier copier = {.toast_reader = vdb_toast_reader_begin(table)};

    hold_toast(table);
    vdb_index_encoder(&copier.encoder, index);
    vdb_writer_begin(&copier.rows, index, scan->run, VDB_PAGE_ROWS);
    vdb_writer_begin(&copier.bare, index, scan->run, VDB_PAGE_BARE);

    double table_rows = table_index_build_scan(
        table, index, info, true, !IsParallelWorker(), copy_row, &copier,
        parallel ? table_beginscan_parallel(table, parallel_scan(scan)) : NULL);

    vdb_toast_reader_end(copier.toast_reader);
    vdb_writer_finish(&copier.rows);
    vdb_writer_finish(&copier.bare);

    SpinLockAcquire(&scan->mutex);
    scan->tally.table_rows += table_rows;
    scan->tally.rows += copier.tally.rows;
    scan->tally.vectors += copier.tally.vectors;
    scan->tally.broken_hot_chain |= info->ii_BrokenHotChain;
    SpinLockRelease(&scan->mutex);
}

extern PGDLLEXPORT void vdb_scan_worker(dsm_segment *segment, shm_toc *toc);

void
vdb_scan_worker(dsm_segment *segment, shm_toc *toc)
{
    SharedScan *scan = vdb_team_shared(toc);
    Relation table = table_open(scan->table, AccessShareLock);
    Relation index = index_open(scan->index, RowExclusiveLock);
    IndexInfo *info = BuildIndexInfo(index);

    info->ii_Concurrent = scan->concurrent;
    copy_rows(scan, table, index, info, true);
    index_close(index, RowExclusiveLock);
    table_close(table, AccessShareLock);
}

static Tally
copy_table(Relation table, Relation index, IndexInfo *info, uint64 run, int workers)
{
    bool concurrent = info->ii_Concurrent && workers > 0;
    Snapshot snapshot = concurrent ? RegisterSnapshot(GetTransactionSnapshot()) : SnapshotAny;
    VdbTeam team;

    vdb_team_begin(&team, "vdb_scan_worker", workers,
                   MAXALIGN(sizeof(SharedScan)) + table_parallelscan_estimate(table, snapshot));

    SharedScan *scan = team.shared;

    *scan = (SharedScan){.table = RelationGetRelid(table),
                         .index = RelationGetRelid(index),
                         .run = run,
                         .concurrent = info->ii_Concurrent};
    SpinLockInit(&scan->mutex);
    if (workers > 0)
        table_parallelscan_initialize(table, parallel_scan(scan), snapshot);
    vdb_team_launch(&team);
    copy_rows(scan, table, index, info, workers > 0);
    vdb_team_wait(&team);

    Tally tally = scan->tally;

    vdb_team_end(&team);
    if (concurrent)
        UnregisterSnapshot(snapshot);
    return tally;
}

/*
 * What PostgreSQL would give a B-tree, were the TOASTed vectors part of the table. It looks only
 * at the heap, so lower its threshold in proportion.
 */
static int
plan_workers(Relation table, Relation index)
{
    double heap = RelationGetNumberOfBlocks(table), toast = 0;

    if (IsInParallelMode() || !ActiveSnapshotSet())
        return 0;
    if (OidIsValid(table->rd_rel->reltoastrelid))
    {
        Relation toasted = table_open(table->rd_rel->reltoastrelid, AccessShareLock);

        toast = RelationGetNumberOfBlocks(toasted);
        table_close(toasted, AccessShareLock);
    }

    int level = NewGUCNestLevel();
    double threshold = min_parallel_table_scan_size * heap / Max(heap + toast, 1);

    set_config_option("min_parallel_table_scan_size",
                      psprintf("%.0f", Max(threshold, Min(min_parallel_table_scan_size, 1))),
                      PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);

    int workers = plan_create_index_workers(RelationGetRelid(table), RelationGetRelid(index));

    AtEOXact_GUC(true, level);
    return workers;
}

static void
report_phase(Relation index, const void *caller, VdbBuildPhase phase)
{
    pgstat_progress_update_param(PROGRESS_CREATEIDX_SUBPHASE, phase);
}

static void
create_manifest(Relation index, ForkNumber fork)
{
    vdb_manifest_create(index, fork, vdb_index_type(index), vdb_declared_dim(index),
                        vdb_index_metric(index), IndexRelationGetNumberOfKeyAttributes(index) - 1);
}

IndexBuildResult *
vdb_ambuild(Relation table, Relation index, IndexInfo *info)
{
    VdbBuildOptions options = {.factory = vdb_index_factory(index),
                               .workers = plan_workers(table, index),
                               .progress = true,
                               .on_phase = report_phase};
    IndexBuildResult *result = palloc(sizeof(IndexBuildResult));

    if (RelationGetNumberOfBlocks(index) != 0)
        elog(ERROR, "index \"%s\" already contains data", RelationGetRelationName(index));
    create_manifest(index, MAIN_FORKNUM);
    report_phase(index, NULL, VDB_PHASE_SCAN);

    VdbRun run = {.id = vdb_manifest_begin_run(index)};
    Tally tally = copy_table(table, index, info, run.id, options.workers);
    VdbDirectory directory = {0};
    VdbView view;

    vdb_view_read(&view, index);
    vdb_directory_add_written(&directory, &view, run.id);
    run.rows = tally.rows;
    pgstat_progress_update_param(PROGRESS_CREATEIDX_TUPLES_TOTAL, (int64) tally.vectors);
    vdb_build_run(index, &directory, tally.vectors, &options, &run);
    vdb_publish(index, &(VdbPublication){.run = &run});
    vdb_unlock(index, run.id, ExclusiveLock);
    vdb_notice_later(index, VDB_MESSAGE_CREATE, 0);

    info->ii_BrokenHotChain |= tally.broken_hot_chain;
    *result = (IndexBuildResult){tally.table_rows, (double) tally.rows};
    return result;
}

void
vdb_ambuildempty(Relation index)
{
    create_manifest(index, INIT_FORKNUM);
}
