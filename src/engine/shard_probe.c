/*
 * shard_probe.c
 *    Searching each shard as widely as the tuning asks, and again when more rows are wanted.
 *
 * FAISS cannot go on with a search, so each asks for more labels than are needed yet, and each
 * further one is much wider. It is given a bitmap that leaves out the rows already met, which are
 * the dead and the filtered ones. A bitmap does not widen its walk, so hiding those from the first
 * search would lose the neighbours behind them without our knowing.
 */
#include "postgres.h"

#include <float.h>
#include <math.h>

#include "miscadmin.h"

#include "base/resize.h"
#include "engine/mapping.h"
#include "engine/postings.h"
#include "engine/row.h"
#include "engine/shard_probe.h"

/* The shares of the allowed misses that each may cause among the run's own rows. */
#define WIDTH_SHARE 0.7
#define DEPTH_SHARE 0.06

/* A search is done again only to be this much wider, and then is at least the second much wider. */
#define WORTH_WIDENING 1.4
#define SPARE_WIDTH 2

/* Labels asked for, beside those needed. */
#define SPARE_DEPTH 2

/* A query may be taken to be this much more remote than the strangers. */
#define MAX_STRANGENESS 1.1

/* A graph may never find all of a stranger's neighbours, so it widens only this much. */
#define MAX_GRAPH_FACTOR 32

/* Bytes may cut this share off a query's squared distance from the origin. */
#define MAX_CUT 0.01

/*
 * The calibration is trusted only for a query whose strangeness is below the first value, and whose
 * k-th squared distance is at most the second times its squared distance from the mean of the rows.
 */
#define MAX_TRUSTED_STRANGENESS 0.7
#define MAX_TRUSTED_DISTANCE_RATIO 0.7

/* For normally distributed coordinates, L1^2 is about this times dimensions * L2^2. */
#define L1_SQUARED_PER_DIMENSION 0.64

/*
 * Any other query is verified: it doubles its effort until a doubling changes at most MAX_YIELD
 * times the miss rate of the run's nearest rows. It compares at least VERIFIED_ROW_FACTOR /
 * sqrt(miss rate) of them, which is 30 by default.
 */
#define MAX_YIELD 0.7
#define VERIFIED_ROW_FACTOR 6.7

/*
 * Bounds on a query's squared distance from the mean of the rows, as a multiple of a typical row's,
 * outside which a graph may have no path to its neighbours. The lower one is this many standard
 * deviations of that ratio for normally distributed rows. See is_graph_unreliable.
 */
#define MIN_GRAPH_GAP_SIGMAS 2
#define MAX_INNER_PRODUCT_GRAPH_GAP_RATIO 1.5

/*
 * A calibrated ef_search or nprobe of at least this means that even typical
 * queries are hard. Verification then starts at once, from half that width.
 */
#define MIN_HALVED_GRAPH_WIDTH 40
#define MIN_HALVED_LIST_COUNT 16

typedef struct Progress
{
    int width;  /* of the latest search; 0 before the first */
    int listed; /* labels in its answer */
    bool short_of_labels;
    int next;    /* the first of them that is not in the pool yet */
    int given;   /* rows put in the pool by all searches */
    float reach; /* FAISS's distance to the furthest of them */
    int64 *labels;
    float *distances;
    VdbAddress *addresses;
    uint8 *unmet; /* a bit for each label, from the second search on */
} Progress;

struct VdbShardProbe
{
    VdbProbing *probing;
    VdbWork *work;
    VdbShards shards;
    Progress *progress;
    float *query;  /* as FAISS sees it; NULL before the first step */
    float gap;     /* its squared distance from the mean of the rows */
    float closest; /* FAISS's least distance so far */
    double k;

    bool is_verified;
    int doubling_count; /* the probe rank of the rows that the shards give now */
};

VdbShardProbe *
vdb_shard_probe_begin(VdbProbing *probing, const VdbView *view, const VdbRun *run, VdbWork *work)
{
    VdbShardProbe *probe = palloc0(sizeof(VdbShardProbe));

    probe->probing = probing;
    probe->work = work;
    probe->progress = palloc0(run->shards * sizeof(Progress));
    vdb_shards_read(&probe->shards, view, run);
    return probe;
}

