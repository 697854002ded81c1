/*
 * fuzz_types.c
 *    Input of the vector types. $PARSER names one, as vector-text or sparsevec-binary does.
 *
 * Text must mean what it means to a plain parser that uses strtof. Whatever is accepted must be
 * valid, print as PostgreSQL prints floats, and come back the same through text and binary.
 */
#include "postgres.h"

#include <ctype.h>
#include <math.h>

#include "common/shortest_dec.h"
#include "lib/stringinfo.h"

#include "kernel/cpu.h"
#include "shim.h"
#include "type/value.h"

#define DECLARE(t)                                                                                 \
    extern Datum vdb_##t##_in(PG_FUNCTION_ARGS), vdb_##t##_out(PG_FUNCTION_ARGS),                  \
        vdb_##t##_recv(PG_FUNCTION_ARGS), vdb_##t##_send(PG_FUNCTION_ARGS)
#define FUNCTIONS(t) vdb_##t##_in, vdb_##t##_out, vdb_##t##_recv, vdb_##t##_send

DECLARE(vector);
DECLARE(halfvec);
DECLARE(sparsevec);

extern int LLVMFuzzerInitialize(int *argc, char ***argv);
extern int LLVMFuzzerTestOneInput(const uint8 *data, size_t size);

static const struct
{
    PGFunction in, out, recv, send;
} functions[] = {{FUNCTIONS(vector)}, {FUNCTIONS(halfvec)}, {FUNCTIONS(sparsevec)}};

static VdbType type;
static bool binary;

/* What the plain parser read. A sparse vector's elements are in the order of the text. */
static struct
{
    long dim;
    int count;
    long indices[VDB_MAX_DIM];
    float x[VDB_MAX_DIM];
} plain;

static bool
take(char **text, char symbol)
{
    while (isspace((unsigned char) **text))
        ++*text;
    if (**text != symbol)
        return false;
    ++*text;
    return true;
}

static bool
take_integer(char **text, long *integer)
{
    char *start = *text;

    *integer = strtol(start, text, 10);
    return *text != start;
}

static float
round_to_half(float x)
{
    int unit = ilogbf(fmaxf(fabsf(x), 0x1p-14F)) - 10;

    return ldexpf(rintf(ldexpf(x, -unit)), unit);
}

static bool
take_element(char **text)
{
    long position = plain.count + 1;

    if (type == VDB_SPARSEVEC && !(take_integer(text, &position) && take(text, ':')))
        return false;

    char *start = *text;

    errno = 0;

    float x = strtof(start, text);

    if (*text == start || !isfinite(x) || plain.count == VDB_MAX_DIM)
        return false;
    if (type == VDB_SPARSEVEC && x == 0)
        return errno != ERANGE;
    if (type == VDB_HALFVEC && fabsf(x = round_to_half(x)) > 65504)
        return false;
    if (position < 1)
        return false;
    plain.indices[plain.count] = position - 1;
    plain.x[plain.count++] = x;
    return true;
}

static bool
take_elements(char **text)
{
    while (take_element(text))
        if (!take(text, ','))
            return true;
    return false;
}

static bool
parse_plainly(char *text)
{
    plain.count = 0;
    if (type != VDB_SPARSEVEC)
    {
        bool valid = take(&text, '[') && take_elements(&text) && take(&text, ']');

        plain.dim = plain.count;
        return valid && take(&text, '\0');
    }
    if (!(take(&text, '{') && (take(&text, '}') || (take_elements(&text) && take(&text, '}'))) &&
          take(&text, '/') && take_integer(&text, &plain.dim) && take(&text, '\0')))
        return false;
    for (int i = 0; i < plain.count; i++)
        for (int j = 0; j <= i; j++)
            if (j < i ? plain.indices[j] == plain.indices[i] : plain.indices[i] >= plain.dim)
                return false;
    return plain.dim >= 1 && plain.dim <= vdb_types[type].max_dim;
}

