/*
 * lock.h
 *    Getting a shelf to ourselves without making anybody wait behind a long transaction.
 */
#ifndef VDB_COLLECTION_LOCK_H
#define VDB_COLLECTION_LOCK_H

#include "catalog/pg_class.h"
#include "storage/lock.h"

/*
 * Locks everything that DDL on these segments of the shelf will, or raises lock_not_available
 * within a moment. Dropping the first of `segments` takes stronger locks than sealing. Watch the
 * segments' users first, who would keep us waiting once we had the shelf.
 */
extern void vdb_lock_shelf(Oid shelf, const List *segments, bool dropping);

/* Returns how many milliseconds a table's present users take to finish, or raises the same. */
extern int vdb_watch_users(Oid relation);

/* Calls a function again and again for a while, until it does not find something busy. */
extern void vdb_insist(void (*function)(void *argument), void *argument);

/* Whoever shares this lock wants workers to leave the shelf's segments alone. */
static inline LOCKTAG
vdb_sealing_tag(Oid database, Oid shelf)
{
    LOCKTAG tag;

    SET_LOCKTAG_OBJECT(tag, database, RelationRelationId, shelf, 0);
    return tag;
}

#endif
