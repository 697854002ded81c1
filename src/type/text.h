/*
 * text.h
 *    The text form of a dense vector, [1,2,3], and what a sparse one's has in common with it.
 */
#ifndef VDB_TEXT_H
#define VDB_TEXT_H

#include <math.h>

#include "kernel/decimal.h"
#include "type/type.h"

typedef struct VdbLiteral
{
    VdbType type;
    const char *start;
    const char *end; /* the terminator */
} VdbLiteral;

static inline VdbLiteral
vdb_literal(VdbType type, const char *text)
{
    return (VdbLiteral) {type, text, text + strlen(text)};
}

static inline const char *
vdb_skip_spaces(const char *text)
{
    while (*text == ' ' || (*text >= '\t' && *text <= '\r'))
        text++;
    return text;
}

/* Raises a syntax error. The hint may be NULL. */
extern void vdb_literal_expected(const VdbLiteral *literal, const char *expected, const char *found,
                                 const char *hint);

/* Raises an error if the text up to `end` is not an element, which reads as x. */
extern void vdb_literal_check(const VdbLiteral *literal, const char *text, const char *end,
                              int number, float x);

/* Reads the element with this number, counting from 1, and returns where it ends. */
static inline const char *
vdb_literal_element(const VdbLiteral *literal, const char *text, int number, float *x)
{
    const char *end = vdb_decimal_parse(text, literal->end, x);

    if (unlikely(end == text || !(fabsf(*x) < vdb_types[literal->type].overflow) ||
                 (literal->type == VDB_SPARSEVEC && *x == 0)))
        vdb_literal_check(literal, text, end, number, *x);
    return end;
}

/* Raises an error if a number that was not zero or infinite has become so as the float x. */
extern void vdb_text_check_range(const VdbTypeInfo *type, const char *number, const char *end,
                                 float x);

/* Fills x, which has room for VDB_MAX_DIM elements. Returns how many. */
extern int vdb_text_parse(VdbType type, const char *text, float *x);

/* There are at least FLOAT_SHORTEST_DECIMAL_LEN bytes to read from the start of every number. */
extern char *vdb_text_print(const float *x, int dim);

#endif
