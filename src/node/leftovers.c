/*
 * leftovers.c
 *    Finding and dropping what moves and DDL have left on a node.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "access/xloginsert.h"
#include "catalog/partition.h"
#include "catalog/pg_control.h"
#include "catalog/pg_foreign_server.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "base/settings.h"
#include "node/leftovers.h"
#include "node/owner.h"
#include "node/protect.h"
#include "node/schema.h"

#define STANDBY_POLL_MICROSECONDS 10000

List *
vdb_list_leftovers(Oid server)
{
    const char *node = GetForeignServer(server)->servername;
    const char *referenced = vdb_get_referenced_tables();
    VdbSite site = vdb_site(server, NULL, "");
    List *tables =
        vdb_site_execute(&site, psprintf("SELECT oid::regclass" VDB_NODE_TABLES "WHERE owner_mark ="
                                         " %s AND relname <> ALL (%s) ORDER BY relname",
                                         vdb_get_owner_mark(), referenced));
    List *other_owners = vdb_site_execute(
        &site,
        psprintf("SELECT string_agg(DISTINCT quote_literal(owner_mark), ', ')" VDB_NODE_TABLES
                 "WHERE owner_mark <> %s HAVING count(*) > 0",
                 vdb_get_owner_mark()));

    vdb_site_end(&site);
    if (other_owners != NIL)
        ereport(WARNING,
                errmsg("skipping the tables on node \"%s\" that this database does not own", node),
                errdetail("Their owners are: %s.", (const char *) linitial(other_owners)),
                errhint(VDB_ADOPT_HINT, quote_literal_cstr(node)));
    return tables;
}

void
vdb_wait_until_durable(void)
{
    TimestampTz deadline = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), vdb_node_timeout);
    VdbRole caller = vdb_become_extension_owner();
    char payload = 0;
    List *lagging;

    XLogBeginInsert();
    XLogRegisterData(&payload, sizeof(payload));

    XLogRecPtr lsn = XLogInsert(RM_XLOG_ID, XLOG_NOOP);

    XLogFlush(lsn);
    while ((lagging = vdb_execute(
                "SELECT pid FROM pg_stat_get_wal_senders() WHERE state IN ('catchup', 'streaming')"
                " AND write_lsn < '%X/%X' AND NOT EXISTS (SELECT FROM pg_replication_slots"
                " WHERE active_pid = pid AND slot_type = 'logical')",
                LSN_FORMAT_ARGS(lsn))) != NIL)
    {
        if (GetCurrentTimestamp() > deadline)
            ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
                    errmsg("a standby may still need the tables that are to be dropped on a node"),
                    errdetail("The standby of WAL sender %s did not reach %X/%X within "
                              "vdb.node_timeout.",
                              (const char *) linitial(lagging), LSN_FORMAT_ARGS(lsn)));
        pg_usleep(STANDBY_POLL_MICROSECONDS);
        CHECK_FOR_INTERRUPTS();
    }
    vdb_resume(caller);
}

bool
vdb_drop_owned_table(const VdbSite *site)
{
    bool is_owned = vdb_begin_change(site);

    if (is_owned)
        vdb_site_execute(site, psprintf("DROP TABLE %s", site->table));
    vdb_commit_change(site);
    return is_owned;
}

/* The lock on the parent excludes DDL whose part on the node is committed, and whose own is not. */
static void
clean_segment(Oid segment, Oid parent)
{
    LockRelationOid(parent, ShareUpdateExclusiveLock);
    if (list_member_oid(get_partition_ancestors(segment), parent))
    {
        VdbRole caller = vdb_become_owner(segment);
        VdbSite site = vdb_site_of(segment);

        if (vdb_begin_change(&site))
        {
            vdb_create_missing_indexes(&site, parent);
            vdb_drop_unused_indexes(&site, parent);
            vdb_drop_unused_columns(&site, segment);
        }
        vdb_commit_change(&site);
        vdb_resume(caller);
    }
    UnlockRelationOid(parent, ShareUpdateExclusiveLock);
}

/* Returns the OIDs, as strings, of the current user's foreign tables on `server`. */
static List *
list_own_segments(Oid server)
{
    return vdb_query_catalog(psprintf("SELECT ftrelid FROM pg_foreign_table JOIN pg_class c"
                                      " ON c.oid = ftrelid WHERE ftserver = %u"
                                      " AND pg_has_role(relowner, 'USAGE') ORDER BY 1",
                                      server));
}

int
vdb_drop_leftovers(Oid server)
{
    int dropped_count = 0;
    ListCell *cell;

    if (TransactionIdIsValid(GetTopTransactionIdIfAny()))
        ereport(ERROR, errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
                errmsg("cannot clean a node in a transaction that has written"),
                errdetail("A rollback could bring back the need for what was removed."));

    /* Excludes moves, whose copies are not yet referenced. */
    LockDatabaseObject(ForeignServerRelationId, InvalidOid, 0, ExclusiveLock);
    LockDatabaseObject(ForeignServerRelationId, server, VDB_DROP_LOCK_ID, ExclusiveLock);

    List *tables = vdb_list_leftovers(server);

    /* Or anybody who may use one server could block all moves, by staying in a transaction. */
    UnlockDatabaseObject(ForeignServerRelationId, InvalidOid, 0, ExclusiveLock);
    vdb_wait_until_durable();
    foreach (cell, tables)
    {
        VdbSite site = vdb_site(server, NULL, "");

        site.table = lfirst(cell);
        dropped_count += vdb_drop_owned_table(&site);
    }
    UnlockDatabaseObject(ForeignServerRelationId, server, VDB_DROP_LOCK_ID, ExclusiveLock);
    foreach (cell, list_own_segments(server))
    {
        Oid segment = atooid(lfirst(cell));
        List *ancestors = get_partition_ancestors(segment);

        if (ancestors != NIL && vdb_segment_is_moved(segment))
            clean_segment(segment, linitial_oid(ancestors));
    }
    return dropped_count;
}
