/*
 * notice.h
 *    Telling the workers that an index may have work for them.
 *
 * The work itself is derived from the manifest, so a lost notice only delays it.
 */
#ifndef VDB_NOTICE_H
#define VDB_NOTICE_H

#include "utils/rel.h"

#include "index/inbox.h"

/*
 * For _PG_init. Also resumes the work that was pending in the database at the server's start, now
 * or, on a standby, at the first commit after its promotion.
 */
extern void vdb_notice_install(void);

/* Whether the settings let this session leave work to background workers. */
extern bool vdb_workers_are_enabled(void);

/* Returns whether a worker will look at the index soon. If not, the caller should do the work. */
extern bool vdb_notice_now(Relation index, VdbMessageKind kind);

/* Posts a message when the transaction ends. `position` is that of an insert, or 0. */
extern void vdb_notice_later(Relation index, VdbMessageKind kind, uint64 position);

/* Makes the database's VDB_EXPIRY_TIMER due when the transaction ends. */
extern void vdb_schedule_expiry(void);

#endif