/* Returns false if the query lies too far outside the frame. */
static bool
map_query(VdbShardProbe *probe)
{
    const VdbProbing *probing = probe->probing;
    const VdbShards *shards = &probe->shards;
    const VdbFrame *frame = &shards->root.frame;
    int dim = shards->view->dim;
    const float *point = probing->point;

    /* Then the query's length does not change the order. */
    if ((frame->even || shards->view->metric == VDB_METRIC_IP) && probing->length > 0)
    {
        float *scaled = palloc(dim * sizeof(float));

        vdb_quant->scale(point, shards->run->norm / probing->length, scaled, dim);
        point = scaled;
    }

    float *mean = shards->origin;

    /* The origin of an inner product's frame is zero. */
    if (frame->metric == VDB_METRIC_IP)
        vdb_postings_read(shards->view, shards->run, mean = palloc(dim * sizeof(float)));
    probe->gap = (float) vdb_l2_squared(point, mean, dim);
    probe->closest = INFINITY;
    probe->query = palloc(frame->dim * sizeof(float));

    float furthest = vdb_frame_map(frame, shards->origin, point, probe->query, dim);
    double cut = 0;

    if (frame->factory.coding != VDB_CODING_BYTES || furthest <= 1)
        return furthest <= VDB_FAISS_MAX_COORDINATE;
    for (int i = 0; i < dim; i++)
        cut += pow(fdimf(fabsf(point[i] - shards->origin[i]), frame->radius), 2);
    return cut <= MAX_CUT * probe->gap;
}

static void
note_met(Progress *progress, const VdbShard *shard)
{
    size_t bytes = (shard->rows + 7) / 8;

    if (progress->unmet == NULL)
        progress->unmet = memset(palloc(bytes), 0xFF, bytes);
    for (int i = 0; i < progress->next; i++)
        progress->unmet[progress->labels[i] / 8] &= ~(1 << progress->labels[i] % 8);
}

/* Returns false if the shard cannot be cached. */
static bool
search_shard(VdbShardProbe *probe, int number, VdbFaissEffort effort)
{
    const VdbShards *shards = &probe->shards;
    Progress *progress = &probe->progress[number];
    VdbWork *work = probe->work;

    if (progress->width > 0 && vdb_faiss_takes_bitmap(&shards->root.frame.factory))
        note_met(progress, &shards->each[number]);
    progress->width = effort.width;
    progress->labels = vdb_resize(progress->labels, effort.depth, sizeof(int64));
    progress->addresses = vdb_resize(progress->addresses, effort.depth, sizeof(VdbAddress));
    progress->distances = vdb_resize(progress->distances, effort.depth, sizeof(float));
    progress->next = 0;
    progress->listed =
        vdb_mapping_search(shards, number,
                           &(VdbShardQuery){probe->query, effort, progress->unmet, progress->labels,
                                            progress->distances, progress->addresses});
    if (progress->listed < 0)
        return false;
    if (progress->listed > 0)
        probe->closest = Min(probe->closest, progress->distances[0]);
    progress->short_of_labels = progress->listed < effort.depth;

    /* With no bitmap, the same labels come first again. */
    if (progress->unmet == NULL)
        progress->given = 0;

    work->faiss_searches++;
    if (vdb_factory_is_graph(&shards->root.frame.factory))
        work->ef_search = Max(work->ef_search, (uint64) effort.width);
    else if (shards->each[number].lists > 0)
        work->lists += effort.width;
    return true;
}

