/*
 * config.h
 *    The table vdb_collections, which everybody may read and only these functions write.
 */
#ifndef VDB_CONFIG_H
#define VDB_CONFIG_H

#include "datatype/timestamp.h"
#include "nodes/pg_list.h"

typedef struct VdbCollection
{
    Oid table;
    int64 segment_rows;
    bool expires;
    Interval ttl;
} VdbCollection;

/* Return a VdbCollection for each collection of this database. */
extern List *vdb_list_collections(void);

/* Finds the collection that a relation is, or is a partition of. */
extern bool vdb_collection_find(Oid relation, VdbCollection *collection);

/* The caller must have checked that the user owns the table. */
extern void vdb_collection_store(const VdbCollection *collection);
extern void vdb_collection_forget(Oid table);

/*
 * A restore adds foreign keys after it has loaded the rows, and would fail if referenced rows had
 * expired meanwhile. vdb_suspend_expiry suspends expiry in this database until the session ends.
 */
extern void vdb_suspend_expiry(void);

/* Raise lock_not_available if expiry is suspended. The argument is for vdb_attempt, and unused. */
extern void vdb_check_not_suspended(void *argument);

/* The extension's, quoted. */
extern const char *vdb_schema_name(void);
extern Oid vdb_schema(void);

#endif
