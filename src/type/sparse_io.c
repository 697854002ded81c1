/*
 * sparse_io.c
 *    Sparse vectors to and from text and the binary protocol.
 *
 * The text is {position:element,...}/dimensions, with positions from 1 in any order. The binary
 * form is the stored one, big-endian.
 */
#include "postgres.h"

#include "common/shortest_dec.h"
#include "libpq/pqformat.h"
#include "utils/builtins.h"

#include "kernel/decimal.h"
#include "type/floats.h"
#include "type/sparse.h"
#include "type/text.h"

#define HEAD_WORDS 3

/* With its sign, and a separator. */
#define INTEGER_LENGTH 12

typedef struct Pair
{
    int32 index;
    float x;
} Pair;

#define ST_SORT sort_pairs
#define ST_ELEMENT_TYPE Pair
#define ST_COMPARE(a, b) (((a)->index > (b)->index) - ((a)->index < (b)->index))
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

static void
check_indices(const VdbSparse *sparse)
{
    for (int i = 0; i < sparse->count; i++)
    {
        int32 index = sparse->indices[i], before = i > 0 ? sparse->indices[i - 1] : -1;

        if (unlikely(index < 0 || index >= sparse->dim))
            ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION), errmsg("sparsevec index out of bounds"),
                    errdetail("Positions count from 1 in text, and from 0 in the binary form."));
        if (unlikely(index <= before))
            ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
                    errmsg(index < before ? "sparsevec indices must be in ascending order"
                                          : "sparsevec indices must not contain duplicates"));
    }
}

static inline const char *
expect(const VdbLiteral *literal, const char *text, char symbol)
{
    if (unlikely(*text != symbol))
        text = vdb_skip_spaces(text);
    if (unlikely(*text != symbol))
        vdb_literal_expected(literal, psprintf("\"%c\"", symbol), text,
                             "Write {position:element,...}/dimensions, as in {1:0.5,3:2}/5.");
    return vdb_skip_spaces(text + 1);
}

/* One that is too large for the type becomes another that is. */
static inline const char *
parse_integer(const VdbLiteral *literal, const char *text, const char *what, int32 *integer)
{
    const char *digits = text + (*text == '-' || *text == '+'), *next = digits;
    int64 size = 0;

    for (; *next >= '0' && *next <= '9'; next++)
        size = Min(10 * size + (*next - '0'), PG_INT32_MAX);
    if (unlikely(next == digits))
        vdb_literal_expected(literal, what, text, NULL);
    *integer = (int32) (*text == '-' ? -size : size);
    return next;
}

/* Leaves out the zeros, and returns where the list ends. */
static const char *
parse_pairs(const VdbLiteral *literal, const char *next, Pair *pairs, int *count)
{
    for (int number = 1;; number++, next = vdb_skip_spaces(next + 1))
    {
        Pair *pair = &pairs[*count];

        if (unlikely(number > VDB_MAX_DIM))
            vdb_check_count(number);
        next = expect(literal, parse_integer(literal, next, "a position", &pair->index), ':');
        next = vdb_skip_spaces(vdb_literal_element(literal, next, number, &pair->x));
        pair->index--;
        *count += pair->x != 0;
        if (*next != ',')
            return next;
    }
}

VDB_FUNCTION(vdb_sparsevec_in)
{
    VdbLiteral literal = vdb_literal(VDB_SPARSEVEC, PG_GETARG_CSTRING(0));
    Pair pairs[VDB_MAX_DIM];
    int32 count = 0, dim;
    const char *next = expect(&literal, literal.start, '{');

    if (*next != '}')
        next = parse_pairs(&literal, next, pairs, &count);
    next = expect(&literal, expect(&literal, next, '}'), '/');
    next = vdb_skip_spaces(parse_integer(&literal, next, "the number of dimensions", &dim));
    if (next != literal.end)
        vdb_literal_expected(&literal, "nothing after the dimensions", next, NULL);
    vdb_check_dim(VDB_SPARSEVEC, dim);
    vdb_check_expected_dims(PG_GETARG_INT32(2), dim);

    VdbSparse *sparse = vdb_sparse_new(dim, count);

    sort_pairs(pairs, count);
    for (int i = 0; i < count; i++)
    {
        sparse->indices[i] = pairs[i].index;
        vdb_sparse_floats(sparse)[i] = pairs[i].x;
    }
    check_indices(sparse);
    PG_RETURN_POINTER(sparse);
}

VDB_FUNCTION(vdb_sparsevec_out)
{
    VdbSparse *sparse = vdb_sparse_get(PG_GETARG_DATUM(0));
    char *numbers = vdb_text_print(vdb_sparse_floats(sparse), sparse->count), *number = numbers + 1;
    char *text =
        palloc((size_t) (INTEGER_LENGTH + FLOAT_SHORTEST_DECIMAL_LEN) * (sparse->count + 1));
    char *end = text;

    *end++ = '{';
    for (int i = 0; i < sparse->count; i++)
    {
        size_t length = strcspn(number, ",]");

        end += pg_ultoa_n(sparse->indices[i] + 1, end);
        *end++ = ':';
        memcpy(end, number, FLOAT_SHORTEST_DECIMAL_LEN);
        end += length + 1;
        number += length + 1;
    }
    end -= sparse->count > 0;
    *end++ = '}';
    *end++ = '/';
    pg_ltoa(sparse->dim, end);
    pfree(numbers);
    PG_FREE_IF_COPY(sparse, 0);
    PG_RETURN_CSTRING(text);
}

static void
receive_words(StringInfo message, void *words, int count)
{
    vdb_floats_swap_bytes(words, pq_getmsgbytes(message, count * (int) sizeof(int32)), count);
}

VDB_FUNCTION(vdb_sparsevec_recv)
{
    StringInfo message = (StringInfo) PG_GETARG_POINTER(0);
    int32 head[HEAD_WORDS];

    receive_words(message, head, HEAD_WORDS);
    vdb_check_dim(VDB_SPARSEVEC, head[0]);

    VdbSparse *sparse = vdb_sparse_new(head[0], head[1]);
    float *x = vdb_sparse_floats(sparse);

    if (sparse->count > sparse->dim)
        ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
                errmsg("sparsevec cannot have more elements than dimensions"));
    vdb_check_expected_dims(PG_GETARG_INT32(2), sparse->dim);
    vdb_check_unused(head[2]);
    receive_words(message, sparse->indices, sparse->count);
    check_indices(sparse);
    receive_words(message, x, sparse->count);
    vdb_check_elements(VDB_SPARSEVEC, x, sparse->count);
    if (vdb_floats_count_nonzero(x, sparse->count) < sparse->count)
        ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
                errmsg("binary representation of sparsevec cannot contain zero values"));
    PG_RETURN_POINTER(sparse);
}

VDB_FUNCTION(vdb_sparsevec_send)
{
    VdbSparse *sparse = vdb_sparse_get(PG_GETARG_DATUM(0));
    bytea *message = palloc(VARSIZE(sparse));

    SET_VARSIZE(message, VARSIZE(sparse));
    vdb_floats_swap_bytes(VARDATA(message), VARDATA(sparse), HEAD_WORDS + 2 * sparse->count);
    PG_FREE_IF_COPY(sparse, 0);
    PG_RETURN_BYTEA_P(message);
}
