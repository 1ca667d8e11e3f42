# Quasi-Newton acceleration of EM, with limited memory.

cimport cython

from gaussx._native._memory cimport Arena, index
from gaussx._native._moments cimport Moments

cdef extern from *:
    # No direction is assumed to have more gain left than this many EM steps give.
    const double MAX_CONVERGENCE_FACTOR "1e4"

cdef enum:
    N_SECANTS = 3

cdef index count_coordinates(Moments moments) noexcept nogil
cdef void write_coordinates(Moments moments, double* point) noexcept nogil
cdef void read_coordinates(const double* point, Moments reference, Moments out) noexcept nogil
cdef void write_scales(Moments moments, const double* min_variances, double* scales) noexcept nogil
cdef double compute_scaled_dot(
    const double* a, const double* b, const double* scales, index length
) noexcept nogil


@cython.final
@cython.no_gc
cdef class LbfgsHistory(Arena):
    cdef index length, n_secants
    # The run's current coordinates, and the EM step from there.
    cdef bint has_point
    cdef double* point
    cdef double* em_step
    # The latest changes of `point` and of `em_step`, newest first.
    cdef double* point_changes[N_SECANTS]
    cdef double* step_changes[N_SECANTS]

    cdef void add_point(self, Moments input_moments, Moments moments) noexcept nogil
    cdef void write_direction(self, const double* scales, double* direction) noexcept nogil
