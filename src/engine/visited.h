/*
 * visited.h
 *    The rows that a search has taken from its pool of codes, and how each was found.
 *
 * The set prevents refining a row twice. It is also the evidence from which a search decides
 * whether it has probed enough.
 */
#ifndef VDB_VISITED_H
#define VDB_VISITED_H

/* The stopping rule examines at least this many nearest rows, however small k is. */
#define VDB_MIN_SAMPLE_SIZE 10

typedef struct VdbVisitedRow
{
    uint64 key;      /* the row's address, with its source's number in the top 16 bits */
    double distance; /* a lower bound on the operator's; infinite until the row is refined */
    uint32 part;

    /* In its part: the position of the first list that had the row, or of the FAISS search. */
    uint16 probe_rank;
    bool is_found_twice;
    char status; /* simplehash's */
} VdbVisitedRow;

#define SH_PREFIX vdb_visited
#define SH_ELEMENT_TYPE VdbVisitedRow
#define SH_KEY_TYPE uint64
#define SH_KEY key
#define SH_HASH_KEY(table, key) ((uint32) (((key) * UINT64CONST(0x9E3779B97F4A7C15)) >> 32))
#define SH_EQUAL(table, a, b) ((a) == (b))
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

typedef struct VdbVisitedSet
{
    vdb_visited_hash *rows; /* NULL until the pool has codes */

    /* The least distances, ascending. */
    double nearest[VDB_MIN_SAMPLE_SIZE];
    int nearest_count;
} VdbVisitedSet;

/* A pool's owner has a part's number in its low 32 bits, and a probe rank above those. */
static inline uint64
vdb_owner_set_rank(uint64 owner, int probe_rank)
{
    return (uint32) owner | (uint64) Min(probe_rank, PG_UINT16_MAX) << 32;
}

/* Returns false if the set already has the row. */
extern bool vdb_visited_add_row(VdbVisitedSet *visited, uint64 key, uint64 owner);

extern void vdb_visited_set_distance(VdbVisitedSet *visited, uint64 key, double distance);

/* The VDB_MIN_SAMPLE_SIZE-th least distance, or infinity while there are fewer. */
extern double vdb_visited_get_nearest_limit(const VdbVisitedSet *visited);

/*
 * Of the `row_count` nearest rows of a part, returns how many have a probe rank of at least
 * `min_rank`.
 */
extern int vdb_visited_count_recent(const VdbVisitedSet *visited, uint32 part, int row_count,
                                    int min_rank);

#endif
