# The interfaces of the search's three strategies, and their implementations without vector code.

cimport cython
from libc.stdint cimport uint64_t

from gaussx._native._memory cimport Arena, ObjectArray, index
from gaussx._native._moments cimport Moments, Term
from gaussx._native._random cimport RngState
from gaussx._native._solver cimport EMSolver, RangeEStep, Run


@cython.no_gc
cdef class Initializer(Arena):
    # Produces the moments from which a run starts.

    # Zeroed moments, or any others, with the shape of the results.
    cdef Moments template
    cdef readonly index max_workers

    # Return this initializer's start number `start_index` as a `Moments` pointer, which is valid
    # until the next call with the same `worker_index`. It must not depend on `worker_index`.
    cdef void* create_start(
        self, index start_index, RngState* rng, index worker_index
    ) except NULL nogil


@cython.no_gc
cdef class Proposer(Arena):
    # Produces starts near an optimum. Each `propose` method writes `proposal`.
    cdef Moments proposal

    cdef void set_moments(self, Moments moments) noexcept nogil
    # Write the deterministic proposal with this rank, or return False if there is none.
    cdef bint propose_ranked(self, index rank) except -1 nogil
    cdef int propose_random(self, RngState* rng) except -1 nogil
    cdef int validate_moments(self, Moments moments) except -1
    cdef Moments copy_proposal(self)


@cython.no_gc
cdef class Scorer(Arena):
    # Ranks runs by a total log-likelihood. This base class returns the objective less `penalty`.
    cdef readonly EMSolver solver
    cdef double penalty

    cdef double compute_score(self, Run run) except? -1 nogil


@cython.final
@cython.no_gc
cdef class InitializerCycle:
    cdef ObjectArray initializers
    cdef uint64_t seed
    cdef index max_workers, n_starts

    cdef void* create_start(self, index start_index, index worker_index) except NULL nogil


@cython.final
@cython.no_gc
cdef class CrossValidationScorer(Scorer):
    cdef RangeEStep e_step, prediction_e_step
    cdef index n_folds
    cdef index* fold_offsets
    cdef double* log_density_floors
    cdef ObjectArray fold_moments
    cdef Moments training_moments
    cdef Term* terms
    cdef double* deviation

    cdef int reassign_rows(self, Run run, index n_rounds) except -1 nogil
    cdef int compute_all_fold_moments(self, Run run) except -1 nogil
    cdef int compute_fold_moments(self, index fold) except -1 nogil
    cdef void merge_folds(self, index excluded_fold, Moments out) noexcept nogil
    cdef int fit_other_folds(self, index fold, RangeEStep e_step) except -1 nogil
