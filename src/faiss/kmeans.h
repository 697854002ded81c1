/*
 * kmeans.h
 *    FAISS's k-means.
 */
#ifndef VDB_KMEANS_H
#define VDB_KMEANS_H

/*
 * Returns k palloc'd centroids of `count` >= k points, whose squared lengths must be far from
 * overflowing. The same points always give the same centroids on the same machine.
 */
extern float *vdb_kmeans(const float *points, int count, int dim, int k, int iterations);

/* As 11100 for 1.11.0. */
extern uint16 vdb_faiss_version(void);

#endif
