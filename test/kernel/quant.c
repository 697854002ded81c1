/*
 * quant.c
 *    Every variant of the quantiser's kernels, against arithmetic in double precision.
 */
#include <stdlib.h>
#include <string.h>

#include "kernel/quant.h"

#include "check.h"

#define MAX_DIM 16000

static const int dims[] = {32, 64, 96, 384, 800, 2080, 3904, 4096, MAX_DIM};

static float flips[VDB_ROTATION_ROUNDS * MAX_DIM], scratch[MAX_DIM];
static float x[MAX_DIM], y[MAX_DIM], centroid[MAX_DIM], origin[MAX_DIM];
static int16_t steps[MAX_DIM];

static void
fill(float *to, const float *around, double spread, int dim)
{
    for (int i = 0; i < dim; i++)
        to[i] = (float) ((around ? around[i] : 0) + spread * random_normal());
}

static double
squared_distance(const float *a, const float *b, int dim)
{
    double sum = 0;

    for (int i = 0; i < dim; i++)
        sum += pow((double) a[i] - (b ? b[i] : 0), 2);
    return sum;
}

/* Keeps lengths and distances, spreads a single coordinate out, and is the same on every CPU. */
static bool
rotates(const VdbQuantKernels *kernels, int dim)
{
    static float reference[MAX_DIM];
    float largest = 0;

    vdb_rotation_flips(7, flips, dim);
    fill(x, NULL, 1 / sqrt(dim), dim);
    memset(y, 0, sizeof(y));
    y[random_below(dim)] = 1;
    memcpy(reference, x, sizeof(x));

    double before = sqrt(squared_distance(x, y, dim));

    vdb_quant_select(0)->rotate(reference, scratch, flips, dim);
    kernels->rotate(x, scratch, flips, dim);
    kernels->rotate(y, scratch, flips, dim);
    for (int i = 0; i < dim; i++)
        largest = fmaxf(largest, fabsf(y[i]));
    return fabs(sqrt(squared_distance(x, y, dim)) - before) < VDB_ROTATION_ERROR &&
           fabs(squared_distance(y, NULL, dim) - 1) < VDB_ROTATION_ERROR &&
           largest < 6 / sqrt(dim) && squared_distance(x, reference, dim) == 0;
}

static bool
rounds(const VdbQuantKernels *kernels, int dim)
{
    fill(y, NULL, 1, dim);
    kernels->scale(y, 1 / sqrt(squared_distance(y, NULL, dim)), x, dim);

    float step = kernels->round(x, steps, dim);
    double gap = 0, l1_gap = 0;
    bool close = fabs(squared_distance(x, NULL, dim) - 1) < 1e-6;

    float furthest = kernels->frame(y, x, 2, 0.5F, 3, scratch, dim), most = 0;

    for (int i = 0; i < dim; i++)
    {
        most = fmaxf(most, fabsf(2 * (y[i] - x[i])));
        close &= fabsf(scratch[i] - 3 - fminf(fmaxf(2 * (y[i] - x[i]), -0.5F), 0.5F)) < 1e-6F;
    }
    close &= furthest == most;
    kernels->expand(steps, step, scratch, dim);
    for (int i = 0; i < dim; i++)
    {
        close &= fabsf(scratch[i] - x[i]) <= 0.51 * step;
        gap += pow(y[i] - (double) step * steps[i], 2);
        l1_gap += fabs(0.5 * y[i] - (double) step * steps[i]);
    }
    close &=
        fabs(kernels->l1_gap(y, 0.5F, steps, step, dim) / l1_gap - 1) <= (dim / 32. + 8) * 0x1p-24;
    return close && fabs(kernels->gap(y, steps, step, dim) / gap - 1) <= (dim / 32. + 8) * 0x1p-24;
}

