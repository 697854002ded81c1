/*
 * check.h
 *    TAP output and seeded random numbers for the kernel tests, each of which is one program.
 */
#ifndef VDB_CHECK_H
#define VDB_CHECK_H

#include <math.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>

#include "kernel/cpu.h"

#define lengthof(array) ((int) (sizeof(array) / sizeof((array)[0])))

static int checks_run;
static int checks_failed;
static uint64_t random_state = 1;

/* Reports one test, named by the format. */
static inline __attribute__((format(printf, 2, 3))) void
check(bool passed, const char *format, ...)
{
    va_list args;

    checks_failed += !passed;
    printf("%s %d - ", passed ? "ok" : "not ok", ++checks_run);
    va_start(args, format);
    vprintf(format, args);
    va_end(args);
    putchar('\n');
}

/* Prints the plan and returns main's exit status. */
static inline int
check_finish(void)
{
    printf("1..%d\n", checks_run);
    return checks_failed > 0;
}

/* Whether this CPU can run a variant. If not, reports the variant as skipped. */
static inline bool
check_cpu(uint32_t features, const char *variant)
{
    bool supported = (features & ~vdb_cpu_features()) == 0;

    if (!supported)
        check(true, "%s # SKIP not on this CPU", variant);
    return supported;
}

/* SplitMix64. */
static inline uint64_t
random_bits(void)
{
    uint64_t z = random_state += 0x9E3779B97F4A7C15U;

    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9U;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBU;
    return z ^ (z >> 31);
}

static inline int
random_below(int limit)
{
    return (int) (random_bits() % (uint64_t) limit);
}

/* In [0, 1). */
static inline double
random_uniform(void)
{
    return (double) (random_bits() >> 11) * 0x1p-53;
}

static inline double
random_normal(void)
{
    double radius = sqrt(-2 * log(1 - random_uniform()));

    return radius * cos(6.283185307179586 * random_uniform());
}

#endif
