/*
 * list_build.c
 *    Sizing a run's lists, and leading the workers through the phases of model.h.
 */
#include "postgres.h"

#include <math.h>

#include "access/genam.h"
#include "commands/progress.h"

#include "base/export.h"
#include "base/team.h"
#include "base/waitpoint.h"
#include "engine/assign.h"
#include "engine/build.h"
#include "engine/store.h"
#include "engine/train.h"

#define ROWS_PER_LEAF 100
#define SAMPLES_PER_LEAF 32

/* Past about a million rows, leaves grow too, so that choosing them stays cheap. */
#define LEAVES_PER_ROOT_OF_ROWS 9

#define ROWS_PER_QUERY 32
#define MIN_QUERIES 96
#define MAX_QUERIES 512

/* A query for 100 rows costs about as much as ten for 10, and tells more. */
#define QUERIES_PER_DEEP 4

#define MB ((size_t) 1024 * 1024)

/* Shared memory up to this fits the smallest /dev/shm that servers are commonly given. */
#define SAFE_SHARED_MEMORY (32 * MB)

#define MIN_SORT_MEMORY (16 * MB)
#define SORT_OVERHEAD 64 /* bytes for each tuple */
#define SORT_RUNS 48

enum
{
    PHASE_SAMPLE,
    PHASE_LEAVES,
    PHASE_ASSIGN
};

static VdbModelHead
plan_model(const VdbView *view, uint32 extents, uint64 rows, int workers)
{
    size_t memory = vdb_build_memory();
    double shared = (double) Min(memory / 2, Max(memory / 8, SAFE_SHARED_MEMORY));
    double list = (double) (vdb_list_size(view->dim) + vdb_code_size(view->dim));
    double leaves =
        Min((double) rows / ROWS_PER_LEAF, LEAVES_PER_ROOT_OF_ROWS * sqrt((double) rows));
    double queries = Min(Max((double) rows / ROWS_PER_QUERY, MIN_QUERIES), MAX_QUERIES);
    VdbModel sizing = {.view = view};

    leaves = Min(leaves, 0.6 * shared / (list + 1.2 * SAMPLES_PER_LEAF * sizeof(VdbSampled)));
    queries = Min(queries, 0.25 * shared / (list + sizeof(VdbTrial)));

    /* The samples vary in size, so their arrays have room to spare. */
    double sampled = SAMPLES_PER_LEAF * leaves / (double) rows;
    VdbModelHead head = {
        .index = RelationGetRelid(view->reader.index),
        .dim = view->dim,
        .participants = workers + 1,
        .extents = extents,
        .rows = rows,
        .max_tops = (int) sqrt(leaves),
        .max_leaves = (int) leaves,
        .max_samples = (uint32) (1.2 * SAMPLES_PER_LEAF * leaves),
        .trials.capacity = (int) (1.25 * queries),
        .sampled = {0, sampled},
        .queried = {sampled, sampled + queries / (double) rows},
    };

    size_t used = vdb_model_lay_out(&sizing, &head);

    head.memory = Max((memory - Min(used, memory / 2)) / head.participants, MB);
    return head;
}

/*
 * More memory than one merge pass needs only makes a sort miss the caches, and puts off its next
 * look at whether it should stop.
 */
static size_t
sort_memory(const VdbModelHead *head)
{
    size_t codes = 2 * head->rows * (vdb_code_size(head->dim) + SORT_OVERHEAD);

    return Min(head->memory, Max(codes / SORT_RUNS, MIN_SORT_MEMORY));
}

/* Does this process's share of the current phase. A lone process gets its codes back, unsorted. */
static VdbSorter *
take_part(const VdbModel *model, bool alone, int progress)
{
    const VdbModelHead *head = model->head;

    if (head->phase != PHASE_ASSIGN)
    {
        if (head->phase == PHASE_SAMPLE)
            vdb_train_sample(model);
        else
            vdb_train_leaves(model);
        return NULL;
    }

    SortCoordinateData coordinate = {
        .isWorker = true, .nParticipants = -1, .sharedsort = model->sort};
    VdbSorter *sorter =
        vdb_sorter_begin(vdb_code_size(head->dim), sort_memory(head), alone ? NULL : &coordinate);

    vdb_assign_rows(model, sorter, progress);
    if (alone)
        return sorter;
    vdb_sorter_sort(sorter);
    vdb_sorter_end(sorter);
    return NULL;
}

