/*
 * index.c
 *    Calling FAISS on one index, with the precautions that each call needs.
 */
#include "postgres.h"

#include <malloc.h>

#include "base/fault.h"
#include "faiss/index.h"
#include "faiss/load.h"

/* The C API's own flag for mapping has the wrong value. The tables would be private copies. */
#define IO_SKIP_PRECOMPUTED_TABLE (1 << 4)
#define IO_SKIP_SDC_TABLE (1 << 5)
#define IO_MAP (1 << 9)

/* What a search allocates, beside a byte for each row. */
#define BYTES_PER_LABEL 32

struct VdbFaissIndex
{
    MemoryContextCallback callback;
    VdbFactory factory;
    FaissIndex *index;
    bool mapped;
};

/* The arguments and the result of a call that reads a mapped file. */
typedef struct ReadCall
{
    const char *path;
    VdbFaissIndex *index;
    int status;
} ReadCall;

typedef struct SearchCall
{
    const VdbFaissIndex *index;
    const float *query;
    VdbFaissEffort effort;
    const uint8 *label_bitmap;
    float *distances;
    int64 *labels;
    int status;
} SearchCall;

/* FAISS's callback has no argument for these. */
static struct
{
    VdbSink sink;
    void *state;
    const void *data;
    size_t size;
} output;

static void
free_index(void *argument)
{
    VdbFaissIndex *index = argument;

    if (index->index == NULL)
        return;
    vdb_faiss()->Index_free(index->index);
    malloc_trim(0);
}

static VdbFaissIndex *
new_index(const VdbFactory *factory)
{
    VdbFaissIndex *index = palloc(sizeof(VdbFaissIndex));

    *index = (VdbFaissIndex){.callback = {.func = free_index, .arg = index}, .factory = *factory};
    MemoryContextRegisterResetCallback(CurrentMemoryContext, &index->callback);
    return index;
}

static void
set_parameter(const VdbFaissIndex *index, const char *name, int value)
{
    static FaissParameterSpace *space;

    if (space == NULL)
        vdb_faiss_check(vdb_faiss()->ParameterSpace_new(&space));
    vdb_faiss_check(
        vdb_faiss()->ParameterSpace_set_index_parameter(space, index->index, name, value));
}

bool
vdb_faiss_has_metric(const VdbFactory *factory, VdbMetric metric)
{
    if (metric == VDB_METRIC_L1)
        return factory->lists == 0 && factory->coding == VDB_CODING_FLAT;

    /* FAISS's factory silently gives a graph over PQ codes the L2 metric. */
    return factory->coding != VDB_CODING_BYTES &&
           !(vdb_factory_is_graph(factory) && factory->coding == VDB_CODING_PQ);
}

VdbFaissIndex *
vdb_faiss_create(const VdbFactory *factory, int dim, VdbMetric metric, size_t memory)
{
    const VdbFaiss *faiss = vdb_faiss();
    VdbFaissIndex *index = new_index(factory);

    vdb_faiss_reserve_blas();
    vdb_faiss_require(2 * memory);
    vdb_faiss_check(faiss->index_factory(&index->index, dim, vdb_factory_string(factory),
                                         metric == VDB_METRIC_IP   ? METRIC_INNER_PRODUCT
                                         : metric == VDB_METRIC_L1 ? METRIC_L1
                                                                   : METRIC_L2));
    if (factory->links > 0)
        set_parameter(index, "efConstruction", factory->ef_construction);
    return index;
}

/* Returns false, and logs the cause, if a call on a mapped file faulted or FAISS rejected it. */
static bool
check_mapped_call(bool completed, int status)
{
    if (completed && status == 0)
        return true;
    elog(LOG, "FAISS could not read a cache file: %s",
         completed ? vdb_faiss()->get_last_error() : "invalid memory access");
    return false;
}

static void
read_index(void *argument)
{
    ReadCall *call = argument;

    call->status = vdb_faiss()->read_index_fname(
        call->path, IO_MAP | IO_SKIP_PRECOMPUTED_TABLE | IO_SKIP_SDC_TABLE, &call->index->index);
}

