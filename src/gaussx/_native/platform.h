/* Compiler and operating-system primitives that Cython cannot express. */
#ifndef GAUSSX_PLATFORM_H
#define GAUSSX_PLATFORM_H

/* ASan sees an overrun only if each array is an allocation of its own, without slack. */
#ifdef __SANITIZE_ADDRESS__
#define ALIGNMENT 8
#define ARENA_USES_CHUNKS 0
#else
#define ALIGNMENT 64
#define ARENA_USES_CHUNKS 1
#endif

#ifdef _WIN32
__declspec(dllimport) int __stdcall SwitchToThread(void);
__declspec(dllimport) unsigned long long __stdcall GetTickCount64(void);
#define yield_processor SwitchToThread
#define get_monotonic_seconds() (1e-3 * GetTickCount64())
#else
#include <sched.h>
#include <time.h>
#define yield_processor sched_yield
static inline double get_monotonic_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}
#endif

/* Relaxed atomics, for the counters that threads poll without holding the mutex. */
#if defined(__GNUC__) || defined(__clang__)
#define load_relaxed(source) __atomic_load_n(source, __ATOMIC_RELAXED)
#define store_relaxed(target, value) __atomic_store_n(target, value, __ATOMIC_RELAXED)
#if defined(__x86_64__)
#define pause_processor __builtin_ia32_pause
#elif defined(__aarch64__)
#define pause_processor() __asm__ __volatile__("isb")
#endif
#else
#include <intrin.h>
#ifdef _M_X64
#define pause_processor _mm_pause
#endif
#define load_relaxed(source) (*(volatile Py_ssize_t *)(source))
#define store_relaxed(target, value) (*(volatile Py_ssize_t *)(target) = (value))
#endif
#ifndef pause_processor
#define pause_processor() ((void)0)
#endif

#endif
