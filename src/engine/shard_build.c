/*
 * shard_build.c
 *    Building a run of FAISS indexes. The leader plans, and then every participant takes shards.
 *
 * The rows that serve as trials join their shard only after it has been tried. A graph leads
 * straight to the neighbours of a point that is in it, which other queries cannot count on.
 */
#include "postgres.h"

#include <math.h>

#include "access/genam.h"
#include "commands/progress.h"
#include "utils/backend_progress.h"
#include "utils/memutils.h"

#include "base/export.h"
#include "base/interrupt.h"
#include "base/team.h"
#include "base/waitpoint.h"
#include "engine/build.h"
#include "engine/packer.h"
#include "engine/row.h"
#include "engine/shard_plan.h"
#include "engine/shard_tune.h"
#include "kernel/random.h"

#define SURVEYED 4096
#define ROWS_PER_QUERY 16
#define MAX_QUERIES 300

/* Rows are added in up to this many equal batches: a power of two, as FAISS's arrays double. */
#define MAX_BATCHES 64
#define MIN_BATCH 256

/* The fixed part of the shared memory. */
typedef struct Head
{
    Oid index;
    uint64 run;
    uint32 extents;
    VdbShardPlan plan;
    VdbSample queried;
    VdbTrialsHead trials;
    int first_stranger;
    pg_atomic_uint32 next_shard;
    pg_atomic_uint32 code_extents; /* that workers wrote */
    pg_atomic_uint64 coded;
} Head;

/* One process's pointers into it. */
typedef struct Build
{
    Head *head;
    const VdbView *view;
    VdbExtent *extents;
    VdbShard *shards;
    VdbTrials trials;
    float *origin; /* of the frame */
    VdbWriter *writer;
    bool progress;
} Build;

/* One shard, while it is built. */
typedef struct Work
{
    const Build *build;
    VdbShard *shard;
    VdbTrials trials; /* with the neighbours in this shard */
    VdbAddresses members;
    VdbAddresses held_out;
    VdbFaissIndex *index;
    VdbEncoder encoder;
    VdbPacker strays;
    VdbTable table;
    VdbPool pool;
    float *point;
    float *mapped;
} Work;

static size_t
lay_out(Build *build, Head *head)
{
    char *next = (char *) head;

    build->head = vdb_carve(&next, sizeof(Head));
    vdb_trials_lay_out(&build->trials, &head->trials, build->view, &next);
    build->origin = vdb_carve(&next, build->view->dim * sizeof(float));
    build->extents = vdb_carve(&next, head->extents * sizeof(VdbExtent));

    /* Last, since the rest is laid out before there is a plan. */
    build->shards = vdb_carve(&next, head->plan.shards * sizeof(VdbShard));
    return next - (char *) head;
}

static bool
is_stray(const Work *work, float length)
{
    const Build *build = work->build;
    const VdbShardPlan *plan = &build->head->plan;
    double norm = build->head->trials.norm;

    return vdb_is_outlier(&build->trials, length) ||
           (plan->frame.even && fabs((length - norm) * (length + norm)) > plan->evenness) ||
           vdb_frame_map(&plan->frame, build->origin, work->point, work->mapped, build->view->dim) >
               VDB_FRAME_MARGIN;
}

static void
sort_row(Work *work, const VdbRow *row, VdbAddress address)
{
    const VdbView *view = work->build->view;
    float length = vdb_row_length(row, view->metric);

    vdb_row_point(row, view, work->point);
    vdb_trials_enclose(&work->trials, work->point);
    if (is_stray(work, length))
    {
        vdb_pack_to(&work->strays, vdb_encode_flat(&work->encoder, row), address);
        work->shard->strays++;
    }
    else if (vdb_is_sampled(&work->build->head->queried, address))
        vdb_addresses_add(&work->held_out, address);
    else
    {
        vdb_addresses_add(&work->members, address);
        vdb_quant->tabulate(work->point, work->trials.origin, &work->table, view->dim);
        vdb_trials_observe(&work->trials, work->point, length, &work->table, 0,
                           (VdbEntry){.value = address}, &work->pool);
    }
}

