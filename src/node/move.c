/*
 * move.c
 *    Copying a segment under a new name, and swapping the copy in.
 *
 * The copy is committed first, and the original is never removed from a node, so our own commit is
 * the one moment of the move. A crash before it leaves only a leftover.
 *
 * A writer that waited for the segment would hold the shelf, which the swap needs. So writes go on,
 * and the swap first checks that the rows are still the very versions that were copied.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/partition.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_foreign_server.h"
#include "common/pg_prng.h"
#include "executor/spi.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/partcache.h"
#include "utils/ruleutils.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "base/waitpoint.h"
#include "collection/config.h"
#include "collection/heritage.h"
#include "collection/layout.h"
#include "collection/lock.h"
#include "collection/segment.h"
#include "collection/statement.h"
#include "node/expiry.h"
#include "node/move.h"
#include "node/owner.h"
#include "node/protect.h"
#include "node/schema.h"

#define BATCH_ROWS 200
#define ROWS_IN_A_PAGE 10
#define VERSION_HASH "hashtextextended(ctid::text || xmin::text, 0)"

typedef struct Move
{
    Oid segment;
    Oid shelf;
    Oid server;
    const char *schema;
    VdbSite from;
    VdbSite to;
    int64 rows;
    int64 versions; /* the xor of their hashes */
} Move;

static void
check_movable(Oid segment, Oid shelf)
{
    const char *name = get_rel_name(segment);
    List *keys = vdb_execute(
        "SELECT indexrelid::regclass FROM pg_index WHERE indrelid = %u AND indisunique", shelf);
    Relation table = table_open(segment, NoLock);
    bool written = CheckRelationLockedByMe(table, RowExclusiveLock, false);

    table_close(table, NoLock);
    if (keys != NIL)
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("cannot move segment \"%s\" of a collection with a unique index", name),
                errdetail("PostgreSQL cannot enforce index %s across servers.",
                          (const char *) linitial(keys)),
                errhint("Drop it, and create a unique index on the growing segment instead. Later "
                        "segments inherit that."));
    if (vdb_execute(
            "SELECT 1 FROM pg_constraint WHERE contype = 'f' AND %u IN (conrelid, confrelid)",
            segment) != NIL)
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("cannot move segment \"%s\", which has a foreign key", name),
                errdetail("PostgreSQL cannot enforce one across servers."));
    if (vdb_execute("SELECT 1 FROM pg_publication, pg_get_publication_tables(pubname::text) t"
                    " WHERE t.relid IN (SELECT pg_partition_ancestors(%u))",
                    segment) != NIL)
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("cannot move segment \"%s\", which is in a publication", name),
                errdetail("Logical replication does not follow rows to a node."));
    if (written)
        ereport(ERROR, errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
                errmsg("cannot move segment \"%s\" in a transaction that has written to it", name));
}

/* postgres_fdw lets a node compare and sort text, so both must have one default collation. */
static void
check_node_locale(const Move *move)
{
    const char *sql = "SELECT concat_ws(' ', datlocprovider, datcollate, datctype,"
                      " to_jsonb(d) ->> 'daticulocale', to_jsonb(d) ->> 'datlocale')"
                      " FROM pg_database d WHERE datname = current_database()";

    if (vdb_execute("SELECT 1 " VDB_COLUMNS_OF "%u AND attcollation = %u", move->shelf,
                    DEFAULT_COLLATION_OID) == NIL)
        return;

    const char *expected = linitial(vdb_execute("%s", sql));
    const char *actual = linitial(vdb_site_execute(&move->to, sql));

    if (strcmp(actual, expected) != 0)
        ereport(ERROR, errcode(ERRCODE_COLLATION_MISMATCH),
                errmsg("cannot move segment \"%s\" to a database with another locale",
                       get_rel_name(move->segment)),
                errdetail("The provider and locale are \"%s\" on the node, and \"%s\" here.",
                          actual, expected));
}

/* On a node every column is a plain one, since its rows never change there. */
static void
create_copy(const Move *move)
{
    const VdbSite *to = &move->to;

    if (to->call != NULL)
    {
        check_node_locale(move);
        vdb_site_execute(to, psprintf("BEGIN; CREATE TABLE %s (%s)", to->table,
                                      vdb_column_definitions(move->shelf, NULL)));
    }
    else
        vdb_execute_ddl("CREATE TABLE %s (LIKE %s INCLUDING DEFAULTS INCLUDING GENERATED"
                        " INCLUDING STORAGE INCLUDING COMPRESSION)",
                        to->table, vdb_qualified_name(move->shelf));
}

