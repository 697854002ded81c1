/*
 * insert.c
 *    An insert appends to the log.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "index/am.h"
#include "index/maintain.h"
#include "index/notice.h"
#include "storage/log.h"

/*
 * Whoever read the collection before a segment was opened holds no predicate lock on that, so a
 * conflict with them would go unnoticed. The row type is as old as the table.
 */
static void
check_serializable(Relation table)
{
    if (!IsolationIsSerializable() || !table->rd_rel->relispartition)
        return;

    HeapTuple type = SearchSysCacheCopy1(TYPEOID, ObjectIdGetDatum(table->rd_rel->reltype));
    TransactionId creator = HeapTupleHeaderGetXmin(type->t_data);

    if (!TransactionIdIsCurrentTransactionId(creator) &&
        XidInMVCCSnapshot(creator, GetTransactionSnapshot()))
        ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
                errmsg("could not serialize access due to concurrent creation of partition \"%s\"",
                       RelationGetRelationName(table)),
                errhint("The transaction might succeed if retried."));
}

typedef struct StatementState
{
    VdbEncoder encoder;
    int64 inserted_rows;
} StatementState;

static StatementState *
get_statement_state(Relation index, Relation table, IndexInfo *info)
{
    if (info->ii_AmCache == NULL)
    {
        check_serializable(table);

        MemoryContext outer = MemoryContextSwitchTo(info->ii_Context);
        StatementState *state = palloc0(sizeof(StatementState));

        vdb_index_encoder(&state->encoder, index);
        info->ii_AmCache = state;
        MemoryContextSwitchTo(outer);
        vdb_maintain_delay_writer(state->encoder.view);
    }
    return info->ii_AmCache;
}

bool
vdb_aminsert(Relation index, Datum *values, bool *nulls, ItemPointer tid, Relation table,
             IndexUniqueCheck unique, bool unchanged, IndexInfo *info)
{
    StatementState *state = get_statement_state(index, table, info);
    VdbEncoder *encoder = &state->encoder;
    VdbPageKind kind = vdb_encode_values(encoder, index, tid, values, nulls);
    VdbCode *code = kind == VDB_PAGE_ROWS ? vdb_encode_flat(encoder, encoder->row) : NULL;
    uint64 position;

    while (!vdb_log_append(index, encoder->row, encoder->size, code, encoder->view->dim, &position))
        vdb_maintain_flush(index, position, state->inserted_rows);
    state->inserted_rows++;
    vdb_notice_later(index, VDB_MESSAGE_INSERT, position);
    return false;
}
