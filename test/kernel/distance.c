/*
 * distance.c
 *    Every variant of the distance kernels against plain sums in long double.
 */
#include <float.h>
#include <stdlib.h>

#include "check.h"
#include "kernel/distance.h"

typedef enum Shape
{
    SHAPE_NORMAL,
    SHAPE_CONSTANT, /* every addition tends to round the same way */
    SHAPE_NEARBY,   /* b is almost a */
    SHAPE_SPARSE,
    SHAPE_WILD, /* each element has its own magnitude */
    SHAPE_COUNT
} Shape;

static const struct
{
    const char *name;
    uint32_t features;
} variants[] = {
    {"portable", 0}, {"AVX2", VDB_CPU_AVX2}, {"AVX-512", VDB_CPU_AVX2 | VDB_CPU_AVX512}};

static const char *const metric_names[] = {"L2", "cosine", "inner product", "L1"};
static const double scales[] = {1, 1, 1, 1e-44, 1e-30, 1e-21, 1e-13, 1e17, 1e19, 1e30, 1e38};
static const int large_dims[] = {255, 384, 768, 1000, 1536, 4097, 15999, 16000};

/* Exactly as large as asked, so that a sanitizer sees any read outside it. */
static float *
random_vector(Shape shape, const float *other, int dim)
{
    float *x = malloc(sizeof(float) * dim);
    double scale = scales[random_below(lengthof(scales))];
    double constant = random_normal();

    for (int i = 0; i < dim; i++)
    {
        double value = scale * (shape == SHAPE_CONSTANT ? constant : random_normal());

        if (shape == SHAPE_NEARBY && other != NULL)
            value = other[i] * (1 + 1e-6 * random_normal());
        else if (shape == SHAPE_SPARSE && random_below(8) != 0)
            value = 0;
        else if (shape == SHAPE_WILD)
            value = ldexp(random_normal(), random_below(276) - 149);
        x[i] = (float) fmax(-FLT_MAX, fmin(value, FLT_MAX));
    }
    return x;
}

static long double
true_dot(const float *a, const float *b, int dim)
{
    long double sum = 0;

    for (int i = 0; i < dim; i++)
        sum += (long double) a[i] * b[i];
    return sum;
}

static long double
true_difference(const float *a, const float *b, int dim, bool squared)
{
    long double sum = 0;

    for (int i = 0; i < dim; i++)
    {
        long double difference = fabsl((long double) a[i] - b[i]);

        sum += squared ? difference * difference : difference;
    }
    return squared ? sqrtl(sum) : sum;
}

static bool
within_bound(VdbMetric metric, const float *a, const float *b, int dim, double result)
{
    long double bound = vdb_distance_error(dim);

    if (metric == VDB_METRIC_L2 || metric == VDB_METRIC_L1)
    {
        long double truth = true_difference(a, b, dim, metric == VDB_METRIC_L2);

        return fabsl(result - truth) <= bound * truth;
    }

    long double dot = true_dot(a, b, dim);
    long double norms = sqrtl(true_dot(a, a, dim) * true_dot(b, b, dim));

    if (metric == VDB_METRIC_IP)
        return fabsl(result + dot) <= bound * norms;
    if (norms == 0)
        return isnan(result);
    return result >= 0 && result <= 2 && fabsl(result - (1 - dot / norms)) <= bound;
}

typedef struct Failures
{
    int bound[lengthof(metric_names)];
    int symmetry;
    int identity;
    int norm;
} Failures;

static void
try_pair(const VdbDistanceKernels *kernels, Shape shape, int dim, Failures *failures)
{
    float *a = random_vector(shape, NULL, dim);
    float *b = random_vector(shape, a, dim);
    long double norm = sqrtl(true_dot(a, a, dim));

    for (VdbMetric metric = VDB_METRIC_L2; metric <= VDB_METRIC_L1; metric++)
    {
        double result = vdb_distance_with(kernels, metric, a, b, dim);

        failures->bound[metric] += !within_bound(metric, a, b, dim, result);
        if (!isnan(result))
            failures->symmetry += result != vdb_distance_with(kernels, metric, b, a, dim);
        if (metric != VDB_METRIC_IP && norm > 0)
            failures->identity += vdb_distance_with(kernels, metric, a, a, dim) != 0;
    }
    failures->norm += !(fabsl(vdb_norm_with(kernels, a, dim) - norm) <= 1e-12 * norm);
    free(a);
    free(b);
}

static void
test_variant(const char *name, const VdbDistanceKernels *kernels)
{
    Failures failures = {0};

    for (int round = 0; round < 8 * SHAPE_COUNT; round++)
    {
        for (int dim = 1; dim <= 160; dim++)
            try_pair(kernels, round % SHAPE_COUNT, dim, &failures);
        for (int i = 0; i < lengthof(large_dims); i++)
            try_pair(kernels, round % SHAPE_COUNT, large_dims[i], &failures);
    }

    for (int i = 0; i < lengthof(metric_names); i++)
        check(failures.bound[i] == 0, "%s: %s is within its error bound", name, metric_names[i]);
    check(failures.symmetry == 0, "%s: distances are exactly symmetric", name);
    check(failures.identity == 0, "%s: a vector is at exactly zero from itself", name);
    check(failures.norm == 0, "%s: norms have double precision", name);
}

int
main(void)
{
    for (int i = 0; i < lengthof(variants); i++)
    {
        if (check_cpu(variants[i].features, variants[i].name))
            test_variant(variants[i].name, vdb_distance_select(variants[i].features));
    }
    return check_finish();
}
