/*
 * survey.c
 *    The typical length and the mean of a sample.
 */
#include "postgres.h"

#include "engine/row.h"
#include "engine/survey.h"

/* The median of the lengths that are not zero. */
static double
typical_length(const float *lengths, int count)
{
    float *others = palloc(count * sizeof(float));
    int found = 0;

    for (int i = 0; i < count; i++)
        if (lengths[i] > 0)
            others[found++] = lengths[i];

    double median = vdb_quantile(others, found, 0.5);

    return found > 0 ? Max(median, 1e-20) : 1;
}

VdbSurvey
vdb_survey(const VdbTrials *trials, const VdbExtent *extents, uint32 count, int capacity,
           double share)
{
    const VdbView *view = trials->view;
    size_t dim = view->dim;
    VdbSurvey survey = {.points = palloc(capacity * dim * sizeof(float))};
    float *lengths = palloc(capacity * sizeof(float));
    double *sum = palloc0(dim * sizeof(double));
    VdbBatch *batch = vdb_batch_create();
    int read = 0;

    for (uint32 i = 0; i < count; i++)
    {
        vdb_batch_read(batch, view, extents[i], &(VdbSample){0, share});
        for (int j = 0; j < batch->count && read < capacity; j++)
        {
            const VdbRow *row = vdb_batch_row(batch, j);

            if (row->flags & VDB_ROW_DEAD)
                continue;
            lengths[read] = vdb_row_length(row, view->metric);
            vdb_row_point(row, view, survey.points + read++ * dim);
        }
    }

    trials->head->norm = typical_length(lengths, read);
    for (int i = 0; i < read; i++)
    {
        if (vdb_is_outlier(trials, lengths[i]))
            continue;

        const float *point = memmove(survey.points + survey.count++ * dim, survey.points + i * dim,
                                     dim * sizeof(float));

        for (size_t j = 0; j < dim; j++)
            sum[j] += point[j];
    }

    for (size_t j = 0; j < dim; j++)
        trials->origin[j] = (float) (sum[j] / Max(survey.count, 1));
    vdb_list_set_centroid(trials->origin_list, trials->origin, view->dim);
    vdb_list_centroid(trials->origin_list, trials->origin, view->dim);
    return survey;
}
