/*
 * compat.c
 *    pgvector's settings, and handlers for its access methods.
 *
 * This is a library of its own, because pgvector cannot load where its settings are defined, and
 * vdb must work beside it. index/options.c reads the two that mean anything.
 */
#include "postgres.h"

#include <limits.h>

#include "base/export.h"
#include "utils/guc.h"

PG_MODULE_MAGIC;

#define MAX_LISTS 32768

static const struct config_enum_entry scans[] = {
    {"strict_order", 2, false}, {"relaxed_order", 1, false}, {"off", 0, false}, {NULL, 0, false}};

static const char ignored[] = "Has no effect: a search always goes on until it has enough rows.";

extern PGDLLEXPORT void _PG_init(void);

void
_PG_init(void)
{
    static int ef_search, probes, max_scan_tuples, max_probes, iterative[2];
    static double multiplier;

    DefineCustomIntVariable("hnsw.ef_search", "Raises vdb.recall, from 40 up.", NULL, &ef_search,
                            40, 1, 1000, PGC_USERSET, 0, NULL, NULL, NULL);
    DefineCustomIntVariable("ivfflat.probes", "Raises vdb.recall, from 10 up.", NULL, &probes, 1, 1,
                            MAX_LISTS, PGC_USERSET, 0, NULL, NULL, NULL);
    DefineCustomEnumVariable("hnsw.iterative_scan", ignored, NULL, &iterative[0], 0, scans,
                             PGC_USERSET, 0, NULL, NULL, NULL);
    DefineCustomEnumVariable("ivfflat.iterative_scan", ignored, NULL, &iterative[1], 0, scans + 1,
                             PGC_USERSET, 0, NULL, NULL, NULL);
    DefineCustomIntVariable("hnsw.max_scan_tuples", ignored, NULL, &max_scan_tuples, 20000, 1,
                            INT_MAX, PGC_USERSET, 0, NULL, NULL, NULL);
    DefineCustomIntVariable("ivfflat.max_probes", ignored, NULL, &max_probes, MAX_LISTS, 1,
                            MAX_LISTS, PGC_USERSET, 0, NULL, NULL, NULL);
    DefineCustomRealVariable("hnsw.scan_mem_multiplier", ignored, NULL, &multiplier, 1, 1, 1000,
                             PGC_USERSET, 0, NULL, NULL, NULL);
    MarkGUCPrefixReserved("hnsw");
    MarkGUCPrefixReserved("ivfflat");
}

static Datum
call_vdb(FunctionCallInfo fcinfo, const char *name, PGFunction *function)
{
    if (*function == NULL)
        *function = (PGFunction) load_external_function("$libdir/vdb", name, true, NULL);
    return (*function)(fcinfo);
}

VDB_FUNCTION(vdb_compat_hnsw)
{
    static PGFunction handler;

    return call_vdb(fcinfo, "vdb_hnsw_alias_handler", &handler);
}

VDB_FUNCTION(vdb_compat_ivfflat)
{
    static PGFunction handler;

    return call_vdb(fcinfo, "vdb_ivfflat_alias_handler", &handler);
}
