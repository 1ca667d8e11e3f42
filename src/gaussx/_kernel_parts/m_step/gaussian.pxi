# The Gaussian M-step (Bishop 9.24 to 9.26), and the base class of the other families' M-steps.

cdef extern from *:
    # Fixed weights whose sum is within this of 1 do not fix the background weight.
    const double WEIGHT_SUM_TOLERANCE "1e-9"


@cython.no_gc
cdef class GaussianMStep(MStep):
    # The result of `update_parameters`. The first E-step that needs it allocates it.
    cdef Components components
    cdef Quantization quantization_
    cdef bint is_student_t, has_log_weights, has_ridge
    # True if a ridge, a column's prior or shrinkage modified the last update.
    cdef bint is_regularized
    # Set before the first E-step is created, if the rows' weights are relative.
    cdef public bint has_relative_weights
    cdef DirectionalFloor directional_floor
    cdef CovarianceRule rule
    cdef Shrinkage shrinkage
    cdef bint uses_shrinkage
    cdef ColumnPriors column_priors
    cdef Moments working_moments
    cdef double* ridge
    cdef double* floors
    # Scratch vector of length `n_columns`.
    cdef double* deviation
    cdef double* fixed_weights
    cdef double* fixed_means
    cdef double* fixed_covariances
    # The uniform background's bounds, and its weight fraction if the initial moments have none.
    cdef object box
    cdef double initial_background_fraction

    def __init__(
        self, index n_components, str code, ridge, floors, shrinkage=None, fixed=None,
        background=None, bint floors_every_direction=False, column_priors=None,
    ):
        cdef index n_columns = len(floors)
        self.rule = CovarianceRule(code, n_components, n_columns)
        self.n_components = n_components
        self.n_columns = n_columns
        self.diagonal = self.rule.diagonal
        self.ridge, self.floors = (
            self.copy_array(ridge, n_columns), self.copy_array(floors, n_columns)
        )
        self.rule.floors = self.floors
        self.has_ridge = sum_doubles(self.ridge, n_columns) > 0
        self.min_variances = copy_doubles(self.alloc_doubles(n_columns), self.floors, n_columns)
        self.deviation = self.alloc_doubles(n_columns)
        add_scaled(self.min_variances, 1, self.ridge, n_columns)
        self.working_moments = self.allocate_moments()
        if shrinkage is not None:
            self.uses_shrinkage, self.shrinkage = True, Shrinkage.create(
                self.rule, self.min_variances, shrinkage.strengths, shrinkage.shrinkage_cutoff,
                shrinkage.row_weight, shrinkage.is_limited,
            )
        if column_priors is not None:
            self.column_priors = ColumnPriors(column_priors, n_columns)
        if floors_every_direction and not self.diagonal:
            self.directional_floor = DirectionalFloor(n_columns)
        if background is not None:
            self.box, self.initial_background_fraction = background
        weights, means, covariances = fixed or (None, None, None)
        if weights is not None:
            self.fixed_weights = self.copy_array(weights, n_components)
        if means is not None:
            self.fixed_means = self.copy_array(means, n_components * n_columns)
        if covariances is not None:
            self.fixed_covariances = self.copy_array(
                covariances, n_components * self.working_moments.scatter_size
            )

    cdef Moments allocate_moments(self):
        cdef Moments moments = create_zero_moments(
            self.n_components, self.n_columns, self.diagonal, self.is_student_t
        )
        if self.rule.n_axes:
            moments.n_axes, moments.axes_ = (
                self.rule.n_axes, moments.alloc_doubles(self.rule.n_axes)
            )
        return moments

    cdef Components allocate_components(self):
        cdef Components result = allocate_components(
            self.n_components, self.n_columns, self.diagonal
        )
        result.needs_row_weights = self.has_relative_weights
        if self.is_student_t:
            result.dfs_ = result.alloc_doubles(self.n_components)
        if self.has_log_weights:
            result.log_weights_ = result.alloc_doubles(self.n_components)
        if self.box is not None:
            result.allocate_background(self.box)
        return result

    cdef Components get_components(self):
        if self.rule is None:
            raise ValueError("the M-step has no covariance rule: call GaussianMStep.__init__")
        if self.components is None:
            self.components = self.allocate_components()
            self.components.needs_only_pooled_scatter = self.rule.is_tied()
        return self.components

    @property
    def quantization(self):
        return self.quantization_

    @quantization.setter
    def quantization(self, Quantization quantization):
        if quantization is not None:
            quantization.require_columns(self.n_columns)
        self.quantization_ = quantization

    cdef int update_parameters(self, Moments moments) except -1 nogil:
        """Write `components`, with each log density lowered by its quantization penalty."""
        cdef index k
        cdef double penalty
        cdef double* offsets = self.components.offsets_
        self.rule.has_axes = False
        self.write_components(moments, self.components)
        self.is_floored, self.quantization_penalty = self.components.floored, 0
        if self.quantization_ is None:
            return 0
        for k in range(self.n_components):
            penalty = self.compute_quantization_penalty(self.quantization_, self.components, k)
            offsets[k] -= penalty
            self.quantization_penalty += penalty * self.components.weights_[k]
        self.is_exact &= self.quantization_penalty == 0
        return 0

    cdef double get_penalty(self) noexcept nogil:
        return self.evaluate_penalty(self.components)

    cdef void save_state(self, Moments moments) noexcept nogil:
        moments.has_axes = self.rule.has_axes
        if moments.has_axes:
            copy_doubles(moments.axes_, self.rule.all_axes, moments.n_axes)

    cdef void convert_moments_into(self, Moments converted, Moments source) noexcept nogil:
        converted.copy_from(source)
        if self.is_student_t and not source.tails_:
            self.initialize_student_statistics(converted)
        if self.box is not None and not source.has_background:
            converted.has_background = True
            converted.background_ = (
                source.sum_counts() * self.initial_background_fraction
                / (1 - self.initial_background_fraction)
            )

    def estimate_components(self, Moments moments, bint warm_start=True):
        moments = self.convert_moments(moments)
        self.rule.has_axes &= warm_start
        cdef Components result = self.allocate_components()
        with nogil:
            self.write_components(moments, result)
        return result

    def compute_penalty(self, Components components not None):
        components.require_shape(self.n_components, self.n_columns)
        if components.diagonal != self.diagonal:
            raise ValueError(
                f"components.diagonal must be {self.diagonal}, got {components.diagonal}"
            )
        return self.evaluate_penalty(components)

    def compute_quantization_penalties(
        self, Quantization quantization not None, Components components not None
    ):
        components.require_shape(self.n_components, self.n_columns)
        quantization.require_columns(self.n_columns)
        if not components.covariances_:
            raise ValueError("components must have covariances, got only Cholesky factors")
        return [
            self.compute_quantization_penalty(quantization, components, k)
            for k in range(self.n_components)
        ]

    @property
    def shrinkage_fractions(self):
        if not self.uses_shrinkage:
            return [0.0] * self.n_components
        return [self.shrinkage.fractions[k] for k in range(self.n_components)]

    cdef void initialize_student_statistics(self, Moments moments) noexcept nogil:
        pass

    cdef double evaluate_penalty(self, Components components) noexcept nogil:
        """Return the term that the objective subtracts from the log-likelihood.

        `components` must be the result of the latest update.
        """
        return 0

    cdef void write_components(self, Moments moments, Components out) noexcept nogil:
        self.begin_update(moments, out)
        self.finish_update(out)
        out.set_offsets()

    cdef void begin_update(self, Moments moments, Components out) noexcept nogil:
        """Set the weights of `out`, and copy `moments` to `working_moments` with shrinkage."""
        cdef index k, n_components = self.n_components
        self.working_moments.copy_from(moments)
        for k in range(n_components):
            out.weights_[k] = max(
                self.fixed_weights[k] if self.fixed_weights else moments.get_count(k), DBL_MIN
            )
            self.rule.divisors[k] = moments.weights_[k]
        scale_doubles(out.weights_, 1 / sum_doubles(out.weights_, n_components), n_components)
        if out.box_:
            self.set_background_weight(moments, out)
        self.is_exact = not self.has_ridge and self.column_priors is None
        if self.column_priors is not None:
            self.column_priors.update_scatters(self.working_moments)
        if self.uses_shrinkage and not self.fixed_covariances:
            self.center_on_fixed_means()
            self.is_exact &= not self.shrinkage.shrink_scatters(self.working_moments)
        self.is_regularized = not self.is_exact

    cdef void set_background_weight(self, Moments moments, Components out) noexcept nogil:
        """Set `out.background`. If the fixed weights sum to less than 1, it is the remainder."""
        cdef double component_total = max(moments.sum_counts(), DBL_MIN)
        cdef double background_total = moments.background_
        if (
            self.fixed_weights
            and sum_doubles(self.fixed_weights, self.n_components) < 1 - WEIGHT_SUM_TOLERANCE
        ):
            component_total = sum_doubles(self.fixed_weights, self.n_components)
            background_total = 1 - component_total
        out.background = background_total / (background_total + component_total)
        scale_doubles(
            out.weights_, component_total / (background_total + component_total), self.n_components
        )

    cdef void center_on_fixed_means(self) noexcept nogil:
        cdef index j, k, n_columns = self.n_columns
        if not self.fixed_means:
            return
        for k in range(self.n_components):
            for j in range(n_columns):
                self.deviation[j] = (
                    self.working_moments.get_mean(k)[j] - self.fixed_means[k * n_columns + j]
                )
            self.working_moments.add_outer(k, self.working_moments.weights_[k], self.deviation)
        copy_doubles(self.working_moments.means_, self.fixed_means, self.n_components * n_columns)

    cdef void finish_update(self, Components out, bint with_ridge=True) noexcept nogil:
        """Write the means and factored covariances from `working_moments` and `rule.divisors`."""
        cdef index k, n_components = self.n_components
        self.center_on_fixed_means()
        copy_doubles(out.means_, self.working_moments.means_, n_components * self.n_columns)
        if self.fixed_covariances:
            copy_doubles(
                out.covariances_, self.fixed_covariances, n_components * out.covariance_size
            )
            out.factor_covariances(&self.rule.cholesky, NULL)
            return
        for k in range(n_components):
            self.rule.divisors[k] = max(self.rule.divisors[k], MIN_DIVISOR)
            # Add the ridge to the scatters, so that the covariances keep their structure.
            if self.has_ridge and with_ridge:
                self.working_moments.add_to_diagonal(k, self.rule.divisors[k], self.ridge)
        self.rule.compute_covariances(self.working_moments, out.covariances_)
        for k in range(n_components if self.directional_floor is not None else 0):
            self.is_exact &= not self.directional_floor.apply_floors(
                out.covariances_ + k * out.covariance_size, self.floors, &self.rule.cholesky
            )
        out.factor_covariances(&self.rule.cholesky, self.floors)
        self.is_exact &= not out.floored

    cdef double compute_quantization_penalty(
        self, Quantization quantization, Components components, index k
    ) noexcept nogil:
        """Return the log of component k's density summed over the cells, where positive."""
        cdef double total = 0
        cdef index j
        for j in range(self.n_columns):
            # A column without a floor has a nominal variance that is equal in all components.
            if self.floors[j] > 0:
                total += quantization.compute_log_mass(
                    j, components.get_mean(k)[j], components.get_pivot(k, j),
                    components.get_variance(k, j),
                )
        return total
