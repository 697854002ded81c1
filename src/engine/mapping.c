/*
 * mapping.c
 *    Mapping a shard's file on first use, and again whenever it has changed.
 *
 * The file's version is compared before and after each search, which detects every change made
 * through the file system. Other corruption is detected when FAISS fails, faults or returns an
 * impossible label or address, and otherwise by a checksum that searches compute in small steps.
 */
#include "postgres.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "base/fault.h"
#include "base/waitpoint.h"
#include "engine/cache.h"
#include "engine/mapping.h"
#include "storage/extent.h"

#define TIDY_SECONDS 10
#define RECORD_USE_SECONDS 2
#define SEARCHES_PER_SCRUB 64

/* A file may be released, evicted or modified again during an attempt. */
#define MAX_ATTEMPTS 4

typedef struct Entry
{
    char path[VDB_CACHE_PATH_SIZE];
    VdbFileVersion version;
    const VdbFaissIndex *index;
    const VdbAddress *addresses; /* by label */
    MemoryContext memory;        /* whose deletion unmaps the file */
    time_t recorded_use;
    uint32 search_count;
    VdbScrubState scrub;
} Entry;

typedef struct Region
{
    MemoryContextCallback callback;
    char *start;
    size_t size;
} Region;

typedef struct AddressLookup
{
    const VdbAddress *addresses; /* by label */
    const VdbShardQuery *query;
    int count;
} AddressLookup;

static HTAB *entries;
static time_t tidied;

static void
unmap(void *argument)
{
    const Region *region = argument;

    munmap(region->start, region->size);
}

static void
forget(Entry *entry)
{
    MemoryContextDelete(entry->memory);
    hash_search(entries, entry->path, HASH_REMOVE, NULL);
}

void
vdb_mappings_tidy(void)
{
    HASH_SEQ_STATUS scan;
    Entry *entry;

    tidied = time(NULL);
    if (entries == NULL)
        return;
    hash_seq_init(&scan, entries);
    while ((entry = hash_seq_search(&scan)) != NULL)
        if (!vdb_cache_file_has_version(entry->path, &entry->version))
            forget(entry);
}

/*
 * Sets entry->index and entry->addresses, or leaves the former NULL if the file is unreadable.
 * FAISS maps the file for itself, and leaves the addresses at its end to us.
 */
static void
map_file(Entry *entry, const VdbShards *shards, int number, bool verified)
{
    const VdbShard *shard = &shards->each[number];
    Region *region = palloc(sizeof(Region));
    int descriptor = OpenTransientFile(entry->path, O_RDONLY | O_NONBLOCK);

    if (descriptor < 0)
        return;

    /* FAISS sizes its buffers by the header, so corruption there must not reach it. */
    if (!vdb_shard_matches_header(shards, number, descriptor))
    {
        CloseTransientFile(descriptor);
        return;
    }
    *region = (Region){{.func = unmap, .arg = region},
                       mmap(NULL, shard->bytes, PROT_READ, MAP_SHARED, descriptor, 0),
                       shard->bytes};
    if (region->start == MAP_FAILED && errno == ENOMEM)
        ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY),
                errmsg("could not map file \"%s\": %m", entry->path));
    CloseTransientFile(descriptor);
    if (region->start == MAP_FAILED)
        return;
    MemoryContextRegisterResetCallback(CurrentMemoryContext, &region->callback);
    entry->addresses = (const VdbAddress *) (region->start + region->size) - shard->rows;
    entry->index = vdb_faiss_map(&shards->root.frame.factory, entry->path, shard->bytes, verified);
}

/* Maps the file of `unmapped`, which has only a path and a version. Returns NULL on failure. */
static Entry *
add_entry(Entry *unmapped, const VdbShards *shards, int number, bool verified)
{
    /* Until the entry is complete, an error deletes its context. */
    unmapped->memory =
        AllocSetContextCreate(CurrentMemoryContext, "vdb mapping", ALLOCSET_SMALL_SIZES);

    MemoryContext outer = MemoryContextSwitchTo(unmapped->memory);

    map_file(unmapped, shards, number, verified);
    MemoryContextSwitchTo(outer);
    if (unmapped->index == NULL)
    {
        MemoryContextDelete(unmapped->memory);
        return NULL;
    }

    Entry *entry = hash_search(entries, unmapped->path, HASH_ENTER, NULL);

    *entry = *unmapped;
    MemoryContextSetParent(entry->memory, TopMemoryContext);
    return entry;
}

