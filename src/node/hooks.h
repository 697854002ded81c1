/*
 * hooks.h
 *    Planner and executor hooks for statements that use moved segments.
 */
#ifndef VDB_NODE_HOOKS_H
#define VDB_NODE_HOOKS_H

/* Also defines their settings, so call it before the prefix "vdb" is reserved. */
extern void vdb_node_install_hooks(void);

#endif
