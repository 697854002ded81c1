/*
 * row.c
 *    Quantising vectors, and bounding the distances that their quantised forms give.
 *
 * Lengths are doubles and the kernels see only unit vectors, so no finite vector can overflow.
 */
#include "postgres.h"

#include <float.h>
#include <math.h>

#include "port/pg_bitutils.h"

#include "engine/row.h"

/* Part of the format. All indexes share it, so one rotated query serves them all. */
#define ROTATION_SEED UINT64CONST(0x766462)

/* Points are cut to this length, so that sums of their squares fit a float. */
#define MAX_LENGTH 1e12

/* pgvector leaves the number of its partial sums to the compiler, and this allows for four. */
#define FOREIGN_ERROR(terms) vdb_distance_error(8 * (terms))

/* Pads the first `count` coordinates with zeros, and rotates them. */
static void
rotate(const VdbView *view, float *x, int count)
{
    static float flips[VDB_ROTATION_ROUNDS * VDB_MAX_DIM] pg_attribute_aligned(64);
    static float scratch[VDB_MAX_DIM] pg_attribute_aligned(64);
    static int flips_dim;

    if (flips_dim != view->dim)
        vdb_rotation_flips(ROTATION_SEED, flips, flips_dim = view->dim);
    memset(x + count, 0, (view->dim - count) * sizeof(float));
    if (view->metric != VDB_METRIC_L1)
        vdb_quant->rotate(x, scratch, flips, view->dim);
}

/* Returns the vector's length. */
static double
set_direction(const VdbView *view, const VdbValue *value, float *x)
{
    double norm = vdb_value_norm(value);

    vdb_quant->scale(value->elements.x, norm > 0 ? 1 / norm : 0, x, value->dim);
    rotate(view, x, value->dim);
    return norm;
}

static double
bits_norm(const VdbView *view, const VdbValue *value)
{
    if (view->metric == VDB_METRIC_L2)
        return sqrt(value->dim) / 2;
    return sqrt((double) pg_popcount((const char *) value->bits, (int) vdb_bit_bytes(value->dim)));
}

/* The string's vector, times a factor. */
static void
set_bits_point(const VdbView *view, const uint8 *bits, double factor, float *x)
{
    float clear = view->metric == VDB_METRIC_L2 ? (float) -factor / 2 : 0;
    float levels[] = {clear, clear + (float) factor};

    if (view->dim == 0)
        return;
    for (uint32 i = 0; i < view->manifest.dim; i++)
        x[i] = levels[bits[i / BITS_PER_BYTE] >> (~i % BITS_PER_BYTE) & 1];
    rotate(view, x, (int) view->manifest.dim);
}

void
vdb_query_init(VdbQuery *query, const VdbView *view, const VdbValue *value, bool foreign)
{
    *query = (VdbQuery){value, .x = vdb_point_alloc(view->dim)};
    if (view->type == VDB_BIT)
    {
        query->norm = bits_norm(view, value);
        set_bits_point(view, value->bits, query->norm > 0 ? 1 / query->norm : 0, query->x);
    }
    else if (view->type == VDB_SPARSEVEC)
    {
        query->squares = vdb_sparse_squares(&value->elements);
        query->norm = sqrt(query->squares);
        query->rounding = foreign ? FOREIGN_ERROR(value->elements.count) : 0;
    }
    else
    {
        query->norm = set_direction(view, value, query->x);
        query->rounding = foreign ? FOREIGN_ERROR(view->dim) : vdb_distance_error(view->dim);
    }
}

void
vdb_encoder_init(VdbEncoder *encoder, const VdbView *view)
{
    *encoder = (VdbEncoder){
        .view = view,
        .point = vdb_point_alloc(view->dim),
        .zeros = vdb_point_alloc(view->dim),
        .row = palloc0(vdb_fixed_size(view)),
        .code = palloc(vdb_code_size(view->dim)),
    };
}

