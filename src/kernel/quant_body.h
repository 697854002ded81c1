/*
 * quant_body.h
 *    The kernels of quant.h that are plain loops, compiled once for each instruction set.
 *
 * The including file defines TARGET and VARIANT, and the functions that need intrinsics:
 * scan_block; least_lane, the least of 16 floats; and sign_word, whose bit i says whether the i-th
 * of 32 floats is negative.
 * Sums run in VDB_DIM_STEP separate lanes, which lets the compiler vectorise them as written.
 */
#include <float.h>
#include <math.h>
#include <string.h>

#define GUESSES 6

/* A table's entries lie within this of their middle. */
#ifndef ENTRY_REACH
#define ENTRY_REACH 127
#endif

TARGET static inline float
sum_lanes(const float *lanes)
{
    float half[16], quarter[8];

    for (int j = 0; j < 16; j++)
        half[j] = lanes[j] + lanes[j + 16];
    for (int j = 0; j < 8; j++)
        quarter[j] = half[j] + half[j + 8];
    for (int j = 0; j < 4; j++)
        quarter[j] += quarter[j + 4];
    return (quarter[0] + quarter[2]) + (quarter[1] + quarter[3]);
}

TARGET static inline float
max_lanes(const float *lanes)
{
    float most = lanes[0];

    for (int j = 0; j < VDB_DIM_STEP; j++)
        most = lanes[j] > most ? lanes[j] : most;
    return most;
}

/* An integer that orders as the float does. The least and greatest of those vectorise. */
TARGET static inline int32_t
key_of(float value)
{
    int32_t bits;

    memcpy(&bits, &value, sizeof(bits));
    return bits ^ (bits < 0 ? INT32_MAX : 0);
}

TARGET static inline float
value_of(int32_t key)
{
    float value;

    key ^= key < 0 ? INT32_MAX : 0;
    memcpy(&value, &key, sizeof(value));
    return value;
}

TARGET static void
scale(const float *restrict from, double factor, float *restrict to, int dim)
{
    for (int i = 0; i < dim; i++)
        to[i] = (float) (factor * from[i]);
}

/* Left to itself, GCC gives each butterfly a register of its own, at half the speed. */
#if NEEDS & (VDB_CPU_AVX2 | VDB_CPU_AVX512 | VDB_CPU_AVX512_VNNI)
#define FLOATS 8
#define ZIP(a, b, i) __builtin_shufflevector(a, b, PAIRS(i), PAIRS((i) + 2))
#else
#define FLOATS 4
#define ZIP(a, b, i) __builtin_shufflevector(a, b, PAIRS(i))
#endif
#define PAIRS(i) (i), (i) + FLOATS, (i) + 1, (i) + 1 + FLOATS

typedef float Floats __attribute__((vector_size(4 * FLOATS), aligned(4), may_alias));

TARGET static inline void
butterflies(const Floats *from, Floats *to, int quarter)
{
    for (int i = 0; i < quarter; i++, to += 4)
    {
        Floats a = from[i], b = from[i + quarter], c = from[i + 2 * quarter];
        Floats d = from[i + 3 * quarter];
        Floats low = ZIP(a + c, a - c, 0), high = ZIP(a + c, a - c, FLOATS / 2);
        Floats next_low = ZIP(b + d, b - d, 0), next_high = ZIP(b + d, b - d, FLOATS / 2);

        to[0] = ZIP(low + next_low, low - next_low, 0);
        to[1] = ZIP(low + next_low, low - next_low, FLOATS / 2);
        to[2] = ZIP(high + next_high, high - next_high, 0);
        to[3] = ZIP(high + next_high, high - next_high, FLOATS / 2);
    }
}

/* A fast Hadamard transform, two stages a pass. All have one shape, so that it takes any size. */
TARGET static void
rotate(float *x, float *scratch, const float *flips, int dim)
{
    int stages = rotation_stages(dim);
    float *from = x, *to = scratch;

    for (int round = 0; round < VDB_ROTATION_ROUNDS; round++, flips += dim)
    {
        for (int i = 0; i < dim; i++)
            from[i] *= flips[i];
        for (int stage = 0; stage < stages; stage += 2)
        {
            float *done = to;

            butterflies((const Floats *) from, (Floats *) to, dim / (4 * FLOATS));
            to = from;
            from = done;
        }
    }
    if (from != x)
        memcpy(x, from, dim * sizeof(float));
}

