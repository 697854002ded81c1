/*
 * site.c
 *    One way to run a statement, for SPI and libpq.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "commands/defrem.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"

#include "collection/statement.h"
#include "node/site.h"

/* A lock that is held this long may be our own transaction's, through postgres_fdw. */
#define SETTINGS "SET row_security = off; SET statement_timeout = 0; SET lock_timeout = '10s'"

VdbSite
vdb_connect_site(Oid server, Oid user, const char *schema, const char *name)
{
    VdbSite site = {NULL, quote_qualified_identifier(schema, name), name};

    if (OidIsValid(server))
    {
        site.call = vdb_call_begin(server, user, SETTINGS);
        site.call->patient = true;
    }
    return site;
}

VdbSite
vdb_site(Oid server, const char *schema, const char *name)
{
    return vdb_connect_site(server, GetUserId(), schema, name);
}

Oid
vdb_server_of(Oid table)
{
    return get_rel_relkind(table) == RELKIND_FOREIGN_TABLE ? GetForeignTable(table)->serverid
                                                           : InvalidOid;
}

void
vdb_remote_name(Oid table, const char **schema, const char **name)
{
    ListCell *cell;

    *schema = get_namespace_name(get_rel_namespace(table));
    *name = get_rel_name(table);
    foreach (cell, get_rel_relkind(table) == RELKIND_FOREIGN_TABLE ? GetForeignTable(table)->options
                                                                   : NIL)
    {
        DefElem *option = lfirst(cell);

        if (strcmp(option->defname, "schema_name") == 0)
            *schema = defGetString(option);
        else if (strcmp(option->defname, "table_name") == 0)
            *name = defGetString(option);
    }
}

VdbSite
vdb_site_of(Oid table)
{
    const char *schema, *name;

    vdb_remote_name(table, &schema, &name);
    return vdb_site(vdb_server_of(table), schema, name);
}

List *
vdb_site_execute(const VdbSite *site, const char *sql)
{
    VdbCall *call = site->call;
    List *values = NIL;

    if (call == NULL)
        return vdb_execute("%s", sql);
    vdb_call_send(call, sql, NIL);
    if (!vdb_call_receive(call))
        ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
                errmsg("could not reach node \"%s\"", GetForeignServer(call->server)->servername),
                errdetail_internal("%s", call->failure));
    for (int i = 0; i < PQntuples(call->result); i++)
        values = lappend(values, pstrdup(PQgetvalue(call->result, i, 0)));
    return values;
}

void
vdb_site_end(const VdbSite *site)
{
    if (site->call != NULL)
        vdb_call_end(site->call);
}

List *
vdb_query_catalog(const char *sql)
{
    int nest_level = NewGUCNestLevel();

    vdb_set_local("search_path", "pg_catalog, pg_temp");

    List *values = vdb_execute("%s", sql);

    AtEOXact_GUC(false, nest_level);
    return values;
}