static void
look_up_addresses(void *argument)
{
    const AddressLookup *lookup = argument;

    for (int i = 0; i < lookup->count; i++)
        lookup->query->addresses[i] = lookup->addresses[lookup->query->labels[i]];
}

/* Returns the number of results, or -1 if the file has changed or may be corrupted. */
static int
search_entry(Entry *entry, const VdbShards *shards, const VdbShard *shard,
             const VdbShardQuery *query)
{
    VdbAddress end = vdb_address(vdb_extent_block(shards->view->manifest.extents), 0);

    vdb_wait_point(VDB_WAIT_MAPPED);

    int count = vdb_faiss_search(entry->index, query->vector, query->effort, query->label_bitmap,
                                 query->labels, query->distances);

    if (count < 0 || !vdb_catch_memory_fault(look_up_addresses,
                                             &(AddressLookup){entry->addresses, query, count}))
        return -1;
    for (int i = 0; i < count; i++)
        if (query->labels[i] >= shard->rows || query->addresses[i] < vdb_address(1, 0) ||
            query->addresses[i] >= end || vdb_address_offset(query->addresses[i]) >= BLCKSZ)
            return -1;

    /* An empty result is rare unless the codes or the labels are corrupted. */
    if ((++entry->search_count % SEARCHES_PER_SCRUB == 0 || count == 0) &&
        !vdb_cache_file_scrub(entry->path, shard, &entry->scrub))
        return -1;
    return vdb_cache_file_has_version(entry->path, &entry->version) ? count : -1;
}

/* As vdb_mapping_search. If `query` is NULL, only verifies and maps the file, and returns 0. */
static int
use_shard(const VdbShards *shards, int number, const VdbShardQuery *query)
{
    const VdbShard *shard = &shards->each[number];
    HASHCTL table = {.keysize = VDB_CACHE_PATH_SIZE, .entrysize = sizeof(Entry)};
    char path[VDB_CACHE_PATH_SIZE];
    time_t now = time(NULL);

    if (entries == NULL)
        entries = hash_create("vdb mappings", 16, &table, HASH_ELEM | HASH_STRINGS);
    if (now - tidied >= TIDY_SECONDS)
        vdb_mappings_tidy();
    vdb_cache_path(shards, number, path);

    Entry *entry = hash_search(entries, path, HASH_FIND, NULL);

    for (int attempt = 0; attempt < MAX_ATTEMPTS; attempt++)
    {
        bool verify = attempt > 0 || query == NULL;

        if (entry != NULL && (verify || !vdb_cache_file_has_version(path, &entry->version)))
        {
            forget(entry);
            entry = NULL;
        }
        if (entry == NULL)
        {
            Entry unmapped = {0};

            strlcpy(unmapped.path, path, sizeof(unmapped.path));
            if (!vdb_cache_fill(shards, number, path, verify, &unmapped.version))
                return -1;
            if ((entry = add_entry(&unmapped, shards, number, verify)) == NULL)
                continue;
        }
        if (now - entry->recorded_use >= RECORD_USE_SECONDS)
        {
            vdb_cache_file_record_use(path);
            entry->recorded_use = now;
        }

        int count = query != NULL ? search_entry(entry, shards, shard, query) : 0;

        if (count >= 0)
            return count;
    }
    if (entry != NULL)
        forget(entry);
    vdb_cache_warn(shards->view->reader.index, "FAISS could not read its file");
    return -1;
}

int
vdb_mapping_search(const VdbShards *shards, int number, const VdbShardQuery *query)
{
    return use_shard(shards, number, query);
}

bool
vdb_mapping_load(const VdbShards *shards, int number)
{
    return use_shard(shards, number, NULL) == 0;
}
