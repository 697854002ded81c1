/*
 * seal.c
 *    Deciding what is due on a shelf, and doing it in attempts that may find it busy.
 *
 * Each decision is made twice: first cheaply, so that a shelf is locked only for a reason, and then
 * again under the locks. All of a seal is one transaction, so a crash leaves none half done.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/partition.h"
#include "commands/tablecmds.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/partcache.h"

#include "base/attempt.h"
#include "base/clock.h"
#include "base/waitpoint.h"
#include "collection/expiry.h"
#include "collection/failure.h"
#include "collection/key.h"
#include "collection/layout.h"
#include "collection/lock.h"
#include "collection/publication.h"
#include "collection/seal.h"
#include "collection/segment.h"
#include "collection/standby.h"
#include "collection/statement.h"
#include "index/am.h"
#include "index/maintain.h"
#include "index/notice.h"

/* How soon a worker tries a busy shelf again. */
#define BUSY_SECONDS 1

/* It leaves a segment alone for up to this long after an error. */
#define FAILED_SECONDS 60

typedef struct Job
{
    const VdbCollection *collection;
    Oid shelf;
    bool sealing;
    bool dropping_empty; /* whether to drop empty segments, as well as expired ones */

    Oid sealed; /* by this job */
} Job;

/* Segments that this worker could not seal or drop, and leaves alone until the time. */
static List *failed;
static TimestampTz failed_until;

static VdbRole
become_owner(const Job *job)
{
    VdbRole caller = vdb_become_owner(job->shelf);

    vdb_set_local("lock_timeout", "5");
    return caller;
}

static List *
segments_of(Oid shelf)
{
    Relation relation = table_open(shelf, AccessShareLock);
    List *segments = vdb_shelf_segments(relation);

    table_close(relation, AccessShareLock);
    return segments;
}

static VdbKeyEnd
find_end(Oid shelf, Oid segment, Const **bound)
{
    Relation relation = table_open(shelf, AccessShareLock);
    VdbKeyEnd end = vdb_key_end(relation, segment, bound);

    table_close(relation, AccessShareLock);
    return end;
}

/* Has each vdb index of a sealed segment compacted. */
static void
seal_indexes(Oid segment)
{
    Relation table = table_open(segment, NoLock);
    ListCell *cell;

    CheckTableNotInUse(table, "seal");
    foreach (cell, RelationGetIndexList(table))
    {
        Relation index = index_open(lfirst_oid(cell), RowExclusiveLock);

        if (vdb_is_index(index) && index->rd_index->indisvalid)
            vdb_index_seal(index);
        index_close(index, NoLock);
    }
    table_close(table, NoLock);
}

/* Whether the shelf needs a new segment, and if so, where its last must end; NULL if it has. */
static bool
needs_segment(const Job *job, Oid last, Const **bound)
{
    *bound = NULL;
    if (!OidIsValid(last) || vdb_segment_is_sealed(last))
        return true;

    VdbKeyEnd end = job->sealing ? find_end(job->shelf, last, bound) : VDB_KEYS_NONE;

    if (end == VDB_KEYS_OUTLIER)
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("cannot seal segment \"%s\" above the outlying key %s", get_rel_name(last),
                       vdb_key_text(*bound)),
                errdetail("The rows still to come would all go into the sealed segment."),
                errhint("Change or delete that row, and VACUUM the segment."));
    return end == VDB_KEYS_FOUND;
}

static Oid
last_segment(Oid shelf)
{
    List *segments = segments_of(shelf);

    return segments != NIL ? llast_oid(segments) : InvalidOid;
}

static void
roll_over(Job *job)
{
    Oid last = last_segment(job->shelf);
    Const *bound;

    job->sealed = InvalidOid;
    if (!needs_segment(job, last, &bound))
        return;
    if (bound != NULL)
        vdb_segment_check_publications(last);
    vdb_check_standbys();
    vdb_lock_shelf(job->shelf, OidIsValid(last) ? list_make1_oid(last) : NIL, false);
    if (last_segment(job->shelf) != last || !needs_segment(job, last, &bound))
        return;

    if (bound != NULL)
    {
        vdb_segment_close(job->shelf, last, bound);
        job->sealed = last;
        vdb_wait_point(VDB_WAIT_CLOSED);
    }
    vdb_segment_check_publications(vdb_segment_open(job->shelf, last));
}

static bool
is_due(const Job *job, Oid segment)
{
    Const *bound;

    return vdb_segment_is_sealed(segment) &&
           (vdb_segment_can_be_dropped(job->collection, segment) ||
            (job->dropping_empty && get_rel_relkind(segment) == RELKIND_RELATION &&
             find_end(job->shelf, segment, &bound) == VDB_KEYS_NONE));
}

