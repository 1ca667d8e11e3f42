# Constrained covariances from scatter matrices (Celeux and Govaert 1995).
#
# A covariance is volume * axes.T @ diag(shape) @ axes. Each of the three is Equal across the
# components, Variable, or the Identity. Given the axes, only the scatter along them matters, so
# the 14 structures reduce to 6 rules for the variances and 3 methods for the axes.

cdef enum ParameterSharing:
    IDENTITY
    EQUAL
    VARIABLE

cdef enum:
    MAX_INNER_ITERATIONS = 200
    # Common axes need not converge in one M-step, because the next one starts from them.
    MAX_SWEEPS_PER_UPDATE = 4
    # Limit on sweeps * n_columns, because with many columns a sweep costs more than an E-step.
    SWEPT_COLUMNS_PER_UPDATE = 256
    # An M-step without previous axes takes this many times more sweeps.
    COLD_START_SWEEP_FACTOR = 3

cdef extern from *:
    # Inner iterations stop on this relative change.
    const double INNER_TOLERANCE "1e-9"
    # Keeps logarithms and reciprocals finite; the floors then report the collapse.
    const double MIN_SCATTER "1e-295"


cdef inline ParameterSharing parse_sharing(Py_UCS4 letter) noexcept:
    return IDENTITY if letter == "I" else EQUAL if letter == "E" else VARIABLE


cdef inline double compute_geometric_mean(const double* values, index n_values) noexcept nogil:
    return exp(sum_logs(values, n_values, 1) / n_values)


