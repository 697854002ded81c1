/*
 * manifest.h
 *    The metapage: which runs an index has, where its log ends, and what is being built.
 *
 * Every row of the index is in exactly one run, or in the log, which is the run that still grows.
 */
#ifndef VDB_MANIFEST_H
#define VDB_MANIFEST_H

#include "access/transam.h"
#include "datatype/timestamp.h"

#include "kernel/distance.h"
#include "storage/page.h"
#include "type/type.h"

#define VDB_FORMAT_VERSION 1
#define VDB_MAX_RUNS 48
#define VDB_MAX_COLUMNS 8
#define VDB_MAX_TASKS 12
#define VDB_LOG_EXTENTS 128

/* An extent of rows, as a run's directory lists it. */
typedef struct VdbExtent
{
    uint32 number;
    uint32 kind; /* VDB_PAGE_ROWS or VDB_PAGE_BARE */
} VdbExtent;

typedef struct VdbRun
{
    uint64 id;
    uint64 rows;          /* including bare and dead ones */
    uint64 dead;          /* as VACUUM last counted them */
    uint64 coded;         /* rows that the codes lead to */
    VdbAddress directory; /* the log has none */
    VdbAddress root; /* of the lists, shards or terms; in a flat run, the first block of codes */
    VdbAddress postings; /* a flat run has none */
    uint32 extents;      /* entries in the directory */
    uint32 lists;        /* inverted ones, vdb's or FAISS's */
    uint32 shards;       /* FAISS indexes */
    float radius;        /* squared, of a ball about its origin that holds all its points */
    double norm;         /* a typical row's length, in a run that is not flat */
    uint64 task;         /* the unfinished task that is to replace it, or 0 */
    TimestampTz created; /* of the log, when its first row came */
    uint32 code_extents;
    uint16 format;
    uint16 faiss; /* the version that trained it, as 11100 for 1.11.0; or 0 */
} VdbRun;

typedef enum VdbTaskState
{
    VDB_TASK_INIT,
    VDB_TASK_IN_PROGRESS, /* or abandoned, if nobody holds the lock on its id */
    VDB_TASK_RETRY,
    VDB_TASK_FAILED,
    VDB_TASK_DONE,
} VdbTaskState;

typedef enum VdbTaskKind
{
    VDB_TASK_INDEX,   /* index flat runs */
    VDB_TASK_MERGE,   /* join runs of like size */
    VDB_TASK_PURGE,   /* rewrite a run that has many dead rows */
    VDB_TASK_COMPACT, /* join all runs, leaving no dead row */
    VDB_TASK_JOIN,    /* make room in the manifest, without training */
} VdbTaskKind;

typedef enum VdbTaskPhase
{
    VDB_TASK_PREPARE,
    VDB_TASK_BUILD,
    VDB_TASK_SAVE,
} VdbTaskPhase;

/* The replacement of some runs by one. Its inputs are the runs that name it. */
typedef struct VdbTask
{
    uint64 id; /* 0 in an unused slot */
    uint64 rows;
    uint64 bytes;        /* that it wrote, once it is done */
    TimestampTz updated; /* when its state last changed */
    uint8 state;
    uint8 kind;
    uint8 phase;
    uint8 attempts;
    uint32 inputs;
    char error[112];
} VdbTask;

typedef enum VdbFlushReason
{
    VDB_FLUSH_SIZE,
    VDB_FLUSH_IDLE,
    VDB_FLUSH_AGE,
    VDB_FLUSH_MANUAL,
    VDB_FLUSH_REASONS
} VdbFlushReason;

/* Since the index was built. Its rows number built + checkpoint + the log's - discarded. */
typedef struct VdbTotals
{
    TimestampTz since;
    uint64 built;     /* rows that CREATE INDEX found */
    uint64 deleted;   /* rows that VACUUM marked dead */
    uint64 discarded; /* dead rows that merges left out */
    uint64 flushed_bytes;
    uint64 flushes[VDB_FLUSH_REASONS];
    uint64 messages;
    uint64 discarded_messages;
} VdbTotals;

/* The ends of the log's rows and bare rows, and its open block of codes; or VDB_NO_ADDRESS. */
typedef struct VdbLogTails
{
    VdbAddress rows;
    VdbAddress bare;
    VdbAddress codes;
} VdbLogTails;

