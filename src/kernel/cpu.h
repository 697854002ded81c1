/*
 * cpu.h
 *    The instruction sets that kernels are written for.
 *
 * Each family of kernels has a table of variants, fastest first, and a select function that takes
 * these bits. The server passes what the CPU has; tests pass less, to reach the slower variants.
 */
#ifndef VDB_CPU_H
#define VDB_CPU_H

#include <stddef.h>
#include <stdint.h>

#define VDB_CPU_AVX2 0x1U        /* with FMA and F16C */
#define VDB_CPU_AVX512 0x2U      /* F, BW, DQ and VL */
#define VDB_CPU_AVX512_VNNI 0x4U /* with VBMI and VPOPCNTDQ: Ice Lake, Zen 4 and later */
#define VDB_CPU_NEON 0x8U        /* every arm64 */

#define VDB_TARGET_AVX2 __attribute__((target("avx2,fma,f16c")))
#define VDB_TARGET_AVX512                                                                          \
    __attribute__((target("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl")))
#define VDB_TARGET_AVX512_VNNI                                                                     \
    __attribute__((target("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,"           \
                          "avx512vbmi,avx512vpopcntdq")))

extern uint32_t vdb_cpu_features(void);

/* Of structs of this size that begin with the features they need, the first that can run. */
static inline const void *
vdb_cpu_choose(const void *variants, size_t size, uint32_t features)
{
    /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): the last needs none */
    while ((*(const uint32_t *) variants & ~features) != 0)
        variants = (const char *) variants + size;
    return variants;
}

#endif
