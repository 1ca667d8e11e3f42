"""The one EM loop. `_solver.pxd` documents the interfaces, and `_solver.pyi` the Python methods."""

cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, isfinite, log2, pow, sqrt
from libc.stdlib cimport free

from gaussx._native._lbfgs cimport (
    MAX_CONVERGENCE_FACTOR,
    LbfgsHistory,
    compute_scaled_dot,
    count_coordinates,
    read_coordinates,
    write_coordinates,
    write_scales,
)
from gaussx._native._memory cimport (
    Arena,
    add_scaled,
    append_value,
    copy_doubles,
    index,
    sum_doubles,
)
from gaussx._native._moments cimport Moments
from gaussx._native._thread_pool cimport check_interrupt

cdef enum:
    # An oscillating run halves its steps after this many reversals of the objective, and stops
    # after this many halvings.
    REVERSALS_PER_HALVING = 10
    MAX_HALVINGS = 6
    # A truncated E-step starts with an exact pass, which does not pay off in shorter runs.
    MIN_TRUNCATED_ITERATIONS = 4
    # The iterations between two selections of the rows' active components.
    MAX_TRUNCATED_ITERATIONS = 40
    # Truncated iterations are cheap beside a selection, so their tolerance is this much tighter.
    TRUNCATED_TOLERANCE_RATIO = 10
    # The factor by which `max_step_length` grows when it is reached, and shrinks after a failure.
    STEP_LENGTH_RATIO = 3
    # Values of `Run.step_scale` that select an EM step, or half of one, without extrapolation.
    PLAIN_STEP = 0
    HALF_STEP = -1

cdef extern from *:
    # The first and the smallest bound on an extrapolation, in EM steps.
    const double INITIAL_MAX_STEP_LENGTH "4.0"
    const double MIN_MAX_STEP_LENGTH "2.0"
    # After a long extrapolation fails, this fraction of it is tried before a plain step.
    const double RETRY_STEP_SCALE "0.25"
    # The factor by which an earlier `convergence_factor` decays in each iteration.
    const double CONVERGENCE_FACTOR_DECAY "0.8"
    # Slow convergence can hide slower directions, so this multiple of recent gains may remain.
    const double MAX_GAP_FACTOR "16.0"


cdef StoppingRule read_stopping_rule(rule) except *:
    return StoppingRule(rule.tolerance, rule.max_iterations, rule.accelerate)


@cython.no_gc
cdef class MStep(Arena):
    cdef int update_parameters(self, Moments moments) except -1 nogil:
        raise NotImplementedError()

    cdef double get_penalty(self) noexcept nogil:
        return 0

    cdef void save_state(self, Moments moments) noexcept nogil:
        pass

    cdef Moments allocate_moments(self):
        raise NotImplementedError()

    cdef void convert_moments_into(self, Moments out, Moments start) noexcept nogil:
        out.copy_from(start)

    cdef int validate_moments(self, Moments moments) except -1:
        if moments is None:
            raise TypeError("moments must be Moments, got None")
        if (
            moments.n_components != self.n_components
            or moments.n_columns != self.n_columns
            or moments.diagonal != self.diagonal
        ):
            raise ValueError(
                "moments has (n_components, n_columns, diagonal)="
                f"{moments.n_components, moments.n_columns, moments.diagonal}, expected "
                f"{self.n_components, self.n_columns, self.diagonal}"
            )
        return 0

    def convert_moments(self, Moments start):
        self.validate_moments(start)
        cdef Moments moments = self.allocate_moments()
        self.convert_moments_into(moments, start)
        return moments


@cython.no_gc
cdef class EStep(Arena):
    def __init__(self, MStep m_step not None):
        self.m_step, self.moments, self.n_batches = m_step, m_step.allocate_moments(), 1

    cdef int update_moments(self) except -1 nogil:
        raise NotImplementedError()

    cdef void reset_state(self, bint is_adaptive) noexcept nogil:
        pass


