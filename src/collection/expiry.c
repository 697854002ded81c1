/*
 * expiry.c
 *    Expiry by DELETE, for the segments that cannot be dropped whole.
 *
 * The DELETE runs with the session's search_path, which the user's triggers may depend on. So every
 * name and operator in it is qualified.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/namespace.h"
#include "catalog/partition.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/fmgrprotos.h"
#include "utils/lsyscache.h"
#include "utils/partcache.h"
#include "utils/timestamp.h"

#include "base/attempt.h"
#include "collection/expiry.h"
#include "collection/failure.h"
#include "collection/key.h"
#include "collection/layout.h"
#include "collection/publication.h"
#include "collection/statement.h"

#define BATCH_ROW_COUNT 2000

typedef struct Expiry
{
    Oid segment;
    VdbNodeCheck check_node;
    VdbCollection collection;
    const char *column;    /* the quoted partition key */
    const char *condition; /* true for an expired row of the alias `s` */
    bool has_expired_rows;
    bool has_more_batches;
} Expiry;

/* Rows that are older than the returned time have expired. */
static TimestampTz
get_cutoff_time(const VdbCollection *collection)
{
    return DatumGetTimestampTz(DirectFunctionCall2(timestamptz_mi_interval,
                                                   TimestampTzGetDatum(GetCurrentTimestamp()),
                                                   IntervalPGetDatum(&collection->ttl)));
}

/* Return the key of a range bound, or NULL unless it is one finite value of a time type. */
static const Const *
get_time_bound(const List *datums)
{
    const Const *key = (const Const *) linitial_node(PartitionRangeDatum, datums)->value;

    return list_length(datums) == 1 && key != NULL && vdb_key_type_is_time(key->consttype) ? key
                                                                                           : NULL;
}

static bool
is_expired_bound(const Const *key, TimestampTz cutoff)
{
    return vdb_key_latest_time(key) <= (double) cutoff / USECS_PER_SEC;
}

/* As vdb_become_owner, but FORCE ROW LEVEL SECURITY hides no row and no lock wait is long. */
static VdbRole
become_segment_owner(Oid segment)
{
    VdbRole caller = vdb_become_owner(segment);
    Oid owner;
    int security;

    GetUserIdAndSecContext(&owner, &security);
    SetUserIdAndSecContext(owner, security | SECURITY_NOFORCE_RLS);
    vdb_set_local("lock_timeout", "5");
    return caller;
}

/* `clauses` follow the FROM clause, in which the segment has the alias `s`. */
static bool
has_row(Oid segment, const char *clauses)
{
    VdbRole caller = become_segment_owner(segment);
    List *rows =
        vdb_execute("SELECT 1 FROM ONLY %s s %s LIMIT 1", vdb_qualified_name(segment), clauses);

    vdb_resume(caller);
    return rows != NIL;
}

static bool
has_expired_row(const Expiry *expiry)
{
    return has_row(expiry->segment,
                   psprintf("WHERE %s ORDER BY s.%s", expiry->condition, expiry->column));
}

bool
vdb_range_has_expired(const VdbCollection *collection, Oid segment)
{
    const PartitionBoundSpec *range = vdb_segment_bound(segment);
    const Const *upper = range != NULL ? get_time_bound(range->upperdatums) : NULL;

    return collection->expires && upper != NULL &&
           is_expired_bound(upper, get_cutoff_time(collection));
}

/* Logical replication does not carry DROP TABLE. */
bool
vdb_segment_can_be_dropped(const VdbCollection *collection, Oid segment)
{
    return vdb_range_has_expired(collection, segment) &&
           !(vdb_segment_publishes_deletes(segment) && has_row(segment, ""));
}

/* Set expiry->column and expiry->condition from the partition key of the segment's parent. */
static void
build_condition(Expiry *expiry)
{
    Relation parent = table_open(get_partition_parent(expiry->segment, true), AccessShareLock);
    PartitionKey key = RelationGetPartitionKey(parent);
    Oid type = getBaseType(key->parttypid[0]);

    if (key->strategy != PARTITION_STRATEGY_RANGE || key->partnatts != 1 ||
        key->partattrs[0] == 0 || !vdb_key_type_is_time(type))
        ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
                errmsg("ttl needs \"%s\" to be partitioned by the range of one date, timestamp or "
                       "uuid column",
                       RelationGetRelationName(parent)));

    const Const *cutoff = vdb_make_time_key(type, get_cutoff_time(&expiry->collection));

    expiry->column =
        quote_identifier(get_attname(RelationGetRelid(parent), key->partattrs[0], false));
    expiry->condition =
        psprintf("s.%s OPERATOR(pg_catalog.<) %s::%s", expiry->column,
                 quote_literal_cstr(vdb_key_text(cutoff)), format_type_be_qualified(type));

    /* Only a UUID of version 7 starts with a time. The version is the high half of byte 6. */
    if (type == UUIDOID)
        expiry->condition = psprintf("%s AND (pg_catalog.get_byte(pg_catalog.uuid_send(s.%s), 6)"
                                     " OPERATOR(pg_catalog.>>) 4) OPERATOR(pg_catalog.=) 7",
                                     expiry->condition, expiry->column);
    table_close(parent, AccessShareLock);
}

