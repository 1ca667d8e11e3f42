# Random numbers for the heuristic choices of a fit: SplitMix64 (Steele, Lea and Flood 2014).
#
# Seeding is cheap, so each task has a separate state and results do not depend on task order.

from libc.float cimport DBL_EPSILON
from libc.math cimport cos, log, sqrt
from libc.stdint cimport int64_t, uint64_t

from gaussx._native._memory cimport index

ctypedef uint64_t RngState


cdef inline uint64_t next_bits(RngState* rng) noexcept nogil:
    rng[0] += 0x9E3779B97F4A7C15ULL
    cdef uint64_t bits = (rng[0] ^ rng[0] >> 30) * 0xBF58476D1CE4E5B9ULL
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBULL
    return bits ^ bits >> 31


cdef inline RngState create_rng_state(uint64_t seed, index stream_index) noexcept nogil:
    """Return the initial state of the independent stream `stream_index` of `seed`."""
    seed = next_bits(&seed) + <uint64_t> stream_index
    return next_bits(&seed)


cdef inline double next_uniform(RngState* rng) noexcept nogil:
    return <int64_t> (next_bits(rng) >> 11) * (DBL_EPSILON / 2)


cdef inline index next_below(RngState* rng, index bound) noexcept nogil:
    return <index> ((next_bits(rng) >> 32) * <uint64_t> bound >> 32)


cdef inline double next_normal(RngState* rng) noexcept nogil:
    cdef double radius = sqrt(-2 * log(1 - next_uniform(rng)))
    return radius * cos(6.283185307179586 * next_uniform(rng))
