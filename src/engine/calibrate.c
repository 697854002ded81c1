/*
 * calibrate.c
 *    What a search of the lists needs in order to find the trials' neighbours.
 */
#include "postgres.h"

#include <float.h>
#include <math.h>

#include "base/interrupt.h"
#include "engine/calibrate.h"

/* The keys that a search would give these lists. Empty ones are not stored, so come last. */
static void
list_keys(const VdbList *lists, int count, const float *point, float *keys, int dim)
{
    for (int i = 0; i < count; i++)
    {
        const VdbList *list = vdb_list_at(lists, i, dim);

        keys[i] = list->count > 0 ? vdb_list_gap(list, point, dim) - list->lift : INFINITY;
    }
}

static double
reference_key(const float *keys, int count)
{
    float best[VDB_REFERENCE_LEAVES + 1];
    int kept = 0;
    double sum = 0;

    for (int i = 0; i < count; i++)
    {
        int j = kept;

        if (isinf(keys[i]))
            continue;
        for (; j > 0 && best[j - 1] > keys[i]; j--)
            best[j] = best[j - 1];
        best[j] = keys[i];
        kept = Min(kept + 1, VDB_REFERENCE_LEAVES);
    }
    for (int i = 0; i < kept; i++)
        sum += best[i] / (double) kept;
    return sum;
}

static void
add_needs(const VdbModel *model, const VdbTrial *trial, const float *top_keys,
          const float *leaf_keys, VdbNeeds *needs)
{
    const VdbModelHead *head = model->head;
    double reference = reference_key(leaf_keys, head->leaves);
    double own = model->view->metric == VDB_METRIC_IP ? head->trials.norm * head->trials.norm : 0;

    for (int i = 0; i < trial->count; i++)
    {
        int first = (int) trial->nearest[i].value, second = (int) trial->nearest[i].count;
        int leaf = leaf_keys[first] <= leaf_keys[second] ? first : second;
        int tops =
            vdb_quant->count_at_most(top_keys, head->tops, top_keys[model->leaves[leaf].top]);
        int leaves = vdb_quant->count_at_most(leaf_keys, head->leaves, leaf_keys[leaf]);

        for (int t = 0; t < VDB_TUNED_KS; t++)
        {
            if (i >= vdb_tuned_ks[t] || vdb_tuned_ks[t] > trial->k)
                continue;

            double kth = own - trial->nearest[Min(vdb_tuned_ks[t], trial->count) - 1].key;
            double reach = (leaf_keys[leaf] - reference) / vdb_reach_unit(kth, reference);

            vdb_needs_add(&needs[VDB_MEASURE_TOPS], t, tops);
            vdb_needs_add(&needs[VDB_MEASURE_LEAVES], t, leaves);
            vdb_needs_add(&needs[VDB_MEASURE_REACH], t, Min(reach, FLT_MAX));
        }
    }
}

void
vdb_calibrate(const VdbModel *model, VdbTuning *tunings)
{
    VdbModelHead *head = model->head;
    int dim = head->dim, queries = vdb_trials_count(&model->trials);
    float *point = vdb_point_alloc(dim), *top_keys = palloc(head->tops * sizeof(float));
    float *leaf_keys = palloc(head->leaves * sizeof(float));
    VdbNeeds needs[VDB_MEASURES];

    for (int m = 0; m < VDB_MEASURES; m++)
        vdb_needs_init(&needs[m], queries);
    vdb_trials_sort(&model->trials);
    for (int i = 0; i < queries; i++)
    {
        vdb_check_interrupts();
        vdb_list_centroid(vdb_list_at(model->trials.lists, i, dim), point, dim);
        list_keys(model->top_lists, head->tops, point, top_keys, dim);
        list_keys(model->leaf_lists, head->leaves, point, leaf_keys, dim);
        add_needs(model, &model->trials.each[i], top_keys, leaf_keys, needs);
    }

    for (int m = 0; m < VDB_MEASURES; m++)
        vdb_tuning_fit(&tunings[m], &needs[m]);
}
