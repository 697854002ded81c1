/*
 * log.c
 *    Appending to the log.
 *
 * One WAL record adds a row, its code and its count in the manifest. The metapage's lock orders the
 * writers, and a reader sees the codes that its copy of the manifest counts. Everything slow, such
 * as preparing an extent, happens under VDB_LOCK_LOG instead. A crash in between leaves an extent
 * that the log owns but does not use, which is swept once the log has been merged.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "storage/change.h"
#include "storage/extent.h"
#include "storage/locks.h"
#include "storage/log.h"

/* Every search scans all of the log's codes. It is full at the first end of an extent past this. */
#define LOG_ROWS 4096

static VdbAddress *
tail_of(VdbManifest *manifest, VdbPageKind kind)
{
    if (kind == VDB_PAGE_CODES)
        return &manifest->tails.codes;
    return kind == VDB_PAGE_ROWS ? &manifest->tails.rows : &manifest->tails.bare;
}

/* Returns VDB_NO_ADDRESS if the log needs another extent for the item. */
static VdbAddress
place_of(VdbManifest *manifest, VdbPageKind kind, size_t size)
{
    VdbAddress tail = *tail_of(manifest, kind);

    return tail == VDB_NO_ADDRESS ? tail : vdb_item_place(kind, tail, size);
}

static void
attach_extent(Relation index, VdbPageKind kind, BlockNumber first)
{
    Buffer meta, last = InvalidBuffer;
    VdbManifest *manifest = vdb_manifest_lock(index, BUFFER_LOCK_EXCLUSIVE, &meta);
    VdbAddress start = vdb_address(first, vdb_item_align(kind, VDB_PAGE_START));
    VdbChange change;

    vdb_change_begin(&change, index);
    VDB_CHANGE_SET(&change, meta, *tail_of(manifest, kind), start);
    if (kind != VDB_PAGE_CODES)
    {
        vdb_change_put(&change, meta, &manifest->log_extents[manifest->log.extents],
                       &(VdbExtent){vdb_extent_of(first), kind}, sizeof(VdbExtent));
        VDB_CHANGE_SET(&change, meta, manifest->log.extents, manifest->log.extents + 1);
    }
    else
    {
        if (manifest->log.root == VDB_NO_ADDRESS)
            VDB_CHANGE_SET(&change, meta, manifest->log.root, start);
        else
        {
            last = vdb_page_lock(index, manifest->last_code_block, kind, BUFFER_LOCK_EXCLUSIVE);
            VDB_CHANGE_SET(&change, last, vdb_page_opaque(BufferGetPage(last))->next, first);
        }
        VDB_CHANGE_SET(&change, meta, manifest->log.code_extents, manifest->log.code_extents + 1);
        VDB_CHANGE_SET(&change, meta, manifest->last_code_block, first + VDB_EXTENT_PAGES - 1);
    }
    vdb_change_finish(&change);
    if (last != InvalidBuffer)
        UnlockReleaseBuffer(last);
    UnlockReleaseBuffer(meta);
}

/* Sees that the log has room for an item of this kind. Returns false if it is full. */
static bool
grow(Relation index, VdbPageKind kind, size_t size)
{
    VdbView view;
    const VdbRun *log = &view.manifest.log;

    vdb_lock(index, VDB_LOCK_LOG, ExclusiveLock);
    vdb_view_read(&view, index);

    bool needed = place_of(&view.manifest, kind, size) == VDB_NO_ADDRESS;
    bool full = needed && kind != VDB_PAGE_CODES &&
                (log->rows >= LOG_ROWS || log->extents == VDB_LOG_EXTENTS);

    if (needed && !full)
        attach_extent(index, kind, vdb_write_empty_extent(index, log->id, kind));
    vdb_unlock(index, VDB_LOCK_LOG, ExclusiveLock);
    return !full;
}

static Buffer
put_piece(VdbChange *change, VdbPageKind kind, VdbAddress address, const void *data, size_t size)
{
    Buffer buffer =
        vdb_page_lock(change->index, vdb_address_block(address), kind, BUFFER_LOCK_EXCLUSIVE);
    char *page = BufferGetPage(buffer);

    vdb_change_put(change, buffer, page + vdb_address_offset(address), data, size);
    VDB_CHANGE_SET(change, buffer, ((PageHeader) page)->pd_lower,
                   vdb_address_offset(address) + size);
    return buffer;
}

/*
 * Adds a row's first page to the change. Any further pages are logged beforehand, by themselves:
 * they mean nothing without the first, and are marked so that nobody takes them for rows.
 */
