/*
 * shared_memory.c
 *    A pinned dynamic segment, found through a handle in the main segment.
 *
 * Without preloading, the handle comes from the main segment's spare space. The lock table can
 * take that space permanently, but rarely leaves less than the one cache line that a handle needs.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/dsm.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"
#include "utils/resowner.h"

#include "base/shared_memory.h"

static dsm_handle *
find_handle(const char *name)
{
    bool found;
    dsm_handle *handle = ShmemInitStruct(name, sizeof(dsm_handle), &found);

    if (!found)
        *handle = DSM_HANDLE_INVALID;
    return handle;
}

static void *
map_segment(dsm_handle *handle, size_t size, void (*initialize)(void *))
{
    if (*handle != DSM_HANDLE_INVALID)
    {
        dsm_segment *unmapped = dsm_find_mapping(*handle); /* left by a failed dsm_attach */

        if (unmapped != NULL)
            dsm_detach(unmapped);
        return dsm_segment_address(dsm_attach(*handle));
    }

    dsm_segment *segment = dsm_create(size, 0);

    initialize(dsm_segment_address(segment));
    dsm_pin_segment(segment);
    *handle = dsm_segment_handle(segment);
    return dsm_segment_address(segment);
}

/*
 * Callers may be in parallel mode or outside a transaction, so errors are caught without a
 * subtransaction. The functions above hold no resource when they fail.
 */
void *
vdb_shared_memory_attach(const char *name, size_t size, void (*initialize)(void *))
{
    MemoryContext memory = CurrentMemoryContext;
    ResourceOwner owner = CurrentResourceOwner;
    void *volatile address = NULL;

    LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
    CurrentResourceOwner = NULL; /* the mapping must outlive the transaction */

    uint32 holdoff_count = InterruptHoldoffCount;

    PG_TRY();
    {
        address = map_segment(find_handle(name), size, initialize);
    }
    PG_CATCH();
    {
        InterruptHoldoffCount = holdoff_count;
        MemoryContextSwitchTo(memory);

        ErrorData *error = CopyErrorData();

        FlushErrorState();
        ereport(LOG, errcode(error->sqlerrcode),
                errmsg("could not attach shared memory \"%s\": %s", name, error->message));
        FreeErrorData(error);
    }
    PG_END_TRY();
    CurrentResourceOwner = owner;
    LWLockRelease(AddinShmemInitLock);
    return address;
}
