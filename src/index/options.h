/*
 * options.h
 *    The options of each access method, and the engine that they choose.
 */
#ifndef VDB_OPTIONS_H
#define VDB_OPTIONS_H

#include "utils/rel.h"

#include "faiss/factory.h"

extern void vdb_options_define(void);

extern bytea *vdb_ivf_options(Datum options, bool validate);
extern bytea *vdb_hnsw_options(Datum options, bool validate);
extern bytea *vdb_faiss_options(Datum options, bool validate);

/* Those of pgvector's methods, which compat/ makes other names for vdb. */
extern bytea *vdb_hnsw_alias_options(Datum options, bool validate);
extern bytea *vdb_ivfflat_alias_options(Datum options, bool validate);

/*
 * The recall target of a search of `index`: an explicit vdb.recall, else the index's option, else
 * the default vdb.recall. pgvector's settings can raise it.
 */
extern double vdb_index_recall(Relation index);

/* As vdb_index_recall(), for an index that is not open. */
extern double vdb_index_get_recall(Oid index_oid);

/* What the index's next run is to be built as, palloc'd. NULL for vdb's own engines. */
extern VdbFactory *vdb_index_factory(Relation index);

/* How many rows this process could put in one FAISS index for it; for vdb's lists, any number. */
extern uint64 vdb_index_shard_rows(Relation index);

#endif
