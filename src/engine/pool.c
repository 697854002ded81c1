/*
 * pool.c
 *    Scanning codes into a pool, and taking the best.
 */
#include "postgres.h"

#include <float.h>
#include <math.h>

#include "base/resize.h"
#include "engine/pool.h"

/* A take passes over the whole pool, so it takes at least one code for this many blocks. */
#define BLOCKS_PER_TAKEN 256

/* The bounds of duplicate vectors all tie. A take leaves the blocks beyond this many to the next.
 */
#define MAX_TIED_BLOCKS 128

#define MEDIAN_SAMPLE_SIZE 1024

void
vdb_table_init(VdbTable *table, int dim)
{
    table->entries =
        vdb_align(palloc((size_t) vdb_code_words(dim) * VDB_TABLE_WORD_BYTES + VDB_CACHE_LINE));
}

float
vdb_table_slack(const VdbTable *table, float gap, float sigmas)
{
    return sigmas * sqrtf(gap + table->noise * table->noise);
}

#define ST_SORT sort_bounds
#define ST_ELEMENT_TYPE float
#define ST_COMPARE(a, b) ((*(a) > *(b)) - (*(a) < *(b)))
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

/* Lanes that were taken count as infinite. */
static float
estimate_median_bound(const VdbPool *pool)
{
    float sample[MEDIAN_SAMPLE_SIZE];

    for (int i = 0; i < MEDIAN_SAMPLE_SIZE; i++)
        sample[i] =
            fminf(pool->blocks[(int64) i * pool->count / MEDIAN_SAMPLE_SIZE].bound[i % VDB_LANES],
                  INFINITY);
    sort_bounds(sample, MEDIAN_SAMPLE_SIZE);
    return sample[MEDIAN_SAMPLE_SIZE / 2];
}

/* Discards about half of the lanes, and packs the others into the first blocks, in order. */
static pg_noinline void
discard_worst_codes(VdbPool *pool)
{
    float cut = estimate_median_bound(pool);
    int old_count = pool->count, lane_count = VDB_LANES;

    pool->count = 0;
    for (int i = 0; i < old_count; i++)
    {
        VdbBounds source = pool->blocks[i];
        uint64 owner = pool->owners[i];

        for (int lane = 0; lane < VDB_LANES; lane++)
        {
            if (!(source.bound[lane] < cut))
                continue;
            if (lane_count == VDB_LANES || pool->owners[pool->count - 1] != owner)
            {
                if (pool->count > 0)
                    vdb_pool_trim(pool, lane_count);
                pool->owners[pool->count++] = owner;
                lane_count = 0;
            }

            VdbBounds *block = &pool->blocks[pool->count - 1];

            block->bound[lane_count] = source.bound[lane];
            block->targets.block[lane_count] = source.targets.block[lane];
            block->targets.offset[lane_count++] = source.targets.offset[lane];
        }
    }
    if (pool->count > 0)
        vdb_pool_trim(pool, lane_count);
    if (cut < (pool->is_lossy ? pool->least_discarded : INFINITY))
    {
        pool->is_lossy = true;
        pool->least_discarded = cut;
    }

    /* Blocks of different owners cannot be packed together. */
    pool->max_count = Max(pool->max_count, pool->count + pool->count / 2);
}

static pg_noinline void
make_room(VdbPool *pool, int count)
{
    if (pool->max_count > 0 && pool->capacity >= pool->max_count)
        discard_worst_codes(pool);
    if (pool->count + count <= pool->capacity && pool->capacity >= pool->max_count)
        return;
    pool->capacity =
        pool->max_count > 0 ? Min(4 * pool->capacity, pool->max_count) : 4 * pool->capacity;
    pool->capacity = Max(pool->capacity, pool->count + Max(count, 48));
    pool->blocks = vdb_resize(pool->blocks, pool->capacity, sizeof(VdbBounds));
    pool->least = vdb_resize(pool->least, pool->capacity, sizeof(float));
    pool->owners = vdb_resize(pool->owners, pool->capacity, sizeof(uint64));
}

