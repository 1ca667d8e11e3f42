# Shrinkage of scatter matrices that have few rows per column.
#
# The pooled covariance is shrunk towards its diagonal, and each component towards the result,
# scaled to the component's volume. Both stages are scale-invariant. A strength is the weight of a
# target in rows; `choose_strengths` maximizes the evidence under an inverse Wishart prior.
#
# Even a small share of a much wider target would swamp a narrow component. With `is_limited`,
# shrinkage therefore yields where a component's own rows contradict the target.

cdef enum ShrinkageStage:
    POOL_TOWARDS_DIAGONAL
    COMPONENTS_TOWARDS_POOL

cdef extern from *:
    # `optimize_strength` multiplies or divides by this step, within these bounds.
    const double STRENGTH_STEP "4.0"
    const double MIN_STRENGTH "1e-6"
    const double MAX_STRENGTH "1e5"
    # Below this fraction of the pooled volume, a component holds tied values and has no shape.
    const double DEGENERATE_VOLUME "1e-9"
    # Weight of the pooled volume in a component's volume, as a number of values (rows * columns).
    # With 0, the held-out log-likelihood per row is 0.01 to 0.05 lower.
    const double VOLUME_PRIOR_WEIGHT "2.0"
    # Shrinkage changes a log volume by at most this divided by the component's number of values,
    # so that groups of tied rows stay narrow. 0 disables the shrinkage of volumes.
    const double MAX_VOLUME_SHRINKAGE "8.0"
    # Keeps the logarithm of a relative volume finite.
    const double MIN_RELATIVE_VOLUME "1e-100"
    # Strengths are fitted up to this multiple of the cutoff, as cross-validation uses fewer rows.
    const double CUTOFF_MARGIN_RATIO "2.0"
    # Rows contradict a target's variance if their own is below it with probability exp(-this).
    const double CONTRADICTION_LOG_ODDS "4.0"


