/*
 * definition.h
 *    Validating the definition of every new vdb index.
 */
#ifndef VDB_DEFINITION_H
#define VDB_DEFINITION_H

/* Installs the object access hook that rejects an index that could not be built or rebuilt. */
extern void vdb_definition_install_hook(void);

#endif
