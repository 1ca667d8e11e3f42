/* Detect the instruction sets that both the processor and the operating system support. */
#ifndef GAUSSX_CPU_H
#define GAUSSX_CPU_H

/* __builtin_cpu_supports does not link under clang-cl, so execute CPUID directly. */
#if defined(__x86_64__) && (defined(__GNUC__) || defined(__clang__))
static void gaussx_cpuid(unsigned leaf, unsigned registers[4]) {
    __asm__("cpuid"
            : "=a"(registers[0]), "=b"(registers[1]), "=c"(registers[2]), "=d"(registers[3])
            : "a"(leaf), "c"(0));
}

/* 0: baseline, 1: AVX2 and FMA, 2: AVX-512 F, DQ and VL. */
static int supported_simd_level(void) {
    const unsigned fma_osxsave_avx = 1u << 12 | 1u << 27 | 1u << 28;
    const unsigned avx2 = 1u << 5, avx512 = 1u << 16 | 1u << 17 | 1u << 31;
    const unsigned ymm_state = 0x06, zmm_state = 0xE6;
    unsigned registers[4], saved_state, unused;

    gaussx_cpuid(0, registers);
    if (registers[0] < 7) return 0;
    gaussx_cpuid(1, registers);
    if ((registers[2] & fma_osxsave_avx) != fma_osxsave_avx) return 0;
    /* Without volatile it may be moved above the check for OSXSAVE, and would fault there. */
    __asm__ __volatile__("xgetbv" : "=a"(saved_state), "=d"(unused) : "c"(0));
    gaussx_cpuid(7, registers);
    if ((saved_state & ymm_state) != ymm_state || !(registers[1] & avx2)) return 0;
    return (saved_state & zmm_state) == zmm_state && (registers[1] & avx512) == avx512 ? 2 : 1;
}
#else
static int supported_simd_level(void) { return 0; }
#endif

#endif
