/*
 * compat.h
 *    The differences between PostgreSQL 15 to 18. The code uses the latest names.
 */
#ifndef VDB_COMPAT_H
#define VDB_COMPAT_H

#include "utils/rel.h"
#if PG_VERSION_NUM >= 160000
#include "varatt.h"
#endif

#if PG_VERSION_NUM < 150000 || PG_VERSION_NUM >= 190000
#error "vdb needs PostgreSQL 15 to 18"
#endif

#if !defined(__clang__) && __GNUC__ < 16
#error "vdb needs GCC 16"
#endif

#if PG_VERSION_NUM < 160000
#define rd_locator rd_node
#define relNumber relNode
#define rd_firstRelfilelocatorSubid rd_firstRelfilenodeSubid
#define object_aclcheck(catalog, server, role, mode) pg_foreign_server_aclcheck(server, role, mode)
#define object_ownercheck(catalog, relation, role) pg_class_ownercheck(relation, role)
#define vdb_guc_malloc(size) malloc(size)
#else
#define vdb_guc_malloc(size) guc_malloc(LOG, size)
#endif

#if PG_VERSION_NUM < 170000
#define RestrictSearchPath() ((void) 0)
#define TransactionTimeout 0
#define VDB_OWN_BACKEND (MyProc->backendId)
#define VDB_OWN_LOCAL_XID (MyProc->lxid)
#else
#define VDB_OWN_BACKEND (MyProc->vxid.procNumber)
#define VDB_OWN_LOCAL_XID (MyProc->vxid.lxid)
#endif

#if PG_VERSION_NUM < 180000
#define pk_cmptype pk_strategy
#define COMPARE_LT BTLessStrategyNumber
#define populate_compact_attribute(columns, number) ((void) 0)
#define vdb_collation_is_c(collation) lc_collate_is_c(collation)
#define vdb_index_beginscan(table, index, snapshot) index_beginscan(table, index, snapshot, 0, 0)
#define vdb_index_beginscan_like(table, node, snapshot)                                            \
    index_beginscan(table, (node)->biss_RelationDesc, snapshot, (node)->biss_NumScanKeys, 0)
#define vdb_vacuum_delay_point() vacuum_delay_point()
#else
#define vdb_collation_is_c(collation) (pg_newlocale_from_collation(collation)->collate_is_c)
#define vdb_index_beginscan(table, index, snapshot)                                                \
    index_beginscan(table, index, snapshot, NULL, 0, 0)
#define vdb_index_beginscan_like(table, node, snapshot)                                            \
    index_beginscan(table, (node)->biss_RelationDesc, snapshot, &(node)->biss_Instrument,          \
                    (node)->biss_NumScanKeys, 0)
#define vdb_vacuum_delay_point() vacuum_delay_point(false)
#endif

/* Whether DROP CONSTRAINT can drop a column's NOT NULL. */
#define VDB_NOT_NULL_HAS_NAME (PG_VERSION_NUM >= 180000)

struct EquivalenceClass;
struct Path;
struct TIDBitmap;

/* A path's total cost, with disable_cost for each node that an enable_* setting discourages. */
extern Cost vdb_path_cost(const struct Path *path);

/* From 18 on those nodes are counted apart from the cost, and a path must count its input's. */
extern void vdb_count_disabled(struct Path *path, const struct Path *input);

/* Members of the class, among which are all those of the relation, even if it is a partition. */
extern List *vdb_class_members(struct EquivalenceClass *class, Bitmapset *relids);

/* Calls `visit` for each page of a bitmap, in order. `count` is negative for a lossy page. */
typedef void (*VdbBitmapVisitor)(void *context, BlockNumber block, const OffsetNumber *offsets,
                                 int count);
extern void vdb_visit_bitmap(struct TIDBitmap *bitmap, VdbBitmapVisitor visit, void *context);

/* As vac_update_relstats, for a table with no visibility map. */
extern void vdb_set_table_size(Relation table, BlockNumber pages, double rows);

/* As smgrzeroextend: takes disk space for new blocks of the main fork without writing them. */
extern void vdb_zero_extend(Relation relation, BlockNumber first, int count);

#endif