/* Estimates are unbiased, have the stated error, and agree with the portable scan's. */
static bool
estimates(const VdbQuantKernels *kernels, int dim)
{
    const int blocks = 25, count = blocks * VDB_LANES;
    VdbCodeBlock *block = malloc(vdb_code_block_size(dim));
    VdbCode *code = malloc(vdb_code_size(dim));
    VdbTable table = {.entries = malloc((size_t) vdb_code_words(dim) * VDB_TABLE_WORD_BYTES)};
    double sum = 0, squares = 0, truth[VDB_LANES];
    bool agree = true;

    fill(origin, NULL, 5, dim);
    fill(centroid, origin, 2, dim);
    fill(y, centroid, 1, dim);
    kernels->tabulate(y, origin, &table, dim);

    float gap = (float) squared_distance(y, centroid, dim), slack = sqrtf(gap);

    for (int b = 0; b < blocks; b++)
    {
        VdbBounds estimate, bound, portable;
        float least, ignored, expected_least = INFINITY;

        vdb_code_block_clear(block, dim);
        for (int lane = 0; lane < VDB_LANES; lane++)
        {
            fill(x, centroid, 0.5 + random_uniform(), dim);
            truth[lane] = squared_distance(x, y, dim);
            kernels->encode(x, centroid, origin, code, dim);
            code->block = lane;
            code->offset = b;
            vdb_code_block_set(block, lane, code, dim);
        }
        kernels->scan(&table, block, 1, gap, 0, &estimate, &ignored);
        kernels->scan(&table, block, 1, gap, slack, &bound, &least);
        vdb_quant_select(0)->scan(&table, block, 1, gap, slack, &portable, &ignored);
        for (int lane = 0; lane < VDB_LANES; lane++)
        {
            double error = estimate.bound[lane] - bound.bound[lane];
            double z = (estimate.bound[lane] - truth[lane]) / error;

            sum += z;
            squares += z * z;
            expected_least = fminf(expected_least, bound.bound[lane]);
            agree &= fabsf(bound.bound[lane] - portable.bound[lane]) < 0.01 * error &&
                     bound.targets.block[lane] == (uint32_t) lane &&
                     bound.targets.offset[lane] == b;
        }
        agree &= least == expected_least;
    }
    free(block);
    free(code);
    free(table.entries);
    return agree && fabs(sum / count) < 0.2 && fabs(sqrt(squares / count) - 1) < 0.2;
}

/* All signs set against equal coordinates gives the greatest sum that a scan can meet. */
static bool
sums_without_overflow(const VdbQuantKernels *kernels, int dim)
{
    VdbCodeBlock *block = calloc(1, vdb_code_block_size(dim));
    VdbTable table = {.entries = malloc((size_t) vdb_code_words(dim) * VDB_TABLE_WORD_BYTES)};
    VdbBounds bounds;
    float least;

    for (int i = 0; i < dim; i++)
    {
        y[i] = 1;
        origin[i] = 0;
    }
    for (int lane = 0; lane < VDB_LANES; lane++)
        block->scale[lane] = 1;
    kernels->tabulate(y, origin, &table, dim);
    kernels->scan(&table, block, 1, 0, 0, &bounds, &least);
    free(block);
    free(table.entries);
    return fabs(least / (32.0 * vdb_code_words(dim)) - 1) < 1e-4;
}

static bool
selects(const VdbQuantKernels *kernels, int count)
{
    int want = 1 + random_below(count / 2), found = 0;
    VdbBounds bounds;
    float least;

    for (int i = 0; i < count; i++)
        x[i] = i % 9 == 8 ? INFINITY : (float) (random_normal() * pow(10, random_below(60) - 30));

    float cut = kernels->cut(x, count, want, 3e38F);

    for (int i = 0; i < count; i++)
        found += x[i] <= cut;

    bool right = found >= want && found <= want + want / 2 &&
                 found == kernels->count_at_most(x, count, cut) &&
                 kernels->cut(x, count, count, -1) == -1;

    memcpy(bounds.bound, x, sizeof(bounds.bound));

    uint32_t taken = kernels->take(&bounds, cut, &least);

    for (int lane = 0; lane < VDB_LANES; lane++)
        right &= (taken >> lane & 1) == (x[lane] <= cut) && least <= bounds.bound[lane] &&
                 bounds.bound[lane] == (x[lane] <= cut ? INFINITY : x[lane]);

    /* Ties cannot be split. */
    memset(x, 0, sizeof(x));
    return right && taken >> VDB_LANES == 0 && least > cut && kernels->cut(x, count, 1, 1) == 0;
}

int
main(void)
{
    static const struct
    {
        const char *name;
        uint32_t features;
    } variants[] = {{"portable", 0},
                    {"AVX2", VDB_CPU_AVX2},
                    {"AVX-512", VDB_CPU_AVX2 | VDB_CPU_AVX512},
                    {"VNNI", VDB_CPU_AVX2 | VDB_CPU_AVX512 | VDB_CPU_AVX512_VNNI},
                    {"NEON", VDB_CPU_NEON}};
    static const struct
    {
        const char *name;
        bool (*holds)(const VdbQuantKernels *, int);
    } properties[] = {{"rotates", rotates},
                      {"rounds", rounds},
                      {"estimates", estimates},
                      {"sums without overflow", sums_without_overflow},
                      {"selects", selects}};

    for (int v = 0; v < lengthof(variants); v++)
    {
        if (!check_cpu(variants[v].features, variants[v].name))
            continue;
        for (int p = 0; p < lengthof(properties); p++)
            for (int d = 0; d < lengthof(dims); d++)
                check(properties[p].holds(vdb_quant_select(variants[v].features), dims[d]),
                      "%s %s at %d", variants[v].name, properties[p].name, dims[d]);
    }
    return check_finish();
}