/*
 * Adds the constraints that ATTACH PARTITION needs to a local copy, after its rows, since one may
 * be NOT VALID. vdb_range saves ATTACH PARTITION a scan under its exclusive lock.
 */
static void
add_constraints(const Move *move)
{
    const char *table = move->to.table;
    ListCell *cell;

    vdb_execute_ddl(
        "ALTER TABLE %s ADD CONSTRAINT vdb_range CHECK (%s)", table,
        deparse_expression((Node *) get_partition_qual_relid(move->segment),
                           deparse_context_for(get_rel_name(move->segment), move->segment), false,
                           false));
    foreach (cell, vdb_execute("SELECT format('ADD CONSTRAINT %%I ', conname) || "
                               "pg_get_constraintdef(oid) FROM pg_constraint "
                               "WHERE conrelid = %u AND contype = 'c'",
                               move->shelf))
        vdb_execute_ddl("ALTER TABLE %s %s", table, (const char *) lfirst(cell));
}

static char *
column_names(Oid shelf, const char *condition)
{
    return linitial(vdb_execute(
        "SELECT string_agg(quote_ident(attname), ', ' ORDER BY attnum) " VDB_COLUMNS_OF "%u AND %s",
        shelf, condition));
}

/* Each row comes as its hash, and then its text as a record. */
static bool
copy_batch(Move *move, const char *stored)
{
    List *rows = vdb_site_execute(&move->from, "FETCH " CppAsString2(BATCH_ROWS) " FROM vdb_move");
    StringInfoData sql;
    ListCell *cell;

    initStringInfo(&sql);
    appendStringInfo(&sql, "INSERT INTO %s (%s) SELECT %s FROM unnest(ARRAY[", move->to.table,
                     stored, stored);
    foreach (cell, rows)
    {
        char *record;

        move->versions ^= strtoi64(lfirst(cell), &record, 10);
        appendStringInfo(&sql, "%s%s", cell == list_head(rows) ? "" : ",",
                         quote_literal_cstr(record));
    }
    appendStringInfo(&sql, "]::%s[])", move->to.table);
    vdb_site_execute(&move->to, sql.data);
    move->rows += list_length(rows);
    return rows != NIL;
}

static void
copy_rows(Move *move)
{
    const char *stored = column_names(move->shelf, move->to.call ? "true" : "attgenerated = ''");
    MemoryContext memory =
        AllocSetContextCreate(CurrentMemoryContext, "vdb move", ALLOCSET_DEFAULT_SIZES);

    if (move->from.call != NULL)
        vdb_site_execute(&move->from, "BEGIN");
    vdb_site_execute(&move->from,
                     psprintf("DECLARE vdb_move NO SCROLL CURSOR FOR SELECT " VERSION_HASH
                              "::text || ROW(%s)::text FROM %s",
                              column_names(move->shelf, "true"), move->from.table));

    MemoryContext outer = MemoryContextSwitchTo(memory);

    while (copy_batch(move, stored))
    {
        MemoryContextReset(memory);
        vdb_wait_point(VDB_WAIT_COPYING);
    }
    MemoryContextSwitchTo(outer);
    MemoryContextDelete(memory);
    if (move->from.call != NULL)
        vdb_site_execute(&move->from, "COMMIT");
    else
        SPI_cursor_close(SPI_cursor_find("vdb_move"));
}

/* Returns a query that has a row unless the table at `site` has the rows that were copied. */
static char *
format_verification(const Move *move, const VdbSite *site)
{
    const char *sql =
        psprintf("SELECT 1 FROM %s HAVING count(*) <> " INT64_FORMAT, site->table, move->rows);

    return site == &move->to
               ? pstrdup(sql)
               : psprintf("%s OR coalesce(bit_xor(" VERSION_HASH "), 0) <> '" INT64_FORMAT "'", sql,
                          move->versions);
}

[[noreturn]] static void
report_concurrent_write(const Move *move)
{
    ereport(
        ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
        errmsg("segment \"%s\" was written to while it was copied", get_rel_name(move->segment)),
        errhint("Try again. To keep writers out, first LOCK the collection IN SHARE MODE."));
}

static void
verify_rows(const Move *move, const VdbSite *site)
{
    if (vdb_site_execute(site, format_verification(move, site)) != NIL)
        report_concurrent_write(move);
}

/* The copy has the latest rows, and the moving transaction's own snapshot must see those too. */
static void
verify_transaction_snapshot(const Move *move)
{
    vdb_check_snapshot(move->segment, GetActiveSnapshot());
    if (move->from.call != NULL)
        return;
    SPI_connect();
    if (SPI_execute(format_verification(move, &move->from), true, 0) != SPI_OK_SELECT ||
        SPI_processed > 0)
        report_concurrent_write(move);
    SPI_finish();
}