/* Return the segment that follows `segment` in key order, or InvalidOid. */
static Oid
find_next_segment(Oid shelf, Oid segment)
{
    List *segments = segments_of(shelf);

    for (int i = 0; i + 1 < list_length(segments); i++)
        if (list_nth_oid(segments, i) == segment)
            return list_nth_oid(segments, i + 1);
    return InvalidOid;
}

typedef struct Drop
{
    const Job *job;
    Oid segment;
    bool holding; /* whether we have a shelf's lock, and so must not linger */
} Drop;

static void
drop_segment(void *argument)
{
    Drop *drop = argument;
    Oid shelf = drop->job->shelf, segment = drop->segment;
    VdbRole caller = become_owner(drop->job);
    Oid next = is_due(drop->job, segment) ? find_next_segment(shelf, segment) : InvalidOid;

    if (OidIsValid(next))
    {
        vdb_check_standbys();
        if (!drop->holding)
        {
            vdb_watch_users(segment);
            vdb_watch_users(next);
        }
        vdb_lock_shelf(shelf, list_make2_oid(segment, next), true);
        if (find_next_segment(shelf, segment) == next && is_due(drop->job, segment))
            vdb_segment_drop(shelf, segment, next);
    }
    vdb_resume(caller);
}

/*
 * Run function(argument), which seals or drops `segment`, in a subtransaction, and report its
 * outcome as that of `operation`. Return when a worker should retry, or VDB_NEVER.
 */
static TimestampTz
attempt_operation(Oid segment, VdbOperation operation, void (*function)(void *), void *argument)
{
    if (GetCurrentTimestamp() >= failed_until)
    {
        list_free(failed);
        failed = NIL;
    }
    if (list_member_oid(failed, segment))
        return failed_until;

    ErrorData *error = vdb_attempt(function, argument);

    vdb_report_outcome(segment, operation, error);
    if (error == NULL || MyBackendType != B_BG_WORKER)
        return VDB_NEVER;
    if (error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE)
        return vdb_after(GetCurrentTimestamp(), BUSY_SECONDS);

    MemoryContext memory = MemoryContextSwitchTo(TopMemoryContext);

    if (failed == NIL)
        failed_until = vdb_after(GetCurrentTimestamp(), FAILED_SECONDS);
    failed = lappend_oid(failed, segment);
    MemoryContextSwitchTo(memory);
    return VDB_NEVER;
}

/* All or none, so that no shelf stays locked while another is busy. */
static void
roll_all_over(void *jobs)
{
    ListCell *cell;

    /* Or we would hold one table while finding out that another is in a long transaction. */
    foreach (cell, (List *) jobs)
    {
        const Job *job = lfirst(cell);

        if (job->sealing && list_length(jobs) > 1)
            vdb_watch_users(job->shelf);
        if (job->sealing && OidIsValid(last_segment(job->shelf)))
            vdb_watch_users(last_segment(job->shelf));
    }
    foreach (cell, (List *) jobs)
    {
        VdbRole caller = become_owner(lfirst(cell));

        roll_over(lfirst(cell));
        vdb_resume(caller);
    }

    /* Last, since a rollback does not undo it. */
    foreach (cell, (List *) jobs)
        if (OidIsValid(((const Job *) lfirst(cell))->sealed))
            seal_indexes(((const Job *) lfirst(cell))->sealed);
}

static void
drop_due_segments(const Job *job)
{
    VdbRole caller = become_owner(job);
    ListCell *cell;

    foreach (cell, segments_of(job->shelf))
        (void) attempt_operation(lfirst_oid(cell), VDB_OPERATION_DROP, drop_segment,
                                 &(Drop){job, lfirst_oid(cell), true});
    vdb_resume(caller);
}

static void
prepare_shelf(const VdbCollection *collection, Oid shelf)
{
    Relation relation = table_open(shelf, AccessShareLock);
    PartitionKey key = RelationGetPartitionKey(relation);
    const char *column = get_attname(shelf, key->partattrs[0], false);
    bool indexed = OidIsValid(vdb_key_index(relation, column, key->partopfamily[0]));

    if (collection->expires && !vdb_key_type_is_time(key->parttypid[0]))
        ereport(
            ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
            errmsg("ttl needs a partition key that is a date, a timestamp or a uuid"),
            errdetail("Column \"%s\" is of type %s.", column, format_type_be(key->parttypid[0])));
    table_close(relation, AccessShareLock);
    if (indexed)
        return;

    VdbRole caller = vdb_become_owner(shelf);

    vdb_execute("CREATE INDEX ON %s (%s)", vdb_qualified_name(shelf), quote_identifier(column));
    vdb_resume(caller);
}

