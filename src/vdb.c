/*
 * vdb.c
 *    What happens when the library is loaded.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "base/export.h"
#include "base/settings.h"
#include "base/space.h"
#include "collection/standby.h"
#include "delegator/plan.h"
#include "index/definition.h"
#include "index/notice.h"
#include "index/options.h"
#include "node/hooks.h"
#include "pipeline/worker.h"

PG_MODULE_MAGIC;

extern PGDLLEXPORT void _PG_init(void);

void
_PG_init(void)
{
    vdb_reserve_stack();
    vdb_node_install_hooks();
    vdb_settings_define();
    vdb_options_define();
    vdb_definition_install_hook();
    vdb_planner_install();
    vdb_notice_install();
    vdb_install_standby_hook();
    if (process_shared_preload_libraries_in_progress)
        vdb_launcher_register();
}