static void
gather_rows(Work *work, uint32 number)
{
    const Build *build = work->build;
    double shards = build->head->plan.shards;
    VdbSample sample = {number / shards, (number + 1) / shards};
    VdbBatch *batch = vdb_batch_create();

    for (uint32 i = 0; i < build->head->extents; i++)
    {
        vdb_batch_read(batch, build->view, build->extents[i], &sample);
        for (int j = 0; j < batch->count; j++)
            if (!(vdb_batch_row(batch, j)->flags & VDB_ROW_DEAD))
                sort_row(work, vdb_batch_row(batch, j), batch->addresses[j]);
    }
}

/* A graph that is built a cluster at a time comes out poorly connected. */
static void
shuffle(VdbAddresses *addresses)
{
    uint64 random = addresses->count;

    for (uint32 i = addresses->count; i > 1; i--)
    {
        VdbAddress *other = &addresses->each[vdb_random_next(&random) % i], kept = *other;

        *other = addresses->each[i - 1];
        addresses->each[i - 1] = kept;
    }
}

/* Returns what FAISS is given for these members. */
static float *
read_points(const Work *work, uint32 first, uint32 count)
{
    const VdbView *view = work->build->view;
    const VdbFrame *frame = &work->build->head->plan.frame;
    size_t size = vdb_fixed_size(view);
    float *points = palloc_extended(sizeof(float) * count * frame->dim, MCXT_ALLOC_HUGE);
    VdbCursor cursor;

    vdb_cursor_begin(&cursor, &view->reader, VDB_PAGE_ROWS);
    for (size_t i = 0; i < count; i++)
    {
        vdb_check_interrupts();
        vdb_cursor_seek(&cursor, work->members.each[first + i]);
        vdb_row_point(vdb_cursor_read(&cursor, size), view, work->point);
        vdb_frame_map(frame, work->build->origin, work->point, points + i * frame->dim, view->dim);
    }
    vdb_cursor_end(&cursor);
    return points;
}

static void
count_rows(const Build *build, uint32 rows)
{
    uint64 done = pg_atomic_add_fetch_u64(&build->head->coded, rows);

    if (build->progress)
        pgstat_progress_update_param(PROGRESS_CREATEIDX_TUPLES_DONE, (int64) done);
}

/* Adds the members that the index lacks. */
static void
add_members(Work *work, uint32 batch)
{
    VdbShard *shard = work->shard;

    /* FAISS makes a table of every row's distances to every centroid of every part. */
    if (work->build->head->plan.frame.factory.parts > 0)
        batch = Min(batch, MIN_BATCH);
    while (shard->rows < work->members.count)
    {
        uint32 count = Min(batch - shard->rows % batch, work->members.count - shard->rows);
        float *points = read_points(work, shard->rows, count);

        vdb_faiss_add(work->index, points, (int) count);
        pfree(points);
        shard->rows += count;
        count_rows(work->build, count);
    }
}

/* For a shard that has come out too small to train, as when its rows have died meanwhile. */
static void
make_strays(Work *work, const VdbAddresses *rows)
{
    VdbCursor cursor;

    vdb_cursor_begin(&cursor, &work->build->view->reader, VDB_PAGE_ROWS);
    for (uint32 i = 0; i < rows->count; i++)
    {
        vdb_cursor_seek(&cursor, rows->each[i]);

        VdbCode *code = vdb_encode_flat(
            &work->encoder, vdb_cursor_read(&cursor, vdb_fixed_size(work->build->view)));

        vdb_cursor_release(&cursor);
        vdb_pack_to(&work->strays, code, rows->each[i]);
        work->shard->strays++;
    }
    vdb_cursor_end(&cursor);
}

