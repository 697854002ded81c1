/*
 * am.c
 *    The access methods, which differ only in their options.
 *
 * They offer no scans. An index scan cannot know the LIMIT, and so could only be exact or drop
 * rows; every search goes through VdbSearch instead.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/xlog.h"
#include "commands/vacuum.h"
#include "optimizer/cost.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "engine/build.h"
#include "index/am.h"
#include "index/keys.h"
#include "index/options.h"

/* Returns 0 if the family has no operator of ours for the type. */
static int
find_strategy(Oid family, Oid type)
{
    int strategy = VDB_STRATEGIES;

    while (strategy > 0 && !OidIsValid(get_opfamily_member(family, type, type, (int16) strategy)))
        strategy--;
    return strategy;
}

VdbMetric
vdb_class_metric(Oid family, Oid type, Oid *operator)
{
    int strategy = find_strategy(family, type);

    *operator = get_opfamily_member(family, type, type, (int16) strategy);
    return (VdbMetric) (strategy - VDB_STRATEGY(0));
}

VdbType
vdb_index_type(Relation index)
{
    return vdb_type_of(index->rd_opcintype[0]);
}

VdbMetric
vdb_index_metric(Relation index)
{
    int strategy = find_strategy(index->rd_opfamily[0], index->rd_opcintype[0]);

    if (strategy == 0)
        ereport(ERROR, errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
                errmsg("the first column of index \"%s\" is not a vector",
                       RelationGetRelationName(index)),
                errhint("Put the vector first, and filter columns after it."));
    return (VdbMetric) (strategy - VDB_STRATEGY(0));
}

int
vdb_index_dim(Relation index)
{
    Buffer buffer;
    int dim = (int) vdb_manifest_lock(index, BUFFER_LOCK_SHARE, &buffer)->dim;

    UnlockReleaseBuffer(buffer);
    return dim;
}

int
vdb_index_width(Relation index)
{
    return vdb_index_type(index) == VDB_SPARSEVEC ? VDB_USUAL_DIM : vdb_index_dim(index);
}

int
vdb_declared_dim(Relation index)
{
    const VdbTypeInfo *type = &vdb_types[vdb_index_type(index)];
    int dim = TupleDescAttr(RelationGetDescr(index), 0)->atttypmod;

    if (dim < 1) /* a domain may declare them */
        getBaseTypeAndTypmod(TupleDescAttr(RelationGetDescr(index), 0)->atttypid, &dim);
    if (dim < 1)
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                errmsg("column does not have dimensions"),
                errdetail("Index \"%s\" requires a fixed number of dimensions.",
                          RelationGetRelationName(index)),
                errhint("Declare the column as %1$s(n), or index the expression (column::%1$s(n)).",
                        type->name));
    if (dim > type->max_dim)
        ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
                errmsg("column cannot have more than %d dimensions for an index", type->max_dim));
    return dim;
}

void
vdb_check_filter_columns(Relation index)
{
    if (IndexRelationGetNumberOfKeyAttributes(index) > VDB_MAX_COLUMNS + 1)
        ereport(ERROR, errcode(ERRCODE_TOO_MANY_COLUMNS),
                errmsg("cannot use more than %d filter columns in an index", VDB_MAX_COLUMNS));
    for (int i = 1; i < IndexRelationGetNumberOfKeyAttributes(index); i++)
        if (!vdb_key_type_is_indexable(index->rd_opcintype[i]))
            ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
                    errmsg("a filter column cannot be of type %s",
                           format_type_be(index->rd_opcintype[i])),
                    errhint("An index has one vector. Make another for each further one."));
}

void
vdb_index_encoder(VdbEncoder *encoder, Relation index)
{
    VdbView *view = palloc(sizeof(VdbView));

    vdb_view_read(view, index);
    vdb_encoder_init(encoder, view);
}

