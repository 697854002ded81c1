/*
 * functions.c
 *    The functions that tend an index.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"

#include "admin/targets.h"
#include "base/export.h"
#include "index/check.h"
#include "index/load.h"
#include "index/maintain.h"

static Datum
maintain(FunctionCallInfo fcinfo, const char *name, VdbIndexAction action)
{
    PreventCommandDuringRecovery(name);
    PreventCommandIfReadOnly(name);
    vdb_for_each_index(PG_GETARG_OID(0), RowExclusiveLock, action);

    /* Makes the commit wait for our WAL, and lets the pages that we retired become reusable. */
    (void) GetCurrentTransactionId();
    PG_RETURN_VOID();
}

VDB_FUNCTION(vdb_flush)
{
    return maintain(fcinfo, "vdb_flush()", vdb_index_flush);
}

VDB_FUNCTION(vdb_wait)
{
    return maintain(fcinfo, "vdb_wait()", vdb_index_wait);
}

VDB_FUNCTION(vdb_compact)
{
    return maintain(fcinfo, "vdb_compact()", vdb_index_compact);
}

VDB_FUNCTION(vdb_retry)
{
    return maintain(fcinfo, "vdb_retry()", vdb_index_retry);
}

/* These write nothing to the index, and so work on a standby too. */
static Datum
consult(FunctionCallInfo fcinfo, VdbIndexAction action)
{
    vdb_for_each_index(PG_GETARG_OID(0), AccessShareLock, action);
    PG_RETURN_VOID();
}

VDB_FUNCTION(vdb_check)
{
    return consult(fcinfo, vdb_index_check);
}

VDB_FUNCTION(vdb_load)
{
    return consult(fcinfo, vdb_index_load);
}

VDB_FUNCTION(vdb_release)
{
    return consult(fcinfo, vdb_index_release);
}
