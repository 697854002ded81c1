/*
 * dispatch.c
 *    One query for each node, and what to do when a node does not answer.
 */
#include "postgres.h"

#include "access/genam.h"
#include "executor/executor.h"
#include "foreign/foreign.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/plancat.h"
#include "tcop/pquery.h"
#include "tcop/tcopprot.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"

#include "base/settings.h"
#include "collection/config.h"
#include "collection/statement.h"
#include "delegator/dispatch.h"
#include "delegator/remote.h"
#include "delegator/subtask.h"
#include "index/am.h"
#include "node/connection.h"
#include "storage/manifest.h"

typedef struct Dispatched
{
    Oid node;
    List *remotes;
    VdbCall *call;
} Dispatched;

static char *
value_text(Oid type, Datum value, bool null)
{
    Oid function;
    bool varlena;

    getTypeOutputInfo(type, &function, &varlena);
    return null ? NULL : OidOutputFunctionCall(function, value);
}

/* Those of the filter, and then the query vector. */
static List *
parameter_texts(const VdbSearchState *state, const VdbRemote *remote, const VdbRequest *request)
{
    int settings = NewGUCNestLevel();
    List *texts = NIL;
    ListCell *cell;

    vdb_print_portably();
    vdb_set_local("search_path", "pg_catalog"); /* for regclass and its kind */
    foreach (cell, remote->parameters)
    {
        ExprState *expression = lfirst(cell);
        bool null;
        Datum value =
            ExecEvalExprSwitchContext(expression, remote->css.ss.ps.ps_ExprContext, &null);

        texts = lappend(texts, value_text(exprType((Node *) expression->expr), value, null));
    }
    AtEOXact_GUC(true, settings);
    return lappend(texts, value_text(exprType((Node *) state->query->expr), state->vector,
                                     request->query == NULL));
}

/* Its columns are the key, the segment's position, and those that the plan wants. */
static char *
search_query(const VdbSearchState *state, const List *remotes, const VdbRequest *request)
{
    Oid operator = vdb_plan_value(&state->css.ss.ps, VDB_PRIVATE_OPERATOR);
    const char *schema =
        quote_identifier(get_namespace_name(get_func_namespace(get_opcode(operator))));
    const char *order = psprintf("ORDER BY 1 %s NULLS %s %s", request->nans_first ? "DESC" : "",
                                 request->nulls_first ? "FIRST" : "LAST",
                                 request->more ? ""
                                               : psprintf("FETCH FIRST " UINT64_FORMAT " ROWS %s",
                                                          Min(request->k, (uint64) PG_INT64_MAX),
                                                          request->ties ? "WITH TIES" : "ONLY"));
    StringInfoData sql;
    ListCell *cell, *column;

    initStringInfo(&sql);
    foreach (cell, remotes)
    {
        const VdbRemote *remote = lfirst(cell);

        appendStringInfo(&sql, "%s(SELECT %s(c%d OPERATOR(%s.%s) $%d), %d",
                         sql.len > 0 ? " UNION ALL " : "", request->nans_first ? "-" : "",
                         remote->vector, schema, get_opname(operator),
                         list_length(remote->parameters) + 1, foreach_current_index(cell));
        foreach (column, remote->columns)
            appendStringInfo(&sql, ", c%d", lfirst_int(column));
        appendStringInfo(&sql, " FROM %s %s)", remote->source, order);
    }
    if (list_length(remotes) > 1)
        appendStringInfo(&sql, " %s", order);
    return sql.data;
}

/* Segments share a query unless postgres_fdw has given their filters different parameters. */
static List *
add_remote(List *dispatched, VdbRemote *remote)
{
    ListCell *cell;

    foreach (cell, dispatched)
    {
        Dispatched *each = lfirst(cell);
        const VdbRemote *first = linitial(each->remotes);

        if (each->node == remote->segment.node && first->user == remote->user &&
            equal(((const CustomScan *) first->css.ss.ps.plan)->custom_exprs,
                  ((const CustomScan *) remote->css.ss.ps.plan)->custom_exprs))
        {
            each->remotes = lappend(each->remotes, remote);
            return dispatched;
        }
    }

    Dispatched *added = palloc(sizeof(Dispatched));

    *added = (Dispatched){remote->segment.node, list_make1(remote), NULL};
    return lappend(dispatched, added);
}

List *
vdb_dispatch(VdbSearchState *state, const List *subtasks, const VdbRequest *request)
{
    List *dispatched = NIL;
    ListCell *subtask, *cell;

    foreach (subtask, subtasks)
        foreach (cell, ((const VdbSubtask *) lfirst(subtask))->segments)
        {
            const VdbSegment *segment = lfirst(cell);

            if (segment->wanted && segment->remote != NULL)
                dispatched = add_remote(dispatched, segment->remote);
        }
    foreach (cell, dispatched)
    {
        Dispatched *each = lfirst(cell);
        const VdbRemote *first = linitial(each->remotes);

        each->call = vdb_call_begin(
            each->node, first->user,
            psprintf("SET vdb.recall = %.17g; SET vdb.probes = %d; SET vdb.ef_search = %d",
                     request->recall, vdb_probes, vdb_ef_search));
        vdb_call_send(each->call, search_query(state, each->remotes, request),
                      parameter_texts(state, first, request));
    }
    return dispatched;
}

