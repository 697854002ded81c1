/*
 * check.h
 *    Verifying an index. Neither function blocks anything but DDL.
 */
#ifndef VDB_CHECK_H
#define VDB_CHECK_H

#include "storage/manifest.h"

/* Raises an error unless the index is sound and has each of the table's rows exactly once. */
extern void vdb_index_check(Relation table, Relation index);

/* The part that needs only the index. */
extern void vdb_check_structure(const VdbView *view);

#endif
