/*
 * distance.c
 *    Distances between float32 vectors.
 *
 * Sums are taken in float32 and taken again in double precision when they overflowed, or are so
 * small that underflow may have mattered. Doubles do neither on any finite float32 input.
 */
#include "kernel/distance.h"

#include <math.h>
#include <string.h>

#include "kernel/cpu.h"

#define MAX_LANES 16

/*
 * Underflow loses at most 2^-126 a term, even if a library has set the CPU to flush to zero. Over
 * 2^14 terms that is 2^-32 of this, far less than one rounding.
 */
#define SMALLEST_TRUSTED_SUM 0x1p-80

#define PASTE(a, b) a##b
#define CONCAT(a, b) PASTE(a, b)

/* Returns the sum of the metric's terms. For cosine, it also sets the two squared lengths. */
typedef double (*SumsFunction)(VdbMetric metric, const float *a, const float *b, int dim,
                               double *squares);

struct VdbDistanceKernels
{
    uint32_t needs; /* required CPU features */
    SumsFunction in_float;
    SumsFunction in_double;
    double (*of_halves)(VdbMetric metric, const VdbHalf *a, const VdbHalf *b, int dim,
                        double *squares);
};

static const float zeros_then_ones[2 * MAX_LANES] = {
    0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};

#ifdef __x86_64__
#include <immintrin.h>

#define SUMS sums_half_avx512
#define TARGET VDB_TARGET_AVX512
#define REAL float
#define LANES 16
#define WAYS 4
#define WIDEN(x) _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *) (x)))
#include "kernel/distance_template.h"

#define SUMS sums_half_avx2
#define TARGET VDB_TARGET_AVX2
#define REAL float
#define LANES 8
#define WAYS 4
#define WIDEN(x) _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *) (x)))
#include "kernel/distance_template.h"

#define SUMS sums_float_avx512
#define TARGET VDB_TARGET_AVX512
#define REAL float
#define LANES 16
#define WAYS 4
#include "kernel/distance_template.h"

#define SUMS sums_double_avx512
#define TARGET VDB_TARGET_AVX512
#define REAL double
#define LANES 8
#define WAYS 4
#include "kernel/distance_template.h"

#define SUMS sums_float_avx2
#define TARGET VDB_TARGET_AVX2
#define REAL float
#define LANES 8
#define WAYS 4
#include "kernel/distance_template.h"

#define SUMS sums_double_avx2
#define TARGET VDB_TARGET_AVX2
#define REAL double
#define LANES 4
#define WAYS 4
#include "kernel/distance_template.h"
#endif

#define SUMS sums_float_portable
#define TARGET
#define REAL float
#define LANES 4
#define WAYS 8
#include "kernel/distance_template.h"

#define SUMS sums_double_portable
#define TARGET
#define REAL double
#define LANES 2
#define WAYS 4
#include "kernel/distance_template.h"

/* Fastest first; the portable entry needs nothing and ends the search. */
static const VdbDistanceKernels candidates[] = {
#ifdef __x86_64__
    {VDB_CPU_AVX512, sums_float_avx512, sums_double_avx512, sums_half_avx512},
    {VDB_CPU_AVX2, sums_float_avx2, sums_double_avx2, sums_half_avx2},
#endif
    {0, sums_float_portable, sums_double_portable, NULL},
};

const VdbDistanceKernels *
vdb_distance_select(uint32_t features)
{
    return vdb_cpu_choose(candidates, sizeof(*candidates), features);
}

const VdbDistanceKernels *vdb_distances = &candidates[sizeof(candidates) / sizeof(*candidates) - 1];

/* Kernels need a whole register of input. Padding with zeros changes no sum. */
static __attribute__((noinline)) double
padded_sums(SumsFunction kernel, VdbMetric metric, const float *a, const float *b, int dim,
            double *squares)
{
    float padded_a[MAX_LANES] = {0};
    float padded_b[MAX_LANES] = {0};

    memcpy(padded_a, a, sizeof(float) * dim);
    memcpy(padded_b, b, sizeof(float) * dim);
    return kernel(metric, padded_a, padded_b, MAX_LANES, squares);
}

