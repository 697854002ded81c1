/*
 * ddl.c
 *    The event trigger that checks DDL against an allow list while segments are on nodes.
 *
 * PostgreSQL neither validates nor rewrites the rows of a foreign table. So a command is allowed
 * only if it is known to need neither. A node commits separately, so the two commands that reach
 * it, ADD COLUMN and CREATE INDEX, only add objects, which a rollback leaves unused.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/index.h"
#include "catalog/partition.h"
#include "catalog/pg_type.h"
#include "commands/defrem.h"
#include "commands/event_trigger.h"
#include "executor/executor.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "rewrite/rewriteHandler.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/typcache.h"

#include "base/export.h"
#include "node/owner.h"
#include "node/protect.h"
#include "node/schema.h"

[[noreturn]] static void
refuse_command(Oid segment, const char *action)
{
    ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
            errmsg("cannot %s while segment \"%s\" is on a node", action, get_rel_name(segment)),
            errhint(VDB_MOVE_BACK_HINT, quote_literal_cstr(vdb_qualified_name(segment))));
}

/* Whether these are options of a foreign table that cannot change its rows or its protection. */
static bool
are_options_allowed(const List *options)
{
    static const char *const allowed_names[] = {"analyze_sampling", "async_capable", "batch_size",
                                                "fetch_size", "use_remote_estimate"};
    ListCell *cell;

    foreach (cell, options)
    {
        DefElem *option = lfirst(cell);
        bool is_allowed = strcmp(option->defname, "truncatable") == 0 && option->arg != NULL &&
                          !defGetBoolean(option);

        for (size_t i = 0; i < lengthof(allowed_names); i++)
            is_allowed |= strcmp(option->defname, allowed_names[i]) == 0;
        if (!is_allowed)
            return false;
    }
    return true;
}

/* Whether the command gives a column its own name on the node, as a move and a restore do. */
static bool
maps_column_to_itself(const AlterTableCmd *command)
{
    DefElem *option = linitial(castNode(List, command->def));

    return option->arg != NULL && strcmp(defGetString(option), command->name) == 0;
}

static const char *
check_new_column(const ColumnDef *column, const List *commands)
{
    ListCell *cell;

    foreach (cell, column->constraints)
    {
        ConstrType type = lfirst_node(Constraint, cell)->contype;

        if (type != CONSTR_NULL && type != CONSTR_NOTNULL && type != CONSTR_DEFAULT)
            return "add a generated column, an identity column or a column with a constraint";
    }

    /* The default that the existing rows get would no longer be in the catalog. */
    foreach (cell, commands)
        if (lfirst_node(AlterTableCmd, cell)->subtype == AT_ColumnDefault &&
            strcmp(lfirst_node(AlterTableCmd, cell)->name, column->colname) == 0)
            return "add a column and change its default in one statement";
    return NULL;
}

/* Returns NULL if `command`, one of `commands`, is allowed, and else the action to refuse. */
static const char *
check_table_command(Oid segment, const AlterTableCmd *command, const List *commands)
{
    switch (command->subtype)
    {
        case AT_AddIdentity:
        case AT_AttachPartition:
        case AT_ChangeOwner:
        case AT_ColumnDefault:
        case AT_DetachPartition:
        case AT_DetachPartitionFinalize:
        case AT_DisableRowSecurity:
        case AT_DisableRule:
        case AT_DropColumn:
        case AT_DropConstraint:
        case AT_DropExpression:
        case AT_DropIdentity:
        case AT_DropNotNull:
        case AT_EnableAlwaysRule:
        case AT_EnableReplicaRule:
        case AT_EnableRowSecurity:
        case AT_EnableRule:
        case AT_ForceRowSecurity:
        case AT_NoForceRowSecurity:
        case AT_ReplicaIdentity:
        case AT_ResetOptions:
        case AT_ResetRelOptions:
        case AT_SetAccessMethod:
        case AT_SetCompression:
        case AT_SetIdentity:
        case AT_SetOptions:
        case AT_SetRelOptions:
        case AT_SetStatistics:
        case AT_SetStorage:
        case AT_SetTableSpace:
            return NULL;
        case AT_DisableTrig:
        case AT_DisableTrigAll:
        case AT_DisableTrigUser:
        case AT_EnableAlwaysTrig:
        case AT_EnableReplicaTrig:
        case AT_EnableTrig:
        case AT_EnableTrigAll:
        case AT_EnableTrigUser:
            return vdb_query_catalog(
                       psprintf("SELECT 1 FROM pg_trigger WHERE tgrelid = %u AND tgname ="
                                " '" VDB_IMMUTABLE_TRIGGER "' AND tgenabled <> 'A'",
                                segment)) == NIL
                       ? NULL
                       : "disable trigger " VDB_IMMUTABLE_TRIGGER;
        case AT_AddColumn:
            return check_new_column(castNode(ColumnDef, command->def), commands);
        case AT_AddConstraint:
            return castNode(Constraint, command->def)->skip_validation
                       ? NULL
                       : "add a constraint without NOT VALID";
        case AT_GenericOptions:
            return are_options_allowed(castNode(List, command->def)) ? NULL : "change this option";
        case AT_AlterColumnGenericOptions:
            return maps_column_to_itself(command) ? NULL : "change a column's options";
        case AT_AlterColumnType:
            return "change a column's type";
        case AT_SetNotNull:
        case AT_ValidateConstraint:
            return "validate a constraint";
        default:
            return "run this form of ALTER TABLE";
    }
}