static Buffer
put_row(VdbChange *change, VdbPageKind kind, VdbAddress address, const VdbRow *row, size_t size)
{
    size_t first = Min(size, (size_t) (VDB_PAGE_END - vdb_address_offset(address)));
    BlockNumber block = vdb_address_block(address);
    Buffer buffer;

    for (size_t done = first, piece; done < size; done += piece)
    {
        piece = Min(size - done, (size_t) vdb_item_room(kind));
        buffer = put_piece(change, kind, vdb_address(++block, VDB_PAGE_START),
                           (const char *) row + done, piece);
        VDB_CHANGE_SET(change, buffer, vdb_page_opaque(BufferGetPage(buffer))->continued, true);
        vdb_change_finish(change);
        UnlockReleaseBuffer(buffer);
        vdb_change_begin(change, change->index);
    }
    buffer = put_piece(change, kind, address, row, first);
    if (vdb_address_offset(address) == VDB_PAGE_START)
        VDB_CHANGE_SET(change, buffer, vdb_page_opaque(BufferGetPage(buffer))->continued, false);
    return buffer;
}

static Buffer
put_code(VdbChange *change, VdbAddress address, int lane, const VdbCode *code, int dim)
{
    if (lane == 0)
    {
        PGAlignedBlock fresh;

        vdb_code_block_clear((VdbCodeBlock *) fresh.data, dim);
        vdb_code_block_set((VdbCodeBlock *) fresh.data, 0, code, dim);
        return put_piece(change, VDB_PAGE_CODES, address, fresh.data, vdb_code_block_size(dim));
    }

    Buffer buffer = vdb_page_lock(change->index, vdb_address_block(address), VDB_PAGE_CODES,
                                  BUFFER_LOCK_EXCLUSIVE);
    VdbCodeBlock *block = (VdbCodeBlock *) (BufferGetPage(buffer) + vdb_address_offset(address));

    VDB_CHANGE_SET(change, buffer, block->add[lane], code->add);
    VDB_CHANGE_SET(change, buffer, block->scale[lane], code->scale);
    VDB_CHANGE_SET(change, buffer, block->error[lane], code->error);
    VDB_CHANGE_SET(change, buffer, block->targets.offset[lane], code->offset);
    VDB_CHANGE_SET(change, buffer, block->targets.block[lane], code->block);
    for (int w = 0; w < vdb_code_words(dim); w++)
        VDB_CHANGE_SET(change, buffer, block->signs[w][lane], code->signs[w]);
    return buffer;
}

static void
append_locked(Relation index, Buffer meta, VdbManifest *manifest, const VdbRow *row, size_t size,
              VdbCode *code, int dim)
{
    VdbPageKind kind = code ? VDB_PAGE_ROWS : VDB_PAGE_BARE;
    VdbAddress address = place_of(manifest, kind, size);
    TimestampTz now = GetCurrentTimestamp();
    Buffer codes = InvalidBuffer;
    VdbChange change;

    vdb_change_begin(&change, index);

    Buffer rows = put_row(&change, kind, address, row, size);

    VDB_CHANGE_SET(&change, meta, *tail_of(manifest, kind), vdb_item_end(kind, address, size));
    VDB_CHANGE_SET(&change, meta, manifest->log.rows, manifest->log.rows + 1);
    if (manifest->log.rows == 0)
        VDB_CHANGE_SET(&change, meta, manifest->log.created, now);
    if (now / 1000 != manifest->last_insert / 1000)
        VDB_CHANGE_SET(&change, meta, manifest->last_insert, now);
    if (code)
    {
        int lane = (int) (manifest->log.coded % VDB_LANES);
        size_t block_size = vdb_code_block_size(dim);

        code->block = vdb_address_block(address);
        code->offset = vdb_address_offset(address);
        codes = put_code(&change, manifest->tails.codes, lane, code, dim);
        VDB_CHANGE_SET(&change, meta, manifest->log.coded, manifest->log.coded + 1);
        if (lane == VDB_LANES - 1)
            VDB_CHANGE_SET(
                &change, meta, manifest->tails.codes,
                vdb_item_place(VDB_PAGE_CODES, manifest->tails.codes + block_size, block_size));
    }
    vdb_change_finish(&change);
    if (codes != InvalidBuffer)
        UnlockReleaseBuffer(codes);
    UnlockReleaseBuffer(rows);
}

bool
vdb_log_append(Relation index, const VdbRow *row, size_t size, VdbCode *code, int dim,
               uint64 *position)
{
    VdbPageKind kind = code ? VDB_PAGE_ROWS : VDB_PAGE_BARE;

    for (;;)
    {
        Buffer meta;
        VdbManifest *manifest = vdb_manifest_lock(index, BUFFER_LOCK_EXCLUSIVE, &meta);
        bool row_fits = place_of(manifest, kind, size) != VDB_NO_ADDRESS;
        bool all_fits = row_fits && (code == NULL || manifest->tails.codes != VDB_NO_ADDRESS);

        if (all_fits)
            append_locked(index, meta, manifest, row, size, code, dim);
        *position = vdb_log_position(manifest);
        UnlockReleaseBuffer(meta);
        if (all_fits)
            return true;
        if (!grow(index, row_fits ? VDB_PAGE_CODES : kind,
                  row_fits ? vdb_code_block_size(dim) : size))
            return false;
    }
}