static void
build_index(Work *work)
{
    const Build *build = work->build;
    const VdbShardPlan *plan = &build->head->plan;
    uint32 rows = work->members.count + work->held_out.count, batches = 1, training;
    VdbFactory factory = vdb_shard_factory(plan, work->members.count, &training);

    while (batches < MAX_BATCHES && rows / batches >= 2 * MIN_BATCH)
        batches *= 2;
    shuffle(&work->members);
    work->shard->lists = factory.lists;
    work->index = vdb_faiss_create(&factory, plan->frame.dim, plan->frame.metric,
                                   vdb_shard_memory(&factory, plan->frame.dim, rows, training));

    float *points = read_points(work, 0, training);

    vdb_faiss_train(work->index, points, (int) training);
    pfree(points);
    add_members(work, (rows - 1) / batches + 1);
    vdb_shard_try(&(VdbShardTrial){&plan->frame, build->origin, work->shard, plan->shards,
                                   work->index, work->members.each, &work->trials,
                                   build->head->first_stranger},
                  &build->trials);

    for (uint32 i = 0; i < work->held_out.count; i++)
        vdb_addresses_add(&work->members, work->held_out.each[i]);
    add_members(work, (rows - 1) / batches + 1);
    vdb_shard_write_file(work->shard, build->writer, work->index, work->members.each);
}

/* The same queries, with no neighbours yet. */
static VdbTrials
copy_trials(const VdbTrials *trials)
{
    VdbTrials copy = *trials;
    int count = vdb_trials_count(trials);

    copy.each = palloc0(count * sizeof(VdbTrial));
    copy.codes = palloc(vdb_blocks_for(count) * vdb_code_block_size(trials->view->dim));
    vdb_trials_prepare(&copy, 1);
    return copy;
}

static void
build_shard(const Build *build, uint32 number)
{
    const VdbView *view = build->view;
    Work work = {.build = build,
                 .shard = &build->shards[number],
                 .trials = copy_trials(&build->trials),
                 .strays = {.writer = build->writer, .dim = view->dim},
                 .point = vdb_point_alloc(view->dim),
                 .mapped = palloc(build->head->plan.frame.dim * sizeof(float))};

    vdb_encoder_init(&work.encoder, view);
    vdb_table_init(&work.table, view->dim);
    gather_rows(&work, number);

    bool trainable = work.members.count >= VDB_FAISS_MIN_TRAINING;

    if (!trainable)
    {
        make_strays(&work, &work.members);
        make_strays(&work, &work.held_out);
    }
    work.shard->stray_codes = vdb_pack_end(&work.strays);
    count_rows(build, work.shard->strays);
    if (trainable)
        build_index(&work);
}

static void
take_shards(const Build *build)
{
    MemoryContext memory =
        AllocSetContextCreate(CurrentMemoryContext, "vdb shard", ALLOCSET_DEFAULT_SIZES);
    MemoryContext outer = MemoryContextSwitchTo(memory);
    uint32 number;

    while ((number = pg_atomic_fetch_add_u32(&build->head->next_shard, 1)) <
           build->head->plan.shards)
    {
        build_shard(build, number);
        MemoryContextReset(memory);
    }
    MemoryContextSwitchTo(outer);
    MemoryContextDelete(memory);
}

extern PGDLLEXPORT void vdb_shard_worker(dsm_segment *segment, shm_toc *toc);

void
vdb_shard_worker(dsm_segment *segment, shm_toc *toc)
{
    Head *head = vdb_team_shared(toc);
    Relation index = index_open(head->index, RowExclusiveLock);
    VdbView view;
    VdbWriter writer;
    Build build = {.view = &view, .writer = &writer};

    vdb_view_read_bulk(&view, index);
    lay_out(&build, head);
    vdb_writer_begin(&writer, index, head->run, VDB_PAGE_CODES);
    take_shards(&build);
    vdb_writer_finish(&writer);
    pg_atomic_fetch_add_u32(&head->code_extents, writer.extents);
    index_close(index, RowExclusiveLock);
}

/* Makes the plan in private memory, and returns that memory's size. */
static size_t
make_plan(Build *build, const VdbDirectory *rows, uint64 vectors, const VdbBuildOptions *options)
{
    const VdbView *view = build->view;
    size_t memory = vdb_build_memory(), point = view->dim * sizeof(float);
    double queries = Min(Min(vectors / ROWS_PER_QUERY, MAX_QUERIES), memory / 16 / point);
    Head sizing = {.index = RelationGetRelid(view->reader.index),
                   .run = build->writer->owner,
                   .extents = rows->count,
                   .queried = {0, queries / (double) vectors},
                   .trials.capacity = (int) (1.5 * queries)};
    size_t size = lay_out(build, &sizing);
    Head *head =
        memcpy(palloc_extended(size, MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO), &sizing, sizeof(Head));
    int capacity = (int) Min(SURVEYED, memory / 2 / point);

    lay_out(build, head);
    memcpy(build->extents, rows->extents, rows->count * sizeof(VdbExtent));

    VdbSurvey survey = vdb_survey(&build->trials, rows->extents, rows->count, capacity,
                                  0.9 * capacity / (double) vectors);

    head->plan = vdb_shard_plan(options->factory, &build->trials, &survey, vectors,
                                options->workers, memory - Min(2 * size, memory / 2));
    pfree(survey.points);
    if (head->plan.frame.metric != VDB_METRIC_IP)
        memcpy(build->origin, build->trials.origin, point);
    return size;
}