extern PGDLLEXPORT void vdb_build_worker(dsm_segment *segment, shm_toc *toc);

void
vdb_build_worker(dsm_segment *segment, shm_toc *toc)
{
    VdbModelHead *head = vdb_team_shared(toc);
    Relation index = index_open(head->index, RowExclusiveLock);
    VdbView view;
    VdbModel model = {.view = &view};

    vdb_view_read_bulk(&view, index);
    vdb_model_lay_out(&model, head);
    tuplesort_attach_shared(model.sort, segment);
    take_part(&model, false, -1);
    index_close(index, RowExclusiveLock);
}

static VdbSorter *
run_phase(VdbTeam *team, const VdbModel *model, int phase, int progress)
{
    model->head->phase = phase;
    pg_atomic_write_u32(&model->head->next_task, 0);
    vdb_team_launch(team);

    VdbSorter *sorter = take_part(model, team->segment == NULL, progress);

    vdb_team_wait(team);
    return sorter;
}

static void
share_model(VdbTeam *team, VdbModel *model, VdbModelHead *plan, const VdbDirectory *rows)
{
    vdb_team_begin(team, "vdb_build_worker", plan->participants - 1,
                   vdb_model_lay_out(model, plan));
    vdb_model_lay_out(model, memcpy(team->shared, plan, sizeof(*plan)));
    for (uint32 i = 0; i < rows->count; i++)
        model->extents[i] = rows->extents[i];
    pg_atomic_init_u32(&model->head->next_task, 0);
    pg_atomic_init_u32(&model->head->samples, 0);
    vdb_trials_init(&model->head->trials);
    pg_atomic_init_u32(&model->head->uneven, false);
    pg_atomic_init_u64(&model->head->coded, 0);
    if (team->segment != NULL)
        tuplesort_initialize_shared(model->sort, plan->participants, team->segment);
}

void
vdb_build_lists(const VdbView *view, const VdbDirectory *rows, uint64 vectors,
                const VdbBuildOptions *options, VdbWriter *writer, VdbRun *run, float *origin)
{
    VdbModelHead plan = plan_model(view, rows->count, vectors, options->workers);
    VdbModel model = {.view = view};
    VdbTeam team;

    share_model(&team, &model, &plan, rows);
    options->on_phase(view->reader.index, options->caller, VDB_PHASE_TRAIN);
    vdb_train_tops(&model);
    run_phase(&team, &model, PHASE_SAMPLE, -1);
    vdb_train_share_leaves(&model);
    run_phase(&team, &model, PHASE_LEAVES, -1);
    vdb_trials_prepare(&model.trials, QUERIES_PER_DEEP);
    vdb_wait_point(VDB_WAIT_TRAINED);

    options->on_phase(view->reader.index, options->caller, VDB_PHASE_ASSIGN);

    VdbSorter *codes = run_phase(&team, &model, PHASE_ASSIGN,
                                 options->progress ? PROGRESS_CREATEIDX_TUPLES_DONE : -1);
    SortCoordinateData leader = {.nParticipants = team.launched + 1, .sharedsort = model.sort};

    if (codes == NULL)
        codes = vdb_sorter_begin(vdb_code_size(view->dim), sort_memory(&plan), &leader);
    options->on_phase(view->reader.index, options->caller, VDB_PHASE_WRITE);
    vdb_sorter_sort(codes);
    vdb_store_lists(&model, codes, writer, run);
    memcpy(origin, model.trials.origin, view->dim * sizeof(float));
    vdb_sorter_end(codes);
    vdb_team_end(&team);
}