VdbFaissIndex *
vdb_faiss_map(const VdbFactory *factory, const char *path, size_t size, bool verified)
{
    (void) vdb_faiss();

    ReadCall call = {path, new_index(factory), 0};

    call.index->mapped = true;
    vdb_faiss_require(size); /* an unpatched FAISS does not notice when mmap fails */

    bool completed = vdb_catch_memory_fault(read_index, &call);

    if (verified)
        vdb_faiss_check_resources(call.status);
    return check_mapped_call(completed, call.status) ? call.index : NULL;
}

void
vdb_faiss_train(VdbFaissIndex *index, const float *points, int count)
{
    vdb_faiss_check(vdb_faiss()->Index_train(index->index, count, points));
}

void
vdb_faiss_add(VdbFaissIndex *index, const float *points, int count)
{
    vdb_faiss_check(vdb_faiss()->Index_add(index->index, count, points));
}

static void
pass_output(void)
{
    output.sink(output.state, output.data, output.size);
}

static size_t
on_output(const void *data, size_t size, size_t count)
{
    output.data = data;
    output.size = size * count;
    return vdb_faiss_call_back(pass_output) ? count : 0;
}

void
vdb_faiss_write(const VdbFaissIndex *index, VdbSink sink, void *state)
{
    static FaissCustomIOWriter *writer;

    if (writer == NULL)
        vdb_faiss_check(vdb_faiss()->CustomIOWriter_new(&writer, on_output));
    output.sink = sink;
    output.state = state;
    vdb_faiss_check(vdb_faiss()->write_index_custom(index->index, (FaissIOWriter *) writer, 0));
}

/* Nothing here raises an error, so nothing leaks. */
static void
search_index(void *argument)
{
    SearchCall *call = argument;
    const VdbFaiss *faiss = vdb_faiss();
    const VdbFaissIndex *index = call->index;
    size_t bytes = (faiss->Index_ntotal(index->index) + 7) / 8;
    FaissIDSelectorBitmap *bitmap = NULL;
    FaissSearchParameters *parameters = NULL;
    int status =
        call->label_bitmap ? faiss->IDSelectorBitmap_new(&bitmap, bytes, call->label_bitmap) : 0;

    if (status == 0 && index->factory.lists != 0)
        status = faiss->SearchParametersIVF_new_with(&parameters, (FaissIDSelector *) bitmap,
                                                     call->effort.width, 0);
    else if (status == 0 && bitmap != NULL)
        status = faiss->SearchParameters_new(&parameters, (FaissIDSelector *) bitmap);
    if (status == 0)
        status = faiss->Index_search_with_params(index->index, 1, call->query, call->effort.depth,
                                                 parameters, call->distances, call->labels);
    faiss->SearchParameters_free(parameters);
    faiss->IDSelectorBitmap_free(bitmap);
    call->status = status;
}

int
vdb_faiss_search(const VdbFaissIndex *index, const float *query, VdbFaissEffort effort,
                 const uint8 *wanted, int64 *labels, float *distances)
{
    int64 rows = vdb_faiss()->Index_ntotal(index->index);
    float sign = vdb_faiss()->Index_metric_type(index->index) == METRIC_INNER_PRODUCT ? -1 : 1;
    SearchCall call = {index, query, effort, wanted, distances, labels, 0};
    int found = 0;

    /* The graph over centroids must be searched well, since a list that it misses is lost. */
    if (index->factory.links > 0)
        set_parameter(index, "efSearch",
                      index->factory.lists != 0 ? 2 * effort.width + 16 : effort.width);
    vdb_faiss_require(rows + (size_t) (effort.width + effort.depth) * BYTES_PER_LABEL);
    if (index->mapped)
    {
        bool completed = vdb_catch_memory_fault(search_index, &call);

        vdb_faiss_check_resources(call.status);
        if (!check_mapped_call(completed, call.status))
            return -1;
    }
    else
    {
        search_index(&call);
        vdb_faiss_check(call.status);
    }
    while (found < effort.depth && labels[found] >= 0 && labels[found] < rows)
        distances[found++] *= sign;
    return index->mapped && found < effort.depth && labels[found] != -1 ? -1 : found;
}