TARGET static float
round_to_steps(const float *restrict x, int16_t *restrict steps, int dim)
{
    int32_t most = 0;

    for (int i = 0; i < dim; i++)
    {
        int32_t key = key_of(fabsf(x[i]));

        most = key > most ? key : most;
    }

    float largest = value_of(most);

    /* Below this, the steps in a unit would be too many for a float. */
    if (most > 0 && largest < 0x1p-110F)
        largest = 0x1p-110F;

    float per_unit = most > 0 ? INT16_MAX / largest : 0;

    for (int i = 0; i < dim; i++)
        steps[i] = (int16_t) (x[i] * per_unit + copysignf(0.5F, x[i]));
    return largest / INT16_MAX;
}

TARGET static void
expand(const int16_t *restrict steps, float step, float *restrict x, int dim)
{
    for (int i = 0; i < dim; i++)
        x[i] = step * (float) steps[i];
}

TARGET static float
gap(const float *x, const int16_t *steps, float step, int dim)
{
    float squares[VDB_DIM_STEP] = {0};

    for (int i = 0; i < dim; i += VDB_DIM_STEP, x += VDB_DIM_STEP, steps += VDB_DIM_STEP)
        for (int j = 0; j < VDB_DIM_STEP; j++)
        {
            float difference = x[j] - step * (float) steps[j];

            squares[j] += difference * difference;
        }
    return sum_lanes(squares);
}

TARGET static float
l1_gap(const float *x, float factor, const int16_t *steps, float step, int dim)
{
    float sums[VDB_DIM_STEP] = {0};

    for (int i = 0; i < dim; i += VDB_DIM_STEP, x += VDB_DIM_STEP, steps += VDB_DIM_STEP)
        for (int j = 0; j < VDB_DIM_STEP; j++)
            sums[j] += fabsf(factor * x[j] - step * (float) steps[j]);
    return sum_lanes(sums);
}

TARGET static float
frame(const float *restrict x, const float *restrict origin, float factor, float limit, float bias,
      float *restrict to, int dim)
{
    float most[VDB_DIM_STEP] = {0};

    for (int i = 0; i < dim; i += VDB_DIM_STEP)
        for (int j = 0; j < VDB_DIM_STEP; j++)
        {
            float product = factor * (x[i + j] - origin[i + j]), size = fabsf(product);

            most[j] = size > most[j] ? size : most[j];
            to[i + j] = bias + copysignf(size < limit ? size : limit, product);
        }
    return max_lanes(most);
}

TARGET static void
encode(const float *x, const float *centroid, const float *origin, VdbCode *code, int dim)
{
    float squares[VDB_DIM_STEP] = {0}, along[VDB_DIM_STEP] = {0}, shifts[VDB_DIM_STEP] = {0};
    int coded = 32 * vdb_code_words(dim);

    for (int i = 0; i < dim; i += VDB_DIM_STEP)
    {
        const float *point = x + i, *centre = centroid + i, *start = origin + i;
        float residual[VDB_DIM_STEP];

        for (int j = 0; j < VDB_DIM_STEP; j++)
        {
            residual[j] = point[j] - centre[j];
            squares[j] += residual[j] * residual[j];
        }
        if (i >= coded)
            continue;
        for (int j = 0; j < VDB_DIM_STEP; j++)
        {
            along[j] += fabsf(residual[j]);
            shifts[j] += copysignf(1, residual[j]) * (centre[j] - start[j]);
        }
        code->signs[i / 32] = sign_word(residual);
    }
    set_code_factors(code, sum_lanes(squares), sum_lanes(along), sum_lanes(shifts), dim);
}

TARGET static void
tabulate(const float *query, const float *origin, VdbTable *table, int dim)
{
    static const float sign[4][16] = {
        {1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1},
        {1, 1, -1, -1, 1, 1, -1, -1, 1, 1, -1, -1, 1, 1, -1, -1},
        {1, 1, 1, 1, -1, -1, -1, -1, 1, 1, 1, 1, -1, -1, -1, -1},
        {1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1, -1, -1, -1},
    };
    float x[VDB_CODE_MAX_DIM];
    int words = vdb_code_words(dim), groups = 8 * words;
    int32_t widest = 0;

    for (int i = 0; i < 32 * words; i++)
        x[i] = query[i] - origin[i];
    for (const float *four = x; four < x + 4 * groups; four += 4)
    {
        int32_t width = key_of(fabsf(four[0]) + fabsf(four[1]) + fabsf(four[2]) + fabsf(four[3]));

        widest = width > widest ? width : widest;
    }

    table->words = words;
    table->step = fmaxf(value_of(widest) / ENTRY_REACH, FLT_MIN);
    table->bias = -(ENTRY_REACH + 1) * (float) groups * table->step;
    table->noise = table->step * sqrtf((float) dim / 12);

    float per_unit = 1 / table->step;

    for (int i = 0; i < 32 * words; i++)
        x[i] *= per_unit;
    for (int w = 0; w < words; w++)
    {
        uint8_t *entries = table->entries + w * VDB_TABLE_WORD_BYTES;
        int32_t sums[VDB_TABLE_WORD_BYTES];

        for (int g = 0; g < 8; g++)
        {
            const float *four = x + 32 * w + 4 * g;

#pragma GCC unroll 1
            for (int j = 0; j < 16; j++)
                sums[table_group_offset(g) + j] =
                    (int32_t) (ENTRY_REACH + 1.5F + four[0] * sign[0][j] + four[1] * sign[1][j] +
                               four[2] * sign[2][j] + four[3] * sign[3][j]);
        }
        for (int i = 0; i < VDB_TABLE_WORD_BYTES; i++)
            entries[i] = (uint8_t) sums[i];
    }
}

