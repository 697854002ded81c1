/*
 * client.c
 *    Time queries through libpq, adding nothing to a round trip but libpq's own work.
 *
 * Each line of input is a batch: MODE <tab> FILE <tab> SQL. FILE holds one record a query, as a
 * native 32-bit length and that many bytes. In the modes "binary" and "text", SQL is prepared and
 * a record is its parameter; in the mode "literal" a record is a whole statement.
 *
 * A batch is answered by a line for each query, with its nanoseconds and then the first column of
 * each row, and an empty line. The connection outlives batches so that its backend stays warm.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <libpq-fe.h>

static _Noreturn void
fail(const char *message)
{
    fprintf(stderr, "client: %s\n", message);
    exit(1);
}

static int64_t
nanoseconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t) now.tv_sec * 1000000000 + now.tv_nsec;
}

static PGresult *
checked(PGconn *conn, PGresult *result)
{
    if (PQresultStatus(result) != PGRES_TUPLES_OK && PQresultStatus(result) != PGRES_COMMAND_OK)
        fail(PQerrorMessage(conn));
    return result;
}

/* The next record, terminated by a zero byte and owned by the caller, or NULL at the end. */
static char *
read_record(FILE *file, int32_t *length)
{
    char *record;

    if (fread(length, sizeof(*length), 1, file) != 1)
        return NULL;
    if (*length < 0 || (record = calloc((size_t) *length + 1, 1)) == NULL ||
        fread(record, 1, *length, file) != (size_t) *length)
        fail("could not read a record");
    return record;
}

static void
run_batch(PGconn *conn, const char *mode, FILE *records, const char *sql, FILE *answers)
{
    bool literal = strcmp(mode, "literal") == 0;
    int format = strcmp(mode, "binary") == 0;
    int32_t length;
    char *record;

    if (!literal)
        PQclear(checked(conn, PQprepare(conn, "", sql, 0, NULL)));
    while ((record = read_record(records, &length)) != NULL)
    {
        const char *value = record;
        int64_t start = nanoseconds();
        PGresult *result = literal ? PQexec(conn, record)
                                   : PQexecPrepared(conn, "", 1, &value, &length, &format, 0);

        fprintf(answers, "%lld", (long long) (nanoseconds() - start));
        checked(conn, result);
        for (int row = 0; row < PQntuples(result); row++)
            fprintf(answers, " %s", PQgetvalue(result, row, 0));
        fputc('\n', answers);
        PQclear(result);
        free(record);
    }
}

static void
answer(PGconn *conn, char *line)
{
    const char *mode = strsep(&line, "\t");
    const char *path = strsep(&line, "\t");
    char *text;
    size_t size;
    FILE *records;
    FILE *answers;

    if (line == NULL)
        fail("expected MODE, FILE and SQL, separated by tabs");

    /* Answers are held back, since a reader that woke for each would compete for the CPU. */
    records = fopen(path, "rb");
    answers = open_memstream(&text, &size);
    if (records == NULL || answers == NULL)
        fail("could not open the batch");
    run_batch(conn, mode, records, line, answers);
    fclose(records);
    fclose(answers);
    puts(text);
    fflush(stdout);
    free(text);
}

int
main(int argc, char **argv)
{
    PGconn *conn;
    char *line = NULL;
    size_t capacity = 0;

    if (argc != 2)
        fail("usage: client CONNINFO");
    conn = PQconnectdb(argv[1]);
    if (PQstatus(conn) != CONNECTION_OK)
        fail(PQerrorMessage(conn));
    while (getline(&line, &capacity, stdin) > 0)
        answer(conn, line);
    free(line);
    PQfinish(conn);
    return 0;
}