static void
check_against_plain(const VdbValue *value)
{
    const VdbElements *elements = &value->elements;

    CHECK(value->dim == plain.dim && elements->count == plain.count);
    for (int i = 0; i < plain.count; i++)
    {
        int at = elements->indices ? 0 : i;

        while (elements->indices && elements->indices[at] != plain.indices[i])
            CHECK(++at < plain.count);
        CHECK(elements->x[at] == plain.x[i] && !signbit(elements->x[at]) == !signbit(plain.x[i]));
    }
}

static void
check_printed(const VdbValue *value, char *text)
{
    const VdbElements *elements = &value->elements;

    for (int i = 0; i < elements->count; i++)
    {
        char number[FLOAT_SHORTEST_DECIMAL_LEN];
        int length = float_to_shortest_decimal_bufn(elements->x[i], number);

        text = elements->indices ? strchr(text, ':') + 1 : text + 1;
        CHECK(strncmp(text, number, length) == 0 && strchr(",]}", text[length]) != NULL);
        text += length;
    }
}

static void *
call(PGFunction function, const void *argument)
{
    LOCAL_FCINFO(fcinfo, 3);

    InitFunctionCallInfoData(*fcinfo, NULL, 3, InvalidOid, NULL, NULL);
    fcinfo->args[0].value = PointerGetDatum(argument);
    fcinfo->args[2].value = Int32GetDatum(-1);
    return DatumGetPointer(function(fcinfo));
}

/* Returns NULL if the input is refused. */
static void *
attempt(PGFunction function, const void *argument)
{
    jmp_buf catcher;
    void *volatile result = NULL;

    shim_catcher = &catcher;
    if (setjmp(catcher) == 0)
        result = call(function, argument);
    shim_catcher = NULL;
    return result;
}

static bool
same(const struct varlena *a, const struct varlena *b)
{
    return VARSIZE(a) == VARSIZE(b) && memcmp(a, b, VARSIZE(a)) == 0;
}

/* Returns its binary form. */
static bytea *
check_round_trips(const VdbValue *value, const struct varlena *stored)
{
    CHECK(type < lengthof(functions));

    char *text = call(functions[type].out, stored);
    bytea *sent = call(functions[type].send, stored);
    StringInfoData message = {.data = VARDATA(sent), .len = (int) VARSIZE(sent) - VARHDRSZ};

    check_printed(value, text);
    CHECK(same(stored, call(functions[type].in, text)));
    CHECK(same(stored, call(functions[type].recv, &message)) && message.cursor == message.len);
    return sent;
}

static void
fuzz_text(char *text)
{
    struct varlena *stored = attempt(functions[type].in, text);

    CHECK(parse_plainly(text) == (stored != NULL));
    if (stored != NULL)
    {
        VdbValue value = vdb_value_get(type, PointerGetDatum(stored));

        check_against_plain(&value);
        check_round_trips(&value, stored);
    }
}

static void
fuzz_binary(StringInfo message)
{
    struct varlena *stored = attempt(functions[type].recv, message);

    if (stored != NULL)
    {
        VdbValue value = vdb_value_get(type, PointerGetDatum(stored));
        bytea *sent = check_round_trips(&value, stored);

        CHECK((int) VARSIZE(sent) - VARHDRSZ == message->cursor);
        CHECK(memcmp(VARDATA(sent), message->data, message->cursor) == 0);
    }
}

int
LLVMFuzzerInitialize(int *argc, char ***argv)
{
    const char *parser = getenv("PARSER");

    CHECK(parser != NULL);
    while (strncmp(parser, vdb_types[type].name, strlen(vdb_types[type].name)) != 0)
        CHECK(++type < lengthof(functions));
    binary = strstr(parser, "binary") != NULL;
    vdb_packed = vdb_packed_select(vdb_cpu_features());
    return 0;
}

int
LLVMFuzzerTestOneInput(const uint8 *data, size_t size)
{
    if (binary)
        fuzz_binary(&(StringInfoData){.data = (char *) data, .len = (int) size});
    else
        fuzz_text(pnstrdup((const char *) data, size));
    shim_reset();
    return 0;
}
