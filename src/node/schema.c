/*
 * schema.c
 *    Comparing catalogs, and running the DDL that is missing.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "collection/heritage.h"
#include "collection/statement.h"
#include "node/leftovers.h"
#include "node/schema.h"

#define FROM_SHELF "'^" VDB_COPY_PREFIX ".*_shelf_[0-9a-f]{16}$'"

static bool
has_string(const List *strings, const char *string)
{
    ListCell *cell;

    foreach (cell, strings)
        if (strcmp(lfirst(cell), string) == 0)
            return true;
    return false;
}

static const char *
named(const char *only)
{
    return only ? psprintf("AND attname = %s", quote_literal_cstr(only)) : "";
}

char *
vdb_column_definitions(Oid table, const char *only)
{
    return linitial(vdb_execute(
        "SELECT string_agg(concat_ws(' ', quote_ident(attname), format_type(atttypid, atttypmod),"
        " 'COLLATE ' || nullif(attcollation, 0)::regcollation), ', ' ORDER BY "
        "attnum) " VDB_COLUMNS_OF "%u %s",
        table, named(only)));
}

void
vdb_mark_columns(Oid segment, const char *only)
{
    ListCell *cell;

    foreach (
        cell,
        vdb_execute(
            "SELECT format('ALTER %%I OPTIONS (column_name %%L)', attname, attname) " VDB_COLUMNS_OF
            "%u %s",
            segment, named(only)))
        vdb_execute_ddl("ALTER FOREIGN TABLE %s %s", vdb_qualified_name(segment),
                        (const char *) lfirst(cell));
}

/* Each is "CREATE INDEX" or "CREATE UNIQUE INDEX", a newline, and what follows the table's name. */
static List *
index_definitions(const VdbSite *site)
{
    return vdb_site_execute(
        site, psprintf("SELECT DISTINCT head || chr(10) || tail FROM" VDB_INDEX_DEFINITIONS
                       "WHERE indrelid = %s::regclass AND (indisvalid OR relkind = 'I') AND "
                       "relname !~ " FROM_SHELF,
                       quote_literal_cstr(site->table)));
}

static List *
shelf_indexes(Oid shelf)
{
    return index_definitions(&(VdbSite){.table = vdb_qualified_name(shelf)});
}

static void
create_index(const VdbSite *site, const char *definition, const char *name)
{
    const char *rest = strchr(definition, '\n');
    const char *sql = psprintf("%.*s %s ON %s %s", (int) (rest - definition), definition, name,
                               site->table, rest);

    if (site->call != NULL)
        vdb_site_execute(site, sql);
    else
        vdb_execute_ddl("%s", sql);
}

/* On a node, the indexes that come from the parent are named after a hash of their definition. */
static char *
format_index_name(const VdbSite *site, const char *definition)
{
    return psprintf("%s_shelf_%016llx", site->name,
                    (unsigned long long) hash_bytes_extended((const uint8 *) definition,
                                                             (int) strlen(definition), 0));
}

static List *
list_inherited_indexes(const VdbSite *site)
{
    return vdb_site_execute(site, psprintf("SELECT relname FROM pg_index JOIN pg_class c ON c.oid ="
                                           " indexrelid WHERE indrelid = %s::regclass"
                                           " AND relname ~ " FROM_SHELF,
                                           quote_literal_cstr(site->table)));
}

void
vdb_create_missing_indexes(const VdbSite *site, Oid parent)
{
    List *existing = list_inherited_indexes(site);
    ListCell *cell;

    foreach (cell, shelf_indexes(parent))
    {
        const char *name = format_index_name(site, lfirst(cell));

        if (!has_string(existing, name))
            create_index(site, lfirst(cell), site->call ? quote_identifier(name) : "");
    }
}

void
vdb_drop_unused_indexes(const VdbSite *site, Oid parent)
{
    const char *schema =
        pnstrdup(site->table, strlen(site->table) - strlen(quote_identifier(site->name)));
    List *expected = NIL;
    ListCell *cell;

    foreach (cell, shelf_indexes(parent))
        expected = lappend(expected, format_index_name(site, lfirst(cell)));
    foreach (cell, list_inherited_indexes(site))
        if (!has_string(expected, lfirst(cell)))
            vdb_site_execute(site,
                             psprintf("DROP INDEX %s%s", schema, quote_identifier(lfirst(cell))));
}

void
vdb_copy_own_indexes(const VdbSite *from, const VdbSite *to, Oid shelf)
{
    List *shared = shelf_indexes(shelf);
    ListCell *cell;

    foreach (cell, index_definitions(from))
        if (!has_string(shared, lfirst(cell)))
            create_index(to, lfirst(cell), "");
}

static bool
has_column(const VdbSite *site, const char *column)
{
    return vdb_site_execute(site, psprintf("SELECT 1 " VDB_COLUMNS_OF "%s::regclass %s",
                                           quote_literal_cstr(site->table), named(column))) != NIL;
}

/* A table that 0.1.0 created has generation expressions, which would depend on the column. */
static void
drop_column(const VdbSite *site, const char *column)
{
    ListCell *cell;

    vdb_wait_until_durable();
    foreach (cell, vdb_site_execute(site, psprintf("SELECT quote_ident(attname) " VDB_COLUMNS_OF
                                                   "%s::regclass AND attgenerated <> ''",
                                                   quote_literal_cstr(site->table))))
        vdb_site_execute(site, psprintf("ALTER TABLE %s ALTER %s DROP EXPRESSION", site->table,
                                        (const char *) lfirst(cell)));
    vdb_site_execute(site,
                     psprintf("ALTER TABLE %s DROP %s", site->table, quote_identifier(column)));
}

void
vdb_add_remote_column(const VdbSite *site, Oid segment, const char *column, const char *value)
{
    /* A column of that name is unused, unless this transaction may yet roll back its drop. */
    if (has_column(site, column))
    {
        if (vdb_execute("SELECT 1 FROM pg_attribute WHERE attrelid = %u AND attisdropped"
                        " AND age(xmin) <= 0",
                        segment) != NIL)
            ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                    errmsg("column \"%s\" of segment \"%s\" is still on its node", column,
                           get_rel_name(segment)),
                    errhint("Drop and add columns in separate transactions."));
        drop_column(site, column);
    }
    vdb_site_execute(site, psprintf("ALTER TABLE %s ADD %s DEFAULT %s", site->table,
                                    vdb_column_definitions(segment, column), value));
    vdb_mark_columns(segment, column);
}

void
vdb_drop_unused_columns(const VdbSite *site, Oid segment)
{
    List *kept = vdb_execute(
        "SELECT attname " VDB_COLUMNS_OF
        "%u UNION SELECT (pg_options_to_table(attfdwoptions)).option_value::name " VDB_COLUMNS_OF
        "%u",
        segment, segment);
    ListCell *cell;

    foreach (cell, vdb_site_execute(site, psprintf("SELECT attname " VDB_COLUMNS_OF
                                                   "%s::regclass ORDER BY attnum DESC",
                                                   quote_literal_cstr(site->table))))
        if (!has_string(kept, lfirst(cell)))
            drop_column(site, lfirst(cell));
}
