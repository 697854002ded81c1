/*
 * row.h
 *    From vectors to rows, and from rows to distances.
 *
 * Codes and centroids live in "code space", where every metric is a squared distance between
 * points. Under L2 a row's point is its vector, and under cosine its direction. Under the inner
 * product the point is the vector again, but the squared distance has the point's squared length
 * taken off, which leaves a constant less twice the product.
 *
 * L1 is the exception. It does not survive a rotation, so its vectors get none, and codes say
 * nothing about it.
 *
 * A bit string is a vector too: of +-1/2 under L2, whose squared distance is then Hamming's; and of
 * 0 and 1 under cosine, which puts a lower bound on Jaccard's. Sparse vectors, and bit strings
 * longer than a vector can be, have points of no dimensions.
 */
#ifndef VDB_ROW_H
#define VDB_ROW_H

#include "kernel/quant.h"
#include "storage/rows.h"
#include "type/value.h"

/* No limit in code space is below this, so every search refines a row that has it as its bound. */
#define VDB_LEAST_BOUND (-1e30F)

typedef struct VdbQuery
{
    const VdbValue *value;
    float *x; /* its rotated unit vector, or zeros */
    double norm;
    double squares; /* of a sparse one */

    /* The operator's error, as vdb_distance_error gives it; 0 where a row gives its very result. */
    double rounding;
} VdbQuery;

/* `foreign` says that the operator is pgvector's. The value must have the view's dimensions. */
extern void vdb_query_init(VdbQuery *query, const VdbView *view, const VdbValue *value,
                           bool foreign);

/* Makes rows and their flat codes, for one index. */
typedef struct VdbEncoder
{
    const VdbView *view;
    float *point;
    float *zeros;
    VdbRow *row;
    size_t size; /* of that row */
    VdbCode *code;
} VdbEncoder;

extern void vdb_encoder_init(VdbEncoder *encoder, const VdbView *view);

/* Makes encoder->row but for its keys, and returns its kind of page. The value may be NULL. */
extern VdbPageKind vdb_encode_row(VdbEncoder *encoder, ItemPointer tid, const VdbValue *value);

/* Fills in and returns encoder->code, for a flat run: its centroid and origin are zero. */
extern VdbCode *vdb_encode_flat(VdbEncoder *encoder, const VdbRow *row);

/* Whether squares of this length are safe in code space. A search needs that of its query. */
extern bool vdb_norm_is_moderate(double norm);

/* The length of a row's point, and the point. */
extern float vdb_row_length(const VdbRow *row, VdbMetric metric);
extern void vdb_row_point(const VdbRow *row, const VdbView *view, float *point);

/* Fills in all of a row's code but its target. */
extern void vdb_row_code(const VdbRow *row, const VdbView *view, const float *point,
                         const float *centroid, const float *origin, VdbCode *code);

/* Sets hard bounds on what the operator returns for this row and query. */
extern void vdb_row_distance(const VdbRow *row, const VdbView *view, const VdbQuery *query,
                             double *low, double *high);

/* Converts a distance to code space, where the query's point has this length. */
extern double vdb_code_distance(double distance, const VdbView *view, const VdbQuery *query,
                                double length);

#endif
