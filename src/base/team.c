/*
 * team.c
 *    A thin layer over PostgreSQL's parallel contexts.
 */
#include "postgres.h"

#include "access/xact.h"

#include "base/team.h"

#define SHARED_KEY 1

void
vdb_team_begin(VdbTeam *team, const char *entry, int workers, size_t size)
{
    *team = (VdbTeam){0};
    size += VDB_CACHE_LINE;
    if (workers > 0)
    {
        EnterParallelMode();
        team->context = CreateParallelContext("$libdir/vdb", entry, workers);
        shm_toc_estimate_chunk(&team->context->estimator, size);
        shm_toc_estimate_keys(&team->context->estimator, 1);
        InitializeParallelDSM(team->context);
        team->segment = team->context->seg;
        if (team->segment != NULL)
        {
            team->shared = vdb_align(memset(shm_toc_allocate(team->context->toc, size), 0, size));
            shm_toc_insert(team->context->toc, SHARED_KEY, team->shared);
            return;
        }
        vdb_team_end(team); /* the server is out of segments */
    }
    *team = (VdbTeam){.private = palloc_extended(size, MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO)};
    team->shared = vdb_align(team->private);
}

void
vdb_team_launch(VdbTeam *team)
{
    if (team->context == NULL)
        return;
    if (team->phases++ > 0)
        ReinitializeParallelDSM(team->context);
    LaunchParallelWorkers(team->context);
    team->launched = team->context->nworkers_launched;
    elog(DEBUG1, "vdb launched %d parallel workers", team->launched);
}

void
vdb_team_wait(VdbTeam *team)
{
    if (team->context != NULL)
        WaitForParallelWorkersToFinish(team->context);
}

void
vdb_team_end(VdbTeam *team)
{
    if (team->context == NULL)
    {
        pfree(team->private);
        return;
    }
    DestroyParallelContext(team->context);
    ExitParallelMode();
}

void *
vdb_team_shared(shm_toc *toc)
{
    return shm_toc_lookup(toc, SHARED_KEY, false);
}
