/*
 * schema.h
 *    Keeping the columns and indexes of segments on nodes like their collection's.
 *
 * A node commits before we do. So nothing is removed there that our rollback would bring back,
 * and each step can be done again. The caller has proven ownership, as in owner.h.
 */
#ifndef VDB_NODE_SCHEMA_H
#define VDB_NODE_SCHEMA_H

#include "node/site.h"

/* The end of a query for a table's columns, but for the table's OID. */
#define VDB_COLUMNS_OF "FROM pg_attribute a WHERE attnum > 0 AND NOT attisdropped AND attrelid = "

/* Definitions of the columns of a table, or of one, without defaults or generation expressions. */
extern char *vdb_column_definitions(Oid table, const char *only);

/* Records that these columns of a foreign table, or with NULL all, are on its node. */
extern void vdb_mark_columns(Oid segment, const char *only);

/* Creates the indexes of `parent` that the table at `site` lacks. */
extern void vdb_create_missing_indexes(const VdbSite *site, Oid parent);

/* Drops the indexes that came from `parent`, and whose DROP INDEX there has committed. */
extern void vdb_drop_unused_indexes(const VdbSite *site, Oid parent);

/* Copies the indexes that a segment has beside its shelf's. */
extern void vdb_copy_own_indexes(const VdbSite *from, const VdbSite *to, Oid shelf);

/* Adds a column, in which every row has the SQL literal `value`. */
extern void vdb_add_remote_column(const VdbSite *site, Oid segment, const char *column,
                                  const char *value);

/* Drops the columns whose DROP COLUMN on `segment` has committed. */
extern void vdb_drop_unused_columns(const VdbSite *site, Oid segment);

#endif
