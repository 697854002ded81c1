/*
 * key.h
 *    The rising column by which a collection is cut into segments.
 */
#ifndef VDB_KEY_H
#define VDB_KEY_H

#include "nodes/primnodes.h"
#include "utils/rel.h"

extern bool vdb_key_type_is_supported(Oid type);

/* Dates, timestamps, and UUIDs, which are taken to be of version 7. */
extern bool vdb_key_type_is_time(Oid type);

/* In seconds since PostgreSQL's epoch. A time with no zone may be that of any. */
extern double vdb_key_latest_time(const Const *key);

/* Return the greatest key of base type `type` such that all lower keys are older than `time`. */
extern Const *vdb_make_time_key(Oid type, TimestampTz time);

/* A B-tree that has the rows of a table, partitioned or not, in the order of the column. */
extern Oid vdb_key_index(Relation table, const char *column, Oid family);

typedef enum VdbKeyEnd
{
    VDB_KEYS_NONE,    /* no snapshot can see a row */
    VDB_KEYS_FOUND,   /* *bound is just above the highest */
    VDB_KEYS_OUTLIER, /* *bound is the highest, and far beyond the others */
} VdbKeyEnd;

/* Looks at every row of a segment that any snapshot could see. `parent` is partitioned by range. */
extern VdbKeyEnd vdb_key_end(Relation parent, Oid segment, Const **bound);

extern char *vdb_key_text(const Const *key);

#endif
