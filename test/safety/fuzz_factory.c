/*
 * fuzz_factory.c
 *    A factory string is refused, or names an index that prints and parses back as itself.
 */
#include "postgres.h"

#include "faiss/factory.h"
#include "shim.h"

extern int LLVMFuzzerTestOneInput(const uint8 *data, size_t size);

static void
check(VdbFactory factory)
{
    if (factory.lists == VDB_AUTO)
        factory.lists = 1;
    if (factory.parts == VDB_AUTO)
        factory.parts = 1;
    CHECK(factory.lists >= 0);
    CHECK(factory.links == 0 || (factory.links >= VDB_MIN_LINKS && factory.links <= VDB_MAX_LINKS));
    CHECK(factory.coding >= VDB_CODING_FLAT && factory.coding < VDB_CODING_BYTES);
    CHECK(factory.coding != VDB_CODING_PQ || (factory.parts > 0 && factory.bits <= 8));
    CHECK(vdb_factory_code_size(&factory, 1) > 0);

    VdbFactory again = vdb_factory_parse(vdb_factory_string(&factory));

    CHECK(memcmp(&again, &factory, sizeof(factory)) == 0);
}

int
LLVMFuzzerTestOneInput(const uint8 *data, size_t size)
{
    jmp_buf catcher;

    shim_catcher = &catcher;
    if (setjmp(catcher) == 0)
    {
        VdbFactory factory = vdb_factory_parse(pnstrdup((const char *) data, size));

        shim_catcher = NULL;
        check(factory);
    }
    shim_reset();
    return 0;
}
