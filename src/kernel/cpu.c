/*
 * cpu.c
 *    Ask the CPU what it can run.
 */
#include "kernel/cpu.h"

uint32_t
vdb_cpu_features(void)
{
    uint32_t features = 0;

#ifdef __x86_64__
    /* Every CPU with AVX2 and FMA has F16C, which not every compiler can ask about. */
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return features;
    features |= VDB_CPU_AVX2;

    if (!__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512dq") ||
        !__builtin_cpu_supports("avx512vl"))
        return features;
    features |= VDB_CPU_AVX512;

    if (__builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512vbmi") &&
        __builtin_cpu_supports("avx512vpopcntdq"))
        features |= VDB_CPU_AVX512_VNNI;
#elif defined(__aarch64__)
    features = VDB_CPU_NEON;
#endif
    return features;
}
