/*
 * throttle.c
 *    The buffer manager adds page costs to VacuumCostBalance, and the interrupt hook sleeps.
 *
 * vacuum_delay_point would not use autovacuum's settings outside an autovacuum worker.
 */
#include "postgres.h"

#include "postmaster/autovacuum.h"
#include "utils/wait_event.h"

#include "base/interrupt.h"
#include "index/inbox.h"
#include "index/throttle.h"
#include "storage/locks.h"
#include "storage/manifest.h"

/* As in VACUUM, one sleep lasts at most this many times the cost delay. */
#define MAX_DELAY_FACTOR 4

/* With this many runs, merges are behind the writers and run at full speed. */
#define BACKLOG_RUNS (VDB_MAX_RUNS / 2)

static Relation throttled_index;
static uint64 throttled_task;
static void (*previous_hook)(void);

double
vdb_throttle_get_delay(void)
{
    return vdb_inbox_is_worker() && autovacuum_vac_cost_delay >= 0 ? autovacuum_vac_cost_delay
                                                                   : VacuumCostDelay;
}

static int
get_cost_limit(void)
{
    return vdb_inbox_is_worker() && autovacuum_vac_cost_limit > 0 ? autovacuum_vac_cost_limit
                                                                  : VacuumCostLimit;
}

/* Whether the index has a backlog, or a session such as vdb_wait's is waiting for the task. */
static bool
is_urgent(void)
{
    LOCKTAG tag = vdb_lock_tag(throttled_index, throttled_task);
    VdbView view;

    vdb_view_read(&view, throttled_index);
    return view.manifest.run_count >= BACKLOG_RUNS || LockHasWaiters(&tag, ExclusiveLock, false);
}

static void
sleep_for_cost(void)
{
    if (previous_hook != NULL)
        previous_hook();
    if (VacuumCostBalance < get_cost_limit())
        return;
    if (!is_urgent())
    {
        double factor = Min((double) VacuumCostBalance / get_cost_limit(), MAX_DELAY_FACTOR);

        pgstat_report_wait_start(WAIT_EVENT_VACUUM_DELAY);
        pg_usleep((long) (1000 * factor * vdb_throttle_get_delay()));
        pgstat_report_wait_end();
    }
    VacuumCostBalance = 0;
}

void
vdb_throttle_begin(Relation index, uint64 task)
{
    throttled_index = index;
    throttled_task = task;
    previous_hook = vdb_interrupt_hook;
    vdb_interrupt_hook = sleep_for_cost;
    VacuumCostBalance = 0;
    VacuumCostActive = true;
}

void
vdb_throttle_end(void)
{
    if (throttled_index == NULL)
        return;
    throttled_index = NULL;
    vdb_interrupt_hook = previous_hook;
    VacuumCostActive = false;
}