/* Bounds the relative error of the root of a gap. */
static double
gap_error(int dim)
{
    return (dim + 256.0) * 0x1p-29;
}

static void
encode_dense(VdbEncoder *encoder, const VdbValue *value)
{
    VdbRow *row = encoder->row;
    int dim = encoder->view->dim;

    row->norm = set_direction(encoder->view, value, encoder->point);
    row->step = vdb_quant->round(encoder->point, row->steps, dim);

    double lost = sqrtf(vdb_quant->gap(encoder->point, row->steps, row->step, dim));

    row->error = (float) (lost * (1 + gap_error(dim)) + VDB_ROTATION_ERROR);
}

static void
encode_sparse(VdbEncoder *encoder, const VdbElements *elements)
{
    vdb_check_count(elements->count); /* pgvector's cast from an array did not before 0.8.6 */

    VdbRow *row = encoder->row =
        repalloc(encoder->row, vdb_fixed_size(encoder->view) + elements->count * VDB_ELEMENT_SIZE);
    int32 *indices = (int32 *) row->steps;

    row->count = elements->count;
    row->squares = vdb_sparse_squares(elements);
    memcpy(indices, elements->indices, row->count * sizeof(int32));
    memcpy(indices + row->count, elements->x, row->count * sizeof(float));
}

VdbPageKind
vdb_encode_row(VdbEncoder *encoder, ItemPointer tid, const VdbValue *value)
{
    const VdbView *view = encoder->view;

    if (value != NULL && view->type == VDB_BIT)
    {
        encoder->row->norm = bits_norm(view, value);
        memcpy(encoder->row->steps, value->bits, vdb_bit_bytes(value->dim));
    }
    else if (value != NULL && view->type == VDB_SPARSEVEC)
        encode_sparse(encoder, &value->elements);
    else if (value != NULL)
        encode_dense(encoder, value);

    VdbRow *row = encoder->row;
    bool bare = value == NULL ||
                (row->norm == 0 && view->metric == VDB_METRIC_COSINE && view->type != VDB_BIT);

    row->tid = *tid;
    row->flags = value ? 0 : VDB_ROW_NULL;
    encoder->size = bare ? VDB_BARE_SIZE : vdb_row_size(row, view);
    return bare ? VDB_PAGE_BARE : VDB_PAGE_ROWS;
}

VdbCode *
vdb_encode_flat(VdbEncoder *encoder, const VdbRow *row)
{
    vdb_row_point(row, encoder->view, encoder->point);
    vdb_row_code(row, encoder->view, encoder->point, encoder->zeros, encoder->zeros, encoder->code);
    return encoder->code;
}

bool
vdb_norm_is_moderate(double norm)
{
    return norm >= 1e-9 && norm <= 1e9;
}

float
vdb_row_length(const VdbRow *row, VdbMetric metric)
{
    return metric == VDB_METRIC_COSINE ? 1 : (float) Min(row->norm, MAX_LENGTH);
}

void
vdb_row_point(const VdbRow *row, const VdbView *view, float *point)
{
    float length = vdb_row_length(row, view->metric);

    if (view->type == VDB_BIT)
        set_bits_point(view, (const uint8 *) row->steps, row->norm > 0 ? length / row->norm : 0,
                       point);
    else if (view->type != VDB_SPARSEVEC)
        vdb_quant->expand(row->steps, row->step * length, point, view->dim);
}

void
vdb_row_code(const VdbRow *row, const VdbView *view, const float *point, const float *centroid,
             const float *origin, VdbCode *code)
{
    VdbMetric metric = view->metric;

    vdb_quant->encode(point, centroid, origin, code, view->dim);
    if (metric == VDB_METRIC_L1 || (metric != VDB_METRIC_COSINE && row->norm > MAX_LENGTH))
    {
        code->add = VDB_LEAST_BOUND;
        code->scale = 0;
    }
    else if (metric == VDB_METRIC_IP)
        code->add -= (float) (row->norm * row->norm);
}