@cython.final
@cython.no_gc
cdef class CovarianceRule(Arena):
    """The covariance update for one structure, with its scratch memory."""

    cdef ParameterSharing volume, shape, orientation
    cdef index n_components, n_columns, n_axes
    cdef bint diagonal
    # The divisor of each component's scatter, and their sum.
    cdef double* divisors
    cdef double total_divisor
    # The minimum variance of each column. With equal volumes, a variance that tends to 0 would
    # make those of the other axes diverge.
    cdef const double* floors
    # The input and the output of the current update.
    cdef const double* input_scatters
    cdef double* covariances
    # The axes persist between updates, as the next update's starting point.
    cdef double* all_axes
    cdef bint has_axes
    # Indexed by component and axis.
    cdef double* axis_scatters
    cdef double* variances
    cdef double* volumes
    cdef double* common_shape
    cdef double* rotated_scatters
    cdef double* precision
    cdef CholeskyWorkspace cholesky

    def __cinit__(self, str code, index n_components, index n_columns):
        if len(code) != 3:
            raise ValueError(f"code must have 3 letters, got {code!r}")
        if n_components < 1:
            raise ValueError(f"n_components must be at least 1, got {n_components}")
        if n_columns < 1:
            raise ValueError(f"n_columns must be at least 1, got {n_columns}")
        self.volume, self.shape = parse_sharing(code[0]), parse_sharing(code[1])
        self.orientation = parse_sharing(code[2])
        self.n_components = n_components
        self.n_columns = n_columns
        self.diagonal = self.orientation == IDENTITY
        self.divisors, self.volumes = (
            self.alloc_doubles(n_components), self.alloc_doubles(n_components)
        )
        self.axis_scatters = self.alloc_doubles(n_components * n_columns)
        self.variances = self.alloc_doubles(n_components * n_columns)
        self.common_shape = self.alloc_doubles(n_columns)
        self.cholesky = allocate_cholesky(self, 1 if self.diagonal else n_columns)
        if self.shape == self.orientation == EQUAL:
            self.precision = self.alloc_doubles(n_columns * n_columns)
        elif not self.diagonal and self.shape != self.orientation:
            self.n_axes = (
                (n_components if self.orientation == VARIABLE else 1) * n_columns * n_columns
            )
            self.rotated_scatters = self.alloc_doubles(n_components * n_columns * n_columns)
            self.all_axes = self.alloc_doubles(self.n_axes)

    cdef inline bint is_tied(self) noexcept nogil:
        return self.volume == self.shape == self.orientation == EQUAL

    cdef inline const double* get_scatter(self, index k) noexcept nogil:
        return self.input_scatters + k * self.n_columns * self.n_columns

    cdef inline double* get_covariance(self, index k) noexcept nogil:
        return self.covariances + k * self.n_columns * self.n_columns

    cdef void compute_covariances(self, Moments moments, double* covariances) noexcept nogil:
        cdef index offset, scatter_size = self.n_columns * self.n_columns
        self.input_scatters, self.covariances = moments.scatters_, covariances
        self.total_divisor = sum_doubles(self.divisors, self.n_components)
        if self.n_axes and moments.has_axes:
            copy_doubles(self.all_axes, moments.axes_, self.n_axes)
            self.has_axes = True
        elif not self.has_axes:
            for offset from 0 <= offset < self.n_axes by scatter_size:
                set_identity(self.all_axes + offset, self.n_columns)
        if self.diagonal:
            copy_doubles(
                self.axis_scatters, self.input_scatters, self.n_components * self.n_columns
            )
            self.variances = covariances
            self.fit_variances()
        elif self.shape == self.orientation == VARIABLE:
            self.scale_component_scatters()
        elif self.shape == self.orientation:
            self.scale_pooled_scatter()
        elif self.orientation == VARIABLE:
            self.fit_component_axes()
        else:
            self.fit_common_axes()
        self.has_axes = self.n_axes > 0

    cdef void fit_variances(self) noexcept nogil:
        """Apply the rules for volume and shape to the scatter along the axes."""
        cdef index k, j, n_columns = self.n_columns
        cdef double* scatter
        cdef double rounding_error, min_floor = INFINITY
        for j in range(n_columns):
            min_floor = min(min_floor, self.floors[j])
        # Rounding error can make a singular scatter slightly negative along its null axes.
        for k in range(self.n_components):
            scatter = self.axis_scatters + k * n_columns
            rounding_error = (
                DBL_EPSILON * DBL_EPSILON * sum_doubles(scatter, n_columns)
                if self.rotated_scatters else 0
            )
            for j in range(n_columns):
                scatter[j] = max(scatter[j], rounding_error, MIN_SCATTER)
                if self.shape == VARIABLE and self.volume == EQUAL:
                    scatter[j] = max(
                        scatter[j],
                        self.divisors[k] * (min_floor if self.rotated_scatters else self.floors[j]),
                    )
        if self.shape == EQUAL:
            self.fit_common_shape()
        for k in range(self.n_components):
            scatter = self.axis_scatters + k * n_columns
            if self.shape == IDENTITY:
                self.volumes[k] = sum_doubles(scatter, n_columns) / n_columns
                fill(scatter, 1, n_columns)
            elif self.shape == EQUAL:
                self.volumes[k] *= self.divisors[k]
                copy_doubles(scatter, self.common_shape, n_columns)
            else:
                self.volumes[k] = (
                    compute_geometric_mean(scatter, n_columns) if self.volume == EQUAL else 1
                )
                scale_doubles(scatter, 1 / self.volumes[k], n_columns)
        self.average_volumes()
        for k in range(self.n_components):
            for j in range(n_columns):
                self.variances[k * n_columns + j] = (
                    self.volumes[k] * self.axis_scatters[k * n_columns + j]
                )

    cdef void average_volumes(self) noexcept nogil:
        """Convert `volumes` from those of the scatters to those of the covariances."""
        cdef index k
        if self.volume == EQUAL:
            fill(
                self.volumes, sum_doubles(self.volumes, self.n_components) / self.total_divisor,
                self.n_components,
            )
        else:
            for k in range(self.n_components):
                self.volumes[k] /= self.divisors[k]

    cdef void fit_common_shape(self) noexcept nogil:
        cdef index _iteration, k, j, n_columns = self.n_columns
        cdef double trace, change
        fill(self.volumes, 1, self.n_components)
        for _iteration in range(MAX_INNER_ITERATIONS):
            self.pool_scatters(self.axis_scatters, n_columns, self.common_shape)
            if self.volume == EQUAL:
                return
            change = 0
            for k in range(self.n_components):
                trace = 0
                for j in range(n_columns):
                    trace += self.axis_scatters[k * n_columns + j] / self.common_shape[j]
                change = max(change, self.update_volume(k, trace))
            if not change > INNER_TOLERANCE:
                return

    cdef void pool_scatters(
        self, const double* scatters, index scatter_size, double* out
    ) noexcept nogil:
        """Average the scatters, each in units of its component's volume."""
        cdef index k
        fill(out, 0, scatter_size)
        for k in range(self.n_components):
            add_scaled(
                out, 1 / (self.volumes[k] * self.total_divisor), scatters + k * scatter_size,
                scatter_size,
            )

    cdef double update_volume(self, index k, double trace) noexcept nogil:
        """Set a volume from trace(scatter @ inverse shape), and return its relative change."""
        cdef double previous_volume = self.volumes[k]
        # Clamp, because a singular scatter makes the volumes diverge.
        self.volumes[k] = min(
            max(trace / (self.n_columns * self.divisors[k]), DBL_EPSILON**2), DBL_EPSILON**-2
        )
        return fabs(self.volumes[k] / previous_volume - 1)

    cdef void factor_covariance(self, index k, double floor_weight) noexcept nogil:
        cdef index j
        for j in range(self.n_columns):
            self.cholesky.floors[j] = max(floor_weight * self.floors[j], MIN_SCATTER)
        compute_cholesky(&self.cholesky, self.get_covariance(k))

    cdef void scale_component_scatters(self) noexcept nogil:
        """Fit VVV or EVV."""
        cdef index k, scatter_size = self.n_columns * self.n_columns
        cdef double* scatter_volumes = self.variances
        copy_doubles(self.covariances, self.input_scatters, self.n_components * scatter_size)
        for k in range(self.n_components):
            scatter_volumes[k] = 1
            if self.volume == EQUAL:
                self.factor_covariance(k, self.divisors[k])
                scatter_volumes[k] = (
                    compute_geometric_mean(self.cholesky.diagonal, self.n_columns) ** 2
                )
        copy_doubles(self.volumes, scatter_volumes, self.n_components)
        self.average_volumes()
        for k in range(self.n_components):
            scale_doubles(
                self.get_covariance(k), self.volumes[k] / scatter_volumes[k], scatter_size
            )

    cdef void scale_pooled_scatter(self) noexcept nogil:
        """Fit EEE or VEE."""
        cdef index _iteration, i, k, scatter_size = self.n_columns * self.n_columns
        cdef double* pooled = self.get_covariance(0)
        cdef double* precision = self.precision
        cdef double change, trace
        fill(self.volumes, 1, self.n_components)
        for _iteration in range(MAX_INNER_ITERATIONS):
            self.pool_scatters(self.input_scatters, scatter_size, pooled)
            if self.volume == EQUAL:
                break
            self.factor_covariance(0, 0)
            invert_factor(&self.cholesky)
            write_precision(&self.cholesky, precision)
            change = 0
            for k in range(self.n_components):
                trace = dot(self.get_scatter(k), precision, scatter_size)
                change = max(change, self.update_volume(k, trace))
            if not change > INNER_TOLERANCE:
                break
        for k in reversed(range(self.n_components)):
            for i in range(scatter_size):
                self.get_covariance(k)[i] = self.volumes[k] * pooled[i]

    cdef inline double* get_axes(self, index k) noexcept nogil:
        cdef index axes_index = k if self.orientation == VARIABLE else 0
        return self.all_axes + axes_index * self.n_columns * self.n_columns

    cdef void rotate_scatters(self) noexcept nogil:
        cdef index k
        for k in range(self.n_components):
            express_in_axes(
                self.get_scatter(k), self.get_axes(k), self.n_columns, self.common_shape,
                self.rotated_scatters + k * self.n_columns * self.n_columns,
            )

    cdef void fit_rotated_variances(self) noexcept nogil:
        cdef index k, j, n_columns = self.n_columns
        for k in range(self.n_components):
            for j in range(n_columns):
                self.axis_scatters[k * n_columns + j] = (
                    self.rotated_scatters[(k * n_columns + j) * n_columns + j]
                )
        self.fit_variances()

    cdef void compose_covariances(self) noexcept nogil:
        cdef index k
        for k in range(self.n_components):
            compose_from_axes(
                self.variances + k * self.n_columns, self.get_axes(k), self.n_columns,
                self.get_covariance(k),
            )

    cdef void fit_component_axes(self) noexcept nogil:
        """Fit EEV or VEV."""
        cdef index k
        self.rotate_scatters()
        for k in range(self.n_components):
            diagonalize_symmetric(
                self.rotated_scatters + k * self.n_columns * self.n_columns, self.get_axes(k),
                self.n_columns,
            )
        self.fit_rotated_variances()
        self.compose_covariances()

    cdef void fit_common_axes(self) noexcept nogil:
        """Fit EVE or VVE. They have local optima, so start from the previous update's axes."""
        cdef index sweep, i, k, n_columns = self.n_columns
        cdef index max_sweeps = (1 if self.has_axes else <index> COLD_START_SWEEP_FACTOR) * min(
            max(SWEPT_COLUMNS_PER_UPDATE // n_columns, 1), <index> MAX_SWEEPS_PER_UPDATE
        )
        cdef double* precisions = self.axis_scatters
        cdef double cost, previous_cost = INFINITY
        if not self.has_axes:
            fill(self.volumes, 1, self.n_components)
            self.pool_scatters(self.input_scatters, n_columns * n_columns, self.rotated_scatters)
            diagonalize_symmetric(self.rotated_scatters, self.get_axes(0), n_columns)
        self.rotate_scatters()
        for sweep in range(max_sweeps + 1):
            self.fit_rotated_variances()
            cost = 0
            for k in range(self.n_components):
                cost += self.divisors[k] * sum_logs(self.variances + k * n_columns, n_columns, 1)
            if (
                sweep == max_sweeps
                or not previous_cost - cost > INNER_TOLERANCE * self.total_divisor
            ):
                break
            previous_cost = cost
            for i in range(self.n_components * n_columns):
                precisions[i] = 1 / self.variances[i]
            improve_common_axes(
                self.rotated_scatters, precisions, self.n_components, n_columns, self.get_axes(0)
            )
        self.compose_covariances()
