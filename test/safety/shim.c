/*
 * shim.c
 *    As much of the server as the parsers need. Each palloc is a malloc, whose bounds ASan knows.
 */
#include "postgres.h"

#include "libpq/pqformat.h"
#include "mb/pg_wchar.h"
#include "utils/memutils.h"

#include "shim.h"

jmp_buf *shim_catcher;

static void *chunks[64];
static size_t chunk_count;
static char message[1024];
static int sqlstate;

void
shim_fail(const char *what, const char *file, int line)
{
    fprintf(stderr, "%s:%d: failed: %s\n", file, line, what);
    abort();
}

void
shim_reset(void)
{
    while (chunk_count > 0)
        free(chunks[--chunk_count]);
}

void *
palloc(Size size)
{
    CHECK(AllocSizeIsValid(size) && chunk_count < lengthof(chunks));
    return chunks[chunk_count++] = malloc(size);
}

static void **
slot_of(void *pointer)
{
    size_t i = 0;

    while (i < chunk_count && chunks[i] != pointer)
        i++;
    CHECK(i < chunk_count);
    return &chunks[i];
}

void *
repalloc(void *pointer, Size size)
{
    void **slot = slot_of(pointer);

    return *slot = realloc(pointer, size);
}

void
pfree(void *pointer)
{
    *slot_of(pointer) = NULL;
    free(pointer);
}

char *
pnstrdup(const char *in, Size len)
{
    len = strnlen(in, len);

    char *copy = palloc(len + 1);

    copy[len] = '\0';
    return memcpy(copy, in, len);
}

bool
errstart(int elevel, const char *domain)
{
    sqlstate = 0;
    return true;
}

bool
errstart_cold(int elevel, const char *domain)
{
    return errstart(elevel, domain);
}

int
errcode(int sqlerrcode)
{
    return sqlstate = sqlerrcode;
}

/* Formatting reads the arguments, so ASan checks them. */
#define FORMATTER(name)                                                                            \
    int name(const char *fmt, ...)                                                                 \
    {                                                                                              \
        va_list arguments;                                                                         \
                                                                                                   \
        va_start(arguments, fmt);                                                                  \
        CHECK(vsnprintf(message, sizeof(message), fmt, arguments) > 0);                            \
        va_end(arguments);                                                                         \
        return 0;                                                                                  \
    }

FORMATTER(errmsg)
FORMATTER(errmsg_internal)
FORMATTER(errdetail)
FORMATTER(errdetail_internal)
FORMATTER(errhint)

void
errfinish(const char *filename, int lineno, const char *funcname)
{
    /* Bad input must not look like an internal error. */
    if (shim_catcher == NULL || sqlstate == 0)
        shim_fail(message, filename, lineno);
    longjmp(*shim_catcher, 1);
}

const char *
pq_getmsgbytes(StringInfo msg, int datalen)
{
    if (datalen < 0 || datalen > msg->len - msg->cursor)
        ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION));
    msg->cursor += datalen;
    return msg->data + msg->cursor - datalen;
}

unsigned int
pq_getmsgint(StringInfo msg, int b)
{
    const char *bytes = pq_getmsgbytes(msg, b);
    unsigned int number = 0;

    for (int i = 0; i < b; i++)
        number = number << 8 | (unsigned char) bytes[i];
    return number;
}

int
pg_mbcliplen(const char *mbstr, int len, int limit)
{
    return Min(len, limit);
}

int
pg_ultoa_n(uint32 value, char *a)
{
    char digits[16];
    int length = sprintf(digits, "%u", value);

    memcpy(a, digits, length);
    return length;
}

int
pg_ltoa(int32 value, char *a)
{
    return sprintf(a, "%d", value);
}
