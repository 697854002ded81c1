/*
 * sparse.c
 *    Walking two lists of indices together.
 */
#include "kernel/sparse.h"

#include <math.h>
#include <string.h>

#define SIEVE 2048

/* Few indices are in both, so sieving the longer list beats merging the two. */
static double
product(const VdbElements *shorter, const VdbElements *longer, bool *overlap)
{
    bool sieve[SIEVE] = {0};
    double sum = 0;

    for (int i = 0; i < shorter->count; i++)
        sieve[(uint32_t) shorter->indices[i] % SIEVE] = true;
    for (int i = 0, j = 0; j < longer->count; j++)
    {
        int32_t index = longer->indices[j];

        if (!sieve[(uint32_t) index % SIEVE])
            continue;
        while (i + 1 < shorter->count && shorter->indices[i] < index)
            i++;
        if (shorter->indices[i] != index)
            continue;
        sum += (double) shorter->x[i] * longer->x[j];
        *overlap = true;
    }
    return sum;
}

static inline float
kept_if(bool kept, float value)
{
    uint32_t bits;

    memcpy(&bits, &value, sizeof(bits));
    bits &= -(uint32_t) kept;
    memcpy(&value, &bits, sizeof(bits));
    return value;
}

static inline double
term(bool squared, double difference)
{
    return squared ? difference * difference : fabs(difference);
}

/* Which list is next cannot be predicted, so this does not branch on it. */
static inline __attribute__((always_inline)) double
differences(bool squared, const VdbElements *a, const VdbElements *b)
{
    double sum = 0;
    long i = 0, j = 0;

    while (i < a->count && j < b->count)
    {
        bool in_a = a->indices[i] <= b->indices[j], in_b = b->indices[j] <= a->indices[i];

        sum += term(squared, (double) kept_if(in_a, a->x[i]) - kept_if(in_b, b->x[j]));
        i += in_a;
        j += in_b;
    }
    for (; i < a->count; i++)
        sum += term(squared, a->x[i]);
    for (; j < b->count; j++)
        sum += term(squared, b->x[j]);
    return sum;
}

double
vdb_sparse_l2_squared(const VdbElements *a, const VdbElements *b)
{
    return differences(true, a, b);
}

bool
vdb_sparse_overlap(const VdbElements *a, const VdbElements *b)
{
    bool overlap = false;

    product(a, b, &overlap);
    return overlap;
}

double
vdb_sparse_squares(const VdbElements *a)
{
    double sum = 0;

    /* In the order of product(), so that a vector is at exactly zero from itself. */
    for (int i = 0; i < a->count; i++)
        sum += (double) a->x[i] * a->x[i];
    return sum;
}

double
vdb_sparse_distance(VdbMetric metric, const VdbElements *a, const VdbElements *b, double norms)
{
    if (metric == VDB_METRIC_L2)
        return sqrt(vdb_sparse_l2_squared(a, b));
    if (metric == VDB_METRIC_L1)
        return differences(false, a, b);

    bool overlap;
    double sum = a->count < b->count ? product(a, b, &overlap) : product(b, a, &overlap);

    return metric == VDB_METRIC_IP ? -sum : vdb_cosine_distance(sum, norms);
}
