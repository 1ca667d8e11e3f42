# The EM loop, and the interfaces of its two steps. Only moments pass through the loop: an M-step
# keeps the parameters that it estimates, and an E-step is constructed on that M-step.

cimport cython

from gaussx._native._lbfgs cimport LbfgsHistory
from gaussx._native._memory cimport Arena, DoubleVector, index
from gaussx._native._moments cimport Moments

cdef enum:
    # The largest number of iterations whose gains enter `Run.estimated_gap`.
    MAX_GAIN_WINDOW = 6

cpdef enum RunStatus:
    # `input_moments` is set, but no step has been taken from it.
    NEW
    RUNNING
    CONVERGED
    MAX_ITERATIONS
    # The next objective was not finite. The run keeps its last finite state.
    OVERFLOWED
    # An inexact M-step still overshoots its fixed point after the steps were halved repeatedly.
    OSCILLATING
    # The callback returned True.
    STOPPED


cdef struct StoppingRule:
    double tolerance
    index max_iterations
    bint accelerate


cdef StoppingRule read_stopping_rule(rule) except *


@cython.no_gc
cdef class MStep(Arena):
    cdef readonly index n_components, n_columns
    cdef bint diagonal
    # By column: the variance floor plus the ridge.
    cdef double* min_variances
    # These describe the latest `update_parameters`. If it `is_exact`, the objective cannot fall.
    cdef bint is_exact, is_floored
    # What the E-step will subtract per unit of weight for components narrower than the rounding.
    cdef double quantization_penalty

    # Estimate the parameters that the E-step will use next.
    cdef int update_parameters(self, Moments moments) except -1 nogil
    # Return what the objective subtracts from the log-likelihood of those parameters.
    cdef double get_penalty(self) noexcept nogil
    # Store in `moments` any state from which the next update should start its iteration.
    cdef void save_state(self, Moments moments) noexcept nogil
    # Return zeroed moments with all the statistics that this M-step reads.
    cdef Moments allocate_moments(self)
    # Copy `start` to such moments, and initialize the statistics that it lacks.
    cdef void convert_moments_into(self, Moments out, Moments start) noexcept nogil
    cdef int validate_moments(self, Moments moments) except -1


@cython.no_gc
cdef class EStep(Arena):
    cdef readonly MStep m_step
    # The result of the latest `update_moments`, with its log-likelihood.
    cdef Moments moments
    # The number of calls that cover the rows once. Above 1, each call blends in one mini-batch.
    cdef public index n_batches
    # For a truncated E-step: whether the next call must reselect each row's active components,
    # and the log-likelihood that the latest selection left out.
    cdef public bint is_stale
    cdef public double truncation_error

    # Compute `moments` under the M-step's parameters.
    cdef int update_moments(self) except -1 nogil
    # Clear any adaptive state, so that no run depends on the runs that preceded it on a thread.
    cdef void reset_state(self, bint is_adaptive) noexcept nogil


@cython.no_gc
cdef class RangeEStep(EStep):
    # An E-step on rows in memory, which can also process a range of them.
    cdef readonly index n_rows

    cdef int update_range_moments(self, index start, index stop) except -1 nogil
    # Sum the weighted log densities, each raised to at least its row's entry in `floors`.
    cdef double compute_log_likelihood(
        self, index start, index stop, const double* floors
    ) except? -1 nogil


@cython.final
@cython.no_gc
cdef class Run:
    # One M-step and one E-step lead from `input_moments` to `moments` and `objective`.
    cdef readonly Moments input_moments, moments
    # If not None, `moments` come from these parameters, and no step has been taken yet.
    cdef readonly object initial_components
    cdef bint has_input_moments
    cdef readonly RunStatus status
    cdef readonly double objective, quantization_penalty
    cdef readonly bint is_floored
    # The objective that further iterations are estimated to gain, per unit of weight.
    cdef readonly double estimated_gap
    cdef DoubleVector objectives

    cdef LbfgsHistory lbfgs
    # The bound on an extrapolation in EM steps, the fraction of the next one to take, and the
    # number of EM steps that the remaining distance is worth.
    cdef double max_step_length, step_scale, convergence_factor
    cdef double last_change, min_squared_step
    cdef double gains[MAX_GAIN_WINDOW]
    cdef index n_gains, n_reversals

    cdef inline index count_iterations(self) noexcept nogil:
        return self.objectives.size - 1

    cdef int allocate_lbfgs(self) except -1
    cdef void reset_run(self) noexcept nogil
    cdef void reset_convergence(self) noexcept nogil
    cdef void update_status(self, StoppingRule rule) noexcept nogil


@cython.no_gc
cdef class EMSolver(Arena):
    cdef readonly MStep m_step
    cdef readonly EStep e_step, truncated_e_step
    cdef readonly double total_weight
    cdef object callback
    cdef index callback_interval
    # The workspace of the acceleration.
    cdef Moments trial
    cdef double* scales
    cdef double* direction
    cdef double* point

    # For the search. `allocate_acceleration` and `Run.allocate_lbfgs` must precede `run_em_nogil`.
    cdef Run allocate_run(self)
    cdef int validate_run(self, Run run) except -1
    cdef int allocate_acceleration(self) except -1
    cdef int run_em_nogil(self, Run run, StoppingRule rule) except -1 nogil
    cdef double compute_objective(self, EStep e_step) except? -1 nogil

    cdef int run_truncated_phase(self, Run run, StoppingRule rule) except -1 nogil
    cdef int run_iterations(self, EStep e_step, Run run, StoppingRule rule) except -1 nogil
    cdef int call_callback(self, Run run) except -1 nogil
    cdef int evaluate_input(self, EStep e_step, Run run) except -1 nogil
    cdef void accept_step(self, EStep e_step, Run run, double objective) noexcept nogil
    cdef int take_plain_step(self, EStep e_step, Run run) except -1 nogil
    cdef int take_accelerated_step(self, EStep e_step, Run run) except -1 nogil
    cdef double extrapolate_parameters(self, Run run, double fraction) except -1 nogil
    cdef int update_trial(self, Run run, double n_steps, double n_directions) except -1 nogil
    cdef bint is_step_shorter(self, Moments moments, double squared_step) noexcept nogil
    cdef void update_estimated_gap(self, Run run, double gain, double change) noexcept nogil
