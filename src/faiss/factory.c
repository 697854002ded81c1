/*
 * factory.c
 *    Parsing and printing factory strings.
 *
 *        [IVF[lists]] [HNSW[links]] [coding] [RFlat]
 *
 * Case does not matter, and commas, underscores and spaces all separate, so Milvus's names of index
 * types parse too.
 */
#include "postgres.h"

#include <ctype.h>

#include "lib/stringinfo.h"

#include "faiss/factory.h"

#define MAX_LISTS (1 << 24)
#define MAX_PARTS 2048

/* Building a graph takes a table of 256 kB for each part. */
#define MAX_GRAPH_PARTS 256

/* FAISS's own default. */
#define FACTORY_LINKS 32

typedef struct Parser
{
    const char *text;
    const char *next;
} Parser;

/* By VdbCoding. */
static const struct
{
    const char *name;
    int bits; /* for each dimension */
} codings[] = {{"Flat", 32},   {"SQ4", 4}, {"SQ6", 6},    {"SQ8", 8},       {"SQfp16", 16},
               {"SQbf16", 16}, {"PQ", 0},  {"RaBitQ", 1}, {"SQ8_direct", 8}};

static void
refuse(const Parser *parser, int code, const char *detail)
{
    ereport(ERROR, errcode(code),
            errmsg(code == ERRCODE_FEATURE_NOT_SUPPORTED ? "unsupported factory \"%s\""
                                                         : "invalid factory \"%s\"",
                   parser->text),
            errdetail_internal("%s", detail),
            errhint("A factory is an optional IVF<lists> or HNSW<links>, and then Flat, SQ4, SQ6, "
                    "SQ8, SQfp16, SQbf16, PQ<parts>[x<bits>] or RaBitQ, as in 'IVF1024,PQ32'."));
}

static bool
take(Parser *parser, const char *word)
{
    bool found = pg_strncasecmp(parser->next, word, strlen(word)) == 0;

    parser->next += found ? strlen(word) : 0;
    return found;
}

static bool
take_word(Parser *parser, const char *word)
{
    parser->next += strspn(parser->next, ",_ \t\r\n");
    return take(parser, word);
}

static int
take_count(Parser *parser, const char *what, int least, int most, int absent)
{
    double count = 0;

    parser->next += strspn(parser->next, " ");
    if (!isdigit((unsigned char) *parser->next))
        return absent;
    while (isdigit((unsigned char) *parser->next))
        count = 10 * count + (*parser->next++ - '0');
    count *= take(parser, "k") ? 1 << 10 : take(parser, "M") ? 1 << 20 : 1;
    if (count < least || count > most)
        refuse(parser, ERRCODE_INVALID_PARAMETER_VALUE,
               psprintf("The number of %s must be between %d and %d.", what, least, most));
    return (int) count;
}

/* Returns whether there was one. */
static bool
take_coding(Parser *parser, VdbFactory *factory)
{
    factory->coding = VDB_CODING_FLAT;
    while (factory->coding < VDB_CODING_BYTES && !take_word(parser, codings[factory->coding].name))
        factory->coding++;

    if (factory->coding == VDB_CODING_BYTES)
    {
        factory->coding = take_word(parser, "SQ") ? VDB_CODING_SQ8 : VDB_CODING_FLAT;
        return factory->coding == VDB_CODING_SQ8;
    }
    if (factory->coding == VDB_CODING_PQ)
    {
        factory->parts =
            take_count(parser, "parts", 1,
                       vdb_factory_is_graph(factory) ? MAX_GRAPH_PARTS : MAX_PARTS, VDB_AUTO);
        factory->bits = (int16) (take(parser, "x") ? take_count(parser, "bits", 1, 8, 8) : 8);
        take(parser, "np");
    }
    return true;
}

static void
refuse_rest(Parser *parser)
{
    static const char *const copied[] = {"fs", "NSG", "OPQ", "PCA", "RR", "ITQ", "IDMap"};
    const char *rest = parser->next;

    for (size_t i = 0; i < lengthof(copied); i++)
        if (take(parser, copied[i]))
            refuse(parser, ERRCODE_FEATURE_NOT_SUPPORTED,
                   psprintf("With \"%s\", each connection would hold a copy of part of the index.",
                            copied[i]));
    refuse(parser, ERRCODE_INVALID_PARAMETER_VALUE,
           *rest ? psprintf("vdb does not know \"%s\" in that place.", rest) : "It is empty.");
}

VdbFactory
vdb_factory_parse(const char *text)
{
    Parser parser = {text, text};
    VdbFactory factory = {0};

    if (take_word(&parser, "IVF"))
        factory.lists = take_count(&parser, "lists", 1, MAX_LISTS, VDB_AUTO);
    if (take_word(&parser, "HNSW"))
        factory.links = take_count(&parser, "links", VDB_MIN_LINKS, VDB_MAX_LINKS, FACTORY_LINKS);

    bool named = take_coding(&parser, &factory) || factory.lists != 0 || factory.links != 0;

    /* Every search refines FAISS's candidates anyway. */
    take_word(&parser, "RFlat");
    take_word(&parser, "");
    if (*parser.next != '\0' || !named)
        refuse_rest(&parser);
    if (vdb_factory_is_graph(&factory) && factory.coding == VDB_CODING_RABITQ)
        refuse(&parser, ERRCODE_FEATURE_NOT_SUPPORTED, "FAISS has no graph over RaBitQ codes.");

    /* FAISS maps those only from lists. */
    if (factory.coding == VDB_CODING_RABITQ && factory.lists == 0)
        factory.lists = 1;
    return factory;
}

char *
vdb_factory_string(const VdbFactory *factory)
{
    StringInfoData text;

    initStringInfo(&text);
    if (factory->lists > 0)
        appendStringInfo(&text, "IVF%d%c", factory->lists, factory->links > 0 ? '_' : ',');
    if (factory->links > 0)
        appendStringInfo(&text, "HNSW%d,", factory->links);
    appendStringInfoString(&text, codings[factory->coding].name);

    /* Polysemous training would take minutes, for a filter that we do not use. */
    if (factory->coding == VDB_CODING_PQ)
        appendStringInfo(&text, "%dx%dnp", factory->parts, factory->bits);
    return text.data;
}

size_t
vdb_factory_code_size(const VdbFactory *factory, int dim)
{
    int bits = factory->coding == VDB_CODING_PQ ? factory->parts * factory->bits
                                                : dim * codings[factory->coding].bits;

    return (bits + 7) / 8 + (factory->coding == VDB_CODING_RABITQ ? 8 : 0);
}