/* Returns the first of the new blocks. */
static inline int
add_blocks(VdbPool *pool, int count)
{
    if (unlikely(pool->count + count > pool->capacity))
        make_room(pool, count);
    for (int i = 0; i < count; i++)
        pool->owners[pool->count++] = pool->owner;
    return pool->count - count;
}

void
vdb_pool_add(VdbPool *pool, const VdbTable *table, const VdbCodeBlock *blocks, int count, float gap,
             float slack)
{
    int first = add_blocks(pool, count);

    vdb_quant->scan(table, blocks, count, gap, slack, pool->blocks + first, pool->least + first);
}

void
vdb_pool_add_targets(VdbPool *pool, const VdbAddress *targets, int count, float bound)
{
    for (int done = 0; done < count; done += VDB_LANES)
    {
        int added = add_blocks(pool, 1), lanes = Min(count - done, VDB_LANES);
        VdbBounds *block = &pool->blocks[added];

        for (int lane = 0; lane < lanes; lane++)
        {
            block->bound[lane] = bound;
            block->targets.block[lane] = vdb_address_block(targets[done + lane]);
            block->targets.offset[lane] = vdb_address_offset(targets[done + lane]);
        }
        vdb_pool_trim(pool, lanes);
    }
}

void
vdb_pool_trim(VdbPool *pool, int lanes)
{
    VdbBounds *last = &pool->blocks[pool->count - 1];

    for (int lane = lanes; lane < VDB_LANES; lane++)
        last->bound[lane] = INFINITY;
    vdb_quant->take(last, -INFINITY, &pool->least[pool->count - 1]);
}

/* Lists up to `max_count` blocks that have a bound at or below the cut, and copies their bounds
 * together. */
static int
choose_blocks(VdbPool *pool, float cut, int max_count)
{
    int count = vdb_quant->count_at_most(pool->least, pool->count, cut), found = 0;

    count = Min(count, max_count);
    if (count >= pool->chosen_capacity)
    {
        size_t lanes = (size_t) (pool->chosen_capacity = 2 * count + 32) * VDB_LANES;

        pool->chosen = vdb_resize(pool->chosen, pool->chosen_capacity, sizeof(int));
        pool->chosen_bounds = vdb_resize(pool->chosen_bounds, lanes, sizeof(float));
        pool->taken = vdb_resize(pool->taken, lanes, sizeof(VdbAddress));
        pool->taken_owners = vdb_resize(pool->taken_owners, lanes, sizeof(uint64));
    }
    for (int i = 0; found < count; i++)
    {
        pool->chosen[found] = i;
        found += pool->least[i] <= cut;
    }
    for (int i = 0; i < count; i++)
        memcpy(pool->chosen_bounds + (size_t) i * VDB_LANES, pool->blocks[pool->chosen[i]].bound,
               sizeof(pool->blocks->bound));
    return count;
}

int
vdb_pool_take(VdbPool *pool, int want, double limit)
{
    int taken = 0;

    want = Max(want, pool->count / BLOCKS_PER_TAKEN);

    float cut = vdb_quant->cut(pool->least, pool->count, want, (float) Min(limit, FLT_MAX));
    int blocks = choose_blocks(pool, cut, 2 * want + MAX_TIED_BLOCKS);

    if (blocks == 0 && cut == FLT_MAX)
        pool->count = 0;
    cut = vdb_quant->cut(pool->chosen_bounds, blocks * VDB_LANES, want, cut);
    for (int i = 0; i < blocks; i++)
    {
        VdbBounds *block = &pool->blocks[pool->chosen[i]];

        for (uint32 lanes = vdb_quant->take(block, cut, &pool->least[pool->chosen[i]]); lanes != 0;
             lanes &= lanes - 1)
        {
            int lane = __builtin_ctz(lanes);

            pool->taken_owners[taken] = pool->owners[pool->chosen[i]];
            pool->taken[taken++] =
                vdb_address(block->targets.block[lane], block->targets.offset[lane]);
        }
    }
    return taken;
}
