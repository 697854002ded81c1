/*
 * random.h
 *    SplitMix64. Stored rotations depend on its sequence, so it cannot be PostgreSQL's generator,
 *    which has changed between releases.
 */
#ifndef VDB_RANDOM_H
#define VDB_RANDOM_H

#include <stdint.h>

static inline uint64_t
vdb_random_next(uint64_t *state)
{
    uint64_t z = *state += 0x9E3779B97F4A7C15U;

    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9U;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBU;
    return z ^ (z >> 31);
}

#endif