static VdbStep
step_shard(VdbShardProbe *probe, int number, double width, double depth)
{
    const VdbShard *shard = &probe->shards.each[number];
    const VdbFrame *frame = &probe->shards.root.frame;
    Progress *progress = &probe->progress[number];
    int most = vdb_shard_max_width(frame, shard);

    if (depth > vdb_shard_max_depth(shard) || isinf(width) ||
        (width > most && vdb_factory_is_graph(&frame->factory)))
        return VDB_STEP_SCAN;

    width = Min(width, most);
    if (progress->width == 0 || width > WORTH_WIDENING * progress->width ||
        depth > progress->given + progress->listed - progress->next)
    {
        if (progress->short_of_labels && progress->width == most)
            return VDB_STEP_SCAN;
        if (progress->width > 0)
            width = Min(Max(width, SPARE_WIDTH * progress->width), most);

        VdbFaissEffort effort = {(int) ceil(width),
                                 (int) Min(SPARE_DEPTH * depth, vdb_shard_max_depth(shard))};

        if (!search_shard(probe, number, effort))
            return VDB_STEP_SCAN;
    }

    int first = progress->next;

    /* A wider search may have found rows that are nearer than those already given. */
    while (progress->next < progress->listed &&
           (progress->given < depth ||
            (progress->next < depth && progress->distances[progress->next] < progress->reach)))
    {
        float distance = progress->distances[progress->next++];

        progress->reach = progress->given++ > 0 ? Max(progress->reach, distance) : distance;
    }
    vdb_pool_add_targets(&probe->probing->codes, progress->addresses + first,
                         progress->next - first, VDB_LEAST_BOUND);

    /* A search that FAISS could not fill is tried wider, while there is any wider. */
    return progress->next > first || progress->given < depth ? VDB_STEP_AGAIN : VDB_STEP_DONE;
}

/* From 0 for a query like the rows, or before the first search, to 1 for one like the strangers. */
static double
strangeness(const VdbShardProbe *probe)
{
    const VdbShardRoot *root = &probe->shards.root;
    double beyond = vdb_shards_remoteness(root, probe->closest, probe->gap) - root->homely;

    if (isinf(probe->closest) || !(beyond > 0))
        return 0;
    return root->strange > root->homely
               ? Min(beyond / (root->strange - root->homely), MAX_STRANGENESS)
               : 1;
}

static double
tuned(const VdbTuning *homely, const VdbTuning *strange, double strangeness, double most, double k,
      double misses)
{
    double usual = Max(vdb_tuning_get(homely, k, misses), 1);

    if (strangeness == 0)
        return usual;
    k = Min(k, VDB_STRANGE_K);

    /* Real strangers vary more than ours, so ours are allowed only half the misses. */
    double factor = Min(vdb_tuning_get(strange, k, VDB_STRANGE_MISSES), VDB_FAISS_MAX_EFFORT) /
                    Max(vdb_tuning_get(homely, k, 2 * VDB_STRANGE_MISSES), 1);

    return usual * Min(pow(Max(factor, 1), strangeness), most);
}

/*
 * Returns the k-th squared L2 distance divided by the query's squared distance from the mean, or
 * infinity where the metric gives no such distance. `kth` is in code space.
 */
static double
compute_distance_ratio(const VdbShardProbe *probe, double kth)
{
    const VdbShards *shards = &probe->shards;
    const VdbView *view = shards->view;

    if (view->metric == VDB_METRIC_IP)
        kth += shards->root.frame.even ? shards->run->norm * shards->run->norm : INFINITY;
    else if (view->metric == VDB_METRIC_L1)
        kth /= L1_SQUARED_PER_DIMENSION * view->manifest.dim;
    return kth / Max(probe->gap, FLT_MIN);
}

/*
 * A wider walk cannot find rows that no link leads to, so its yield says nothing about them. They
 * are the neighbours of a central query that is no nearer to any row than to the mean, such as a
 * mean of unrelated rows. Under the inner product, they are also those of a query that points away
 * from the mean.
 */
static bool
is_graph_unreliable(const VdbShardProbe *probe, double distance_ratio)
{
    const VdbShardRoot *root = &probe->shards.root;
    double min_ratio = 1 - MIN_GRAPH_GAP_SIGMAS * sqrt(2.0 / probe->shards.view->manifest.dim);

    return (distance_ratio > 1 && probe->gap < min_ratio * root->spread) ||
           (root->frame.metric == VDB_METRIC_IP &&
            probe->gap > MAX_INNER_PRODUCT_GRAPH_GAP_RATIO * root->spread);
}

