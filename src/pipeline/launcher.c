/*
 * launcher.c
 *    With preloading: has every database looked over after a start, and then each minute.
 *
 * That resumes work in databases that no session uses, and finds the rows of writers that had
 * vdb.background off.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_database.h"
#include "commands/dbcommands.h"
#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "utils/snapmgr.h"

#include "base/clock.h"
#include "base/export.h"
#include "index/notice.h"
#include "pipeline/worker.h"

#define SWEEP_SECONDS 60
#define RESTART_SECONDS 10

void
vdb_launcher_register(void)
{
    BackgroundWorker launcher = {
        .bgw_name = "vdb launcher",
        .bgw_type = "vdb launcher",
        .bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
        .bgw_start_time = BgWorkerStart_RecoveryFinished,
        .bgw_restart_time = RESTART_SECONDS,
        .bgw_library_name = "$libdir/vdb",
        .bgw_function_name = "vdb_launcher_main",
    };

    if (!IsBinaryUpgrade)
        RegisterBackgroundWorker(&launcher);
}

static List *
list_databases(void)
{
    MemoryContext memory = CurrentMemoryContext;
    List *databases = NIL;

    StartTransactionCommand();
    (void) GetTransactionSnapshot(); /* sets the horizon that reading a page may prune by */

    Relation catalog = table_open(DatabaseRelationId, AccessShareLock);
    TableScanDesc scan = table_beginscan_catalog(catalog, 0, NULL);
    HeapTuple tuple;

    while ((tuple = heap_getnext(scan, ForwardScanDirection)) != NULL)
    {
        FormData_pg_database *database = (FormData_pg_database *) GETSTRUCT(tuple);
        MemoryContext transaction = MemoryContextSwitchTo(memory);

        if (database->datallowconn && !database_is_invalid_form(database))
            databases = lappend_oid(databases, database->oid);
        MemoryContextSwitchTo(transaction);
    }
    table_endscan(scan);
    table_close(catalog, AccessShareLock);
    CommitTransactionCommand();
    MemoryContextSwitchTo(memory);
    return databases;
}

static void
request_scans(void)
{
    List *databases = list_databases();
    ListCell *cell;

    foreach (cell, databases)
        vdb_inbox_request_scan(lfirst_oid(cell), true);
    list_free(databases);
}

extern PGDLLEXPORT void vdb_launcher_main(Datum argument);

void
vdb_launcher_main(Datum argument)
{
    vdb_background_begin();
    BackgroundWorkerUnblockSignals();
    BackgroundWorkerInitializeConnection(NULL, NULL, 0);
    for (;;)
    {
        TimestampTz start = GetCurrentTimestamp();
        long wait;

        if (vdb_workers_are_enabled() && vdb_inbox_attach())
            request_scans();
        while ((wait = TimestampDifferenceMilliseconds(GetCurrentTimestamp(),
                                                       vdb_after(start, SWEEP_SECONDS))) > 0)
            vdb_background_wait(wait);
        vdb_background_wait(0);
    }
}
