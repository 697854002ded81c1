/*
 * freeze.c
 *    Making a copy's rows visible to every snapshot, as COPY FREEZE does.
 *
 * postgres_fdw keeps one snapshot on a node for a whole local transaction, even under READ
 * COMMITTED. One that is older than a move would otherwise find the segment empty.
 */
#include "postgres.h"

#include "access/generic_xlog.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "utils/acl.h"

#include "base/compat.h"
#include "base/export.h"

static void
freeze_page(Page page)
{
    for (size_t offset = FirstOffsetNumber; offset <= PageGetMaxOffsetNumber(page); offset++)
    {
        ItemId item = PageGetItemId(page, offset);

        if (!ItemIdIsNormal(item))
            continue;

        HeapTupleHeader row = (HeapTupleHeader) PageGetItem(page, item);

        if (TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetRawXmin(row)) &&
            !TransactionIdIsValid(HeapTupleHeaderGetRawXmax(row)) &&
            !HeapTupleHeaderIsHeapOnly(row))
            HeapTupleHeaderSetXminFrozen(row);
    }
}

VDB_FUNCTION(vdb_freeze_copy)
{
    Relation table = table_open(PG_GETARG_OID(0), AccessShareLock);

    if (table->rd_createSubid != GetCurrentSubTransactionId() ||
        table->rd_tableam != GetHeapamTableAmRoutine() || table->rd_rel->relhasindex ||
        !object_ownercheck(RelationRelationId, PG_GETARG_OID(0), GetUserId()))
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("\"%s\" is not a table that this subtransaction has just made",
                       RelationGetRelationName(table)));
    for (BlockNumber block = RelationGetNumberOfBlocks(table); block-- > 0;)
    {
        Buffer buffer = ReadBuffer(table, block);
        GenericXLogState *record = GenericXLogStart(table);

        LockBuffer(buffer, BUFFER_LOCK_EXCLUSIVE);
        freeze_page(GenericXLogRegisterBuffer(record, buffer, 0));
        GenericXLogFinish(record);
        UnlockReleaseBuffer(buffer);
        CHECK_FOR_INTERRUPTS();
    }
    table_close(table, AccessShareLock);
    PG_RETURN_VOID();
}
