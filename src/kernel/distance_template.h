/*
 * distance_template.h
 *    The summing loop of every distance, for one instruction set and one precision.
 *
 * distance.c includes this once for each variant, having defined
 *    SUMS     the name of the function to generate
 *    TARGET   its target attribute
 *    REAL     the type to compute in, float or double
 *    LANES    how many of those a register holds, at most MAX_LANES
 *    WAYS     how many registers take turns, a power of two
 *    WIDEN    if the elements are halves, what loads a register of them
 *
 * vdb_distance_error relies on LANES * WAYS >= 32 and WAYS + LANES / 4 + log2(WAYS) <= 12
 * wherever REAL is float.
 */
#define REGISTER CONCAT(SUMS, _register)
#define LOAD CONCAT(SUMS, _load)
#define STEP CONCAT(SUMS, _step)
#define TOTAL CONCAT(SUMS, _total)
#define LOOP CONCAT(SUMS, _loop)
#define INLINE TARGET static inline __attribute__((always_inline))

typedef REAL REGISTER __attribute__((vector_size(LANES * sizeof(REAL))));

#ifdef WIDEN
#define ELEMENT VdbHalf
#else
#define ELEMENT float
#define WIDEN LOAD
#endif

INLINE REGISTER
LOAD(const float *x)
{
    REGISTER loaded = {};

#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++)
        loaded[i] = x[i];
    return loaded;
}

INLINE void
STEP(VdbMetric metric, REGISTER a, REGISTER b, REGISTER *terms, REGISTER *aa, REGISTER *bb)
{
    /* A comparison yields integers as wide as the lanes. */
    typedef typeof(a < b) Bits;

    switch (metric)
    {
        case VDB_METRIC_L2:
            *terms += (a - b) * (a - b);
            break;
        case VDB_METRIC_COSINE:
            *terms += a * b;
            *aa += a * a;
            *bb += b * b;
            break;
        case VDB_METRIC_IP:
            *terms += a * b;
            break;
        case VDB_METRIC_L1:
            /* Negative zero is the sign bit alone. */
            *terms += (REGISTER) ((Bits) (a - b) & ~(Bits) (-(REGISTER) {0}));
            break;
    }
}

INLINE double
TOTAL(REGISTER *ways)
{
    typedef REAL Part __attribute__((vector_size(16)));
    Part parts[sizeof(REGISTER) / sizeof(Part)];

    /* Folds the upper half onto the lower again and again; as two loops, GCC spills the ways. */
#pragma GCC unroll 16
    for (int i = WAYS - 1; i > 0; i--)
        ways[i - (1 << (31 - __builtin_clz(i)))] += ways[i];

    REGISTER folded = ways[0];

    memcpy(parts, &folded, sizeof(parts));
#pragma GCC unroll 16
    for (size_t i = 1; i < sizeof(REGISTER) / sizeof(Part); i++)
        parts[0] += parts[i];

    const int last = sizeof(Part) / sizeof(REAL) - 1;

    return last == 1 ? parts[0][0] + parts[0][1]
                     : (parts[0][0] + parts[0][last - 1]) + (parts[0][1] + parts[0][last]);
}

INLINE double
LOOP(VdbMetric metric, const ELEMENT *a, const ELEMENT *b, int dim, double *squares)
{
    REGISTER terms[WAYS], aa[WAYS], bb[WAYS];
    int i = 0;

#pragma GCC unroll 16
    for (int way = 0; way < WAYS; way++)
        terms[way] = aa[way] = bb[way] = (REGISTER) {0};

    for (; i + WAYS * LANES <= dim; i += WAYS * LANES)
    {
#pragma GCC unroll 16
        for (int way = 0; way < WAYS; way++)
            STEP(metric, WIDEN(a + i + way * LANES), WIDEN(b + i + way * LANES), &terms[way],
                 &aa[way], &bb[way]);
    }
    for (; i + LANES <= dim; i += LANES)
        STEP(metric, WIDEN(a + i), WIDEN(b + i), terms, aa, bb);

    /* The last load overlaps the one before it; the lanes already counted become zero. */
    if (i < dim)
    {
        REGISTER fresh = LOAD(zeros_then_ones + MAX_LANES - LANES + (dim - i));

        STEP(metric, fresh * WIDEN(a + dim - LANES), fresh * WIDEN(b + dim - LANES), terms, aa, bb);
    }

    if (metric == VDB_METRIC_COSINE)
    {
        squares[0] = TOTAL(aa);
        squares[1] = TOTAL(bb);
    }
    return TOTAL(terms);
}

/* Needs dim >= LANES. Passing the metric as a constant gives each its own loop. */
TARGET static double
SUMS(VdbMetric metric, const ELEMENT *a, const ELEMENT *b, int dim, double *squares)
{
    switch (metric)
    {
        case VDB_METRIC_L2:
            return LOOP(VDB_METRIC_L2, a, b, dim, squares);
        case VDB_METRIC_COSINE:
            return LOOP(VDB_METRIC_COSINE, a, b, dim, squares);
        case VDB_METRIC_IP:
            return LOOP(VDB_METRIC_IP, a, b, dim, squares);
        default:
            return LOOP(VDB_METRIC_L1, a, b, dim, squares);
    }
}

#undef ELEMENT
#undef WIDEN
#undef INLINE
#undef LOOP
#undef TOTAL
#undef STEP
#undef LOAD
#undef REGISTER
#undef WAYS
#undef LANES
#undef REAL
#undef TARGET
#undef SUMS
