/*
 * owner.c
 *    Computing, checking and transferring the owner mark of tables on nodes.
 */
#include "postgres.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include "access/xlog.h"
#include "common/hashfn.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "collection/config.h"
#include "node/owner.h"

/* The whole mark of 0.1.0, which a physical copy shares and which therefore proves nothing. */
static char *
format_database_mark(void)
{
    return psprintf("A segment of database %u on server " UINT64_FORMAT, MyDatabaseId,
                    GetSystemIdentifier());
}

/*
 * Hashes what a restart keeps and a physical copy changes. Copied files have another inode or birth
 * time, a mounted disk snapshot has another host name or path, and a recovery another timeline.
 */
static uint64
compute_instance_hash(void)
{
    struct statx file;
    struct utsname host;

    if (statx(AT_FDCWD, "PG_VERSION", 0, STATX_INO | STATX_BTIME, &file) != 0)
        ereport(ERROR, errcode_for_file_access(), errmsg("could not stat file \"PG_VERSION\": %m"));
    uname(&host);

    struct statx_timestamp birth =
        file.stx_mask & STATX_BTIME ? file.stx_btime : (struct statx_timestamp){};
    const char *identity =
        psprintf("%llu %lld %u %u %s %s", (unsigned long long) file.stx_ino,
                 (long long) birth.tv_sec, birth.tv_nsec,
                 RecoveryInProgress() ? 0 : GetWALInsertionTimeLine(), host.nodename, DataDir);

    return hash_bytes_extended((const uint8 *) identity, (int) strlen(identity), 0);
}

const char *
vdb_get_owner_mark(void)
{
    return quote_literal_cstr(psprintf("%s, instance %016llx", format_database_mark(),
                                       (unsigned long long) compute_instance_hash()));
}

Oid
vdb_find_expiry_table(void)
{
    return get_relname_relid("vdb_expired_segments", vdb_schema());
}

void
vdb_require_updated_extension(void)
{
    if (!OidIsValid(vdb_find_expiry_table()))
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("nodes need version 0.2.0 of the extension, and this database has 0.1.0"),
                errhint("Run ALTER EXTENSION ... UPDATE."));
}

VdbRole
vdb_become_extension_owner(void)
{
    vdb_require_updated_extension();
    return vdb_become_owner(vdb_find_expiry_table());
}

/* Of any server, since two servers may lead to one database. */
const char *
vdb_get_referenced_tables(void)
{
    List *names =
        vdb_query_catalog("SELECT quote_literal(ARRAY(SELECT option_value FROM pg_foreign_table,"
                          " pg_options_to_table(ftoptions) WHERE option_name = 'table_name'))");

    return psprintf("%s::text[]", (const char *) linitial(names));
}

/* The constraint also stops writers that have no trigger, such as the data section of a restore. */
void
vdb_claim_table(const VdbSite *site)
{
    vdb_site_execute(site, psprintf("ALTER TABLE %s DROP CONSTRAINT IF EXISTS vdb_immutable,"
                                    " ADD CONSTRAINT vdb_immutable CHECK (false) NOT VALID;"
                                    " COMMENT ON TABLE %s IS %s",
                                    site->table, site->table, vdb_get_owner_mark()));
}

/* The lock conflicts with that of COMMENT. */
bool
vdb_begin_change(const VdbSite *site)
{
    return vdb_site_execute(
               site,
               psprintf("BEGIN ISOLATION LEVEL READ COMMITTED;"
                        " LOCK %s IN SHARE UPDATE EXCLUSIVE MODE;"
                        " SELECT 1 WHERE obj_description(%s::regclass, 'pg_class') = %s",
                        site->table, quote_literal_cstr(site->table), vdb_get_owner_mark())) != NIL;
}

VdbSite
vdb_begin_segment_change(Oid segment)
{
    VdbSite site = vdb_site_of(segment);
    const char *node = GetForeignServer(site.call->server)->servername;

    if (!vdb_begin_change(&site))
        ereport(
            ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
            errmsg("this database is not the owner of segment \"%s\" on node \"%s\"",
                   get_rel_name(segment), node),
            errdetail("The comment on table %s there is not %s.", site.table, vdb_get_owner_mark()),
            errhint(VDB_ADOPT_HINT " On a copy, move the segment to 'local' first.",
                    quote_literal_cstr(node)));
    return site;
}

void
vdb_commit_change(const VdbSite *site)
{
    vdb_site_execute(site, "COMMIT");
    vdb_site_end(site);
}

int
vdb_adopt_tables(Oid server, const char *previous_owner)
{
    const char *referenced = vdb_get_referenced_tables();
    VdbRole caller = vdb_become_extension_owner();
    const char *expired = linitial(
        vdb_execute("SELECT quote_literal(ARRAY(SELECT table_name FROM %s.vdb_expired_segments))",
                    vdb_schema_name()));

    vdb_resume(caller);

    VdbSite site = vdb_site(server, NULL, "");
    const char *is_known = psprintf("relname = ANY (%s || %s::text[])", referenced, expired);
    List *tables = vdb_site_execute(
        &site, psprintf("BEGIN; SELECT oid::regclass" VDB_NODE_TABLES
                        "WHERE owner_mark IS DISTINCT FROM %s AND (%s OR owner_mark IN (%s, %s)"
                        " OR owner_mark IN (SELECT owner_mark" VDB_NODE_TABLES "WHERE %s))"
                        " ORDER BY relname",
                        vdb_get_owner_mark(), is_known, quote_literal_cstr(format_database_mark()),
                        previous_owner ? quote_literal_cstr(previous_owner) : "NULL", is_known));
    ListCell *cell;

    foreach (cell, tables)
    {
        site.table = lfirst(cell);
        vdb_claim_table(&site);
    }
    vdb_commit_change(&site);
    return list_length(tables);
}
