/*
 * waitpoint.c
 *    Wait points as advisory locks, which tests can take and watch in SQL.
 */
#include "postgres.h"

#include "storage/lock.h"

#include "base/interrupt.h"
#include "base/settings.h"
#include "base/waitpoint.h"

#define LOCK_CLASS 7758946
#define POLL_MICROSECONDS 2000

void
vdb_wait_point(VdbWaitPoint point)
{
    LOCKTAG gate, here;

    if (!vdb_wait_points)
        return;
    SET_LOCKTAG_ADVISORY(gate, MyDatabaseId, LOCK_CLASS, point, 2);
    SET_LOCKTAG_ADVISORY(here, MyDatabaseId, LOCK_CLASS, point + 100, 2);
    (void) LockAcquire(&here, ShareLock, false, false);

    /* Poll, so that a held worker can be stopped just as a busy one can. */
    while (LockAcquire(&gate, ShareLock, false, true) == LOCKACQUIRE_NOT_AVAIL)
    {
        vdb_check_interrupts();
        pg_usleep(POLL_MICROSECONDS);
    }
    LockRelease(&gate, ShareLock, false);
    LockRelease(&here, ShareLock, false);
}
