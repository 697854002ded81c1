/*
 * Stands in for Valgrind's header in PostgreSQL's build. The server's requests then tell
 * AddressSanitizer, if it is linked in, which palloc chunks and shared buffers may be touched.
 */
#pragma once

#include <stddef.h>

void __asan_poison_memory_region(const volatile void *, size_t) __attribute__((weak));
void __asan_unpoison_memory_region(const volatile void *, size_t) __attribute__((weak));

#define IF_LINKED(function, address, size) (function ? function(address, size) : (void) 0)

#define VALGRIND_MAKE_MEM_NOACCESS(p, size) IF_LINKED(__asan_poison_memory_region, p, size)
#define VALGRIND_MAKE_MEM_DEFINED(p, size) IF_LINKED(__asan_unpoison_memory_region, p, size)
#define VALGRIND_MAKE_MEM_UNDEFINED(p, size) VALGRIND_MAKE_MEM_DEFINED(p, size)
#define VALGRIND_MEMPOOL_ALLOC(context, p, size) VALGRIND_MAKE_MEM_DEFINED(p, size)

/* With assertions on, the allocators mark what they free or resize through the requests above. */
#define VALGRIND_CHECK_MEM_IS_DEFINED(...) ((void) 0)
#define VALGRIND_CREATE_MEMPOOL(...) ((void) 0)
#define VALGRIND_DESTROY_MEMPOOL(...) ((void) 0)
#define VALGRIND_MEMPOOL_CHANGE(...) ((void) 0)
#define VALGRIND_MEMPOOL_FREE(...) ((void) 0)
