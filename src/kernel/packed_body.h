/*
 * packed_body.h
 *    The kernels of packed.h that are plain loops, for one instruction set.
 *
 * packed.c includes this once for each variant, having defined TARGET, and NAMED to give a function
 * the variant's suffix.
 */

/* Adds up the bits that differ and, unless `either` is NULL, those that are set in either. */
TARGET static inline __attribute__((always_inline)) uint64_t
NAMED(count_bits)(const uint8_t *a, const uint8_t *b, size_t bytes, uint64_t *either)
{
    uint64_t differing = 0, set = 0;
    size_t words = bytes / sizeof(uint64_t);

    for (size_t i = 0; i < words; i++)
    {
        uint64_t x, y;

        memcpy(&x, a + i * sizeof(x), sizeof(x));
        memcpy(&y, b + i * sizeof(y), sizeof(y));
        differing += __builtin_popcountll(x ^ y);
        set += __builtin_popcountll(x | y);
    }
    for (size_t i = words * sizeof(uint64_t); i < bytes; i++)
    {
        differing += __builtin_popcount(a[i] ^ b[i]);
        set += __builtin_popcount(a[i] | b[i]);
    }
    if (either != NULL)
        *either = set;
    return differing;
}

TARGET static double
NAMED(hamming)(const uint8_t *a, const uint8_t *b, size_t bytes)
{
    return (double) NAMED(count_bits)(a, b, bytes, NULL);
}

TARGET static double
NAMED(jaccard)(const uint8_t *a, const uint8_t *b, size_t bytes)
{
    uint64_t either, differing = NAMED(count_bits)(a, b, bytes, &either);

    return either == 0 ? 1 : 1 - (double) (either - differing) / (double) either;
}

/* A sum, so that it vectorises, of each word mixed reversibly with its position. */
TARGET static uint32_t
NAMED(checksum)(const uint32_t *words, int count, uint32_t seed)
{
    uint32_t sum = 0;

    for (int i = 0; i < count; i++)
    {
        uint32_t mixed = (words[i] ^ (seed += VDB_CHECKSUM_STEP)) * 0x85EBCA6B;

        mixed = (mixed ^ mixed >> 15) * 0xC2B2AE35;
        sum += mixed ^ mixed >> 16;
    }
    return sum;
}

#undef NAMED
#undef TARGET
