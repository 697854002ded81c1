/*
 * visited.c
 *    Recording the rows that a search has taken from its pool.
 */
#include "postgres.h"

#include <math.h>

#include "engine/heap.h"
#include "engine/visited.h"

bool
vdb_visited_add_row(VdbVisitedSet *visited, uint64 key, uint64 owner)
{
    uint16 probe_rank = (uint16) (owner >> 32);
    bool found;
    VdbVisitedRow *row = vdb_visited_insert(visited->rows, key, &found);

    row->is_found_twice = found;
    row->probe_rank = found ? Min(row->probe_rank, probe_rank) : probe_rank;
    if (!found)
    {
        row->distance = INFINITY;
        row->part = (uint32) owner;
    }
    return !found;
}

void
vdb_visited_set_distance(VdbVisitedSet *visited, uint64 key, double distance)
{
    vdb_visited_lookup(visited->rows, key)->distance = distance;
    if (!(distance < vdb_visited_get_nearest_limit(visited)))
        return;

    int i = Min(visited->nearest_count, VDB_MIN_SAMPLE_SIZE - 1);

    visited->nearest_count = i + 1;
    for (; i > 0 && visited->nearest[i - 1] > distance; i--)
        visited->nearest[i] = visited->nearest[i - 1];
    visited->nearest[i] = distance;
}

double
vdb_visited_get_nearest_limit(const VdbVisitedSet *visited)
{
    return visited->nearest_count < VDB_MIN_SAMPLE_SIZE ? INFINITY
                                                        : visited->nearest[VDB_MIN_SAMPLE_SIZE - 1];
}

int
vdb_visited_count_recent(const VdbVisitedSet *visited, uint32 part, int row_count, int min_rank)
{
    VdbHeap nearest = {0}; /* keys are negated distances, and counts are probe ranks */
    vdb_visited_iterator iterator;
    const VdbVisitedRow *row;
    int recent_count = 0;

    if (visited->rows == NULL)
        return 0;
    vdb_visited_start_iterate(visited->rows, &iterator);
    while ((row = vdb_visited_iterate(visited->rows, &iterator)) != NULL)
    {
        VdbEntry entry = {.key = -row->distance, .count = row->probe_rank};

        if (row->part != part)
            continue;
        if (nearest.count < (size_t) row_count)
            vdb_heap_push(&nearest, entry);
        else if (entry.key > nearest.entries[0].key ||
                 (entry.key == nearest.entries[0].key && entry.count < nearest.entries[0].count))
            vdb_entries_replace_top(nearest.entries, nearest.count, entry);
    }
    for (size_t i = 0; i < nearest.count; i++)
        recent_count += nearest.entries[i].count >= (uint32) min_rank;
    if (nearest.entries != NULL)
        pfree(nearest.entries);
    return recent_count;
}
