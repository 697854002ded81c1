/*
 * kmeans.c
 *    Running FAISS's k-means.
 */
#include "postgres.h"

#include "faiss/kmeans.h"
#include "faiss/load.h"

typedef struct Objects
{
    MemoryContextCallback callback;
    FaissClustering *clustering;
    FaissIndex *index;
} Objects;

static void
free_objects(void *argument)
{
    Objects *objects = argument;

    if (objects->clustering != NULL)
        vdb_faiss()->Clustering_free(objects->clustering);
    if (objects->index != NULL)
        vdb_faiss()->Index_free(objects->index);
    objects->clustering = NULL;
    objects->index = NULL;
}

uint16
vdb_faiss_version(void)
{
    char *rest = unconstify(char *, vdb_faiss()->get_version());
    long version = 0;

    for (int part = 0; part < 3; part++)
        version = 100 * version + strtol(rest + (*rest == '.'), &rest, 10);
    return (uint16) version;
}

float *
vdb_kmeans(const float *points, int count, int dim, int k, int iterations)
{
    const VdbFaiss *faiss = vdb_faiss();
    Objects *objects = palloc0(sizeof(Objects));
    FaissClusteringParameters parameters;
    float *centroids;
    size_t size;

    objects->callback = (MemoryContextCallback){.func = free_objects, .arg = objects};
    MemoryContextRegisterResetCallback(CurrentMemoryContext, &objects->callback);

    vdb_faiss_reserve_blas();
    faiss->ClusteringParameters_init(&parameters);
    parameters.niter = iterations;
    parameters.min_points_per_centroid = 1; /* or it complains on stderr */
    parameters.max_points_per_centroid = count;
    vdb_faiss_check(faiss->Clustering_new_with_params(&objects->clustering, dim, k, &parameters));
    vdb_faiss_check(faiss->IndexFlatL2_new_with(&objects->index, dim));
    vdb_faiss_check(faiss->Clustering_train(objects->clustering, count, points, objects->index));
    faiss->Clustering_centroids(objects->clustering, &centroids, &size);
    centroids = memcpy(palloc(size * sizeof(float)), centroids, size * sizeof(float));
    free_objects(objects);
    return centroids;
}
