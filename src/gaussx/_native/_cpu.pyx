"""Processor detection, apart from the kernels so that only one build of them is loaded."""

cdef extern from "cpu.h":
    int supported_simd_level()


def get_simd_level():
    """Return 0 for the baseline, 1 for AVX2 and 2 for AVX-512."""
    return supported_simd_level()
