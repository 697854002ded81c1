/*
 * text.c
 *    The text form of a dense vector, and what to tell someone who got a vector's text wrong.
 */
#include "postgres.h"

#include "common/shortest_dec.h"
#include "mb/pg_wchar.h"

#include "type/text.h"
#include "type/validate.h"

/* The most bytes of input that an error repeats. */
#define EXCERPT_BYTES 48

static char *
excerpt(const char *text, const char *end)
{
    if (end - text <= EXCERPT_BYTES)
        return pnstrdup(text, end - text);
    return psprintf("%.*s...", pg_mbcliplen(text, (int) (end - text), EXCERPT_BYTES), text);
}

static void
reject(const VdbLiteral *literal, const char *detail, const char *hint)
{
    ereport(ERROR, errcode(ERRCODE_INVALID_TEXT_REPRESENTATION),
            errmsg("invalid input syntax for type %s: \"%s\"", vdb_types[literal->type].name,
                   excerpt(literal->start, literal->end)),
            errdetail_internal("%s", detail), hint != NULL ? errhint("%s", hint) : 0);
}

void
vdb_literal_expected(const VdbLiteral *literal, const char *expected, const char *found,
                     const char *hint)
{
    if (found == literal->end && vdb_type_is_dense(literal->type))
        reject(literal, "The input ends before the closing \"]\".", NULL);
    reject(literal,
           found == literal->end
               ? psprintf("Expected %s, but the input ends.", expected)
               : psprintf("Expected %s, found \"%s\".", expected, excerpt(found, literal->end)),
           hint);
}

void
vdb_text_check_range(const VdbTypeInfo *type, const char *number, const char *end, float x)
{
    const char *digits = number + (*number == '-' || *number == '+');
    bool hexadecimal = pg_strncasecmp(digits, "0x", 2) == 0;
    const char *first = digits + strspn(digits, hexadecimal ? "0xX." : "0.");
    bool nonzero = first < end && (hexadecimal ? isxdigit : isdigit)((unsigned char) *first);

    if (nonzero && (x == 0 || !(fabsf(x) < type->overflow)))
        vdb_out_of_range(type, excerpt(number, end));
}

void
vdb_literal_check(const VdbLiteral *literal, const char *text, const char *end, int number, float x)
{
    const char *hint = NULL;

    if (*text == '[')
        hint = "A vector is one flat list. Pass a single row of the matrix.";
    else if (strncmp(text, "np.", 3) == 0 || strncmp(text, "...", 3) == 0)
        hint = "Convert a NumPy array to a list first, with tolist().";
    if (end == text)
        vdb_literal_expected(literal, psprintf("a number for element %d", number), text, hint);
    vdb_text_check_range(&vdb_types[literal->type], text, end, x);
    vdb_check_finite(literal->type, x, number);
}

static void
reject_opening(const VdbLiteral *literal, const char *found)
{
    const char *hint = NULL;

    if (*found == '{')
        hint = psprintf("Write [1,2] rather than {1,2}, or cast the array: '{1,2}'::real[]::%s.",
                        vdb_types[literal->type].name);
    else if (strncmp(found, "array(", 6) == 0 || strncmp(found, "tensor(", 7) == 0)
        hint = "Convert the array to a list first, with tolist().";
    reject(literal, "Vector contents must start with \"[\".", hint);
}

static void
reject_separator(const VdbLiteral *literal, const char *found, int element)
{
    const char *hint = NULL;
    bool follows_space = vdb_skip_spaces(found - 1) == found;
    float ignored;

    if (follows_space && vdb_decimal_parse(found, literal->end, &ignored) != found)
        hint = "Separate elements with commas. Convert a NumPy array to a list first, with "
               "tolist().";
    vdb_literal_expected(literal, psprintf("\",\" or \"]\" after element %d", element), found,
                         hint);
}

int
vdb_text_parse(VdbType type, const char *text, float *x)
{
    const VdbLiteral literal = vdb_literal(type, text);
    const char *next = vdb_skip_spaces(text);
    int dim = 0;

    if (*next != '[')
        reject_opening(&literal, next);
    if (*vdb_skip_spaces(next + 1) == ']')
        vdb_check_dim(type, 0);
    do
    {
        if (unlikely(dim++ == VDB_MAX_DIM))
            vdb_check_dim(type, dim);
        next = vdb_literal_element(&literal, vdb_skip_spaces(next + 1), dim, &x[dim - 1]);
        if (unlikely(*next != ','))
            next = vdb_skip_spaces(next);
    } while (*next == ',');

    if (*next != ']')
        reject_separator(&literal, next, dim);
    if (vdb_skip_spaces(next + 1) != literal.end)
        reject(&literal, "Nothing may follow the closing \"]\".", NULL);
    return dim;
}

char *
vdb_text_print(const float *x, int dim)
{
    /* FLOAT_SHORTEST_DECIMAL_LEN counts a terminator, which leaves room for the comma. */
    char *text = palloc(1 + FLOAT_SHORTEST_DECIMAL_LEN * dim + VDB_DECIMAL_PRINT_SLACK);
    char *end = vdb_decimal_print(x, dim, text + 1, float_to_shortest_decimal_bufn);

    text[0] = '[';
    end[-1] = ']';
    end[0] = '\0';
    return text;
}
