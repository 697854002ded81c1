/*
 * postings.h
 *    Finding a run's rows by something other than their vectors. A flat run has no postings.
 *
 * One tree leads from row ids to rows. It has an entry for each stretch of rows that follow each
 * other both in a page of the table and in one of ours. For each filter column, every row has a
 * further flat code, in the order of its key, and a tree leads from keys to blocks of those. The
 * items:
 *
 *     for the row ids and each column:  the blocks of codes, if any, among the tree's nodes
 *     the root:                         VdbPostingsRoot, a VdbList with the codes' origin
 */
#ifndef VDB_POSTINGS_H
#define VDB_POSTINGS_H

#include "engine/heap.h"
#include "engine/lists.h"
#include "storage/directory.h"
#include "storage/keytree.h"
#include "storage/rows.h"

typedef struct VdbPostingsRoot
{
    VdbAddress ids;
    VdbAddress columns[VDB_MAX_COLUMNS];
} VdbPostingsRoot;

/* Returns the root's address. */
extern VdbAddress vdb_postings_write(const VdbView *view, const VdbDirectory *rows,
                                     const float *origin, size_t memory, VdbWriter *writer);

/* `origin` may be NULL. */
extern VdbPostingsRoot vdb_postings_read(const VdbView *view, const VdbRun *run, float *origin);

/* The rows that have these ids. */
extern VdbAddresses vdb_postings_rows(const VdbView *view, const VdbPostingsRoot *root,
                                      const VdbRanges *ids);

/* Lists of codes, with their address as the value and their number as the count. */
typedef struct VdbPostings
{
    VdbHeap lists; /* in no order */
    uint64 codes;
} VdbPostings;

/* The codes of the rows that have these keys, and of a few others. */
extern VdbPostings vdb_postings_codes(const VdbView *view, const VdbPostingsRoot *root, int column,
                                      const VdbRanges *keys);

/* The rows that those lead to. */
extern VdbAddresses vdb_postings_targets(const VdbView *view, const VdbPostings *postings);

/* Is given a bounded number of rows at a time, while no page is held. It may overwrite them. */
typedef void (*VdbAddressVisitor)(void *state, VdbAddresses rows);

/* As vdb_postings_rows() and vdb_postings_targets(), in bounded memory. */
extern void vdb_postings_visit_rows(const VdbView *view, const VdbPostingsRoot *root,
                                    const VdbRanges *ids, VdbAddressVisitor visit, void *state);
extern void vdb_postings_visit_targets(const VdbView *view, const VdbPostings *postings,
                                       VdbAddressVisitor visit, void *state);

#endif