/*
 * Returns the value that existing rows get in a new column of `table`, as an SQL literal. It is
 * evaluated with the caller's role and settings, as for the local partitions.
 */
static const char *
evaluate_default(Oid table, Oid segment, const char *column)
{
    Relation relation = table_open(table, NoLock);
    AttrNumber number = get_attnum(table, column);
    FormData_pg_attribute attribute = *TupleDescAttr(RelationGetDescr(relation), number - 1);
    Expr *expression = (Expr *) build_column_default(relation, number);
    EState *state = CreateExecutorState();
    const char *literal = "NULL";
    bool is_null = true, is_varlena;
    Datum value = 0;
    Oid output_function;

    table_close(relation, NoLock);
    if (expression != NULL && contain_volatile_functions((Node *) expression_planner(expression)))
        refuse_command(segment, "add a column with a volatile default");

    /* The node would rewrite its table, which hides the rows from older snapshots there. */
    if (DomainHasConstraints(attribute.atttypid))
        refuse_command(segment, "add a column of a domain with constraints");
    if (expression != NULL)
        value = ExecEvalExprSwitchContext(ExecPrepareExpr(expression, state),
                                          GetPerTupleExprContext(state), &is_null);
    if (is_null && attribute.attnotnull)
        refuse_command(segment, "add a NOT NULL column whose default is null");
    if (!is_null)
    {
        VdbRole caller = vdb_become_owner(segment);

        getTypeOutputInfo(attribute.atttypid, &output_function, &is_varlena);
        literal = quote_literal_cstr(OidOutputFunctionCall(output_function, value));
        vdb_resume(caller);
    }
    FreeExecutorState(state);
    return literal;
}

static void
add_column(Oid table, Oid segment, const AlterTableCmd *command)
{
    const char *column = castNode(ColumnDef, command->def)->colname;
    AttrNumber number = get_attnum(segment, column);

    /* IF NOT EXISTS has found the column. Those that are on the node have the column_name option.
     */
    if (number == InvalidAttrNumber || GetForeignColumnOptions(segment, number) != NIL)
        return;
    if (vdb_query_catalog(psprintf("SELECT 1 " VDB_COLUMNS_OF "%u AND attfdwoptions IS NOT NULL",
                                   segment)) == NIL)
        refuse_command(segment, "add a column to a foreign table without column_name options");

    const char *value = evaluate_default(table, segment, column);
    VdbRole caller = vdb_become_owner(segment);
    VdbSite site = vdb_begin_segment_change(segment);

    vdb_add_remote_column(&site, segment, column, value);
    vdb_commit_change(&site);
    vdb_resume(caller);
}

static void
check_alter_table(Oid table, const List *commands)
{
    List *segments = vdb_list_moved_segments(table);
    ListCell *segment, *command;

    foreach (segment, segments)
        foreach (command, commands)
        {
            const char *action =
                check_table_command(lfirst_oid(segment), lfirst(command), commands);

            if (action != NULL)
                refuse_command(lfirst_oid(segment), action);
        }
    foreach (segment, segments)
        foreach (command, commands)
            if (lfirst_node(AlterTableCmd, command)->subtype == AT_AddColumn)
                add_column(table, lfirst_oid(segment), lfirst(command));
}

