/*
 * statement.c
 *    A thin layer over SPI.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_authid.h"
#include "commands/tablecmds.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "tcop/tcopprot.h"
#include "tcop/utility.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "collection/statement.h"

[[noreturn]] static void
report_missing(Oid relation)
{
    ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
            errmsg("relation with OID %u does not exist", relation));
}

void
vdb_set_local(const char *name, const char *value)
{
    set_config_option(name, value, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
}

void
vdb_print_portably(void)
{
    vdb_set_local("datestyle", "ISO");
    vdb_set_local("intervalstyle", "postgres");
    vdb_set_local("extra_float_digits", "3");
}

Oid
vdb_get_owner(Oid relation)
{
    HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relation));

    if (tuple == NULL)
        report_missing(relation);

    Oid owner = ((Form_pg_class) GETSTRUCT(tuple))->relowner;

    ReleaseSysCache(tuple);
    return owner;
}

bool
vdb_has_schema_privilege(Oid user, Oid relation, const char *privilege)
{
    return DatumGetBool(DirectFunctionCall3(has_schema_privilege_id_id, ObjectIdGetDatum(user),
                                            ObjectIdGetDatum(get_rel_namespace(relation)),
                                            CStringGetTextDatum(privilege)));
}

/* The lock is the weakest that allows an update of pg_class. Standbys do not replay it. */
void
vdb_set_owner(Oid table, Oid owner)
{
    if (!ConditionalLockRelationOid(table, ShareUpdateExclusiveLock))
        ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
                errmsg("could not obtain lock on relation \"%s\"", get_rel_name(table)));
    PushActiveSnapshot(GetLatestSnapshot()); /* updated catalog rows may have TOAST values */
    ATExecChangeOwner(table, owner, true, ShareUpdateExclusiveLock);
    PopActiveSnapshot();
    CommandCounterIncrement();
}

static VdbRole
become_user(Oid user)
{
    VdbRole role;

    GetUserIdAndSecContext(&role.user, &role.security);
    SetUserIdAndSecContext(user, role.security | SECURITY_RESTRICTED_OPERATION |
                                     SECURITY_LOCAL_USERID_CHANGE);
    role.settings = NewGUCNestLevel();
    vdb_set_local("search_path", "pg_catalog, pg_temp");

    /* So that values survive being printed and parsed, and new tables follow their parents. */
    vdb_print_portably();
    vdb_set_local("default_tablespace", "");
    return role;
}

VdbRole
vdb_become_owner(Oid relation)
{
    return become_user(vdb_get_owner(relation));
}

VdbRole
vdb_become_superuser(void)
{
    return become_user(BOOTSTRAP_SUPERUSERID);
}

void
vdb_resume(VdbRole role)
{
    AtEOXact_GUC(false, role.settings);
    SetUserIdAndSecContext(role.user, role.security);
}

static pg_attribute_printf(1, 0) char *format_statement(const char *format, va_list arguments)
{
    StringInfoData text;

    initStringInfo(&text);
    for (int needed = 1; needed > 0;)
    {
        va_list copy;

        enlargeStringInfo(&text, needed);
        va_copy(copy, arguments);
        needed = appendStringInfoVA(&text, format, copy);
        va_end(copy);
    }
    return text.data;
}

void
vdb_execute_ddl(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);

    const char *sql = format_statement(format, arguments);
    PlannedStmt *statement = makeNode(PlannedStmt);

    va_end(arguments);
    statement->commandType = CMD_UTILITY;
    statement->utilityStmt = linitial_node(RawStmt, pg_parse_query(sql))->stmt;
    PushActiveSnapshot(GetLatestSnapshot());
    ProcessUtility(statement, sql, false, PROCESS_UTILITY_SUBCOMMAND, NULL, NULL, None_Receiver,
                   NULL);
    PopActiveSnapshot();
    CommandCounterIncrement();
}

List *
vdb_execute(const char *format, ...)
{
    MemoryContext memory = CurrentMemoryContext;
    List *values = NIL;
    va_list arguments;

    va_start(arguments, format);

    const char *sql = format_statement(format, arguments);

    va_end(arguments);
    PushActiveSnapshot(GetLatestSnapshot());
    SPI_connect();

    /* The catalogs as they are, whatever the transaction's isolation level. */
    SPIPlanPtr plan = SPI_prepare(sql, 0, NULL);

    if (SPI_execute_snapshot(plan, NULL, NULL, GetActiveSnapshot(), InvalidSnapshot, false, true,
                             0) < 0)
        elog(ERROR, "could not execute \"%s\"", sql);
    MemoryContextSwitchTo(memory);
    for (uint64 i = 0; SPI_tuptable != NULL && i < SPI_processed; i++)
        values = lappend(values, SPI_getvalue(SPI_tuptable->vals[i], SPI_tuptable->tupdesc, 1));
    SPI_finish();
    PopActiveSnapshot();
    return values;
}

char *
vdb_qualified_name(Oid relation)
{
    const char *name = get_rel_name(relation);

    if (name == NULL)
        report_missing(relation);
    return quote_qualified_identifier(get_namespace_name(get_rel_namespace(relation)), name);
}