@cython.final
@cython.no_gc
cdef class Shrinkage(Arena):
    cdef index n_components, n_columns, scatter_size, diagonal_stride
    cdef bint diagonal, has_common_shape, is_limited
    cdef double row_weight, shrinkage_cutoff, total_rows, total_dof
    cdef double strengths[2]
    # The minimum variance of each column, which keeps matrices with tied columns nonsingular.
    cdef const double* min_variances
    cdef double* row_weights
    cdef double* dofs
    cdef double* volumes
    cdef double* fractions
    cdef double* target
    cdef double* matrix
    # The factors by which the current component scales the target's standard deviations.
    cdef double* column_scales
    cdef CholeskyWorkspace cholesky

    @staticmethod
    cdef Shrinkage create(
        CovarianceRule rule, const double* min_variances, strengths, double shrinkage_cutoff,
        double row_weight, bint is_limited,
    ):
        cdef Shrinkage self = Shrinkage.__new__(Shrinkage)
        self.n_components = rule.n_components
        self.n_columns = rule.n_columns
        self.diagonal = rule.diagonal
        self.scatter_size = rule.n_columns if rule.diagonal else rule.n_columns * rule.n_columns
        self.diagonal_stride = 1 if rule.diagonal else rule.n_columns + 1
        self.has_common_shape = rule.n_components == 1 or (
            rule.volume == EQUAL and rule.shape != VARIABLE and rule.orientation != VARIABLE
        )
        self.strengths[0], self.strengths[1] = strengths
        self.is_limited = is_limited
        self.row_weight, self.shrinkage_cutoff = row_weight, shrinkage_cutoff
        self.min_variances, self.cholesky = min_variances, rule.cholesky
        self.dofs, self.volumes = (
            self.alloc_doubles(self.n_components), self.alloc_doubles(self.n_components)
        )
        self.row_weights = self.alloc_doubles(self.n_components)
        self.fractions = self.alloc_zeros(self.n_components)
        self.target, self.matrix = (
            self.alloc_doubles(self.scatter_size), self.alloc_doubles(self.scatter_size)
        )
        self.column_scales = self.alloc_doubles(self.n_columns)
        return self

    cdef inline double compute_fraction(
        self, ShrinkageStage stage, double row_count, double dof
    ) noexcept nogil:
        """Return the target's weight in [0, 1]. It decays to 0 at the shrinkage cutoff."""
        if row_count >= self.shrinkage_cutoff or self.strengths[<int> stage] == 0:
            return 0
        return (1 - (row_count / self.shrinkage_cutoff) ** 4) ** 2 / (
            1 + dof / self.strengths[<int> stage]
        )

    cdef bint shrink_scatters(self, Moments moments) noexcept nogil:
        """Shrink the scatters in place. Return True if any changed."""
        cdef index k
        cdef double weight
        self.count_rows(moments)
        if self.has_common_shape:
            weight = self.compute_fraction(POOL_TOWARDS_DIAGONAL, self.total_rows, self.total_dof)
            fill(
                self.fractions, 0 if self.diagonal or self.n_columns == 1 else weight,
                self.n_components,
            )
        else:
            for k in range(self.n_components):
                self.fractions[k] = self.compute_fraction(
                    COMPONENTS_TOWARDS_POOL, moments.get_rows(k, self.row_weight), self.dofs[k]
                )
        if sum_doubles(self.fractions, self.n_components) == 0:
            return False
        if self.has_common_shape:
            for k in range(self.n_components):
                self.shrink_correlations(moments.get_scatter(k), self.fractions[k])
            return True
        self.pool_scatters(moments)
        self.finish_target(moments)
        for k in range(self.n_components):
            if self.fractions[k] > 0:
                self.shrink_component(moments, k)
        return True

    cdef void shrink_component(self, Moments moments, index k) noexcept nogil:
        cdef double* scatter = moments.get_scatter(k)
        fill(self.column_scales, sqrt(self.volumes[k]), self.n_columns)
        if self.is_limited and self.dofs[k] > 0:
            self.limit_column_scales(scatter, k)
            if not self.diagonal and self.dofs[k] > self.n_columns:
                self.limit_fraction(scatter, k)
        self.write_scaled_target(self.matrix)
        scale_doubles(scatter, 1 - self.fractions[k], self.scatter_size)
        add_scaled(
            scatter, self.fractions[k] * max(moments.get_count(k), MIN_DIVISOR), self.matrix,
            self.scatter_size,
        )

    cdef void limit_column_scales(self, const double* scatter, index k) noexcept nogil:
        """Lower each of the target's variances to the highest that the component's rows allow."""
        # The ratio approximately inverts Chernoff's bound on the lower tail of chi-squared.
        cdef double dof = self.dofs[k], spread = 2 * sqrt(CONTRADICTION_LOG_ODDS / dof), variance
        cdef double max_ratio = exp(min(spread + 0.5 * spread * spread, -log(MIN_RELATIVE_VOLUME)))
        cdef index j
        for j in range(self.n_columns):
            variance = max(scatter[j * self.diagonal_stride], 0.0) / (self.row_weights[k] * dof)
            variance = max_ratio * (variance + self.min_variances[j])
            if variance < self.column_scales[j] ** 2 * self.target[j * self.diagonal_stride]:
                self.column_scales[j] = sqrt(variance / self.target[j * self.diagonal_stride])

    cdef void limit_fraction(self, const double* scatter, index k) noexcept nogil:
        """Lower the fraction if widening a narrow direction costs more than shrinkage gains."""
        # Without shrinkage, a new row loses about half of this log-likelihood to overfitting.
        cdef double dof = self.dofs[k], n_columns = self.n_columns
        cdef double max_log_change = 0.5 * n_columns * (n_columns + 1) / (dof - n_columns)
        if max_log_change > -log(DBL_EPSILON):
            return
        scale_doubles(
            copy_doubles(self.matrix, scatter, self.scatter_size), 1 / (self.row_weights[k] * dof),
            self.scatter_size,
        )
        self.compute_log_determinant(1)
        invert_factor(&self.cholesky)
        write_precision(&self.cholesky, self.matrix)
        cdef double excess = -self.n_columns * dof / (dof - self.n_columns)
        cdef index i, j
        for i in range(self.n_columns):
            for j in range(self.n_columns):
                excess += (
                    self.matrix[i * self.n_columns + j] * self.target[i * self.n_columns + j]
                    * self.column_scales[i] * self.column_scales[j]
                )
        if excess > 0:
            self.fractions[k] /= 1 + (self.fractions[k] * excess / (exp(max_log_change) - 1)) ** 2

    cdef void write_scaled_target(self, double* out) noexcept nogil:
        cdef index i, j, n_columns = self.n_columns
        for i in range(1 if self.diagonal else n_columns):
            for j in range(n_columns):
                out[i * n_columns + j] = self.target[i * n_columns + j] * (
                    self.column_scales[j] * self.column_scales[j if self.diagonal else i]
                )

    cdef void count_rows(self, Moments moments) noexcept nogil:
        cdef index k
        self.total_rows = 0
        for k in range(self.n_components):
            self.row_weights[k] = (
                self.row_weight if self.has_common_shape
                else moments.get_row_weight(k, self.row_weight)
            )
            self.total_rows += moments.get_count(k) / self.row_weights[k]
            self.dofs[k] = max(moments.get_count(k) / self.row_weights[k] - 1, 0.0)
        self.total_dof = sum_doubles(self.dofs, self.n_components)

    cdef void shrink_correlations(self, double* matrix, double fraction) noexcept nogil:
        cdef index j
        cdef double variance
        for j in range(self.n_columns):
            variance = matrix[j * self.diagonal_stride]
            scale_doubles(matrix + j * self.n_columns, 1 - fraction, self.n_columns)
            matrix[j * self.diagonal_stride] = variance

    cdef void pool_scatters(self, Moments moments) noexcept nogil:
        cdef index j, k
        cdef double missing_dof = max(1 - self.total_dof, 0.0) / self.n_components
        fill(self.target, 0, self.scatter_size)
        for k in range(self.n_components):
            add_scaled(
                self.target, 1 / (self.row_weights[k] * max(self.total_dof, 1.0)),
                moments.get_scatter(k),
                self.scatter_size,
            )
            # With one row per component, only the distances between the means give a scale.
            if missing_dof > 0:
                for j in range(self.n_columns):
                    self.target[j * self.diagonal_stride] += (
                        0.5 * missing_dof * (moments.get_mean(k)[j] - moments.get_mean(0)[j]) ** 2
                    )

    cdef void finish_target(self, Moments moments) noexcept nogil:
        """Shrink the pooled covariance, and compute each component's volume relative to it."""
        cdef index j, k
        if not self.diagonal:
            self.shrink_correlations(
                self.target,
                self.compute_fraction(POOL_TOWARDS_DIAGONAL, self.total_rows, self.total_dof),
            )
        copy_doubles(self.matrix, self.target, self.scatter_size)
        self.compute_log_determinant(1)
        if self.diagonal:
            for j in range(self.n_columns):
                self.matrix[j] = 1 / self.matrix[j]
        else:
            invert_factor(&self.cholesky)
            write_precision(&self.cholesky, self.matrix)
        for k in range(self.n_components):
            self.volumes[k] = max(dot(moments.get_scatter(k), self.matrix, self.scatter_size), 0.0)
            self.volumes[k] /= self.row_weights[k]
        cdef double total = sum_doubles(self.volumes, self.n_components)
        for k in range(self.n_components):
            if total > 0 and self.dofs[k] > 0:
                self.volumes[k] = self.shrink_volume(
                    self.volumes[k] / total * self.total_dof / self.dofs[k],
                    self.dofs[k] * self.n_columns,
                )
            else:
                self.volumes[k] = 1

    cdef inline double shrink_volume(self, double volume, double n_values) noexcept nogil:
        """Shrink a relative volume towards 1, by at most its plausible sampling error."""
        cdef double log_volume = log(max(volume, MIN_RELATIVE_VOLUME))
        cdef double max_change = MAX_VOLUME_SHRINKAGE / n_values
        cdef double change = log_volume * VOLUME_PRIOR_WEIGHT / (n_values + VOLUME_PRIOR_WEIGHT)
        return exp(log_volume - max(min(change, max_change), -max_change))

    cdef double compute_log_determinant(self, double floor_weight) noexcept nogil:
        """Add `floor_weight` times the minimum variances to `matrix`, and return its log det.

        A full matrix is also factored into `cholesky`.
        """
        cdef index j
        for j in range(self.n_columns):
            self.matrix[j * self.diagonal_stride] = max(
                self.matrix[j * self.diagonal_stride] + floor_weight * self.min_variances[j],
                MIN_SCATTER,
            )
        if self.diagonal:
            return sum_logs(self.matrix, self.n_columns, 1)
        fill(self.cholesky.floors, DBL_MIN, self.n_columns)
        compute_cholesky(&self.cholesky, self.matrix)
        return 2 * sum_logs(self.cholesky.diagonal, self.n_columns, 1)

    cdef double compute_scatter_evidence(
        self, double dof, double strength, double log_prior_scale, double log_posterior_scale
    ) noexcept nogil:
        """Return one scatter's log evidence, given the log determinants of the scale matrices."""
        cdef index j, order = 1 if self.diagonal else self.n_columns
        cdef double prior_df = strength + order + 1, log_gamma_sum = 0
        for j in range(order):
            log_gamma_sum += log_gamma(0.5 * (prior_df + dof - j)) - log_gamma(0.5 * (prior_df - j))
        return log_gamma_sum * (self.n_columns // order) + 0.5 * (
            prior_df * log_prior_scale - (prior_df + dof) * log_posterior_scale
        )

    cdef double compute_evidence(
        self, ShrinkageStage stage, Moments moments, double strength, double log_target
    ) noexcept nogil:
        cdef index j, k
        cdef double total = 0, weight
        if stage == POOL_TOWARDS_DIAGONAL:
            scale_doubles(
                copy_doubles(self.matrix, self.target, self.scatter_size), self.total_dof,
                self.scatter_size,
            )
            for j in range(self.n_columns):
                self.matrix[j * self.diagonal_stride] += (
                    strength * self.target[j * self.diagonal_stride]
                )
            return self.compute_scatter_evidence(
                self.total_dof, strength, log_target + self.n_columns * log(strength),
                self.compute_log_determinant(self.total_dof + strength),
            )
        for k in range(self.n_components):
            if self.dofs[k] > 0 and self.volumes[k] > DEGENERATE_VOLUME:
                weight = strength * self.volumes[k]
                scale_doubles(
                    copy_doubles(self.matrix, self.target, self.scatter_size), weight,
                    self.scatter_size,
                )
                add_scaled(
                    self.matrix, 1 / self.row_weights[k], moments.get_scatter(k), self.scatter_size
                )
                total += self.compute_scatter_evidence(
                    self.dofs[k], strength, log_target + self.n_columns * log(weight),
                    self.compute_log_determinant(self.dofs[k] + weight),
                )
        return total

    cdef double optimize_strength(
        self, ShrinkageStage stage, Moments moments, double log_target
    ) noexcept nogil:
        """Bracket the maximum of the evidence, then interpolate a parabola in log strength."""
        cdef double strength = self.n_columns + 2, step = STRENGTH_STEP
        cdef double previous = self.compute_evidence(stage, moments, strength / step, log_target)
        cdef double current = self.compute_evidence(stage, moments, strength, log_target), following
        if previous > current:
            strength, step, previous, current = strength / step, 1 / step, current, previous
        while MIN_STRENGTH < strength < MAX_STRENGTH:
            following = self.compute_evidence(stage, moments, strength * step, log_target)
            if following < current:
                return strength * pow(
                    step, 0.5 * (following - previous) / (2 * current - following - previous)
                )
            strength, previous, current = strength * step, current, following
        return strength

    cdef void choose_strengths(self, Moments moments) noexcept nogil:
        cdef index j
        cdef double log_target = 0
        self.count_rows(moments)
        self.pool_scatters(moments)
        self.strengths[0] = self.strengths[1] = 0
        if (
            not self.diagonal
            and self.n_columns > 1
            and self.total_rows < CUTOFF_MARGIN_RATIO * self.shrinkage_cutoff
        ):
            for j in range(self.n_columns):
                log_target += log(
                    max(self.target[j * self.diagonal_stride] + self.min_variances[j], DBL_MIN)
                )
            self.strengths[0] = self.optimize_strength(POOL_TOWARDS_DIAGONAL, moments, log_target)
        if not self.has_common_shape:
            self.finish_target(moments)
            copy_doubles(self.matrix, self.target, self.scatter_size)
            log_target = self.compute_log_determinant(1)
            self.strengths[1] = self.optimize_strength(COMPONENTS_TOWARDS_POOL, moments, log_target)


def choose_strengths(
    Moments moments not None, str code, ridge, floors, double shrinkage_cutoff, double row_weight
):
    cdef CovarianceRule rule = CovarianceRule(code, moments.n_components, moments.n_columns)
    if rule.diagonal != moments.diagonal:
        raise ValueError(
            f"code={code!r} requires moments.diagonal={rule.diagonal}, got {moments.diagonal}"
        )
    cdef double* min_variances = rule.copy_array(floors, rule.n_columns)
    add_scaled(min_variances, 1, rule.copy_array(ridge, rule.n_columns), rule.n_columns)
    cdef Shrinkage shrinkage = Shrinkage.create(
        rule, min_variances, (0, 0), shrinkage_cutoff, row_weight, False
    )
    with nogil:
        shrinkage.choose_strengths(moments)
    return shrinkage.strengths[0], shrinkage.strengths[1]