static void
create_remote_indexes(Oid table)
{
    ListCell *cell;

    foreach (cell, vdb_list_moved_segments(table))
    {
        VdbRole caller = vdb_become_owner(lfirst_oid(cell));
        VdbSite site = vdb_begin_segment_change(lfirst_oid(cell));

        vdb_create_missing_indexes(&site, get_partition_parent(lfirst_oid(cell), true));
        vdb_commit_change(&site);
        vdb_resume(caller);
    }
}

/* Whether the statement changes the text form of a type's values, or validates stored ones. */
static bool
affects_stored_values(const Node *statement)
{
    if (IsA(statement, AlterEnumStmt))
        return ((const AlterEnumStmt *) statement)->oldVal != NULL;
    if (!IsA(statement, AlterDomainStmt))
        return IsA(statement, AlterTableStmt); /* of a composite type */

    /* The subtypes are ADD CONSTRAINT, SET NOT NULL and VALIDATE CONSTRAINT. */
    const AlterDomainStmt *domain = (const AlterDomainStmt *) statement;

    return domain->subtype == 'C' ? !castNode(Constraint, domain->def)->skip_validation
                                  : domain->subtype == 'O' || domain->subtype == 'V';
}

/* Refuses if a moved segment stores `type`, be it in an array, a domain, a range or a row. */
static void
check_alter_type(Oid type)
{
    ListCell *cell;

    foreach (cell, vdb_query_catalog(psprintf(
                       "WITH RECURSIVE types(oid) AS (SELECT %u::oid UNION"
                       " SELECT coalesce(c.reltype, d.objid) FROM types JOIN pg_depend d"
                       " ON refclassid = 'pg_type'::regclass AND refobjid = types.oid"
                       " LEFT JOIN pg_class c ON classid = 'pg_class'::regclass AND c.oid = objid"
                       " WHERE classid = 'pg_type'::regclass OR (c.reltype <> 0 AND objsubid > 0))"
                       " SELECT DISTINCT ftrelid FROM pg_foreign_table JOIN pg_attribute"
                       " ON attrelid = ftrelid WHERE atttypid IN (TABLE types)",
                       type)))
        if (vdb_segment_is_moved(atooid(lfirst(cell))))
            refuse_command(atooid(lfirst(cell)), "alter the type of one of its columns");
}

static void
check_relation_command(Oid relation, const Node *statement)
{
    List *segments;

    if (get_rel_relkind(relation) == RELKIND_COMPOSITE_TYPE)
    {
        if (affects_stored_values(statement))
            check_alter_type(get_rel_type_id(relation));
    }
    else if (IsA(statement, AlterTableStmt))
        check_alter_table(relation, ((const AlterTableStmt *) statement)->cmds);
    else if (IsA(statement, RenameStmt) &&
             ((const RenameStmt *) statement)->renameType == OBJECT_COLUMN &&
             (segments = vdb_list_moved_segments(relation)) != NIL)
        refuse_command(linitial_oid(segments), "rename a column");
    else if (IsA(statement, CreateForeignTableStmt) && vdb_segment_is_moved(relation))
        vdb_protect_segment(relation); /* for a dump of 0.1.0 */
    else if (IsA(statement, IndexStmt) && ((const IndexStmt *) statement)->relation->inh &&
             get_rel_relkind(relation) == RELKIND_PARTITIONED_INDEX) /* a restore says ONLY */
        create_remote_indexes(IndexGetRelation(relation, false));
}

static List *
list_changed_objects(Oid catalog)
{
    return vdb_query_catalog(psprintf(
        "SELECT DISTINCT objid FROM pg_event_trigger_ddl_commands() WHERE classid = %u", catalog));
}

VDB_FUNCTION(vdb_follow_ddl)
{
    if (!CALLED_AS_EVENT_TRIGGER(fcinfo))
        ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
                errmsg("vdb_follow_ddl is an event trigger"));

    const Node *statement = ((const EventTriggerData *) fcinfo->context)->parsetree;
    ListCell *cell;

    /* The event triggers of 0.1.0 also fire for DROP INDEX. */
    if (IsBinaryUpgrade || IsA(statement, DropStmt) || vdb_list_moved_segments(InvalidOid) == NIL)
        PG_RETURN_VOID();
    foreach (cell, list_changed_objects(RelationRelationId))
        check_relation_command(atooid(lfirst(cell)), statement);
    if (!IsA(statement, AlterTableStmt) && affects_stored_values(statement))
        foreach (cell, list_changed_objects(TypeRelationId))
            check_alter_type(atooid(lfirst(cell)));
    PG_RETURN_VOID();
}