static inline double
take_sums(SumsFunction kernel, VdbMetric metric, const float *a, const float *b, int dim,
          double *squares)
{
    return dim >= MAX_LANES ? kernel(metric, a, b, dim, squares)
                            : padded_sums(kernel, metric, a, b, dim, squares);
}

static inline bool
is_trusted(double sum)
{
    return isfinite(sum) && fabs(sum) >= SMALLEST_TRUSTED_SUM;
}

/* For a metric other than cosine. */
static inline double
accurate_sum(const VdbDistanceKernels *kernels, VdbMetric metric, const float *a, const float *b,
             int dim)
{
    double sum = take_sums(kernels->in_float, metric, a, b, dim, NULL);

    return is_trusted(sum) ? sum : take_sums(kernels->in_double, metric, a, b, dim, NULL);
}

double
vdb_cosine_distance(double product, double norms)
{
    if (norms == 0)
        return NAN;

    /* One root of the product puts a vector at exactly zero from itself. */
    double distance = 1 - product / sqrt(norms);

    return distance < 0 ? 0 : distance > 2 ? 2 : distance;
}

static inline double
distance_of(VdbMetric metric, double sum)
{
    return metric == VDB_METRIC_L2 ? sqrt(sum) : metric == VDB_METRIC_IP ? -sum : sum;
}

static __attribute__((noinline)) double
cosine_distance(const VdbDistanceKernels *kernels, const float *a, const float *b, int dim)
{
    double squares[2],
        product = take_sums(kernels->in_float, VDB_METRIC_COSINE, a, b, dim, squares);

    if (!isfinite(product) || !is_trusted(squares[0]) || !is_trusted(squares[1]))
        product = take_sums(kernels->in_double, VDB_METRIC_COSINE, a, b, dim, squares);
    return vdb_cosine_distance(product, squares[0] * squares[1]);
}

double
vdb_distance_with(const VdbDistanceKernels *kernels, VdbMetric metric, const float *a,
                  const float *b, int dim)
{
    if (metric == VDB_METRIC_COSINE)
        return cosine_distance(kernels, a, b, dim);
    return distance_of(metric, accurate_sum(kernels, metric, a, b, dim));
}

static __attribute__((noinline)) double
widened_distance(const VdbDistanceKernels *kernels, VdbMetric metric, const VdbHalf *a,
                 const VdbHalf *b, int dim)
{
    float x[VDB_MAX_DIM], y[VDB_MAX_DIM];

    vdb_packed->widen(a, x, dim);
    vdb_packed->widen(b, y, dim);
    return vdb_distance_with(kernels, metric, x, y, dim);
}

/* No sum of halves overflows or underflows a float. */
double
vdb_half_distance_with(const VdbDistanceKernels *kernels, VdbMetric metric, const VdbHalf *a,
                       const VdbHalf *b, int dim)
{
    if (kernels->of_halves == NULL || dim < MAX_LANES)
        return widened_distance(kernels, metric, a, b, dim);

    double squares[2], sum = kernels->of_halves(metric, a, b, dim, squares);

    return metric == VDB_METRIC_COSINE ? vdb_cosine_distance(sum, squares[0] * squares[1])
                                       : distance_of(metric, sum);
}

double
vdb_half_distance(VdbMetric metric, const VdbHalf *a, const VdbHalf *b, int dim)
{
    return vdb_half_distance_with(vdb_distances, metric, a, b, dim);
}

double
vdb_norm_with(const VdbDistanceKernels *kernels, const float *a, int dim)
{
    return sqrt(take_sums(kernels->in_double, VDB_METRIC_IP, a, a, dim, NULL));
}

double
vdb_distance(VdbMetric metric, const float *a, const float *b, int dim)
{
    return vdb_distance_with(vdb_distances, metric, a, b, dim);
}

double
vdb_l2_squared(const float *a, const float *b, int dim)
{
    return accurate_sum(vdb_distances, VDB_METRIC_L2, a, b, dim);
}

double
vdb_norm(const float *a, int dim)
{
    return vdb_norm_with(vdb_distances, a, dim);
}
