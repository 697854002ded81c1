/*
 * shard_plan.c
 *    Choosing a frame, a coding, and the numbers of shards and lists.
 */
#include "postgres.h"

#include <float.h>
#include <math.h>

#include "utils/memutils.h"

#include "base/interrupt.h"
#include "engine/shard_plan.h"

/* The share of the rows that the frame is made for. */
#define FRAMED 0.995

/* Squared lengths are equal if they differ by this share of the points' squared spread. */
#define EVEN 1e-3

/* Bytes serve if their rounding adds at most this share to neighbours' squared distance. */
#define BYTE_NOISE 0.02
#define NOISE_QUERIES 32

/* Shards may exceed the memory rather than be too small to train. */
#define MIN_SHARD_ROWS 1024

/* Every shard adds to every search's time, so a worker gets its own only if that is this large. */
#define MIN_PARALLEL_ROWS 100000

/* A flat search of a shard cannot be interrupted. */
#define MAX_SHARD_BYTES ((size_t) 4 << 30)

/* FAISS's least for a centroid to be trained well. */
#define POINTS_PER_CENTROID 39
#define MIN_TRAINING 4096

#define DIMS_PER_PART 8
#define MAX_AUTO_PARTS 256

static double
bytes_per_row(const VdbFactory *factory, int dim)
{
    double code = (double) vdb_factory_code_size(factory, dim);

    /* Arrays grow by doubling, and a sixty-fourth of the rows is at hand as floats, thrice. */
    if (factory->lists != 0)
        code = 2 * (code + sizeof(int64));
    else if (factory->links != 0)
        code += 9.0 * factory->links + 24;
    return 1.15 * code + 2 * sizeof(VdbAddress) + 3.0 * dim * sizeof(float) / 64;
}

static VdbFactory
choose_parts(VdbFactory factory, int dim)
{
    if (factory.parts == VDB_AUTO)
        factory.parts = Min(dim / DIMS_PER_PART, MAX_AUTO_PARTS);
    factory.parts = Min(factory.parts, dim);
    return factory;
}

/* What a product quantiser's tables take for each list, or for a graph, for each code. */
static size_t
table_size(const VdbFactory *factory)
{
    return (factory->parts * sizeof(float)) << factory->bits;
}

uint64
vdb_shard_capacity(const VdbFactory *factory, int dim, size_t memory)
{
    VdbFactory chosen = choose_parts(*factory, dim);
    size_t tables = vdb_factory_is_graph(factory) ? table_size(&chosen) << chosen.bits
                    : chosen.parts > 0            ? memory / 4
                                                  : 0;

    memory = Min(memory - Min(tables, memory / 2), MAX_SHARD_BYTES);
    return (uint64) Max((double) memory / bytes_per_row(&chosen, dim), MIN_SHARD_ROWS);
}

size_t
vdb_shard_memory(const VdbFactory *factory, int dim, uint32 rows, uint32 training)
{
    return (size_t) Max(rows * bytes_per_row(factory, dim), 3.0 * training * dim * sizeof(float)) +
           table_size(factory) * Max(factory->lists, 1 << factory->bits);
}

static float
squared_length(const float *point, int dim)
{
    return (float) pow(vdb_norm(point, dim), 2);
}

/* Returns the tolerance, or a negative number if the lengths are uneven. */
static float
measure_evenness(const VdbTrials *trials, const VdbSurvey *survey, float *values)
{
    int dim = trials->view->dim;
    float usual = (float) (trials->head->norm * trials->head->norm);

    if (trials->view->metric == VDB_METRIC_COSINE)
        return INFINITY;
    for (int i = 0; i < survey->count; i++)
        values[i] = vdb_list_gap(trials->origin_list, survey->points + (size_t) i * dim, dim);

    float tolerance = (float) (EVEN * vdb_quantile(values, survey->count, 0.5));

    for (int i = 0; i < survey->count; i++)
        values[i] = fabsf(squared_length(survey->points + (size_t) i * dim, dim) - usual);
    return trials->view->metric != VDB_METRIC_L1 &&
                   vdb_quantile(values, survey->count, FRAMED) < tolerance
               ? tolerance
               : -1;
}

static float
measure_radius(const VdbTrials *trials, const VdbSurvey *survey, bool centred, float *values)
{
    int dim = trials->view->dim;
    float *zero = palloc0(2 * sizeof(float) * dim);

    for (int i = 0; i < survey->count; i++)
        values[i] =
            vdb_quant->frame(survey->points + (size_t) i * dim, centred ? trials->origin : zero, 1,
                             FLT_MAX, 0, zero + dim, dim);
    return fmaxf(vdb_quantile(values, survey->count, FRAMED), (float) (1e-6 * trials->head->norm));
}

