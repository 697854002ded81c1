/*
 * expiry.c
 *    The queue of tables to drop on nodes, which is the table vdb_expired_segments.
 *
 * Only these are dropped without a call of vdb_clean_node. A table that is merely unreferenced may
 * be needed by a backup, or by a pg_restore --clean that is under way.
 */
#include "postgres.h"

#include "catalog/pg_foreign_server.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"

#include "base/attempt.h"
#include "node/expiry.h"
#include "node/leftovers.h"
#include "node/owner.h"
#include "node/protect.h"

typedef struct ExpiredTable
{
    const char *queue_name;
    const char *table_name;
    Oid server;
} ExpiredTable;

void
vdb_node_record_expiry(Oid segment)
{
    Oid queue = vdb_find_expiry_table();
    const char *schema, *name;

    if (!OidIsValid(queue) || !vdb_segment_is_moved(segment))
        return;
    vdb_remote_name(segment, &schema, &name);

    VdbRole caller = vdb_become_extension_owner();

    vdb_execute("INSERT INTO %s SELECT %u, relowner, %s FROM pg_class WHERE oid = %u",
                vdb_qualified_name(queue), vdb_server_of(segment), quote_literal_cstr(name),
                segment);
    vdb_resume(caller);
}

/* Connects as the role that owned the segment. The entry stays while another database owns it. */
static void
drop_expired_table(void *argument)
{
    const ExpiredTable *entry = argument;
    const char *name = quote_literal_cstr(entry->table_name);
    List *roles = vdb_execute("SELECT role_id FROM %s WHERE table_name = %s FOR UPDATE SKIP LOCKED",
                              entry->queue_name, name);

    if (roles == NIL)
        return;
    LockDatabaseObject(ForeignServerRelationId, entry->server, VDB_DROP_LOCK_ID, ExclusiveLock);

    VdbSite site = vdb_connect_site(entry->server, atooid(linitial(roles)), NULL, "");

    /* A node that hangs must not stop the expiry of other segments. */
    site.call->patient = false;

    List *tables = vdb_site_execute(&site, psprintf("SELECT oid::regclass" VDB_NODE_TABLES
                                                    "WHERE relname = %s AND relname <> ALL (%s)",
                                                    name, vdb_get_referenced_tables()));

    if (tables == NIL)
        vdb_site_end(&site);
    else
    {
        site.table = linitial(tables);
        vdb_wait_until_durable();
        if (!vdb_drop_owned_table(&site))
            return;
    }
    vdb_execute("DELETE FROM %s WHERE table_name = %s", entry->queue_name, name);
}

/* Stops at the first failure, since each further table would wait for the same timeout. */
static bool
drop_expired_on_node(const char *queue_name, Oid server)
{
    ListCell *cell;

    foreach (cell,
             vdb_execute("SELECT table_name FROM %s WHERE server_id = %u", queue_name, server))
    {
        ExpiredTable entry = {queue_name, lfirst(cell), server};
        ErrorData *error = vdb_attempt(drop_expired_table, &entry);

        if (error == NULL)
            continue;
        if (error->sqlerrcode == ERRCODE_QUERY_CANCELED)
            ReThrowError(error);
        ereport(
            WARNING, errcode(error->sqlerrcode),
            errmsg("could not drop expired table \"%s\": %s", entry.table_name, error->message));
        return false;
    }
    return true;
}

bool
vdb_node_drop_expired(void)
{
    Oid queue = vdb_find_expiry_table();
    bool has_failed = false;
    ListCell *cell;

    if (!OidIsValid(queue))
        return false;

    VdbRole caller = vdb_become_extension_owner();
    const char *queue_name = vdb_qualified_name(queue);

    foreach (cell, vdb_execute("SELECT oid FROM pg_foreign_server WHERE oid IN"
                               " (SELECT server_id FROM %s)",
                               queue_name))
        has_failed |= !drop_expired_on_node(queue_name, atooid(lfirst(cell)));
    vdb_resume(caller);
    return has_failed;
}
