/*
 * am.h
 *    The access methods' callbacks, and what the catalogs say about an index.
 */
#ifndef VDB_AM_H
#define VDB_AM_H

#include "access/amapi.h"
#include "nodes/execnodes.h"

#include "engine/row.h"

/* An operator's strategy number says which distance it computes. */
#define VDB_STRATEGY(metric) ((metric) + 1)
#define VDB_STRATEGIES VDB_STRATEGY(VDB_METRIC_L1)

extern bool vdb_is_method(Oid method);
extern bool vdb_is_index(Relation relation);

/* With AccessShareLock. NULL unless it is a vdb index that can be read now, without waiting. */
extern Relation vdb_index_try_open(Oid oid);

/* Raises an error unless the indexed column or expression declares its dimensions. */
extern int vdb_declared_dim(Relation index);

/* The dimensions in the manifest. In vdb 0.1.0, ALTER TABLE could drop the declared ones. */
extern int vdb_index_dim(Relation index);

/* The dimensions of a dense vector that is about as much work to build. */
extern int vdb_index_width(Relation index);

extern VdbType vdb_index_type(Relation index);
extern VdbMetric vdb_index_metric(Relation index);

/* The same for an operator family, with its operator. */
extern VdbMetric vdb_class_metric(Oid family, Oid type, Oid *operator);

extern void vdb_check_filter_columns(Relation index);

extern void vdb_index_encoder(VdbEncoder *encoder, Relation index);

/* vdb_encode_row for the values of the index's columns. */
extern VdbPageKind vdb_encode_values(VdbEncoder *encoder, Relation index, ItemPointer tid,
                                     const Datum *values, const bool *nulls);

extern IndexBuildResult *vdb_ambuild(Relation table, Relation index, IndexInfo *info);
extern void vdb_ambuildempty(Relation index);
extern bool vdb_aminsert(Relation index, Datum *values, bool *nulls, ItemPointer tid,
                         Relation table, IndexUniqueCheck unique, bool unchanged, IndexInfo *info);
extern IndexBulkDeleteResult *vdb_ambulkdelete(IndexVacuumInfo *info, IndexBulkDeleteResult *result,
                                               IndexBulkDeleteCallback is_dead, void *state);
extern IndexBulkDeleteResult *vdb_amvacuumcleanup(IndexVacuumInfo *info,
                                                  IndexBulkDeleteResult *result);
extern void vdb_amcostestimate(struct PlannerInfo *root, struct IndexPath *path, double loops,
                               Cost *startup, Cost *total, Selectivity *selectivity,
                               double *correlation, double *pages);

#endif
