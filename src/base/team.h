/*
 * team.h
 *    Doing the phases of a job in this process and in parallel workers, over one shared area.
 *
 * With no workers the area is private memory, and the job needs neither parallel mode nor a
 * snapshot.
 */
#ifndef VDB_TEAM_H
#define VDB_TEAM_H

#include "access/parallel.h"

#include "base/resize.h"

typedef struct VdbTeam
{
    ParallelContext *context; /* NULL when working alone */
    dsm_segment *segment;     /* likewise */
    void *shared;             /* zeroed, and on a line of the cache */
    void *private;            /* what holds that when working alone */
    int launched;             /* workers in the latest phase */
    int phases;
} VdbTeam;

/* `entry` names an exported parallel_worker_main_type. */
extern void vdb_team_begin(VdbTeam *team, const char *entry, int workers, size_t size);

/* Starts the workers, possibly fewer than were asked for. The caller then does its own share. */
extern void vdb_team_launch(VdbTeam *team);
extern void vdb_team_wait(VdbTeam *team);
extern void vdb_team_end(VdbTeam *team);

/* For laying out the shared area: returns the next free place, and moves past `size` bytes. */
static inline void *
vdb_carve(char **next, size_t size)
{
    void *start = *next;

    *next += TYPEALIGN(VDB_CACHE_LINE, size);
    return start;
}

/* In a worker, the shared area. */
extern void *vdb_team_shared(shm_toc *toc);

#endif