/* Returns VDB_STEP_DONE once the latest doubling has yielded few of the nearest `row_count`. */
static VdbStep
double_effort(VdbShardProbe *probe, double row_count)
{
    VdbProbing *probing = probe->probing;
    uint32 part = (uint32) probing->codes.owner;

    if (probe->doubling_count > 0 &&
        vdb_visited_count_recent(&probing->visited, part, (int) row_count, probe->doubling_count) <=
            MAX_YIELD * (1 - probing->recall) * row_count)
        return VDB_STEP_DONE;

    probing->codes.owner = vdb_owner_set_rank(part, ++probe->doubling_count);
    for (int i = 0; i < (int) probe->shards.run->shards; i++)
    {
        const Progress *progress = &probe->progress[i];

        CHECK_FOR_INTERRUPTS();
        if (probe->shards.each[i].rows > 0 &&
            step_shard(probe, i, 2.0 * progress->width, 2.0 * progress->given) == VDB_STEP_SCAN)
            return VDB_STEP_SCAN;
    }
    return VDB_STEP_AGAIN;
}

VdbStep
vdb_shard_probe_step(VdbShardProbe *probe, double k, double kth)
{
    VdbProbing *probing = probe->probing;
    const VdbShards *shards = &probe->shards;
    bool first = probe->query == NULL, graph = vdb_factory_is_graph(&shards->root.frame.factory);
    VdbStep step = first ? VDB_STEP_AGAIN : VDB_STEP_DONE;

    if (first && !map_query(probe))
        return VDB_STEP_SCAN;
    probe->k = k = isinf(kth) ? Max(k, 2 * probe->k) : k;

    double misses = 1 - probing->recall, chosen = graph ? probing->ef_search : probing->probes;
    double strange = strangeness(probe), most = graph ? MAX_GRAPH_FACTOR : INFINITY;
    const VdbShardRoot *root = &shards->root;
    double width =
        tuned(&root->width, &root->strange_width, strange, most, k, WIDTH_SHARE * misses);
    double depth =
        ceil(Max(tuned(&root->depth, &root->strange_depth, strange, most, k, DEPTH_SHARE * misses),
                 k / shards->run->shards));

    double verified_count = Max(k, round(VERIFIED_ROW_FACTOR / sqrt(Max(misses, 1e-3))));

    if (chosen == 0 && first)
        probe->is_verified = width >= (graph ? MIN_HALVED_GRAPH_WIDTH : MIN_HALVED_LIST_COUNT);
    else if (chosen == 0 && !isinf(kth))
    {
        double distance_ratio = compute_distance_ratio(probe, kth);

        if (graph && is_graph_unreliable(probe, distance_ratio))
            return VDB_STEP_SCAN;
        probe->is_verified |=
            strange >= MAX_TRUSTED_STRANGENESS || distance_ratio > MAX_TRUSTED_DISTANCE_RATIO;
    }
    if (probe->is_verified)
    {
        width /= 2;
        depth = Max(depth, ceil(verified_count / shards->run->shards));
    }
    probing->codes.owner = vdb_owner_set_rank(probing->codes.owner, probe->doubling_count);

    /* Both ef_search and nprobe are at least the number of labels requested. */
    width = Max(width, depth);

    for (int i = 0; i < (int) shards->run->shards && step != VDB_STEP_SCAN; i++)
    {
        const VdbShard *shard = &shards->each[i];

        CHECK_FOR_INTERRUPTS();
        if (first && shard->strays > 0)
            vdb_probe_flat(probing, shards->view, shard->stray_codes, shard->strays, probe->work);
        if (shard->rows == 0)
            continue;

        VdbStep own = step_shard(probe, i, chosen > 0 ? chosen : width, depth);

        /* Until there are k rows, we must not stop while the run has any more. */
        step = Max(step, Max(own, isinf(kth) ? VDB_STEP_AGAIN : VDB_STEP_DONE));
    }
    return step == VDB_STEP_DONE && probe->is_verified ? double_effort(probe, verified_count)
                                                       : step;
}
