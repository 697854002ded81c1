/*
 * move.c
 *    Copying rows, and keeping the copies' dead flags up to date.
 *
 * Copies are matched with their originals by position. Row ids would not do: a dead row and a live
 * one can have the same.
 */
#include "postgres.h"

#include "index/move.h"
#include "storage/extent.h"

void
vdb_move_begin(VdbMove *move, Relation index, uint64 run, VdbPageKind kind)
{
    *move = (VdbMove){0};
    vdb_writer_begin(&move->writer, index, run, kind);
    initStringInfo(&move->copied);
}

int
vdb_move_extent(VdbMove *move, const VdbView *view, VdbExtent extent, VdbBatch *batch)
{
    int moved = 0;

    vdb_batch_read(batch, view, extent, NULL);
    vdb_directory_add(&move->from, extent);
    for (int i = 0; i < batch->count; i++, move->seen++)
    {
        if (move->seen % 8 == 0)
            appendStringInfoChar(&move->copied, 0);
        if (vdb_batch_row(batch, i)->flags & VDB_ROW_DEAD)
            continue;

        VdbAddress copy =
            vdb_writer_put(&move->writer, vdb_batch_row(batch, i), vdb_batch_row_size(batch, i));
        uint32 target = vdb_extent_of(vdb_address_block(copy));

        if (move->to.count == 0 || move->to.extents[move->to.count - 1].number != target)
            vdb_directory_add(&move->to, (VdbExtent){target, extent.kind});
        ((uint8 *) move->copied.data)[move->seen / 8] |= 1 << move->seen % 8;
        moved++;
    }
    return moved;
}

void
vdb_move_finish(VdbMove *move)
{
    vdb_writer_finish(&move->writer);
}

void
vdb_move_carry_over(const VdbMove *move, const VdbView *view)
{
    VdbBatch *originals = vdb_batch_create(), *copies = vdb_batch_create();
    uint64 seen = 0;
    uint32 next_extent = 0;
    int copy = 0;

    for (uint32 i = 0; i < move->from.count; i++)
    {
        vdb_batch_read_ids(originals, view, move->from.extents[i]);
        for (int j = 0; j < originals->count; j++, seen++)
        {
            if (!(((const uint8 *) move->copied.data)[seen / 8] >> seen % 8 & 1))
                continue;
            if (copy == copies->count)
            {
                vdb_batch_read_ids(copies, view, move->to.extents[next_extent++]);
                copy = 0;
            }
            if (vdb_batch_row(originals, j)->flags != vdb_batch_row(copies, copy)->flags)
                vdb_rows_mark_dead(&view->reader, move->writer.kind, &copies->addresses[copy], 1);
            copy++;
        }
    }
    vdb_batch_free(originals);
    vdb_batch_free(copies);
}
