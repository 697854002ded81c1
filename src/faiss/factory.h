/*
 * factory.h
 *    The kinds of FAISS index that vdb builds, and the strings that name them.
 *
 * FAISS accepts strings that later crash or hang it, so it never sees one that a user wrote.
 */
#ifndef VDB_FACTORY_H
#define VDB_FACTORY_H

#define VDB_MIN_LINKS 2
#define VDB_MAX_LINKS 100
#define VDB_DEFAULT_LINKS 16

/* For a count that the string leaves out, and that the build chooses. */
#define VDB_AUTO (-1)

/* How an index keeps its vectors. Runs store these numbers. */
typedef enum VdbCoding
{
    VDB_CODING_FLAT,
    VDB_CODING_SQ4,
    VDB_CODING_SQ6,
    VDB_CODING_SQ8,
    VDB_CODING_FP16,
    VDB_CODING_BF16,
    VDB_CODING_PQ,
    VDB_CODING_RABITQ,
    VDB_CODING_BYTES, /* rounded by vdb, queries too, so that FAISS computes in integers */
} VdbCoding;

typedef struct VdbFactory
{
    int32 lists; /* 0 without inverted lists */
    int32 links; /* 0 without a graph, which is over the lists' centroids if there are any */
    int32 ef_construction;
    int32 parts; /* of a product quantiser */
    int16 bits;  /* for each part */
    int16 coding;
} VdbFactory;

/* Raises an error that names the cause, unless vdb supports what the string describes. */
extern VdbFactory vdb_factory_parse(const char *text);

/* In FAISS's spelling, with no count left to choose. */
extern char *vdb_factory_string(const VdbFactory *factory);

extern size_t vdb_factory_code_size(const VdbFactory *factory, int dim);

/* Whether a search walks a graph over the rows. */
static inline bool
vdb_factory_is_graph(const VdbFactory *factory)
{
    return factory->links > 0 && factory->lists == 0;
}

#endif
