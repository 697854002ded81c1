/*
 * heap.c
 *    A module that tells how many bytes a backend has from malloc, for palloc and FAISS alike.
 */
#include "postgres.h"

#include <malloc.h>

#include "base/export.h"

PG_MODULE_MAGIC;

VDB_FUNCTION(heap_bytes)
{
    struct mallinfo2 info = mallinfo2();

    PG_RETURN_INT64((int64) (info.uordblks + info.hblkhd));
}