typedef struct VdbManifest
{
    uint32 version;
    uint32 dim;
    uint16 type;
    uint16 metric;
    uint32 columns; /* for filters */

    /* Rises whenever a run or task is begun or a run published. Its values are their ids. */
    uint64 epoch;

    uint64 merges;  /* published so far */
    uint64 vacuums; /* passes over the rows finished so far */

    /* The allocator's state: see extent.c. */
    uint32 extents;
    uint32 first_retired;
    FullTransactionId oldest_retired;

    /* Inserts are numbered from 1. Those up to this position are in runs, and the rest in the log.
     */
    uint64 checkpoint;
    TimestampTz last_insert;
    uint64 sealed; /* 1 + the position at which the table was sealed, until it is compacted */
    VdbRun log;
    VdbLogTails tails;
    BlockNumber last_code_block; /* the end of the log's newest extent of codes */

    uint32 run_count;
    VdbExtent log_extents[VDB_LOG_EXTENTS];
    VdbRun runs[VDB_MAX_RUNS]; /* largest first */

    /* A view does not copy these. */
    VdbTask tasks[VDB_MAX_TASKS];
    VdbTotals totals;
} VdbManifest;

static_assert(sizeof(VdbRun) == 104 && sizeof(VdbTask) == 152 && sizeof(VdbManifest) == 8144,
              "on-disk layout changed");

/* A copy of the manifest, and the means to read what it leads to. */
typedef struct VdbView
{
    VdbReader reader;
    VdbType type;
    VdbMetric metric;
    int dim; /* of a point in code space (engine/row.h), padded */
    VdbManifest manifest;
} VdbView;

extern void vdb_manifest_create(Relation index, ForkNumber fork, VdbType type, int dim,
                                VdbMetric metric, int columns);

/* Locks the metapage. Release *buffer with UnlockReleaseBuffer. */
extern VdbManifest *vdb_manifest_lock(Relation index, int mode, Buffer *buffer);

/* A whole copy. */
extern void vdb_manifest_read(Relation index, VdbManifest *manifest);

/* A copy of the manifest, to change while the metapage is exclusively locked. */
typedef struct VdbEdit
{
    Relation index;
    Buffer buffer;
    VdbManifest manifest;
} VdbEdit;

extern VdbManifest *vdb_edit_begin(VdbEdit *edit, Relation index);

/* Stores whatever has changed, in one WAL record, and unlocks the metapage. */
extern void vdb_edit_end(VdbEdit *edit);

/*
 * The pages stay the view's for as long as the caller has a snapshot that it took before this
 * call, shares VDB_LOCK_SWEEP, or has locked the task that their run names.
 */
extern void vdb_view_read(VdbView *view, Relation index);

/* As vdb_view_read, for a pass over whole runs: pages are read through the ring of ring.h. */
extern void vdb_view_read_bulk(VdbView *view, Relation index);

/* How much of a manifest a view copies, and what to call once that is in view->manifest. */
extern size_t vdb_view_size(const VdbManifest *manifest);
extern void vdb_view_open(VdbView *view, Relation index);

/* Issues an id for a run that the caller will write, and locks it. */
extern uint64 vdb_manifest_begin_run(Relation index);

/* These work on a copy. The first two return NULL for an id that is not there. */
extern VdbRun *vdb_manifest_find(const VdbManifest *manifest, uint64 id);
extern VdbTask *vdb_manifest_task(const VdbManifest *manifest, uint64 id);
extern void vdb_manifest_add(VdbManifest *manifest, const VdbRun *run);

/* The runs and then the log, for 0 <= i <= run_count. */
static inline const VdbRun *
vdb_manifest_part(const VdbManifest *manifest, uint32 i)
{
    return i < manifest->run_count ? &manifest->runs[i] : &manifest->log;
}

static inline bool
vdb_run_is_flat(const VdbRun *run)
{
    return run->postings == VDB_NO_ADDRESS;
}

/* Of the latest insert. */
static inline uint64
vdb_log_position(const VdbManifest *manifest)
{
    return manifest->checkpoint + manifest->log.rows;
}

static inline uint64
vdb_extent_bytes(uint64 extents)
{
    return extents * VDB_EXTENT_PAGES * BLCKSZ;
}

static inline uint64
vdb_run_bytes(const VdbRun *run)
{
    return vdb_extent_bytes((uint64) run->extents + run->code_extents);
}

#endif