@cython.no_gc
cdef class RangeEStep(EStep):
    cdef int update_range_moments(self, index start, index stop) except -1 nogil:
        raise NotImplementedError()

    cdef double compute_log_likelihood(
        self, index start, index stop, const double* floors
    ) except? -1 nogil:
        raise NotImplementedError()


@cython.final
@cython.no_gc
cdef class Run:
    def __dealloc__(self):
        free(self.objectives.values)

    @property
    def history(self):
        if self.objectives.allocation_failed:
            raise MemoryError()
        return [self.objectives.values[i] for i in range(self.objectives.size)]

    @property
    def n_iterations(self):
        return self.count_iterations()

    @property
    def is_finished(self):
        return self.status not in (NEW, RUNNING, MAX_ITERATIONS)

    cdef int allocate_lbfgs(self) except -1:
        if self.lbfgs is None:
            self.lbfgs = LbfgsHistory(count_coordinates(self.moments))
            if self.has_input_moments:
                self.lbfgs.add_point(self.input_moments, self.moments)
        return 0

    cdef void reset_run(self) noexcept nogil:
        """Start again from the current `input_moments`."""
        self.status, self.objective, self.has_input_moments = NEW, -INFINITY, False
        self.max_step_length, self.convergence_factor = INITIAL_MAX_STEP_LENGTH, 1
        self.last_change = self.objectives.size = 0
        append_value(&self.objectives, self.objective)
        if self.lbfgs is not None:
            self.lbfgs.n_secants = 0
        self.reset_convergence()

    cdef void reset_convergence(self) noexcept nogil:
        """Discard the estimate of the gap, but keep the curvature."""
        self.estimated_gap = self.min_squared_step = INFINITY
        self.n_gains, self.n_reversals, self.step_scale = 0, 0, 1
        if self.lbfgs is not None:
            self.lbfgs.has_point = False
            if self.has_input_moments:
                self.lbfgs.add_point(self.input_moments, self.moments)

    cdef void update_status(self, StoppingRule rule) noexcept nogil:
        if self.objectives.allocation_failed:
            self.status = STOPPED
        elif self.status in (OVERFLOWED, OSCILLATING):
            pass
        elif not self.estimated_gap > rule.tolerance:
            self.status = CONVERGED
        elif self.count_iterations() >= rule.max_iterations:
            self.status = MAX_ITERATIONS
        else:
            self.status = RUNNING