static void
swap(const Move *move)
{
    const char *name = get_rel_name(move->segment), *shelf = vdb_qualified_name(move->shelf);
    const char *qualified = vdb_qualified_name(move->segment);
    const char *bound = linitial(vdb_execute(
        "SELECT pg_get_expr(relpartbound, oid) FROM pg_class WHERE oid = %u", move->segment));
    Oid schema = get_rel_namespace(move->segment);
    VdbCollection collection;

    /* The table that stays on the source node would keep rows past their ttl. */
    if (vdb_collection_find(move->segment, &collection) && collection.expires)
        vdb_node_record_expiry(move->segment);
    vdb_segment_remove(move->shelf, move->segment);
    if (OidIsValid(move->server))
    {
        vdb_execute_ddl(
            "CREATE FOREIGN TABLE %s PARTITION OF %s %s SERVER %s OPTIONS (schema_name %s, "
            "table_name %s)",
            qualified, shelf, bound, quote_identifier(GetForeignServer(move->server)->servername),
            quote_literal_cstr(move->schema), quote_literal_cstr(move->to.name));
        vdb_mark_columns(get_relname_relid(name, schema), NULL);
        vdb_protect_segment(get_relname_relid(name, schema));
    }
    else
    {
        vdb_execute_ddl("ALTER TABLE %s RENAME TO %s", move->to.table, quote_identifier(name));
        vdb_execute_ddl("ALTER TABLE %s ATTACH PARTITION %s %s", shelf, qualified, bound);
        vdb_execute_ddl("ALTER TABLE %s DROP CONSTRAINT vdb_range", qualified);
        vdb_mark_move(get_relname_relid(name, schema));
    }
    vdb_segment_inherit(get_relname_relid(name, schema), move->shelf, InvalidOid);
}

static void
lock_for_swap(void *argument)
{
    const Move *move = argument;

    vdb_watch_users(move->segment);
    vdb_lock_shelf(move->shelf, list_make1_oid(move->segment), true);
}

/* A foreign table's are all that vdb.required_data_ratio has to go by. */
static void
record_rows(Oid segment, int64 rows)
{
    Relation table = table_open(segment, NoLock);

    vdb_set_table_size(table, (BlockNumber) (rows / ROWS_IN_A_PAGE + 1), (double) rows);
    table_close(table, NoLock);
}

void
vdb_segment_move(Oid segment, Oid server)
{
    Move move = {segment, get_partition_parent(segment, false), .server = server};
    Oid schema = get_rel_namespace(segment);
    const char *name = get_rel_name(segment);

    vdb_require_updated_extension();

    VdbRole caller = vdb_become_owner(segment);

    /* No copy may be taken for a leftover until we have committed, and that must last. */
    LockDatabaseObject(ForeignServerRelationId, InvalidOid, 0, ShareLock);
    ForceSyncCommit();
    vdb_set_local("row_security", "off");
    check_movable(segment, move.shelf);

    move.schema = get_namespace_name(schema);
    move.from = vdb_site_of(segment);
    move.to = vdb_site(server, move.schema,
                       psprintf(VDB_COPY_PREFIX "%016llx",
                                (unsigned long long) pg_prng_uint64(&pg_global_prng_state)));
    create_copy(&move);
    copy_rows(&move);
    if (OidIsValid(server))
        vdb_claim_table(&move.to);
    else
        add_constraints(&move);
    vdb_site_execute(&move.to, psprintf("SELECT %s.vdb_freeze_copy(%s)", vdb_schema_name(),
                                        quote_literal_cstr(move.to.table)));
    verify_rows(&move, &move.to);
    vdb_create_missing_indexes(&move.to, move.shelf);
    vdb_copy_own_indexes(&move.from, &move.to, move.shelf);
    vdb_site_execute(&move.to,
                     psprintf("ANALYZE %s%s", move.to.table, OidIsValid(server) ? "; COMMIT" : ""));
    vdb_wait_point(VDB_WAIT_COPIED);

    if (IsolationUsesXactSnapshot())
        verify_transaction_snapshot(&move);
    vdb_insist(lock_for_swap, &move);
    verify_rows(&move, &move.from);
    swap(&move);
    record_rows(get_relname_relid(name, schema), move.rows);
    vdb_site_end(&move.from);
    vdb_site_end(&move.to);
    vdb_resume(caller);
    vdb_wait_point(VDB_WAIT_SWAPPED);
}