/* Fill in the Expiry of expiry->segment. If its range has expired keys, lock the segment. */
static void
find_expired_rows(void *argument)
{
    Expiry *expiry = argument;
    const PartitionBoundSpec *range = vdb_segment_bound(expiry->segment);
    const Const *lower = range != NULL ? get_time_bound(range->lowerdatums) : NULL;
    VdbCollection *collection = &expiry->collection;

    if (!vdb_collection_find(expiry->segment, collection) || !collection->expires ||
        (lower != NULL && !is_expired_bound(lower, get_cutoff_time(collection))))
        return;

    VdbRole caller = become_segment_owner(expiry->segment);

    /* The segment may have been detached before the lock was granted. */
    LockRelationOid(expiry->segment, AccessShareLock);
    if (vdb_collection_find(expiry->segment, collection) && collection->expires)
    {
        build_condition(expiry);
        if (get_rel_relkind(expiry->segment) == RELKIND_FOREIGN_TABLE)
            expiry->check_node(expiry->segment);
        expiry->has_expired_rows = has_expired_row(expiry);
    }
    vdb_resume(caller);
}

/*
 * Return " AND NOT EXISTS (...)" for each foreign key that would reject the deletion of a row of
 * `segment`, so that one referenced row does not fail its whole batch.
 */
static const char *
build_unreferenced_condition(Oid segment)
{
    return linitial(vdb_execute(
        "SELECT coalesce(string_agg(format(' AND NOT EXISTS (SELECT FROM %%s %%s r WHERE %%s)',"
        "  CASE relkind WHEN 'r' THEN 'ONLY' END, conrelid::regclass,"
        "  (SELECT string_agg(format('s.%%I OPERATOR(%%s.%%s) r.%%I', p.attname,"
        "                            oprnamespace::regnamespace, oprname, f.attname), ' AND ')"
        "   FROM unnest(confkey, conkey, conpfeqop) k(referenced, referencing, equality)"
        "   JOIN pg_attribute p ON p.attrelid = confrelid AND p.attnum = referenced"
        "   JOIN pg_attribute f ON f.attrelid = conrelid AND f.attnum = referencing"
        "   JOIN pg_operator o ON o.oid = equality)), ''), '')"
        " FROM pg_constraint JOIN pg_class c ON c.oid = conrelid"
        " WHERE confrelid = %u AND confdeltype IN ('a', 'r') AND NOT row_security_active(conrelid)"
        " AND has_table_privilege(conrelid, 'SELECT') AND has_schema_privilege(relnamespace, "
        "'USAGE')",
        segment));
}

/*
 * The collection's owner can cause triggers to fire, through a foreign key, so the deletion must
 * not run with privileges that the owner lacks. An owner that cannot name the table creates no key.
 */
static void
match_collection_owner(const Expiry *expiry)
{
    Oid table = expiry->collection.table, owner = vdb_get_owner(table);

    if (!has_privs_of_role(owner, vdb_get_owner(expiry->segment)) &&
        vdb_has_schema_privilege(owner, table, "USAGE"))
        vdb_set_owner(expiry->segment, owner);
}

/* Delete at most BATCH_ROW_COUNT rows, and return their number. */
static int
delete_rows(const Expiry *expiry)
{
    const char *name = vdb_qualified_name(expiry->segment);
    const char *session_path = pstrdup(namespace_search_path);
    bool is_local = get_rel_relkind(expiry->segment) != RELKIND_FOREIGN_TABLE;

    if (is_local)
        match_collection_owner(expiry);

    VdbRole caller = become_segment_owner(expiry->segment);
    const char *unreferenced = build_unreferenced_condition(expiry->segment);

    /* A restricted operation cannot defer a trigger. */
    if (MyBackendType == B_BG_WORKER)
        vdb_execute("SET CONSTRAINTS ALL IMMEDIATE");

    /* The deletion is idempotent and its ttl is committed, so a node's separate commit is safe. */
    if (!is_local)
        vdb_set_local("vdb.allow_node_deletes", "on");
    vdb_set_local("search_path", session_path);

    List *deleted =
        vdb_execute("DELETE FROM ONLY %s WHERE ctid OPERATOR(pg_catalog.=) ANY (ARRAY(SELECT s.ctid"
                    " FROM ONLY %s s WHERE %s%s ORDER BY s.%s LIMIT %d %s)) RETURNING 1",
                    name, name, expiry->condition, unreferenced, expiry->column, BATCH_ROW_COUNT,
                    is_local ? "FOR UPDATE SKIP LOCKED" : "");

    vdb_resume(caller);
    return list_length(deleted);
}

static void
delete_batch(void *argument)
{
    Expiry *expiry = argument;

    find_expired_rows(expiry);
    expiry->has_more_batches =
        expiry->has_expired_rows &&
        (vdb_ensure_replica_identity(expiry->segment) || delete_rows(expiry) == BATCH_ROW_COUNT);
}

static void
check_all_deleted(void *argument)
{
    if (has_expired_row(argument))
        ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE), errmsg("expired rows remain"),
                errhint("A foreign key references them, another transaction has locked them, or a "
                        "trigger skips their deletion."));
}

bool
vdb_segment_needs_expiry(Oid segment)
{
    Expiry expiry = {.segment = segment};

    ErrorData *error = vdb_attempt(find_expired_rows, &expiry);

    if (error != NULL)
        vdb_report_outcome(segment, VDB_OPERATION_EXPIRE, error);
    return expiry.has_expired_rows;
}

VdbExpiryStatus
vdb_delete_expired_rows(Oid segment, VdbNodeCheck check_node)
{
    Expiry expiry = {.segment = segment, .check_node = check_node};

    if (get_rel_relkind(segment) == RELKIND_FOREIGN_TABLE && check_node == NULL)
        return VDB_EXPIRY_DONE;

    ErrorData *error = vdb_attempt(delete_batch, &expiry);

    if (error == NULL && expiry.has_more_batches)
        return VDB_EXPIRY_MORE;
    if (error == NULL && expiry.has_expired_rows)
        error = vdb_attempt(check_all_deleted, &expiry);
    vdb_report_outcome(segment, VDB_OPERATION_EXPIRE, error);
    return error != NULL && error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE ? VDB_EXPIRY_BUSY
                                                                            : VDB_EXPIRY_DONE;
}
