# Scores a run by its training likelihood, less what it gains from degenerate components.

cdef extern from *:
    # Maximum likelihood overfits by this much per parameter.
    const double OVERFIT_PER_PARAMETER "0.5"
    # A collapsed component's variances are at most this multiple of their floors.
    const double COLLAPSED_VARIANCE_RATIO "2.0"
    # Rows within this many cell widths of a component, but outside its cell, are its neighbors.
    const double NEIGHBOR_CELLS "1.6"
    # A component with more neighbors than this fraction of its own rows is not a distinct group.
    const double NEIGHBOR_FRACTION "0.5"


cdef struct TrainingScorerOptions:
    # `TrainingScorerOptions` in `_em/scoring.py` documents these.
    double row_weight, penalty_threshold, sufficient_rows, min_rows, n_parameters, log_volume
    bint treats_floor_as_degenerate


@cython.final
@cython.no_gc
cdef class TrainingScorer(Scorer):
    cdef GaussianMStep m_step
    cdef Quantization quantization
    cdef Rows rounded_rows
    cdef TrainingScorerOptions options

    def __init__(
        self, EMSolver solver not None, Quantization quantization not None, Rows rounded_rows,
        options,
    ):
        cdef GaussianMStep m_step = <GaussianMStep?> solver.m_step
        quantization.require_columns(m_step.n_columns)
        if rounded_rows is not None:
            m_step.get_components().require_shape(m_step.n_components, rounded_rows.n_columns)
        self.solver, self.m_step = solver, m_step
        self.quantization, self.rounded_rows = quantization, rounded_rows
        self.options = TrainingScorerOptions(
            options.row_weight, options.penalty_threshold, options.sufficient_rows,
            options.min_rows, options.n_parameters, options.log_volume,
            options.treats_floor_as_degenerate,
        )
        if m_step.shrinkage is None:
            m_step.shrinkage = Shrinkage.create(
                m_step.rule, m_step.min_variances, (0, 1), options.sufficient_rows,
                options.row_weight, True,
            )

    cdef double compute_score(self, Run run) except? -1 nogil:
        cdef index k, n_small = 0, n_components = run.moments.n_components
        cdef double total_weight = self.solver.total_weight, total = run.objective * total_weight
        cdef double row_weight = self.options.row_weight
        cdef double min_rows = run.moments.get_min_rows(row_weight)
        if (
            run.is_floored
            or run.quantization_penalty * total_weight > self.options.penalty_threshold
        ) and self.has_collapsed_component(run):
            return -INFINITY
        if self.m_step.uses_shrinkage or n_components == 1 or (
            min_rows >= self.options.sufficient_rows and not run.is_floored
        ):
            return total
        if run.is_floored or min_rows < self.options.min_rows:
            total -= self.compute_degenerate_gain(run)
        for k in range(n_components):
            n_small += run.moments.get_rows(k, row_weight) < self.options.sufficient_rows
        cdef double expected_overfit = (
            OVERFIT_PER_PARAMETER * self.options.n_parameters * row_weight * n_small / n_components
        )
        return min(total, self.compute_shrunk_objective(run) * total_weight + expected_overfit)

    cdef bint has_collapsed_component(self, Run run) except -1 nogil:
        cdef index k
        if self.rounded_rows is None:
            return False
        self.m_step.update_parameters(run.input_moments)
        for k in range(self.m_step.n_components):
            if is_collapsed(self.m_step.components, k, self.m_step.floors, self.rounded_rows):
                return True
        return False

    cdef double compute_shrunk_objective(self, Run run) except? -1 nogil:
        """Return the objective under one row's worth of shrinkage."""
        self.m_step.uses_shrinkage = True
        self.m_step.update_parameters(run.input_moments)
        self.m_step.uses_shrinkage = False
        return self.solver.compute_objective(self.solver.e_step)

    cdef double compute_degenerate_gain(self, Run run) except -1 nogil:
        """Return what the undetermined components gain over a uniform distribution."""
        cdef index k
        cdef double count, total = 0
        cdef bint is_undetermined
        self.m_step.update_parameters(run.input_moments)
        for k in range(self.m_step.n_components):
            count = run.moments.get_count(k)
            is_undetermined = (
                run.moments.get_rows(k, self.options.row_weight) < self.options.min_rows
            )
            # A floor that no tied value explains comes from one heavy row, or from collinear rows.
            if self.options.treats_floor_as_degenerate and (
                self.m_step.components.floored_columns_[k] >= 0
            ):
                is_undetermined |= not self.m_step.compute_quantization_penalty(
                    self.quantization, self.m_step.components, k
                )
            if is_undetermined:
                total += count * max(
                    self.options.log_volume - 0.5 * self.m_step.components.log_determinants_[k], 0.0
                )
        return total


cdef bint is_collapsed(
    Components components, index k, const double* floors, Rows rows
) noexcept nogil:
    """Return True if component `k` covers one rounded value that has similar neighbors.

    A real tied group stands out from its neighbors, or lies at their edge.
    """
    cdef index j, row
    cdef double offset, weight, n_cells, inside = 0, above = 0, below = 0
    for j in range(rows.n_columns):
        if not components.get_variance(k, j) <= COLLAPSED_VARIANCE_RATIO * floors[j]:
            return False
    for row in range(rows.n_rows):
        n_cells = 0
        for j in reversed(range(rows.n_columns)):
            offset = rows.get_value(row, j) - components.get_mean(k)[j]
            n_cells = max(n_cells, fabs(offset) / sqrt(12 * components.get_variance(k, j)))
            n_cells = n_cells if offset == offset else INFINITY
        weight = rows.get_weight(row)
        if n_cells <= 0.5:
            inside += weight
        elif n_cells < NEIGHBOR_CELLS:
            above, below = above + weight * (offset > 0), below + weight * (offset <= 0)
    return min(above, below) > 0 and above + below > NEIGHBOR_FRACTION * inside


def find_collapsed_components(Components components not None, floors, Rows rows not None):
    components.require_shape(components.n_components, rows.n_columns)
    cdef BufferView floor_view = get_buffer(floors, rows.n_columns)
    cdef index k, n_components = components.n_components if components.covariances_ else 0
    return [k for k in range(n_components) if is_collapsed(components, k, floor_view.doubles, rows)]
