/*
 * api.h
 *    The part of FAISS's C API that its library hands to vdb.so.
 */
#ifndef VDB_FAISS_API_H
#define VDB_FAISS_API_H

/* FAISS's headers need this first. */
#include <stddef.h>

#include <faiss/c_api/AutoTune_c.h>
#include <faiss/c_api/Clustering_c.h>
#include <faiss/c_api/IndexFlat_c.h>
#include <faiss/c_api/IndexIVF_c.h>
#include <faiss/c_api/error_c.h>
#include <faiss/c_api/index_factory_c.h>
#include <faiss/c_api/index_io_c.h>
#include <faiss/c_api/utils/utils_c.h>

#define VDB_FAISS_FUNCTIONS(X)                                                                     \
    X(get_version)                                                                                 \
    X(get_last_error)                                                                              \
    X(ClusteringParameters_init)                                                                   \
    X(Clustering_new_with_params)                                                                  \
    X(Clustering_train)                                                                            \
    X(Clustering_centroids)                                                                        \
    X(Clustering_free)                                                                             \
    X(IndexFlatL2_new_with)                                                                        \
    X(index_factory)                                                                               \
    X(read_index_fname)                                                                            \
    X(write_index_custom)                                                                          \
    X(CustomIOWriter_new)                                                                          \
    X(ParameterSpace_new)                                                                          \
    X(ParameterSpace_set_index_parameter)                                                          \
    X(IDSelectorBitmap_new)                                                                        \
    X(IDSelectorBitmap_free)                                                                       \
    X(SearchParameters_new)                                                                        \
    X(SearchParametersIVF_new_with)                                                                \
    X(SearchParameters_free)                                                                       \
    X(Index_train)                                                                                 \
    X(Index_add)                                                                                   \
    X(Index_metric_type)                                                                           \
    X(Index_ntotal)                                                                                \
    X(Index_search_with_params)                                                                    \
    X(Index_free)

#define VDB_FAISS_MEMBER(name) typeof(faiss_##name) *(name);

typedef struct VdbFaiss
{
    VDB_FAISS_FUNCTIONS(VDB_FAISS_MEMBER)
} VdbFaiss;

/* The one symbol that the library exports. Long calls ask `interrupted`, and fail if it says so. */
typedef const VdbFaiss *VdbFaissOpen(bool (*interrupted)(void));
extern __attribute__((visibility("default"))) VdbFaissOpen vdb_faiss_open;

#endif