static void
draw_queries(const Build *build)
{
    VdbBatch *batch = vdb_batch_create();
    float *point = palloc(build->view->dim * sizeof(float));

    for (uint32 i = 0; i < build->head->extents; i++)
    {
        vdb_batch_read(batch, build->view, build->extents[i], &build->head->queried);
        vdb_trials_add(&build->trials, batch, point);
    }
    build->head->first_stranger =
        vdb_shards_add_strangers(&build->trials, build->head->plan.frame.even);
    vdb_trials_prepare(&build->trials, 1);
}

static void
write_root(const Build *build, VdbRun *run)
{
    Head *head = build->head;
    size_t list_size = vdb_list_size(build->view->dim);
    VdbShardRoot root = {.frame = head->plan.frame};

    if (!pg_strong_random(root.name, sizeof(root.name)))
        elog(ERROR, "could not generate a random name");
    vdb_shards_tune(&build->trials, head->first_stranger, &root);
    run->root = vdb_writer_put(build->writer, &root, sizeof(root));
    vdb_writer_put(build->writer,
                   root.frame.metric == VDB_METRIC_IP ? palloc0(list_size)
                                                      : build->trials.origin_list,
                   list_size);
    for (run->shards = 0; run->shards < head->plan.shards; run->shards++)
    {
        vdb_writer_put(build->writer, &build->shards[run->shards], sizeof(VdbShard));
        run->lists += build->shards[run->shards].lists;
    }
    run->coded = pg_atomic_read_u64(&head->coded);
    run->code_extents = pg_atomic_read_u32(&head->code_extents);
    run->norm = head->trials.norm;
    run->radius = vdb_trials_radius(&build->trials);
}

void
vdb_build_shards(const VdbView *view, const VdbDirectory *rows, uint64 vectors,
                 const VdbBuildOptions *options, VdbWriter *writer, VdbRun *run, float *origin)
{
    Build build = {.view = view, .writer = writer, .progress = options->progress};
    VdbTeam team;

    options->on_phase(view->reader.index, options->caller, VDB_PHASE_TRAIN);

    size_t size = make_plan(&build, rows, vectors, options);
    Head *planned = build.head;

    if (options->progress && planned->plan.shards > (uint32) planned->plan.participants)
        ereport(NOTICE,
                errmsg("building %u FAISS indexes, to stay within maintenance_work_mem",
                       planned->plan.shards),
                errdetail("Each search goes through all of them."),
                errhint("Increase maintenance_work_mem for quicker searches."));

    vdb_team_begin(&team, "vdb_shard_worker", planned->plan.participants - 1,
                   lay_out(&build, planned));
    lay_out(&build, memcpy(team.shared, planned, size));
    pfree(planned);
    vdb_trials_init(&build.head->trials);
    pg_atomic_init_u32(&build.head->next_shard, 0);
    pg_atomic_init_u32(&build.head->code_extents, 0);
    pg_atomic_init_u64(&build.head->coded, 0);
    draw_queries(&build);
    vdb_wait_point(VDB_WAIT_TRAINED);

    options->on_phase(view->reader.index, options->caller, VDB_PHASE_ASSIGN);
    vdb_team_launch(&team);
    take_shards(&build);
    vdb_team_wait(&team);

    options->on_phase(view->reader.index, options->caller, VDB_PHASE_WRITE);
    write_root(&build, run);
    memcpy(origin, build.trials.origin, view->dim * sizeof(float));
    vdb_team_end(&team);
}
