/*
 * rows.h
 *    Extents of rows.
 *
 * A row is written once and stays at its address through flushes and merges, which only write new
 * codes over it. It moves when too much of its extent is dead or empty.
 */
#ifndef VDB_ROWS_H
#define VDB_ROWS_H

#include "storage/itemptr.h"

#include "base/resize.h"
#include "kernel/random.h"
#include "kernel/sparse.h"
#include "storage/manifest.h"
#include "storage/stream.h"

#define VDB_ROW_DEAD 0x1 /* set by VACUUM; the heap slot may now hold another row */
#define VDB_ROW_NULL 0x2

/*
 * A dense vector, rotated unless the metric is L1, is norm * (step * steps), give or take
 * norm * error. In place of the steps, a bit string has its bits, and a sparse vector its indices
 * and then its elements. One key for each filter column comes last.
 */
typedef struct VdbRow
{
    ItemPointerData tid;
    uint16 flags;

    /* A bare row ends here. */
    union
    {
        double norm;
        double squares; /* of a sparse vector */
    };
    union
    {
        float step;
        int32 count; /* of a sparse vector's elements */
    };
    float error;
    int16 steps[FLEXIBLE_ARRAY_MEMBER];
} VdbRow;

static_assert(sizeof(VdbRow) == 24, "on-disk layout changed");

#define VDB_BARE_SIZE offsetof(VdbRow, norm)
#define VDB_ELEMENT_SIZE (sizeof(int32) + sizeof(float))

/* Of every row that is not bare, but for a sparse vector's elements. */
static inline size_t
vdb_fixed_size(const VdbView *view)
{
    size_t vector = view->type == VDB_BIT ? TYPEALIGN(64, view->manifest.dim) / BITS_PER_BYTE
                                          : view->dim * sizeof(int16);

    return sizeof(VdbRow) + vector + view->manifest.columns * sizeof(uint64);
}

static inline size_t
vdb_row_size(const VdbRow *row, const VdbView *view)
{
    return vdb_fixed_size(view) + (view->type == VDB_SPARSEVEC ? row->count * VDB_ELEMENT_SIZE : 0);
}

/* Roughly, and too large in a small run. */
static inline size_t
vdb_mean_row_size(const VdbRun *run)
{
    return Min(vdb_extent_bytes(run->extents) / Max(run->rows, 1), BLCKSZ / 2) + sizeof(VdbRow);
}

static inline VdbElements
vdb_row_elements(const VdbRow *row)
{
    const int32 *indices = (const int32 *) row->steps;

    return (VdbElements) {row->count, indices, (const float *) (indices + row->count)};
}

static inline uint64 *
vdb_row_keys(const VdbRow *row, const VdbView *view)
{
    return (uint64 *) ((const char *) row + vdb_row_size(row, view)) - view->manifest.columns;
}

/* It is valid until the cursor is used again. */
static inline const VdbRow *
vdb_row_read(VdbCursor *cursor, const VdbView *view, VdbAddress address)
{
    vdb_cursor_seek(cursor, address);
    return vdb_cursor_read(cursor,
                           vdb_row_size((const VdbRow *) (cursor->page + cursor->offset), view));
}

/* The row's place in the table, as one number that orders as the places do. */
static inline VdbAddress
vdb_row_id(const VdbRow *row)
{
    return vdb_address(ItemPointerGetBlockNumberNoCheck(&row->tid),
                       ItemPointerGetOffsetNumberNoCheck(&row->tid));
}

/* A private copy of rows of one extent, so that no page is held while they are worked on. */
typedef struct VdbBatch
{
    int count;
    int pages; /* of the extent, up to the last one with a row */
    VdbAddress *addresses;
    uint32 *starts; /* of each row, and of what would come after the last */
    char *rows;
} VdbBatch;

static inline VdbRow *
vdb_batch_row(const VdbBatch *batch, int i)
{
    return (VdbRow *) (batch->rows + batch->starts[i]);
}

static inline size_t
vdb_batch_row_size(const VdbBatch *batch, int i)
{
    return batch->starts[i + 1] - batch->starts[i];
}

typedef struct VdbAddresses
{
    VdbAddress *each;
    size_t count;
    size_t capacity;
} VdbAddresses;

static inline void
vdb_addresses_add(VdbAddresses *addresses, VdbAddress address)
{
    if (unlikely(addresses->count == addresses->capacity))
    {
        addresses->capacity = Max(2 * addresses->capacity, 64);
        addresses->each = vdb_resize(addresses->each, addresses->capacity, sizeof(VdbAddress));
    }
    addresses->each[addresses->count++] = address;
}

/* The same for several, with the list as a VdbKeyVisitor's state. */
extern void vdb_addresses_add_all(void *addresses, const uint64 *keys, const VdbAddress *each,
                                  int count);

/* Rows whose address hashes to [from, to), within [0, 1). */
typedef struct VdbSample
{
    double from;
    double to;
} VdbSample;

static inline bool
vdb_is_sampled(const VdbSample *sample, VdbAddress address)
{
    double hash = (double) (vdb_random_next(&address) >> 11) * 0x1p-53;

    return hash >= sample->from && hash < sample->to;
}

extern VdbBatch *vdb_batch_create(void);
extern void vdb_batch_free(VdbBatch *batch);

/* Reads dead rows too. `sample` may be NULL. */
extern void vdb_batch_read(VdbBatch *batch, const VdbView *view, VdbExtent extent,
                           const VdbSample *sample);

/* Reads only the row ids and flags, as if the rows were bare. */
extern void vdb_batch_read_ids(VdbBatch *batch, const VdbView *view, VdbExtent extent);

/* Is given a row while its page is held. */
typedef void (*VdbRowVisitor)(void *state, const VdbRow *row, VdbAddress address);

/*
 * Goes through an extent of a run's vectors without copying it. `sparse` says that the visitor
 * will look at little but ids and keys.
 */
extern void vdb_rows_visit(const VdbView *view, const VdbRun *run, VdbExtent extent, bool sparse,
                           VdbRowVisitor visit, void *state);

/* Takes addresses in rising order, or at least grouped by block. */
extern void vdb_rows_mark_dead(const VdbReader *reader, VdbPageKind kind,
                               const VdbAddress *addresses, int count);

#endif
