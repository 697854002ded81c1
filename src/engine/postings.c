/*
 * postings.c
 *    Sorting a run's rows by id and by key, and looking them up.
 */
#include "postgres.h"

#include "access/htup_details.h"

#include "base/interrupt.h"
#include "engine/packer.h"
#include "engine/postings.h"
#include "engine/row.h"
#include "engine/sorter.h"

/* In a value of the tree of ids, the bits above the address count the stretch's further rows. */
#define ONE_MORE (UINT64CONST(1) << 48)

#define ROWS_PER_VISIT 16384

/* Returns how many stretches the batch's live rows make. */
static int
sort_stretches(const VdbBatch *batch, size_t row_size, VdbSorter *sorter)
{
    int stretches = 0;

    for (int first = 0, more; first < batch->count; first += more + 1)
    {
        uint64 id = vdb_row_id(vdb_batch_row(batch, first));

        more = 0;
        if (vdb_batch_row(batch, first)->flags & VDB_ROW_DEAD)
            continue;
        for (int next = first + 1; next < batch->count; next++, more++)
            if ((vdb_batch_row(batch, next)->flags & VDB_ROW_DEAD) ||
                vdb_row_id(vdb_batch_row(batch, next)) != id + more + 1 ||
                batch->addresses[next] != batch->addresses[next - 1] + row_size)
                break;
        vdb_sorter_put(sorter, id, &(uint64){batch->addresses[first] + more * ONE_MORE});
        stretches++;
    }
    return stretches;
}

static VdbAddress
write_ids(const VdbView *view, const VdbDirectory *rows, size_t memory, VdbWriter *writer)
{
    VdbSorter *sorter = vdb_sorter_begin(sizeof(uint64), memory, NULL);
    VdbKeyTreeWriter tree = {.writer = writer};
    VdbBatch *batch = vdb_batch_create();
    uint64 count = 0, key;

    for (uint32 i = 0; i < rows->count; i++)
    {
        vdb_batch_read_ids(batch, view, rows->extents[i]);
        count += sort_stretches(batch, vdb_fixed_size(view), sorter);
    }
    vdb_sorter_sort(sorter);
    for (uint64 value; count > 0; count--)
    {
        vdb_check_interrupts();
        memcpy(&value, vdb_sorter_get(sorter, &key), sizeof(value));
        vdb_keytree_add(&tree, key, value);
    }
    vdb_sorter_end(sorter);
    return vdb_keytree_finish(&tree);
}

/* Returns how many there were. */
static uint64
sort_codes(const VdbView *view, const VdbDirectory *rows, int column, const float *origin,
           VdbSorter *sorter)
{
    VdbBatch *batch = vdb_batch_create();
    VdbCode *code = palloc(vdb_code_size(view->dim));
    float *point = vdb_point_alloc(view->dim);
    uint64 count = 0;

    for (uint32 i = 0; i < rows->count; i++)
    {
        vdb_batch_read(batch, view, rows->extents[i], NULL);
        for (int j = 0; j < batch->count; j++)
        {
            const VdbRow *row = vdb_batch_row(batch, j);

            if (row->flags & VDB_ROW_DEAD)
                continue;
            vdb_row_point(row, view, point);
            vdb_row_code(row, view, point, origin, origin, code);
            code->block = vdb_address_block(batch->addresses[j]);
            code->offset = vdb_address_offset(batch->addresses[j]);
            vdb_sorter_put(sorter, vdb_row_keys(row, view)[column], code);
            count++;
        }
    }
    vdb_batch_free(batch);
    return count;
}

static VdbAddress
write_column(const VdbView *view, const VdbDirectory *rows, int column, const float *origin,
             size_t memory, VdbWriter *writer)
{
    VdbSorter *sorter = vdb_sorter_begin(vdb_code_size(view->dim), memory, NULL);
    VdbPacker packer = {.writer = writer, .dim = view->dim};
    VdbKeyTreeWriter tree = {.writer = writer};
    uint64 count = sort_codes(view, rows, column, origin, sorter), keys[VDB_LANES];

    vdb_sorter_sort(sorter);
    for (uint64 done = 0; done < count; done += VDB_LANES)
    {
        for (uint64 lane = 0; lane < Min(count - done, VDB_LANES); lane++)
            vdb_pack(&packer, vdb_sorter_get(sorter, &keys[lane]));
        vdb_keytree_add(&tree, keys[0], vdb_pack_end(&packer));
    }
    vdb_sorter_end(sorter);
    return vdb_keytree_finish(&tree);
}

VdbAddress
vdb_postings_write(const VdbView *view, const VdbDirectory *rows, const float *origin,
                   size_t memory, VdbWriter *writer)
{
    VdbPostingsRoot root = {.ids = write_ids(view, rows, memory, writer)};
    VdbList *list = palloc0(vdb_list_size(view->dim));
    float *rounded = palloc(view->dim * sizeof(float));

    vdb_list_set_centroid(list, origin, view->dim);
    vdb_list_centroid(list, rounded, view->dim);
    for (int column = 0; column < (int) view->manifest.columns; column++)
        root.columns[column] = write_column(view, rows, column, rounded, memory, writer);

    VdbAddress address = vdb_writer_put(writer, &root, sizeof(root));

    vdb_writer_put(writer, list, vdb_list_size(view->dim));
    return address;
}

