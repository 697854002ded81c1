/*
 * tuning.c
 *    From vdb.recall to work.
 */
#include "postgres.h"

#include <math.h>

#include "engine/tuning.h"

#define ST_SORT sort_floats
#define ST_ELEMENT_TYPE float
#define ST_COMPARE(a, b) ((*(a) > *(b)) - (*(a) < *(b)))
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

/* Past what the sample shows, halving the misses is taken to cost at least this much more. */
#define MIN_GROWTH 1.15

float
vdb_quantile(float *values, int count, double share)
{
    sort_floats(values, count);
    return count > 0 ? values[(int) (share * count)] : 0;
}

void
vdb_needs_init(VdbNeeds *needs, int queries)
{
    *needs = (VdbNeeds){0};
    for (int t = 0; t < VDB_TUNED_KS; t++)
        needs->values[t] = palloc(sizeof(float) * queries * vdb_tuned_ks[t]);
}

static void
fit(float *quantiles, float *needs, int count)
{
    sort_floats(needs, count);
    for (int level = 0; level < VDB_TUNED_LEVELS; level++)
    {
        /* Allow a standard deviation fewer misses than expected, for the luck of the sample. */
        double expected = ldexp(count, -level - 1), misses = expected - sqrt(expected);

        if (count == 0)
            quantiles[level] = INFINITY;
        else if (misses >= 1 || level < 2)
            quantiles[level] = Max(needs[count - 1 - (int) Max(misses, 0)], 0);
        else
        {
            float last = quantiles[level - 1], step = last - quantiles[level - 2];

            quantiles[level] = fmaxf(last + step, (float) (last * MIN_GROWTH));
        }
    }
}

void
vdb_tuning_fit(VdbTuning *tuning, VdbNeeds *needs)
{
    for (int t = 0; t < VDB_TUNED_KS; t++)
        fit(tuning->quantiles[t], needs->values[t], needs->count[t]);
}

/* Reads between the values, and past the last. */
static double
interpolate(double low, double high, double weight)
{
    if (weight == 0 || weight == 1)
        return weight == 0 ? low : high;
    return isinf(low) || isinf(high) ? INFINITY : low + (high - low) * weight;
}

double
vdb_tuning_get(const VdbTuning *tuning, double k, double misses)
{
    double level = Max(-log2(misses) - 1, 0), decade = log10(k);
    int i = (int) Min(decade, VDB_TUNED_KS - 2), j = (int) Min(level, VDB_TUNED_LEVELS - 2);
    const float (*table)[VDB_TUNED_LEVELS] = tuning->quantiles;

    if (level > VDB_TUNED_LEVELS + 1)
        return INFINITY;

    double small = interpolate(table[i][j], table[i][j + 1], level - j);
    double large = interpolate(table[i + 1][j], table[i + 1][j + 1], level - j);

    if (k <= VDB_TUNED_MAX_K)
        return interpolate(small, large, decade - i);

    /* Keep growing as between the last two. */
    return small > 0 && large > small ? large * pow(large / small, decade - i - 1) : large;
}

float
vdb_tuning_sigmas(double recall)
{
    /* A fit to the normal quantile: 1.9 at a recall of 0.95, and 2.4 at 0.99. */
    return (float) (sqrt(-2 * log(0.6 * (1 - recall))) - 0.77);
}