/* Every metric is a rising function of the chord between the two directions. */
static inline double
distance_at(double chord, double a, double b, VdbMetric metric, double rounding)
{
    if (metric == VDB_METRIC_COSINE)
        return chord * chord / 2 + rounding;
    if (metric == VDB_METRIC_IP)
        return a * b * (chord * chord / 2 - 1 + rounding);
    return sqrt((a - b) * (a - b) + a * b * chord * chord) * (1 + rounding) +
           (a + b) * rounding * 0x1p-16; /* for the rounding of the two lengths */
}

/* An error of some length adds at most the root of the dimensions times that to an L1 distance. */
static void
l1_distance(const VdbRow *row, const VdbQuery *query, int dim, double *low, double *high)
{
    double unit = Max(Max(query->norm, row->norm), DBL_MIN);
    double distance = unit * vdb_quant->l1_gap(query->x, (float) (query->norm / unit), row->steps,
                                               (float) (row->norm / unit * row->step), dim);
    double error = sqrt(dim) * (row->norm * row->error + unit * VDB_ROTATION_ERROR) +
                   distance * 2 * query->rounding;

    *low = Max(distance - error, 0);
    *high = distance + error;
}

static void
sparse_distance(const VdbRow *row, VdbMetric metric, const VdbQuery *query, double *low,
                double *high)
{
    VdbElements elements = vdb_row_elements(row);
    double norms = query->squares * row->squares;
    double distance = vdb_sparse_distance(metric, &query->value->elements, &elements, norms);
    double error = 0;

    /* Vectors with no term in common have no product to round. */
    if (query->rounding > 0 && (metric == VDB_METRIC_L2 || metric == VDB_METRIC_L1))
        error = distance;
    else if (query->rounding > 0 && vdb_sparse_overlap(&query->value->elements, &elements))
        error = metric == VDB_METRIC_IP ? sqrt(norms) : 1;
    error *= query->rounding + FOREIGN_ERROR(row->count);
    *low = distance - error;
    *high = distance + error;
}

void
vdb_row_distance(const VdbRow *row, const VdbView *view, const VdbQuery *query, double *low,
                 double *high)
{
    VdbMetric metric = view->metric;

    if (view->type == VDB_BIT)
        *low = *high = (metric == VDB_METRIC_L2 ? vdb_packed->hamming : vdb_packed->jaccard)(
            (const uint8 *) row->steps, query->value->bits, vdb_bit_bytes(query->value->dim));
    else if (view->type == VDB_SPARSEVEC)
        sparse_distance(row, metric, query, low, high);
    else if (metric == VDB_METRIC_L1)
        l1_distance(row, query, view->dim, low, high);
    else
    {
        double chord = sqrtf(vdb_quant->gap(query->x, row->steps, row->step, view->dim));
        double error = row->error + VDB_ROTATION_ERROR + chord * gap_error(view->dim);

        *low = distance_at(Max(chord - error, 0), query->norm, row->norm, metric, -query->rounding);
        *high = distance_at(chord + error, query->norm, row->norm, metric, query->rounding);
    }
}

double
vdb_code_distance(double distance, const VdbView *view, const VdbQuery *query, double length)
{
    /* Hamming's are whole. At Jaccard's d, the cosine is at least (2 - 2d) / (2 - d). */
    if (view->type == VDB_BIT && view->metric == VDB_METRIC_L2)
        return Max(floor(distance), 0) + 0.5;
    if (view->type == VDB_BIT)
        return distance <= 1 ? Max(2 * distance / (2 - distance), 0) : 4 * distance;
    if (view->metric == VDB_METRIC_COSINE)
        return 2 * distance;
    if (view->metric == VDB_METRIC_IP)
        return Max(length * (length + 2 * distance / query->norm), VDB_LEAST_BOUND / 2);

    /* Codes cannot tell apart distances whose squares underflow. */
    return distance > 1e-15 ? distance * distance : 1e-30;
}