VdbPostingsRoot
vdb_postings_read(const VdbView *view, const VdbRun *run, float *origin)
{
    VdbCursor cursor;

    vdb_cursor_begin(&cursor, &view->reader, VDB_PAGE_CODES);
    vdb_cursor_seek(&cursor, run->postings);

    VdbPostingsRoot root = *(const VdbPostingsRoot *) vdb_cursor_read(&cursor, sizeof(root));

    if (origin != NULL)
        vdb_list_centroid(vdb_cursor_read(&cursor, vdb_list_size(view->dim)), origin, view->dim);
    vdb_cursor_end(&cursor);
    return root;
}

typedef struct Lookup
{
    const VdbRange *range; /* the first that is not wholly behind us */
    const VdbRange *end;
    size_t row_size;
    VdbAddresses rows;
} Lookup;

static void
add_stretches(void *state, const uint64 *ids, const VdbAddress *values, int count)
{
    Lookup *lookup = state;

    for (int i = 0; i < count; i++)
    {
        uint64 last = ids[i] + values[i] / ONE_MORE;

        while (lookup->range < lookup->end && lookup->range->high < ids[i])
            lookup->range++;
        for (const VdbRange *range = lookup->range; range < lookup->end && range->low <= last;
             range++)
            for (uint64 id = Max(range->low, ids[i]); id <= Min(range->high, last); id++)
                vdb_addresses_add(&lookup->rows,
                                  values[i] % ONE_MORE + (id - ids[i]) * lookup->row_size);
    }
}

VdbAddresses
vdb_postings_rows(const VdbView *view, const VdbPostingsRoot *root, const VdbRanges *ids)
{
    if (ids->count == 0)
        return (VdbAddresses){0};

    Lookup lookup = {ids->each, ids->each + ids->count, .row_size = vdb_fixed_size(view)};

    vdb_keytree_search(&view->reader, root->ids, ids, true, add_stretches, &lookup);
    return lookup.rows;
}

/* The blocks of one leaf follow each other. */
static void
add_blocks(void *state, const uint64 *keys, const VdbAddress *addresses, int count)
{
    VdbPostings *postings = state;

    vdb_heap_push(&postings->lists, (VdbEntry){.value = addresses[0], .count = count * VDB_LANES});
    postings->codes += (uint64) count * VDB_LANES;
}

VdbPostings
vdb_postings_codes(const VdbView *view, const VdbPostingsRoot *root, int column,
                   const VdbRanges *keys)
{
    VdbPostings postings = {0};

    vdb_keytree_search(&view->reader, root->columns[column], keys, true, add_blocks, &postings);
    return postings;
}

VdbAddresses
vdb_postings_targets(const VdbView *view, const VdbPostings *postings)
{
    VdbAddresses rows = {0};
    VdbCursor cursor;

    vdb_cursor_begin(&cursor, &view->reader, VDB_PAGE_CODES);
    for (size_t i = 0; i < postings->lists.count; i++)
    {
        CHECK_FOR_INTERRUPTS();
        vdb_cursor_seek(&cursor, postings->lists.entries[i].value);
        for (uint32 done = 0; done < postings->lists.entries[i].count; done += VDB_LANES)
        {
            const VdbCodeBlock *block = vdb_cursor_read(&cursor, vdb_code_block_size(view->dim));

            /* An empty lane leads to block 0. */
            for (int lane = 0; lane < VDB_LANES && block->targets.block[lane] != 0; lane++)
                vdb_addresses_add(
                    &rows, vdb_address(block->targets.block[lane], block->targets.offset[lane]));
        }
        vdb_cursor_release(&cursor);
    }
    return rows;
}

static void
visit_and_free(VdbAddresses rows, VdbAddressVisitor visit, void *state)
{
    if (rows.each == NULL)
        return;
    visit(state, rows);
    pfree(rows.each);
}

/* Returns the most rows that a range of ids can hold. */
static uint64
bound_row_count(VdbRange ids)
{
    uint64 page_count = (uint64) vdb_address_block(ids.high) - vdb_address_block(ids.low) + 1;

    return Min(ids.high - ids.low + 1, page_count * MaxHeapTuplesPerPage);
}

void
vdb_postings_visit_rows(const VdbView *view, const VdbPostingsRoot *root, const VdbRanges *ids,
                        VdbAddressVisitor visit, void *state)
{
    for (size_t first = 0, end = 0; first < ids->count; first = end)
    {
        for (uint64 row_count = 0; end < ids->count && row_count < ROWS_PER_VISIT; end++)
            row_count += bound_row_count(ids->each[end]);

        VdbRanges slice = {.each = ids->each + first, .count = end - first};

        visit_and_free(vdb_postings_rows(view, root, &slice), visit, state);
    }
}

void
vdb_postings_visit_targets(const VdbView *view, const VdbPostings *postings,
                           VdbAddressVisitor visit, void *state)
{
    for (size_t i = 0; i < postings->lists.count; i++)
    {
        VdbPostings slice = {.lists = {.entries = postings->lists.entries + i, .count = 1}};

        visit_and_free(vdb_postings_targets(view, &slice), visit, state);
    }
}
