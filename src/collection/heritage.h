/*
 * heritage.h
 *    What a new segment takes from the one before it, since a partition does not from its parent.
 */
#ifndef VDB_HERITAGE_H
#define VDB_HERITAGE_H

/* For a FROM list: each index `c`, and its definition before and after the two names. */
#define VDB_INDEX_DEFINITIONS                                                                      \
    " pg_index JOIN pg_class c ON c.oid = indexrelid,"                                             \
    " concat('CREATE ', CASE WHEN indisunique THEN 'UNIQUE ' END, 'INDEX') head,"                  \
    " substr(pg_get_indexdef(c.oid), length(concat_ws(' ', head, quote_ident(c.relname), 'ON',"    \
    " CASE c.relkind WHEN 'I' THEN 'ONLY' END, indrelid::regclass, ''))) tail "

/*
 * Copies grants, row security, replica identity, indexes and storage options. The first segment,
 * for which `last` is InvalidOid, gets the shelf's replica identity and whether it has row
 * security, but no grants or policies: those of the shelf could later be withdrawn and leave ours
 * open.
 */
extern void vdb_segment_inherit(Oid segment, Oid shelf, Oid last);

#endif