@cython.no_gc
cdef class EMSolver(Arena):
    def __init__(self, EStep e_step not None, double total_weight, EStep truncated_e_step=None):
        if truncated_e_step is not None and truncated_e_step.m_step is not e_step.m_step:
            raise ValueError("truncated_e_step.m_step must be e_step.m_step, got another M-step")
        self.m_step, self.total_weight = e_step.m_step, total_weight
        self.e_step, self.truncated_e_step = e_step, truncated_e_step

    def create_run(self, Moments start, list history=None):
        self.m_step.validate_moments(start)
        cdef Run run = self.allocate_run()
        self.m_step.convert_moments_into(run.input_moments, start)
        if history:
            run.objectives.size = 0
            for objective in history:
                append_value(&run.objectives, objective)
        return run

    def resume_run(self, Moments moments, list history not None, components=None):
        cdef Run run = self.create_run(moments, history)
        run.moments.copy_from(run.input_moments)
        run.status, run.initial_components = RUNNING, components
        run.objective = run.objectives.values[run.count_iterations()]
        return run

    def evaluate_run(self, Run run not None, bint keep_history=True):
        self.validate_run(run)
        if not keep_history:
            run.objectives.size = 1
        with nogil:
            self.evaluate_input(self.e_step, run)
        run.initial_components = None
        return run

    def run_em(self, Run run not None, stopping_rule, callback=None, index callback_interval=1):
        cdef StoppingRule rule = read_stopping_rule(stopping_rule)
        self.validate_run(run)
        if rule.accelerate:
            self.allocate_acceleration()
            run.allocate_lbfgs()
        self.callback, self.callback_interval = callback, max(callback_interval, 1)
        try:
            with nogil:
                self.run_em_nogil(run, rule)
        finally:
            self.callback = None
        if run.has_input_moments:
            run.initial_components = None
        return run

    cdef Run allocate_run(self):
        if self.e_step is None:
            raise TypeError("the solver has no e_step: call EMSolver.__init__")
        cdef Run run = Run.__new__(Run)
        run.input_moments = self.m_step.allocate_moments()
        run.moments = self.m_step.allocate_moments()
        run.reset_run()
        return run

    cdef int validate_run(self, Run run) except -1:
        self.e_step.moments.require_same_shape(run.moments)
        if run.moments.n_axes != self.e_step.moments.n_axes:
            raise ValueError(
                f"run has n_axes={run.moments.n_axes}, expected {self.e_step.moments.n_axes}"
            )
        return 0

    cdef int allocate_acceleration(self) except -1:
        cdef index length = count_coordinates(self.e_step.moments)
        if self.trial is None:
            self.trial, self.scales = self.m_step.allocate_moments(), self.alloc_zeros(length)
            self.direction, self.point = self.alloc_zeros(length), self.alloc_zeros(length)
        return 0

    cdef int run_em_nogil(self, Run run, StoppingRule rule) except -1 nogil:
        if self.truncated_e_step is not None and (
            rule.max_iterations - run.count_iterations() >= MIN_TRUNCATED_ITERATIONS
        ):
            self.run_truncated_phase(run, rule)
            if run.status == STOPPED:
                return 0
        elif run.status == NEW:
            self.evaluate_input(self.e_step, run)
        return self.run_iterations(self.e_step, run, rule)

    cdef int run_truncated_phase(self, Run run, StoppingRule rule) except -1 nogil:
        """Iterate on active components, until reselection gains nothing or they miss too much."""
        cdef StoppingRule inner_rule = rule
        cdef double previous_objective = -INFINITY
        inner_rule.tolerance /= TRUNCATED_TOLERANCE_RATIO
        while run.count_iterations() < rule.max_iterations:
            self.truncated_e_step.is_stale = True
            self.evaluate_input(self.truncated_e_step, run)
            # The truncation shifts the optimum by about the square of its error.
            if not (self.truncated_e_step.truncation_error / self.total_weight) ** 2 <= (
                rule.tolerance
            ):
                return self.evaluate_input(self.e_step, run)
            if run.objective - previous_objective < rule.tolerance:
                run.estimated_gap = max(run.objective - previous_objective, 0.0)
                return 0
            previous_objective = run.objective
            inner_rule.max_iterations = min(
                run.count_iterations() + MAX_TRUNCATED_ITERATIONS, rule.max_iterations
            )
            if run.status == OVERFLOWED:
                return 0
            self.run_iterations(self.truncated_e_step, run, inner_rule)
            if run.status == STOPPED:
                return 0
        return 0

    cdef int run_iterations(self, EStep e_step, Run run, StoppingRule rule) except -1 nogil:
        cdef index _batch
        run.update_status(rule)
        if rule.accelerate and run.status == RUNNING:
            write_scales(run.moments, self.m_step.min_variances, self.scales)
        e_step.reset_state(True)
        while run.status == RUNNING:
            for _batch in range(e_step.n_batches):
                if rule.accelerate:
                    self.take_accelerated_step(e_step, run)
                else:
                    self.take_plain_step(e_step, run)
            append_value(&run.objectives, run.objective)
            run.update_status(rule)
            check_interrupt()
            if self.callback is not None and run.count_iterations() % self.callback_interval == 0:
                self.call_callback(run)
        e_step.reset_state(False)
        return 0

    cdef int call_callback(self, Run run) except -1 nogil:
        with gil:
            if self.callback(run):
                run.status = STOPPED
        return 0

    cdef double compute_objective(self, EStep e_step) except? -1 nogil:
        """Run the E-step, and return the penalized log-likelihood per unit of weight."""
        e_step.update_moments()
        self.m_step.save_state(e_step.moments)
        cdef double total = e_step.moments.log_likelihood - self.m_step.get_penalty()
        return total / self.total_weight if isfinite(total) else -INFINITY

    cdef int evaluate_input(self, EStep e_step, Run run) except -1 nogil:
        """Recompute the run's state from `input_moments`. This does not count as an iteration."""
        self.m_step.update_parameters(run.input_moments)
        self.accept_step(e_step, run, self.compute_objective(e_step))
        run.objectives.size = max(run.count_iterations(), 0)
        append_value(&run.objectives, run.objective)
        run.status = RUNNING
        if run.objective == -INFINITY:
            run.moments.copy_from(run.input_moments)
            run.status = OVERFLOWED
        run.reset_convergence()
        return 0

    cdef void accept_step(self, EStep e_step, Run run, double objective) noexcept nogil:
        run.moments.copy_from(e_step.moments)
        run.objective, run.quantization_penalty = objective, self.m_step.quantization_penalty
        run.has_input_moments, run.is_floored = True, self.m_step.is_floored

    cdef int take_plain_step(self, EStep e_step, Run run) except -1 nogil:
        """Take one EM step, and use its gain as the estimate of the gap."""
        self.m_step.update_parameters(run.moments)
        cdef double objective = self.compute_objective(e_step)
        if objective == -INFINITY:
            run.status = OVERFLOWED
            return 0
        run.estimated_gap = fabs(objective - run.objective)
        run.input_moments.copy_from(run.moments)
        self.accept_step(e_step, run, objective)
        return 0

    cdef int take_accelerated_step(self, EStep e_step, Run run) except -1 nogil:
        """Try one step. After a rejection the next is shorter, down to half an EM step."""
        cdef double squared_step = 0, length = 1, fraction = 0, predicted_gain = 0, gain
        cdef index size = run.lbfgs.length, n_halvings = run.n_reversals // REVERSALS_PER_HALVING
        cdef double* em_step = run.lbfgs.em_step
        if run.lbfgs.has_point:
            run.lbfgs.write_direction(self.scales, self.direction)
            squared_step = compute_scaled_dot(em_step, em_step, self.scales, size)
            predicted_gain = 0.5 * compute_scaled_dot(self.direction, em_step, self.scales, size)
            length = sqrt(
                compute_scaled_dot(self.direction, self.direction, self.scales, size) / squared_step
            )
            if run.lbfgs.n_secants and length < INFINITY and n_halvings == 0:
                fraction = self.extrapolate_parameters(
                    run, run.step_scale * min(run.max_step_length / length, 1.0)
                )
        # Fisher scoring for a Student-t's df can overshoot, and inexact M-steps can oscillate.
        n_halvings += run.step_scale == HALF_STEP
        if n_halvings:
            self.update_trial(run, pow(0.5, n_halvings), 0)
        elif fraction == 0:
            self.trial.copy_from(run.moments)
            self.m_step.update_parameters(self.trial)

        cdef double objective = self.compute_objective(e_step), change = objective - run.objective
        cdef double rounding_error = 4 * DBL_EPSILON * (fabs(run.objective) + run.moments.n_columns)
        cdef bint is_ascent = objective >= run.objective - rounding_error
        cdef bint is_exact = self.m_step.is_exact, is_finite = objective > -INFINITY
        if fraction > 0 and not is_ascent and (
            is_exact or not is_finite or not self.is_step_shorter(e_step.moments, squared_step)
        ):
            run.max_step_length = max(fraction * length / STEP_LENGTH_RATIO, MIN_MAX_STEP_LENGTH)
            if run.step_scale == 1 and fraction * length > INITIAL_MAX_STEP_LENGTH:
                run.step_scale = RETRY_STEP_SCALE
            else:
                run.step_scale = PLAIN_STEP
        elif not is_finite:
            run.status = OVERFLOWED
        elif is_exact and not (is_ascent or n_halvings) and run.lbfgs.n_secants:
            run.step_scale = HALF_STEP
        else:
            if fraction > 0 and run.step_scale == 1 and length > run.max_step_length:
                run.max_step_length *= STEP_LENGTH_RATIO
            if run.step_scale <= PLAIN_STEP:
                run.lbfgs.n_secants = 0
            run.input_moments.copy_from(self.trial)
            self.accept_step(e_step, run, objective)
            run.lbfgs.add_point(run.input_moments, run.moments)
            run.step_scale = 1
            run.convergence_factor = max(
                CONVERGENCE_FACTOR_DECAY * run.convergence_factor, length, 1.0
            )
            # A shortened extrapolation realizes only `fraction` of the gain. An inexact M-step
            # converges to a fixed point that is no maximum, where `change` overstates the gain.
            gain = fabs(change) / (max(fraction, 1 / MAX_GAP_FACTOR) if fraction else 1)
            if predicted_gain and not is_exact:
                gain = min(gain, fabs(predicted_gain) / self.total_weight)
            self.update_estimated_gap(run, gain, change)
        return 0

    cdef double extrapolate_parameters(self, Run run, double fraction) except -1 nogil:
        """Run the M-step at up to `fraction` of the direction, without newly reaching a floor.

        Return the fraction that was used, or 0 if none was possible.
        """
        while fraction > 1 / MAX_CONVERGENCE_FACTOR:
            self.update_trial(run, 1 - fraction, fraction)
            if run.is_floored or not self.m_step.is_floored:
                return fraction
            fraction /= STEP_LENGTH_RATIO
        return 0

    cdef int update_trial(self, Run run, double n_steps, double n_directions) except -1 nogil:
        """Run the M-step at `point + n_steps * em_step + n_directions * direction`."""
        cdef index size = run.lbfgs.length
        copy_doubles(self.point, run.lbfgs.point, size)
        add_scaled(self.point, n_steps, run.lbfgs.em_step, size)
        if n_directions:
            add_scaled(self.point, n_directions, self.direction, size)
        read_coordinates(self.point, run.moments, self.trial)
        return self.m_step.update_parameters(self.trial)

    cdef bint is_step_shorter(self, Moments moments, double squared_step) noexcept nogil:
        """Return True if the EM step from `trial` to `moments` is shorter than the previous one."""
        cdef index size = count_coordinates(moments)
        write_coordinates(moments, self.direction)
        add_scaled(self.direction, -1, self.point, size)
        return compute_scaled_dot(self.direction, self.direction, self.scales, size) < squared_step

    cdef void update_estimated_gap(self, Run run, double gain, double change) noexcept nogil:
        cdef index i, window = min(2 + <index> log2(run.convergence_factor), MAX_GAIN_WINDOW)
        write_scales(run.moments, self.m_step.min_variances, self.scales)
        cdef double squared_step = 0.5 / self.total_weight * compute_scaled_dot(
            run.lbfgs.em_step, run.lbfgs.em_step, self.scales, run.lbfgs.length
        )
        for i in range(MAX_GAIN_WINDOW - 1, 0, -1):
            run.gains[i] = run.gains[i - 1]
        run.gains[0], run.n_gains = gain, run.n_gains + 1
        run.estimated_gap = MAX_CONVERGENCE_FACTOR * squared_step
        # Growing gains mean that the run is leaving a plateau, so they do not bound the gap.
        cdef double rounding_error = DBL_EPSILON * fabs(run.objective)
        if run.n_gains > window and gain <= run.gains[window // 2] + rounding_error:
            run.estimated_gap = min(
                run.estimated_gap,
                sum_doubles(run.gains, window) * min(run.convergence_factor, MAX_GAP_FACTOR),
            )
        run.n_reversals += change * run.last_change < 0 and squared_step > run.min_squared_step
        run.last_change, run.min_squared_step = change, min(run.min_squared_step, squared_step)
        if run.n_reversals >= MAX_HALVINGS * REVERSALS_PER_HALVING:
            run.status = OSCILLATING
