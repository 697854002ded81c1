/*
 * compat.c
 *    Stand-ins for later versions' functions.
 */
#include "postgres.h"

#include <fcntl.h>

#include "access/htup_details.h"
#include "access/multixact.h"
#include "commands/vacuum.h"
#include "nodes/tidbitmap.h"
#include "optimizer/cost.h"
#include "optimizer/paths.h"
#include "storage/fd.h"
#include "storage/smgr.h"

#include "base/compat.h"

#if PG_VERSION_NUM >= 180000

Cost
vdb_path_cost(const Path *path)
{
    return path->total_cost + path->disabled_nodes * disable_cost;
}

void
vdb_count_disabled(Path *path, const Path *input)
{
    path->disabled_nodes = input->disabled_nodes;
}

List *
vdb_class_members(EquivalenceClass *class, Relids relids)
{
    EquivalenceMemberIterator iterator;
    EquivalenceMember *member;
    List *members = NIL;

    setup_eclass_member_iterator(&iterator, class, relids);
    while ((member = eclass_member_iterator_next(&iterator)) != NULL)
        members = lappend(members, member);
    return members;
}

void
vdb_visit_bitmap(TIDBitmap *bitmap, VdbBitmapVisitor visit, void *context)
{
    TBMPrivateIterator *iterator = tbm_begin_private_iterate(bitmap);
    TBMIterateResult page;
    OffsetNumber offsets[TBM_MAX_TUPLES_PER_PAGE];

    while (tbm_private_iterate(iterator, &page))
        visit(context, page.blockno, offsets,
              page.lossy ? -1 : tbm_extract_page_tuple(&page, offsets, lengthof(offsets)));
    tbm_end_private_iterate(iterator);
}

void
vdb_set_table_size(Relation table, BlockNumber pages, double rows)
{
    vac_update_relstats(table, pages, rows, 0, 0, table->rd_rel->relhasindex, InvalidTransactionId,
                        InvalidMultiXactId, NULL, NULL, true);
}

#else

Cost
vdb_path_cost(const Path *path)
{
    return path->total_cost;
}

void
vdb_count_disabled(Path *path, const Path *input)
{
}

List *
vdb_class_members(EquivalenceClass *class, Relids relids)
{
    return class->ec_members;
}

void
vdb_visit_bitmap(TIDBitmap *bitmap, VdbBitmapVisitor visit, void *context)
{
    TBMIterator *iterator = tbm_begin_iterate(bitmap);
    const TBMIterateResult *page;

    while ((page = tbm_iterate(iterator)) != NULL)
        visit(context, page->blockno, page->offsets, page->ntuples);
    tbm_end_iterate(iterator);
}

void
vdb_set_table_size(Relation table, BlockNumber pages, double rows)
{
    vac_update_relstats(table, pages, rows, 0, table->rd_rel->relhasindex, InvalidTransactionId,
                        InvalidMultiXactId, NULL, NULL, true);
}

#endif

#if PG_VERSION_NUM >= 160000

void
vdb_zero_extend(Relation relation, BlockNumber first, int count)
{
    smgrzeroextend(RelationGetSmgr(relation), MAIN_FORKNUM, first, count, false);
}

#else

static char zeros[BLCKSZ] pg_attribute_aligned(MAXIMUM_ALIGNOF);

static void
allocate_in_segment(SMgrRelation file, BlockNumber first, BlockNumber count)
{
    char *base = relpath(file->smgr_rnode, MAIN_FORKNUM);
    char *path = first < RELSEG_SIZE ? pstrdup(base) : psprintf("%s.%u", base, first / RELSEG_SIZE);
    int descriptor = OpenTransientFile(path, O_RDWR | PG_BINARY), status = errno;

    if (descriptor >= 0)
    {
        do
            status = posix_fallocate(descriptor, (off_t) (first % RELSEG_SIZE) * BLCKSZ,
                                     (off_t) count * BLCKSZ);
        while (status == EINTR);
        CloseTransientFile(descriptor);
    }

    /* Where the file system cannot reserve space, the writes that follow take it. */
    if (status == EOPNOTSUPP || status == EINVAL)
        smgrextend(file, MAIN_FORKNUM, first + count - 1, zeros, false);
    else if ((errno = status) != 0)
        ereport(ERROR, errcode_for_file_access(), errmsg("could not extend file \"%s\": %m", path),
                errhint("Check free disk space."));
    pfree(base);
    pfree(path);
}

void
vdb_zero_extend(Relation relation, BlockNumber first, int count)
{

    for (BlockNumber end = first + count; first < end;)
    {
        BlockNumber blocks = Min(end - first, RELSEG_SIZE - first % RELSEG_SIZE);

        /* This creates the segment if need be, and has it synced. */
        smgrextend(RelationGetSmgr(relation), MAIN_FORKNUM, first, zeros, false);
        allocate_in_segment(RelationGetSmgr(relation), first, blocks);
        first += blocks;
    }
}

#endif
