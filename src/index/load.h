/*
 * load.h
 *    Milvus's load and release. Searches need neither.
 */
#ifndef VDB_LOAD_H
#define VDB_LOAD_H

#include "utils/rel.h"

/* Does now what the first searches would: reads pages into shared buffers, and caches files. */
extern void vdb_index_load(Relation table, Relation index);

/* Removes the cached files. Shared buffers are PostgreSQL's to give to whoever needs them. */
extern void vdb_index_release(Relation table, Relation index);

#endif
