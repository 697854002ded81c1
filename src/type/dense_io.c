/*
 * dense_io.c
 *    Dense vectors to and from text and the binary protocol.
 *
 * The binary form is the dimensions and a zero, 16 bits each, then the elements, all big-endian.
 */
#include "postgres.h"

#include "libpq/pqformat.h"

#include "type/dense.h"
#include "type/floats.h"
#include "type/text.h"

VDB_DENSE_FUNCTION(in)
{
    float x[VDB_MAX_DIM];
    int dim = vdb_text_parse(type, PG_GETARG_CSTRING(0), x);

    vdb_check_expected_dims(PG_GETARG_INT32(2), dim);
    return vdb_dense_of(type, x, dim);
}

VDB_DENSE_FUNCTION(out)
{
    VdbVector *vector = vdb_dense_get(type, PG_GETARG_DATUM(0));
    char *text = vdb_text_print(vector->x, vector->dim);

    PG_FREE_IF_COPY(vector, 0);
    PG_RETURN_CSTRING(text);
}

static inline void
swap_elements(VdbType type, void *target, const void *source, int dim)
{
    (type == VDB_VECTOR ? vdb_floats_swap_bytes : vdb_halves_swap_bytes)(target, source, dim);
}

VDB_DENSE_FUNCTION(recv)
{
    StringInfo message = (StringInfo) PG_GETARG_POINTER(0);
    int dim = (int16) pq_getmsgint(message, sizeof(int16));
    int unused = (int16) pq_getmsgint(message, sizeof(int16));

    vdb_check_dim(type, dim);
    vdb_check_expected_dims(PG_GETARG_INT32(2), dim);
    vdb_check_unused(unused);

    VdbVector *stored = vdb_dense_new(type, dim);

    swap_elements(type, stored->x, pq_getmsgbytes(message, (int) vdb_element_size(type) * dim),
                  dim);

    VdbVector *floats = vdb_dense_get(type, PointerGetDatum(stored));

    vdb_check_elements(type, floats->x, dim);
    if (floats != stored)
        pfree(floats);
    PG_RETURN_POINTER(stored);
}

VDB_DENSE_FUNCTION(send)
{
    VdbVector *stored = vdb_dense_stored(PG_GETARG_DATUM(0));
    uint16 header[] = {pg_hton16(stored->dim), 0};
    bytea *message = palloc(VARSIZE(stored));

    SET_VARSIZE(message, VARSIZE(stored));
    memcpy(VARDATA(message), header, sizeof(header));
    swap_elements(type, VARDATA(message) + sizeof(header), stored->x, stored->dim);
    PG_FREE_IF_COPY(stored, 0);
    PG_RETURN_BYTEA_P(message);
}
