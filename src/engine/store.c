/*
 * store.c
 *    Writing the lists and their root.
 */
#include "postgres.h"

#include <math.h>

#include "engine/calibrate.h"
#include "engine/packer.h"
#include "engine/store.h"

/*
 * With this lift, a list's key is a constant less twice the best product that its rows are likely
 * to give. A random direction takes a share of about 1 / sqrt(dim) of a row's offset.
 */
static float
lift(const VdbModel *model, const float *centroid, double squared_radius)
{
    double share = Min(3 / sqrt(model->view->manifest.dim), 1);
    double length = vdb_norm(centroid, model->head->dim);

    if (!vdb_model_lifted(model))
        return 0;
    return (float) (length * length + 2 * model->head->trials.norm * share * sqrt(squared_radius));
}

/* Fills in the counts and lifts of a top and its leaves. */
static void
describe_top(const VdbModel *model, int t, float *point)
{
    int dim = model->head->dim;
    const VdbTop *top = &model->tops[t];
    VdbList *top_list = vdb_list_at(model->top_lists, t, dim);
    float widest = 0;

    for (int i = top->first_leaf; i < top->first_leaf + top->leaves; i++)
    {
        VdbList *list = vdb_list_at(model->leaf_lists, i, dim);
        float radius = model->leaves[i].radius;

        vdb_list_centroid(list, point, dim);
        list->count = model->leaves[i].count;
        list->lift = lift(model, point, radius);
        top_list->count += list->count > 0;
        widest = fmaxf(widest, radius + vdb_list_gap(top_list, point, dim));
    }
    vdb_list_centroid(top_list, point, dim);
    top_list->lift = lift(model, point, widest);
}

static void
measure_spreads(const VdbModel *model, VdbRoot *root, float *point)
{
    int dim = model->head->dim, count = 0;
    float *rows = palloc(model->head->leaves * sizeof(float));
    float *leaves = palloc(model->head->leaves * sizeof(float));

    for (int i = 0; i < model->head->leaves; i++)
    {
        const VdbLeaf *leaf = &model->leaves[i];

        if (leaf->count == 0)
            continue;
        vdb_list_centroid(vdb_list_at(model->leaf_lists, i, dim), point, dim);
        leaves[count] = vdb_list_gap(vdb_list_at(model->top_lists, leaf->top, dim), point, dim);
        rows[count++] = (float) (leaf->spread / leaf->count);
    }
    root->leaf_spread = vdb_quantile(rows, count, 0.5);
    root->top_spread = vdb_quantile(leaves, count, 0.5);
}

/* Writes the codes that lead to a top's leaves. */
static void
store_top(const VdbModel *model, int t, const VdbAddress *addresses, VdbPacker *packer)
{
    int dim = model->head->dim;
    const VdbTop *top = &model->tops[t];
    VdbList *top_list = vdb_list_at(model->top_lists, t, dim);
    float *centre = palloc(2 * sizeof(float) * dim), *point = centre + dim;
    VdbCode *code = palloc(vdb_code_size(dim));

    vdb_list_centroid(top_list, centre, dim);
    for (int i = top->first_leaf; i < top->first_leaf + top->leaves; i++)
    {
        const VdbList *list = vdb_list_at(model->leaf_lists, i, dim);

        if (list->count == 0)
            continue;
        vdb_list_centroid(list, point, dim);
        vdb_quant->encode(point, centre, model->trials.origin, code, dim);
        code->add -= list->lift;
        vdb_pack_to(packer, code, addresses[i]);
    }
    top_list->codes = vdb_pack_end(packer);
    pfree(centre);
    pfree(code);
}

void
vdb_store_lists(const VdbModel *model, VdbSorter *codes, VdbWriter *writer, VdbRun *run)
{
    VdbModelHead *head = model->head;
    size_t list_size = vdb_list_size(head->dim);
    VdbPacker packer = {.writer = writer, .dim = head->dim};
    VdbAddress *addresses = palloc(head->leaves * sizeof(VdbAddress));
    float *point = palloc(head->dim * sizeof(float));
    VdbRoot root = {.lifted = vdb_model_lifted(model)};

    for (int t = 0; t < head->tops; t++)
        describe_top(model, t, point);
    measure_spreads(model, &root, point);
    vdb_calibrate(model, root.tunings);

    for (int i = 0; i < head->leaves; i++)
    {
        const VdbList *list = vdb_list_at(model->leaf_lists, i, head->dim);

        if (list->count == 0)
            continue;
        addresses[i] = vdb_writer_put(writer, list, list_size);
        for (uint32 j = 0; j < list->count; j++)
            vdb_pack(&packer, vdb_sorter_get(codes, &(uint64){0}));
        vdb_pack_end(&packer);
        run->lists++;
    }
    for (int t = 0; t < head->tops; t++)
    {
        store_top(model, t, addresses, &packer);
        root.tops += vdb_list_at(model->top_lists, t, head->dim)->count > 0;
    }

    run->root = vdb_writer_put(writer, &root, sizeof(root));
    vdb_writer_put(writer, model->trials.origin_list, list_size);
    for (int t = 0; t < head->tops; t++)
        if (vdb_list_at(model->top_lists, t, head->dim)->count > 0)
            vdb_writer_put(writer, vdb_list_at(model->top_lists, t, head->dim), list_size);
    run->coded = pg_atomic_read_u64(&head->coded);
    run->norm = head->trials.norm;
    run->radius = vdb_trials_radius(&model->trials);
}
