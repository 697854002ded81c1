/*
 * keytree.c
 *    Writing a tree from the bottom up, and descending it with many ranges at once.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "storage/hint.h"
#include "storage/keytree.h"

/* How many leaves ahead to fetch. */
#define LEAD 4

static void add_at(VdbKeyTreeWriter *tree, uint32 level, uint64 key, VdbAddress address);

static void
write_node(VdbKeyTreeWriter *tree, uint32 level)
{
    VdbKeyNode *node = &tree->nodes[level];

    add_at(tree, level + 1, node->keys[0], vdb_writer_put(tree->writer, node, sizeof(VdbKeyNode)));
    memset(node, 0, sizeof(VdbKeyNode));
}

static void
add_at(VdbKeyTreeWriter *tree, uint32 level, uint64 key, VdbAddress address)
{
    VdbKeyNode *node = &tree->nodes[level];

    node->level = level;
    node->keys[node->count] = key;
    node->addresses[node->count++] = address;
    if (node->count == VDB_KEYTREE_FANOUT)
        write_node(tree, level);
}

void
vdb_keytree_add(VdbKeyTreeWriter *tree, uint64 key, VdbAddress address)
{
    add_at(tree, 0, key, address);
}

VdbAddress
vdb_keytree_finish(VdbKeyTreeWriter *tree)
{
    for (uint32 level = 0; level + 1 < VDB_KEYTREE_LEVELS; level++)
    {
        const VdbKeyNode *node = &tree->nodes[level];
        bool top = true;

        for (uint32 above = level + 1; above < VDB_KEYTREE_LEVELS; above++)
            top &= tree->nodes[above].count == 0;
        if (top && level > 0 && node->count == 1)
            return node->addresses[0];
        if (node->count > 0)
            write_node(tree, level);
    }
    return tree->nodes[VDB_KEYTREE_LEVELS - 1].addresses[0];
}

typedef struct Descent
{
    VdbCursor cursor;
    const VdbRange *range; /* the first that is not wholly behind us */
    const VdbRange *end;
    bool spans;
    VdbKeyVisitor visit;
    void *state;
} Descent;

/* The first entry from `first` on whose key is at least this, or the count. */
static uint32
first_at_least(const VdbKeyNode *node, uint32 first, uint64 key)
{
    uint32 count = node->count - first;

    for (; count > 1; count -= count / 2)
        first += node->keys[first + count / 2 - 1] < key ? count / 2 : 0;
    return first + (count == 1 && node->keys[first] < key);
}

/* `next` is the least key after the node's. */
static void
search_leaf(Descent *descent, const VdbKeyNode *node, uint64 next)
{
    uint32 done = 0;

    for (const VdbRange *range = descent->range; range < descent->end && range->low <= next;
         range++)
    {
        uint32 first = first_at_least(node, done, range->low), end = first;

        if (end < node->count && node->keys[end] <= range->high)
            end = range->high < PG_UINT64_MAX ? first_at_least(node, first, range->high + 1)
                                              : node->count;
        first -= descent->spans && first > done;
        if (end > first)
            descent->visit(descent->state, node->keys + first, node->addresses + first,
                           (int) (end - first));
        done = end;
    }
}

static void
fetch_ahead(const Descent *descent, VdbAddress address)
{
    const char *page = vdb_hint_prefetch(descent->cursor.reader->index, vdb_address_block(address));

    for (size_t line = 0; page != NULL && line < offsetof(VdbKeyNode, addresses); line += 64)
        __builtin_prefetch(page + vdb_address_offset(address) + line);
}

static void
descend(Descent *descent, VdbAddress address, uint32 above, uint64 next)
{
    CHECK_FOR_INTERRUPTS();
    vdb_cursor_seek(&descent->cursor, address);

    const VdbKeyNode *stored = vdb_cursor_read(&descent->cursor, sizeof(VdbKeyNode));

    if (stored->level >= above || stored->count - 1 >= VDB_KEYTREE_FANOUT)
        vdb_damaged(descent->cursor.reader->index, "Block %u has a damaged tree.",
                    descent->cursor.block);
    if (stored->level == 0)
    {
        search_leaf(descent, stored, next);
        vdb_cursor_release(&descent->cursor);
        return;
    }

    VdbKeyNode node = *stored;
    const VdbRange *range = descent->range;
    struct
    {
        uint32 entry;
        const VdbRange *range;
    } children[VDB_KEYTREE_FANOUT];
    int count = 0;

    vdb_cursor_release(&descent->cursor);
    for (uint32 i = 0; i < node.count; i++)
    {
        while (range < descent->end && range->high < node.keys[i])
            range++;
        children[count].entry = i;
        children[count].range = range;
        count +=
            range < descent->end && range->low <= (i + 1 < node.count ? node.keys[i + 1] : next);
    }
    for (int i = -LEAD; i < count; i++)
    {
        if (i + LEAD < count)
            fetch_ahead(descent, node.addresses[children[i + LEAD].entry]);
        if (i < 0)
            continue;

        uint32 entry = children[i].entry;

        descent->range = children[i].range;
        descend(descent, node.addresses[entry], node.level,
                entry + 1 < node.count ? node.keys[entry + 1] : next);
    }
}

void
vdb_keytree_search(const VdbReader *reader, VdbAddress root, const VdbRanges *ranges, bool spans,
                   VdbKeyVisitor visit, void *state)
{
    if (root == VDB_NO_ADDRESS || ranges->count == 0)
        return;

    Descent descent = {.range = ranges->each,
                       .end = ranges->each + ranges->count,
                       .spans = spans,
                       .visit = visit,
                       .state = state};

    vdb_cursor_begin(&descent.cursor, reader, VDB_PAGE_CODES);
    descend(&descent, root, VDB_KEYTREE_LEVELS, PG_UINT64_MAX);
}
