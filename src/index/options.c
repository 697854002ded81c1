/*
 * options.c
 *    Parsing index options.
 *
 * Any valid options suit any column, so ALTER INDEX cannot make later merges fail.
 */
#include "postgres.h"

#include "access/amapi.h"
#include "access/genam.h"
#include "access/reloptions.h"
#include "utils/builtins.h"
#include "utils/guc.h"

#include "base/settings.h"
#include "engine/build.h"
#include "engine/shard_plan.h"
#include "index/am.h"
#include "index/options.h"

#define DEFAULT_FACTORY "IVF,SQ8"

/* What pgvector takes for about vdb's default recall. */
#define USUAL_EF_SEARCH 40
#define USUAL_PROBES 10

#define RECALL_UNSET (-1.0)

#define OPTION(name, type) {.optname = #name, .opttype = (type), .offset = offsetof(Options, name)}

typedef struct Options
{
    int32 varlena_header;
    double recall; /* RECALL_UNSET by default */
    int m;
    int ef_construction;
    int lists;
    int factory; /* an offset */
} Options;

static relopt_kind ivf_kind;
static relopt_kind hnsw_kind;
static relopt_kind faiss_kind;
static relopt_kind ivfflat_kind;

static void
validate_factory(const char *text)
{
    if (text != NULL)
        vdb_factory_parse(text);
}

void
vdb_options_define(void)
{
    ivf_kind = add_reloption_kind();
    hnsw_kind = add_reloption_kind();
    faiss_kind = add_reloption_kind();
    ivfflat_kind = add_reloption_kind();
    add_real_reloption(ivf_kind | hnsw_kind | faiss_kind | ivfflat_kind, "recall",
                       "The recall target of sessions that have not set vdb.recall", RECALL_UNSET,
                       0, 1, ShareUpdateExclusiveLock);
    add_int_reloption(ivfflat_kind, "lists", "The ivfflat.probes that make a search exact", 100, 1,
                      32768, ShareUpdateExclusiveLock);
    add_int_reloption(hnsw_kind, "m", "Links of a row in each upper layer of the graph",
                      VDB_DEFAULT_LINKS, VDB_MIN_LINKS, VDB_MAX_LINKS, ShareUpdateExclusiveLock);
    add_int_reloption(hnsw_kind | faiss_kind, "ef_construction",
                      "Candidates for the links of each row of a graph", 64, 4, 1000,
                      ShareUpdateExclusiveLock);
    add_string_reloption(faiss_kind, "factory", "The kind of FAISS index", DEFAULT_FACTORY,
                         validate_factory, ShareUpdateExclusiveLock);
}

bytea *
vdb_ivf_options(Datum options, bool validate)
{
    static const relopt_parse_elt table[] = {OPTION(recall, RELOPT_TYPE_REAL)};
    List *given = validate ? untransformRelOptions(options) : NIL;
    ListCell *cell;

    foreach (cell, given)
        if (strcmp(lfirst_node(DefElem, cell)->defname, "recall") != 0)
            ereport(
                ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                errmsg("unrecognized parameter \"%s\"", lfirst_node(DefElem, cell)->defname),
                errhint("A vdb index tunes itself. Set vdb.recall to trade speed for accuracy."));
    return build_reloptions(options, validate, ivf_kind, sizeof(Options), table, lengthof(table));
}

bytea *
vdb_hnsw_options(Datum options, bool validate)
{
    static const relopt_parse_elt table[] = {OPTION(recall, RELOPT_TYPE_REAL),
                                             OPTION(m, RELOPT_TYPE_INT),
                                             OPTION(ef_construction, RELOPT_TYPE_INT)};

    return build_reloptions(options, validate, hnsw_kind, sizeof(Options), table, lengthof(table));
}

bytea *
vdb_faiss_options(Datum options, bool validate)
{
    static const relopt_parse_elt table[] = {OPTION(recall, RELOPT_TYPE_REAL),
                                             OPTION(factory, RELOPT_TYPE_STRING),
                                             OPTION(ef_construction, RELOPT_TYPE_INT)};

    return build_reloptions(options, validate, faiss_kind, sizeof(Options), table, lengthof(table));
}

bytea *
vdb_hnsw_alias_options(Datum options, bool validate)
{
    return vdb_hnsw_options(options, validate);
}

bytea *
vdb_ivfflat_alias_options(Datum options, bool validate)
{
    static const relopt_parse_elt table[] = {OPTION(recall, RELOPT_TYPE_REAL),
                                             OPTION(lists, RELOPT_TYPE_INT)};

    return build_reloptions(options, validate, ivfflat_kind, sizeof(Options), table,
                            lengthof(table));
}

static const Options *
options_of(Relation index)
{
    return (const Options *) (index->rd_options ? index->rd_options
                                                : index->rd_indam->amoptions((Datum) 0, false));
}

VdbFactory *
vdb_index_factory(Relation index)
{
    amoptions_function parse = index->rd_indam->amoptions;
    bool chosen = parse == vdb_hnsw_options || parse == vdb_faiss_options;

    /* vdb's own lists cannot serve L1. */
    if (!(chosen || vdb_index_metric(index) == VDB_METRIC_L1) ||
        !vdb_type_is_dense(vdb_index_type(index)))
        return NULL;

    const Options *options = chosen || parse == vdb_hnsw_alias_options
                                 ? options_of(index)
                                 : (const Options *) vdb_hnsw_options((Datum) 0, false);
    VdbFactory *factory = palloc(sizeof(VdbFactory));

    *factory = parse == vdb_faiss_options
                   ? vdb_factory_parse((const char *) options + options->factory)
                   : (VdbFactory){.links = options->m, .coding = VDB_CODING_BYTES};
    factory->ef_construction = options->ef_construction;
    return factory;
}

/* Clients send pgvector's defaults without meaning them, so those and less change nothing. */
double
vdb_index_recall(Relation index)
{
    bool graph = index->rd_indam->amoptions == vdb_hnsw_alias_options;
    const Options *options = (const Options *) index->rd_options;
    double recall = vdb_recall_is_explicit || options == NULL || options->recall == RECALL_UNSET
                        ? vdb_recall
                        : options->recall;

    if (!graph && index->rd_indam->amoptions != vdb_ivfflat_alias_options)
        return recall;

    double effort =
        pg_strtoint32(GetConfigOption(graph ? "hnsw.ef_search" : "ivfflat.probes", false, false));

    if (!graph && effort > 1 && effort >= options_of(index)->lists)
        return 1;
    return Max(1 - (1 - recall) * (graph ? USUAL_EF_SEARCH : USUAL_PROBES) / effort, recall);
}

double
vdb_index_get_recall(Oid index_oid)
{
    Relation index = index_open(index_oid, AccessShareLock);
    double recall = vdb_index_recall(index);

    index_close(index, NoLock);
    return recall;
}

uint64
vdb_index_shard_rows(Relation index)
{
    const VdbFactory *factory = vdb_index_factory(index);

    if (factory == NULL)
        return PG_UINT64_MAX;

    /* The build has some other uses for its memory. */
    return vdb_shard_capacity(factory, vdb_padded_dim(vdb_index_dim(index)),
                              vdb_build_memory() / 8 * 7);
}