VdbPageKind
vdb_encode_values(VdbEncoder *encoder, Relation index, ItemPointer tid, const Datum *values,
                  const bool *nulls)
{
    if (nulls[0])
        return vdb_encode_row(encoder, tid, NULL);

    VdbValue value = vdb_value_get(encoder->view->type, values[0]);

    vdb_check_expected_dims((int) encoder->view->manifest.dim, value.dim);

    VdbPageKind kind = vdb_encode_row(encoder, tid, &value);
    uint64 *keys = vdb_row_keys(encoder->row, encoder->view);

    vdb_value_free(&value, values[0]);
    for (int i = 1; i < IndexRelationGetNumberOfKeyAttributes(index); i++)
        keys[i - 1] = nulls[i] ? VDB_NULL_KEY : vdb_key_of(index->rd_opcintype[i], values[i]);
    return kind;
}

bool
vdb_is_method(Oid method)
{
    if (method < FirstNormalObjectId)
        return false;

    const IndexAmRoutine *routine = GetIndexAmRoutineByAmId(method, true);

    return routine != NULL && routine->aminsert == vdb_aminsert;
}

bool
vdb_is_index(Relation relation)
{
    return relation->rd_rel->relkind == RELKIND_INDEX &&
           relation->rd_indam->aminsert == vdb_aminsert;
}

Relation
vdb_index_try_open(Oid oid)
{
    if (!ConditionalLockRelationOid(oid, AccessShareLock))
        return NULL;

    Relation index = try_relation_open(oid, NoLock);

    if (index != NULL && vdb_is_index(index) && index->rd_index->indisready &&
        !RELATION_IS_OTHER_TEMP(index) && (RelationIsPermanent(index) || !RecoveryInProgress()))
        return index;
    if (index != NULL)
        relation_close(index, NoLock);
    UnlockRelationOid(oid, AccessShareLock);
    return NULL;
}

void
vdb_amcostestimate(struct PlannerInfo *root, struct IndexPath *path, double loops, Cost *startup,
                   Cost *total, Selectivity *selectivity, double *correlation, double *pages)
{
    *startup = *total = disable_cost;
    *selectivity = 1;
    *correlation = *pages = 0;
}

static bool
validate_class(Oid class)
{
    return find_strategy(get_opclass_family(class), get_opclass_input_type(class)) > 0 ||
           vdb_key_type_is_indexable(get_opclass_input_type(class));
}

static char *
phase_name(int64 phase)
{
    switch (phase)
    {
        case VDB_PHASE_SCAN:
            return "scanning table";
        case VDB_PHASE_TRAIN:
            return "training";
        case VDB_PHASE_ASSIGN:
            return "adding rows";
        case VDB_PHASE_WRITE:
            return "writing";
        default:
            return "initializing";
    }
}

static Datum
describe_method(amoptions_function parse_options)
{
    IndexAmRoutine *am = makeNode(IndexAmRoutine);

    am->amstrategies = VDB_STRATEGIES;
    am->amcanmulticol = true;
    am->amcanorderbyop = true;
    am->amparallelvacuumoptions = VACUUM_OPTION_PARALLEL_BULKDEL;
    am->ambuild = vdb_ambuild;
    am->ambuildempty = vdb_ambuildempty;
    am->aminsert = vdb_aminsert;
    am->ambulkdelete = vdb_ambulkdelete;
    am->amvacuumcleanup = vdb_amvacuumcleanup;
    am->amcostestimate = vdb_amcostestimate;
    am->amoptions = parse_options;
    am->ambuildphasename = phase_name;
    am->amvalidate = validate_class;
    PG_RETURN_POINTER(am);
}

VDB_FUNCTION(vdb_handler)
{
    return describe_method(vdb_ivf_options);
}

VDB_FUNCTION(vdb_hnsw_handler)
{
    return describe_method(vdb_hnsw_options);
}

VDB_FUNCTION(vdb_faiss_handler)
{
    return describe_method(vdb_faiss_options);
}

/* These two are for compat/. */
VDB_FUNCTION(vdb_hnsw_alias_handler)
{
    return describe_method(vdb_hnsw_alias_options);
}

VDB_FUNCTION(vdb_ivfflat_alias_handler)
{
    return describe_method(vdb_ivfflat_alias_options);
}
