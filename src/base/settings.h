/*
 * settings.h
 *    The vdb.* settings. Plans are cached, so read these when a search starts.
 */
#ifndef VDB_SETTINGS_H
#define VDB_SETTINGS_H

extern double vdb_recall;

/* Whether vdb.recall was set for this session or its role, and so overrides an index's option. */
extern bool vdb_recall_is_explicit;

extern int vdb_probes;
extern int vdb_ef_search;
extern int vdb_cache_size; /* in megabytes */
extern bool vdb_background;
extern double vdb_required_data_ratio;
extern int vdb_node_timeout; /* in milliseconds */

/* For tests. */
extern bool vdb_wait_points;
extern double vdb_clock_rate;

extern void vdb_settings_define(void);

/* The bytes that each growing structure of a search may take: work_mem, but at least 1 MB. */
extern size_t vdb_search_memory_limit(void);

#endif