static void
insist(const VdbCollection *collection, Oid table, bool sealing)
{
    List *jobs = NIL;
    ListCell *cell;

    /* Reading a partition key can run its owner's code. */
    VdbRole caller = vdb_become_owner(table);
    List *shelves = vdb_shelves(table);

    vdb_resume(caller);
    foreach (cell, shelves)
    {
        Job *job = palloc(sizeof(Job));
        LOCKTAG tag = vdb_sealing_tag(MyDatabaseId, lfirst_oid(cell));

        prepare_shelf(collection, lfirst_oid(cell));
        *job = (Job){collection, lfirst_oid(cell), .sealing = sealing, .dropping_empty = sealing};
        jobs = lappend(jobs, job);
        (void) LockAcquire(&tag, ShareLock, false, false);
    }
    vdb_insist(roll_all_over, jobs);
    foreach (cell, jobs)
    {
        const Job *job = lfirst(cell);

        if (OidIsValid(job->sealed))
            vdb_report_outcome(job->sealed, VDB_OPERATION_SEAL, NULL);
        drop_due_segments(job);
    }
    if (collection->expires)
        vdb_schedule_expiry();
}

void
vdb_collection_seal(const VdbCollection *collection, Oid table)
{
    ListCell *cell;

    insist(collection, table, true);
    if (!collection->expires || vdb_workers_are_enabled())
        return;
    foreach (cell, vdb_list_segments(table))
        while (vdb_delete_expired_rows(lfirst_oid(cell), NULL) == VDB_EXPIRY_MORE)
            CHECK_FOR_INTERRUPTS();
}

void
vdb_collection_create(const VdbCollection *collection)
{
    vdb_collection_store(collection);
    insist(collection, collection->table, false);
}

/* A restore attaches its indexes last, and would not know of a segment that we made meanwhile. */
static void
seal_unless_restoring(void *argument)
{
    const Job *job = argument;
    VdbRole caller = vdb_become_owner(job->collection->table);
    List *invalid =
        vdb_execute(VDB_WITH_TREE
                    " SELECT relname FROM tree JOIN pg_index ON indrelid = tree.oid"
                    " JOIN pg_class c ON c.oid = indexrelid WHERE NOT indisvalid AND relkind = 'I'",
                    job->collection->table);

    vdb_resume(caller);
    if (invalid != NIL)
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("partitioned index \"%s\" is invalid", (const char *) linitial(invalid)),
                errhint("Attach an index of each partition to it, or drop it."));
    roll_all_over(list_make1(argument));
}

/* Return the range-partitioned parent of a collection's segment, or InvalidOid for another table.
 */
static Oid
find_shelf(Oid segment, VdbCollection *collection)
{
    List *ancestors = get_partition_ancestors(segment);

    return ancestors != NIL && vdb_segment_bound(segment) != NULL &&
                   vdb_collection_find(segment, collection)
               ? linitial_oid(ancestors)
               : InvalidOid;
}

TimestampTz
vdb_drop_expired_segment(Oid segment)
{
    VdbCollection collection;
    Job job = {.collection = &collection, .shelf = find_shelf(segment, &collection)};

    if (!OidIsValid(job.shelf) || !vdb_range_has_expired(&collection, segment))
        return VDB_NEVER;
    return attempt_operation(segment, VDB_OPERATION_DROP, drop_segment,
                             &(Drop){&job, segment, false});
}

TimestampTz
vdb_collection_tend(const VdbSegmentNews *news)
{
    Oid segment = news->segment;
    VdbCollection collection;
    Job job = {&collection, find_shelf(segment, &collection), .sealing = true,
               .dropping_empty = true};

    if (!OidIsValid(job.shelf))
        return VDB_NEVER;

    /*
     * Rows that were expired when they were written need not wait for the next periodic pass. A ttl
     * that was set with vdb.background off has no pass yet.
     */
    static bool has_scheduled_expiry;

    if (collection.expires && (!has_scheduled_expiry || vdb_segment_needs_expiry(segment)))
    {
        vdb_schedule_expiry();
        has_scheduled_expiry = true;
    }

    bool sealed = vdb_segment_is_sealed(segment);

    if (sealed && news->shrunk && news->rows == 0)
        return attempt_operation(segment, VDB_OPERATION_DROP, drop_segment,
                                 &(Drop){&job, segment, false});
    if (!sealed && news->grown && news->rows >= (uint64) collection.segment_rows)
        return attempt_operation(segment, VDB_OPERATION_SEAL, seal_unless_restoring, &job);
    if (!vdb_range_has_expired(&collection, segment))
        vdb_report_outcome(segment, sealed ? VDB_OPERATION_DROP : VDB_OPERATION_SEAL, NULL);
    return VDB_NEVER;
}
