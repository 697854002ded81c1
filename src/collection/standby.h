/*
 * standby.h
 *    Keeping a worker's ACCESS EXCLUSIVE locks from blocking replay on standbys.
 */
#ifndef VDB_STANDBY_H
#define VDB_STANDBY_H

/*
 * In a worker, raise lock_not_available unless the latest feedback of each standby shows that it
 * has no long transaction. Call this in a subtransaction, commit, and retry about once a second.
 */
extern void vdb_check_standbys(void);

/* For _PG_init: make a standby's feedback cover each transaction that has locked a collection. */
extern void vdb_install_standby_hook(void);

#endif