static bool
only_reads(const PlannedStmt *statement)
{
    return statement->commandType == CMD_SELECT && !statement->hasModifyingCTE &&
           statement->rowMarks == NIL;
}

/* The search may be in a function, so the client's own statement must be a plain SELECT too. */
static bool
may_be_partial(const VdbSearchState *state)
{
    const QueryDesc *outer = ActivePortal ? ActivePortal->queryDesc : NULL;

    return outer != NULL && ActivePortal->strategy == PORTAL_ONE_SELECT &&
           debug_query_string != NULL &&
           strcmp(ActivePortal->sourceText, debug_query_string) == 0 &&
           only_reads(outer->plannedstmt) && only_reads(state->css.ss.ps.state->es_plannedstmt);
}

/* Returns the number of live rows in a vdb index that has every row of `table`, or -1 if none has.
 */
static double
count_indexed_rows(Relation table)
{
    double row_count = -1;
    ListCell *cell;

    foreach (cell, RelationGetIndexList(table))
    {
        Relation index = vdb_index_try_open(lfirst_oid(cell));
        VdbManifest manifest;

        if (index == NULL)
            continue;
        if (index->rd_index->indisvalid && RelationGetIndexPredicate(index) == NIL)
        {
            vdb_manifest_read(index, &manifest);
            row_count = 0;
            for (uint32 i = 0; i <= manifest.run_count; i++)
                row_count += (double) (vdb_manifest_part(&manifest, i)->rows -
                                       vdb_manifest_part(&manifest, i)->dead);
        }
        index_close(index, AccessShareLock);
    }
    return row_count;
}

/*
 * Returns a local segment's row count from its index, or else the planner's estimate. That of a
 * foreign table is as of its move or its last ANALYZE, and negative if it has had neither.
 */
static double
count_rows(const VdbSegment *segment)
{
    Relation table = RelationIdGetRelation(segment->table);
    double row_count = count_indexed_rows(table), visible_fraction;
    BlockNumber page_count;

    if (row_count < 0)
        estimate_rel_size(table, NULL, &page_count, &row_count, &visible_fraction);
    RelationClose(table);
    return row_count;
}

static void
report_missing(const VdbSearchState *state, const List *failed)
{
    StringInfoData what, why;
    double all = 0, missing = 0;
    bool unknown = false;
    ListCell *cell, *remote;

    initStringInfo(&what);
    initStringInfo(&why);
    foreach (cell, state->segments)
    {
        const VdbSegment *segment = lfirst(cell);

        all += segment->wanted ? Max(count_rows(segment), 0) : 0;
    }
    foreach (cell, failed)
    {
        const Dispatched *each = lfirst(cell);
        const char *name = GetForeignServer(each->node)->servername;

        appendStringInfo(&what, "%snode \"%s\" with segments", what.len > 0 ? ", or " : "", name);
        appendStringInfo(&why, "%s%s: %s", why.len > 0 ? "\n" : "", name, each->call->failure);
        foreach (remote, each->remotes)
        {
            const VdbSegment *segment = &((const VdbRemote *) lfirst(remote))->segment;

            appendStringInfo(&what, " \"%s\"", get_rel_name(segment->table));
            missing += Max(count_rows(segment), 0);
            unknown |= count_rows(segment) < 0;
        }
    }

    double answered = unknown || all == 0 ? 0 : (all - missing) / all;
    bool enough = vdb_required_data_ratio < 1 && answered >= vdb_required_data_ratio;

    ereport(enough && may_be_partial(state) ? WARNING : ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
            errmsg("could not search %s", what.data),
            errdetail_internal("The other segments have %.4g of the rows.\n%s", answered, why.data),
            enough ? errhint("Only a SELECT that neither writes nor locks may leave rows out.")
                   : errhint("A lower vdb.required_data_ratio allows a partial answer."));
}

static void
yield_rows(VdbSearchState *state, const Dispatched *each,
           void (*take)(VdbSearchState *state, TupleTableSlot *slot))
{
    int columns = list_length(((const VdbRemote *) linitial(each->remotes))->columns);
    char **values = palloc(columns * sizeof(char *));

    for (int row = 0; row < PQntuples(each->call->result); row++)
    {
        int position = PQnfields(each->call->result) == columns + 2
                           ? pg_strtoint32(PQgetvalue(each->call->result, row, 1))
                           : -1;

        if (position < 0 || position >= list_length(each->remotes))
            elog(ERROR, "a node's answer does not fit its query");

        VdbRemote *remote = list_nth(each->remotes, position);

        for (int column = 0; column < columns; column++)
            values[column] = vdb_call_value(each->call, row, column + 2);
        remote->row = values;
        take(state, ExecProcNode(remote->segment.outlet));
    }
}

void
vdb_collect(VdbSearchState *state, const List *dispatched,
            void (*take)(VdbSearchState *state, TupleTableSlot *slot))
{
    List *failed = NIL;
    ListCell *cell;

    foreach (cell, dispatched)
    {
        Dispatched *each = lfirst(cell);

        if (vdb_call_receive(each->call))
            yield_rows(state, each, take);
        else
            failed = lappend(failed, each);
        vdb_call_end(each->call);
    }
    if (failed != NIL)
        report_missing(state, failed);
}