TARGET static void
scan(const VdbTable *table, const VdbCodeBlock *blocks, int count, float base, float slack,
     VdbBounds *bounds, float *least)
{
    size_t size = sizeof(VdbCodeBlock) + table->words * sizeof(blocks->signs[0]);

    for (int i = 0; i < count; i++)
    {
        const VdbCodeBlock *block = (const VdbCodeBlock *) ((const char *) blocks + i * size);

        scan_block(table, block, base, slack, bounds[i].bound);
        least[i] = least_lane(bounds[i].bound);
        bounds[i].targets = block->targets;
    }
}

TARGET static uint32_t
take(VdbBounds *bounds, float cut, float *least)
{
    float above[VDB_DIM_STEP] = {0};

#pragma GCC unroll 1
    for (int j = 0; j < VDB_LANES; j++)
    {
        bool taken = bounds->bound[j] <= cut;

        above[j] = taken ? -1 : 1;
        bounds->bound[j] = taken ? INFINITY : bounds->bound[j];
    }
    *least = least_lane(bounds->bound);
    return sign_word(above);
}

TARGET static void
minima(const float *restrict values, int rows, float *restrict least)
{
    memcpy(least, values, VDB_COLUMNS * sizeof(float));
    for (const float *row = values + VDB_COLUMNS; --rows > 0; row += VDB_COLUMNS)
        for (int j = 0; j < VDB_COLUMNS; j++)
            least[j] = row[j] < least[j] ? row[j] : least[j];
}

TARGET static int
count_at_most(const float *values, int count, float limit)
{
    int found = 0;

    for (int i = 0; i < count; i++)
        found += values[i] <= limit;
    return found;
}

/*
 * A few guesses from the counts at the two ends mostly do. After those, halving the range of bits,
 * not of values, takes at most 32 steps whatever the outliers.
 */
TARGET static float
cut(const float *values, int count, int want, float limit)
{
    int32_t low = INT32_MAX, high = INT32_MIN, most = key_of(limit + 0); /* never -0 */
    int below = 0, above = count_at_most(values, count, limit);

    if (above <= want + want / 2)
        return limit;
    for (int i = 0; i < count; i++)
    {
        int32_t key = key_of(values[i]), beyond = -(key > most);
        int32_t within = (key & ~beyond) | (INT32_MIN & beyond); /* a choice would not vectorise */

        low = key < low ? key : low;
        high = within > high ? within : high;
    }
    for (int step = 0; low < high; step++)
    {
        /* Near the least of the values, their count grows about as a square. */
        float least = sqrtf((float) below);
        float share = (sqrtf(1.2F * (float) want) - least) / (sqrtf((float) above) - least);
        int32_t middle = key_of(value_of(low) + share * (value_of(high) - value_of(low)));

        if (step >= GUESSES || middle < low || middle >= high)
            middle = (int32_t) (((int64_t) low + high) >> 1);

        int found = count_at_most(values, count, value_of(middle));

        if (found >= want && found <= want + want / 2)
            return value_of(middle);
        low = found < want ? middle + 1 : low;
        below = found < want ? found : below;
        high = found < want ? high : middle;
        above = found < want ? above : found;
    }
    return value_of(high);
}

const VdbQuantKernels VARIANT = {
    .needs = NEEDS,
    .scale = scale,
    .rotate = rotate,
    .round = round_to_steps,
    .expand = expand,
    .gap = gap,
    .l1_gap = l1_gap,
    .frame = frame,
    .encode = encode,
    .tabulate = tabulate,
    .scan = scan,
    .minima = minima,
    .count_at_most = count_at_most,
    .take = take,
    .cut = cut,
};
