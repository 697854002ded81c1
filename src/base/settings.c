/*
 * settings.c
 *    Defining the vdb.* settings.
 */
#include "postgres.h"

#include <limits.h>

#include "miscadmin.h"
#include "utils/guc.h"

#include "base/compat.h"
#include "base/settings.h"
#include "kernel/cpu.h"
#include "kernel/distance.h"
#include "kernel/quant.h"

#define MIN_SEARCH_MEMORY_KB 1024

double vdb_recall = 0.95;
bool vdb_recall_is_explicit = false;
int vdb_probes = 0;
int vdb_ef_search = 0;
int vdb_cache_size = 64 * 1024;
bool vdb_background = true;
double vdb_required_data_ratio = 1;
int vdb_node_timeout = 30000;
bool vdb_wait_points = false;
double vdb_clock_rate = 1;

static int cpu_mask = -1;

size_t
vdb_search_memory_limit(void)
{
    return (size_t) Max(work_mem, MIN_SEARCH_MEMORY_KB) * 1024;
}

/* PostgreSQL first calls this when the setting is defined. */
static void
choose_kernels(int mask, void *extra)
{
    uint32 features = vdb_cpu_features() & mask;

    vdb_distances = vdb_distance_select(features);
    vdb_packed = vdb_packed_select(features);
    vdb_quant = vdb_quant_select(features);
}

/* PostgreSQL keeps `extra` with each value, so it follows RESET, SET LOCAL and rollbacks. */
static bool
record_recall_source(double *recall, void **extra, GucSource source)
{
    *extra = vdb_guc_malloc(sizeof(GucSource));
    if (*extra != NULL)
        *(GucSource *) *extra = source;
    return *extra != NULL;
}

static void
assign_recall(double recall, void *extra)
{
    vdb_recall_is_explicit = *(const GucSource *) extra >= PGC_S_USER;
}

void
vdb_settings_define(void)
{
    DefineCustomRealVariable("vdb.recall",
                             "Sets the share of the true nearest neighbours that searches aim for.",
                             "1 makes searches exact.", &vdb_recall, vdb_recall, 0, 1, PGC_USERSET,
                             GUC_EXPLAIN, record_recall_source, assign_recall, NULL);
    DefineCustomIntVariable("vdb.probes", "Sets how many lists of each run a search scans.",
                            "0 follows vdb.recall.", &vdb_probes, vdb_probes, 0, INT_MAX,
                            PGC_USERSET, GUC_EXPLAIN, NULL, NULL, NULL);
    DefineCustomIntVariable("vdb.ef_search", "Sets how widely a search walks each graph.",
                            "0 follows vdb.recall.", &vdb_ef_search, vdb_ef_search, 0, INT_MAX,
                            PGC_USERSET, GUC_EXPLAIN, NULL, NULL, NULL);
    DefineCustomIntVariable("vdb.cache_size", "Sets the most disk space for mapped FAISS indexes.",
                            NULL, &vdb_cache_size, vdb_cache_size, 0, INT_MAX, PGC_SUSET,
                            GUC_UNIT_MB, NULL, NULL, NULL);
    DefineCustomBoolVariable("vdb.background", "Leaves merging to background workers.",
                             "When it is off, writers do that work.", &vdb_background,
                             vdb_background, PGC_USERSET, 0, NULL, NULL, NULL);
    DefineCustomRealVariable("vdb.required_data_ratio",
                             "Sets the share of the rows that a search must be able to reach.",
                             "Below 1, a search may leave out the segments of unreachable nodes.",
                             &vdb_required_data_ratio, vdb_required_data_ratio, 0, 1, PGC_USERSET,
                             0, NULL, NULL, NULL);
    DefineCustomIntVariable("vdb.node_timeout",
                            "Sets how long a node may take to connect, or to search.", NULL,
                            &vdb_node_timeout, vdb_node_timeout, 1, INT_MAX, PGC_USERSET,
                            GUC_UNIT_MS, NULL, NULL, NULL);
    DefineCustomRealVariable("vdb.clock_rate", "Lets tests speed up or slow down vdb's timers.",
                             NULL, &vdb_clock_rate, vdb_clock_rate, 1e-4, 1e4, PGC_SUSET,
                             GUC_NOT_IN_SAMPLE | GUC_NO_SHOW_ALL, NULL, NULL, NULL);
    DefineCustomBoolVariable("vdb.wait_points", "Lets tests hold vdb's work at certain points.",
                             NULL, &vdb_wait_points, vdb_wait_points, PGC_SUSET,
                             GUC_NOT_IN_SAMPLE | GUC_NO_SHOW_ALL, NULL, NULL, NULL);
    DefineCustomIntVariable("vdb.cpu_mask", "Lets tests hide features of the CPU from the kernels.",
                            NULL, &cpu_mask, cpu_mask, -1, INT_MAX, PGC_SUSET,
                            GUC_NOT_IN_SAMPLE | GUC_NO_SHOW_ALL, NULL, choose_kernels, NULL);
    MarkGUCPrefixReserved("vdb");
}
