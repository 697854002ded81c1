/*
 * share.h
 *    What the processes of one parallel search have in common.
 *
 * Each runs the whole exact search over the same views, but a row belongs to whoever comes to it
 * first, and so does an extent of a run that is read whole. The work thus divides itself among
 * however many take part, whenever they join. They keep one k-th distance, of the rows that any
 * accepted.
 */
#ifndef VDB_SHARE_H
#define VDB_SHARE_H

#include "port/atomics.h"
#include "storage/spin.h"

#include "engine/heap.h"
#include "storage/rows.h"

typedef struct VdbShare
{
    slock_t mutex;
    uint64 capacity;
    uint64 count;
    volatile double kth;     /* read without the lock */
    pg_atomic_uint32 groups; /* a bit for each of those without distances that somebody has taken */
    VdbEntry nearest[FLEXIBLE_ARRAY_MEMBER];
} VdbShare;

typedef struct VdbSharedRun
{
    pg_atomic_uint32 next_extent;
    pg_atomic_uint64 accepted;
    pg_atomic_uint64 rejected;
} VdbSharedRun;

/* Followed by the runs, the part of a manifest that a view copies, and a bit for each row. */
typedef struct VdbSharedSource
{
    uint32 runs; /* with the log */
    uint32 row_size;
    uint32 rows_per_page; /* at most */
    uint32 manifest_size;
    uint64 words; /* 0 if the processes only divide extents, and so need no bits */
} VdbSharedSource;

extern size_t vdb_share_size(uint64 k);
extern void vdb_share_init(VdbShare *share, uint64 k);

/* Counts an accepted row's upper bound. */
extern void vdb_share_offer(VdbShare *share, uint64 k, double high);

extern size_t vdb_shared_source_size(const VdbView *view, bool exact);
extern void vdb_shared_source_init(VdbSharedSource *shared, const VdbView *view, bool exact);

/* For another search of the same view. */
extern void vdb_shared_source_reset(VdbSharedSource *shared);

extern void vdb_shared_source_view(const VdbSharedSource *shared, Relation index, VdbView *view);

/* Returns whether the row is ours. */
extern bool vdb_shared_source_claim(VdbSharedSource *shared, VdbAddress row);

/* Of the i-th part of the view's manifest. */
static inline VdbSharedRun *
vdb_shared_run(const VdbSharedSource *shared, uint32 i)
{
    return (VdbSharedRun *) (shared + 1) + i;
}

#endif