/* Tight clusters that lie far apart would each round to one point. */
static bool
bytes_suffice(const VdbSurvey *survey, float radius, int dim)
{
    float nearest[NOISE_QUERIES];
    int queries = Min(survey->count, NOISE_QUERIES);

    for (int i = 0; i < queries; i++)
    {
        const float *query = survey->points + (size_t) (i * survey->count / queries) * dim;

        vdb_check_interrupts();
        nearest[i] = INFINITY;
        for (int j = 0; j < survey->count; j++)
        {
            float gap = (float) vdb_l2_squared(query, survey->points + (size_t) j * dim, dim);

            nearest[i] = gap > 0 && gap < nearest[i] ? gap : nearest[i];
        }
    }
    return pow(radius / 127, 2) * dim / 6 <= BYTE_NOISE * vdb_quantile(nearest, queries, 0.5);
}

static void
plan_frame(VdbShardPlan *plan, const VdbFactory *factory, const VdbTrials *trials,
           const VdbSurvey *survey)
{
    VdbFrame *frame = &plan->frame;
    int dim = trials->view->dim;
    float *values = palloc(survey->count * sizeof(float));

    plan->evenness = measure_evenness(trials, survey, values);
    frame->even = plan->evenness >= 0;
    frame->metric = frame->even ? VDB_METRIC_L2 : trials->view->metric;
    frame->factory = choose_parts(*factory, dim);

    /* FAISS's bytes are unsigned, which only differences are blind to. */
    if (factory->coding == VDB_CODING_BYTES && frame->metric != VDB_METRIC_L2)
        frame->factory.coding = frame->metric == VDB_METRIC_IP ? VDB_CODING_SQ8 : VDB_CODING_FLAT;
    if (!vdb_faiss_has_metric(&frame->factory, frame->metric))
        frame->metric = VDB_METRIC_L2;

    frame->radius = measure_radius(trials, survey, frame->metric != VDB_METRIC_IP, values);
    if (factory->coding == VDB_CODING_BYTES && !bytes_suffice(survey, frame->radius, dim))
        frame->factory.coding = VDB_CODING_FLAT;

    int parts = Max(frame->factory.parts, 1);

    frame->dim = (uint16) ((dim + parts - 1) / parts * parts);

    /* FAISS's kernel for parts of two dimensions needs eight centroids. */
    if (frame->factory.parts * 2 == frame->dim)
        frame->factory.bits = Max(frame->factory.bits, 3);
}

VdbShardPlan
vdb_shard_plan(const VdbFactory *factory, const VdbTrials *trials, const VdbSurvey *survey,
               uint64 rows, int workers, size_t memory)
{
    VdbShardPlan plan = {0};

    plan_frame(&plan, factory, trials, survey);

    /* Sharing the memory out makes every shard smaller. */
    uint64 together = Min(rows, vdb_shard_capacity(&plan.frame.factory, plan.frame.dim, memory));

    plan.participants = (int) Max(Min(together / MIN_PARALLEL_ROWS, (uint64) workers + 1), 1);
    plan.memory = memory / plan.participants;

    uint64 capacity = vdb_shard_capacity(&plan.frame.factory, plan.frame.dim, plan.memory);
    uint64 rounds = (rows - 1) / (capacity * plan.participants) + 1;

    plan.shards = (uint32) (rounds * plan.participants);

    /* Training makes two more copies of its points. */
    plan.trainable = (uint32) Max(
        Min(plan.memory / 3, MaxAllocSize) / (plan.frame.dim * sizeof(float)), MIN_SHARD_ROWS / 2);
    return plan;
}

VdbFactory
vdb_shard_factory(const VdbShardPlan *plan, uint32 rows, uint32 *training)
{
    VdbFactory factory = plan->frame.factory;
    uint32 available = Min(rows, plan->trainable), most = available / POINTS_PER_CENTROID;

    if (factory.parts > 0)
        most = (uint32) Min(most, plan->memory / 4 / table_size(&factory));
    if (factory.lists == VDB_AUTO)
        factory.lists = (int) (2 * sqrt(rows));
    if (factory.lists > 0)
        factory.lists = (int) Max(Min((uint32) factory.lists, most), 1);

    uint32 centroids = Max(factory.lists, factory.parts > 0 ? 1 << factory.bits : 0);

    *training = Min(available, Max(POINTS_PER_CENTROID * centroids, MIN_TRAINING));
    return factory;
}
