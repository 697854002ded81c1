/*
 * horizon.c
 *    The horizon of ordinary tables, and the B-tree's page reuse record.
 */
#include "postgres.h"

#include "access/nbtxlog.h"
#include "access/xlog.h"
#include "access/xloginsert.h"
#include "storage/procarray.h"

#include "base/compat.h"
#include "storage/horizon.h"

/*
 * PostgreSQL chooses among its horizons by a table's descriptor. The index's own table will not do:
 * a worker has no lock on it, and the horizon of a temporary or new table ignores the session's own
 * open cursors. So describe an ordinary table, whose horizon ignores other databases and the
 * catalog_xmin of logical slots.
 */
FullTransactionId
vdb_horizon_compute(Relation index)
{
    FormData_pg_class form = {.relkind = RELKIND_RELATION,
                              .relpersistence = RELPERSISTENCE_PERMANENT};
    RelationData table = {.rd_id = index->rd_index->indrelid, .rd_rel = &form};
    TransactionId horizon = GetOldestNonRemovableTransactionId(&table);
    FullTransactionId next = ReadNextFullTransactionId();
    uint32 age = XidFromFullTransactionId(next) - horizon;

    return FullTransactionIdFromU64(next.value - Min(age, next.value));
}

/* Generic records cause no recovery conflict. Replaying this one does nothing else. */
void
vdb_horizon_log_conflict(Relation index, FullTransactionId xid)
{
    xl_btree_reuse_page record;

    if (!RelationNeedsWAL(index) || !XLogStandbyInfoActive())
        return;
    memset(&record, 0, sizeof(record));
#if PG_VERSION_NUM >= 160000
    record.locator = index->rd_locator;
    record.snapshotConflictHorizon = xid;
#else
    record.node = index->rd_locator;
    record.latestRemovedFullXid = xid;
#endif
    XLogBeginInsert();
    XLogRegisterData((char *) &record, SizeOfBtreeReusePage);
    XLogInsert(RM_BTREE_ID, XLOG_BTREE_REUSE_PAGE);
}
