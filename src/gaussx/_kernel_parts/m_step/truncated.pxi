# The M-step of Gaussians with independent columns that are truncated to a support.
#
# It maximizes the observed rows' expected log-likelihood directly. Imputing the unobserved rows,
# as McLachlan and Jones (1988) do, would scale each step by the component's observed fraction.
# `weights` are fractions of the observed rows; `log_weights` are divided by the probability of the
# support.

cdef enum:
    MAX_ROOT_ITERATIONS = 60

cdef extern from *:
    # Bound on the log of a line search's variance factor. For a flat density the optimum is
    # infinite.
    const double MAX_LOG_SCALE "9.0"
    # Bound on a mean's squared distance from the support, in standard deviations and summed over
    # the columns, so that the weights of the untruncated population cannot underflow.
    const double MAX_SQUARED_DISTANCE "1000.0"
    # Newton's method for a mean stops at this relative residual.
    const double MEAN_TOLERANCE "1e-14"
    # A line search stops at this slope, or when its bracket is narrower than BRACKET_TOLERANCE.
    const double SLOPE_TOLERANCE "1e-13"
    const double BRACKET_TOLERANCE "1e-12"
    # The line search of a Newton step stops at this fraction of its initial slope.
    const double NEWTON_SLOPE_FRACTION "0.1"
    # The change in a log variance over which a curvature is measured.
    const double CURVATURE_STEP "1e-4"
    # A line search multiplies its step by this until the slope changes sign.
    const double BRACKET_GROWTH "4.0"
    # Truncation affects the quantization penalty within this many standard deviations of a bound.
    const double NEAR_BOUND_DISTANCE "3.0"


cdef struct ObservedMoments:
    # One component in one column: the observed moments, and the bounds minus the observed mean.
    double count
    double variance
    double lower
    double upper


cdef struct MeanFit:
    # For a given variance: the optimal mean, in standard deviations from the observed mean; the
    # derivative of the log-likelihood per row with respect to the log standard deviation; and the
    # log probability of the support.
    double shift
    double slope
    double log_mass


cdef struct VarianceBlock:
    # The components and columns whose variances a line search scales together.
    index first_component
    index stop_component
    index first_column
    index stop_column


@cython.final
@cython.no_gc
cdef class TruncatedStep(GaussianMStep):
    cdef double* support
    cdef ObservedMoments* observed
    cdef double* variances
    cdef double max_distance
    # Per component and column: the direction of a line search in the log variance, and the first
    # and negated second derivatives of the log-likelihood with respect to it.
    cdef double* steps
    cdef double* slopes
    cdef double* curvatures

    def __init__(self, *arguments, support):
        self.has_log_weights = True
        GaussianMStep.__init__(self, *arguments)
        if not self.diagonal and self.n_columns > 1:
            raise ValueError(
                f"support requires diagonal covariances if n_columns > 1, got {self.n_columns} "
                "columns and diagonal=False"
            )
        self.support = self.copy_array(support, 2 * self.n_columns)
        self.observed = <ObservedMoments*> self.alloc_array(
            self.n_components * self.n_columns, sizeof(ObservedMoments)
        )
        self.steps = self.alloc_doubles(self.n_components * self.n_columns)
        self.slopes = self.alloc_doubles(self.n_components * self.n_columns)
        self.curvatures = self.alloc_doubles(self.n_components * self.n_columns)
        self.max_distance = sqrt(
            MAX_SQUARED_DISTANCE / max(numpy.isfinite(support).any(axis=0).sum(), 1)
        )

    cdef void write_components(self, Moments moments, Components out) noexcept nogil:
        cdef index j, k, entry, n_columns = self.n_columns
        cdef double count, mean
        cdef MeanFit mean_fit
        self.begin_update(moments, out)
        self.finish_update(out)
        self.variances = out.covariances_
        for entry in range(self.n_components * n_columns):
            count = self.rule.divisors[entry // n_columns]
            mean = out.means_[entry]
            j = entry % n_columns
            self.observed[entry] = ObservedMoments(
                count, self.working_moments.scatters_[entry] / count,
                self.support[j] - mean, self.support[n_columns + j] - mean,
            )
        if not self.fixed_covariances:
            self.fit_variances()
            out.factor_covariances(&self.rule.cholesky, self.floors)
            self.is_exact &= not out.floored
        for k in range(self.n_components):
            out.log_weights_[k] = log(out.weights_[k])
            for j in range(n_columns):
                mean_fit = self.fit_mean(self.observed[k * n_columns + j], out.get_variance(k, j))
                out.get_mean(k)[j] += mean_fit.shift * out.get_factor(k)[j]
                out.log_weights_[k] -= mean_fit.log_mass
        out.set_offsets()

    cdef MeanFit fit_mean(self, ObservedMoments observed, double variance) noexcept nogil:
        """Match the truncated mean to the observed mean. Newton's method cannot overshoot here."""
        cdef double sd = sqrt(variance), shift = 0, mean = 0, truncated_variance = 1, next_shift
        cdef double lower = observed.lower / sd, upper = observed.upper / sd
        cdef IntervalMoments truncation
        cdef index _iteration
        for _iteration in range(MAX_ROOT_ITERATIONS):
            truncation = compute_interval_moments(
                splat(lower - shift), splat(upper - shift), splat(upper - lower)
            )
            mean, truncated_variance = (
                get_lane(truncation.mean, 0), get_lane(truncation.variance, 0)
            )
            next_shift = shift - (shift + mean) / max(truncated_variance, DBL_MIN)
            next_shift = min(max(next_shift, lower - self.max_distance), upper + self.max_distance)
            if self.fixed_means or (
                fabs(next_shift - shift) * truncated_variance < MEAN_TOLERANCE * (1 + fabs(shift))
            ):
                break
            shift = next_shift
        # A mean that is clamped at `max_distance` moves with the standard deviation.
        cdef double boundary_shift = 0 if self.fixed_means else copysign(self.max_distance, shift)
        return MeanFit(
            shift,
            observed.variance / variance - truncated_variance
            - (shift + mean) * (mean - shift + boundary_shift),
            get_lane(truncation.log_mass, 0) - 0.5 * LOG_TWO_PI,
        )

    cdef void fit_variances(self) noexcept nogil:
        """Maximize the likelihood over the variances that the covariance structure leaves free."""
        cdef index j, k, n_components = self.n_components, n_columns = self.n_columns
        cdef ParameterSharing volume = self.rule.volume
        cdef ParameterSharing shape = self.rule.shape if n_columns > 1 else IDENTITY
        cdef index component_stride = n_components if volume == EQUAL else 1
        cdef index column_stride = 1 if shape == volume else n_columns
        if shape != IDENTITY and shape != volume:
            self.fit_coupled_variances()
            return
        fill(self.steps, 1, n_components * n_columns)
        for k from 0 <= k < n_components by component_stride:
            for j from 0 <= j < n_columns by column_stride:
                self.run_line_search(
                    VarianceBlock(k, k + component_stride, j, j + column_stride), 0, 0
                )

    cdef void fit_coupled_variances(self) noexcept nogil:
        """Run Newton's method in the log variances, which EVI and VEI constrain linearly."""
        cdef index _iteration, entry, n_entries = self.n_components * self.n_columns
        cdef VarianceBlock block = VarianceBlock(0, self.n_components, 0, self.n_columns)
        cdef double length
        for _iteration in range(MAX_ROOT_ITERATIONS):
            self.compute_derivatives()
            if self.rule.volume == EQUAL:
                self.solve_equal_volume_step()
            else:
                self.solve_equal_shape_step()
            length = 0
            for entry in range(n_entries):
                length = max(length, fabs(self.steps[entry]))
            # A NaN, from extrapolated moments with a negative variance, also ends the loop.
            if not length > INNER_TOLERANCE:
                break
            scale_doubles(self.steps, 1 / length, n_entries)
            if not self.run_line_search(block, length, NEWTON_SLOPE_FRACTION) > INNER_TOLERANCE:
                break

    cdef void compute_derivatives(self) noexcept nogil:
        """Set `slopes` and `curvatures`. A curvature is raised where the profile is not concave."""
        cdef index entry
        cdef double slope, curvature
        for entry in range(self.n_components * self.n_columns):
            slope = self.compute_entry_slope(entry, 0)
            curvature = (slope - self.compute_entry_slope(entry, CURVATURE_STEP)) / CURVATURE_STEP
            self.slopes[entry] = slope
            self.curvatures[entry] = max(
                fabs(curvature), SLOPE_TOLERANCE * self.observed[entry].count
            )

    cdef void solve_equal_volume_step(self) noexcept nogil:
        """Write the Newton step in which each component's `steps` have the same sum."""
        cdef index j, k, n_columns = self.n_columns
        cdef double common_sum = 0, total_precision = 0, variance, excess
        for j in range(self.n_components * n_columns):
            self.steps[j] = self.slopes[j] / self.curvatures[j]
            self.curvatures[j] = 1 / self.curvatures[j]
        for k from 0 <= k < self.n_components * n_columns by n_columns:
            variance = sum_doubles(self.curvatures + k, n_columns)
            common_sum += sum_doubles(self.steps + k, n_columns) / variance
            total_precision += 1 / variance
        common_sum /= total_precision
        for k from 0 <= k < self.n_components * n_columns by n_columns:
            variance = sum_doubles(self.curvatures + k, n_columns)
            # The second pass removes the rounding error that a nearly flat column causes.
            for j in range(2):
                excess = sum_doubles(self.steps + k, n_columns) - common_sum
                add_scaled(self.steps + k, -excess / variance, self.curvatures + k, n_columns)

    cdef void solve_equal_shape_step(self) noexcept nogil:
        """Write the Newton step that is a term per component plus a term per column."""
        cdef index _sweep, j, k, n_components = self.n_components, n_columns = self.n_columns
        cdef double gain, total_gain = 0
        fill(self.steps, 0, n_components * n_columns)
        for _sweep in range(MAX_INNER_ITERATIONS):
            gain = 0
            for k in range(n_components):
                gain += self.shift_steps(k * n_columns, n_columns, 1)
            for j in range(n_columns):
                gain += self.shift_steps(j, n_components, n_columns)
            total_gain += gain
            if not gain > INNER_TOLERANCE * total_gain:
                break

    cdef double shift_steps(self, index first, index n_entries, index stride) noexcept nogil:
        """Add the optimal common shift to some `steps`. Return the quadratic model's gain."""
        cdef index entry, stop = first + n_entries * stride
        cdef double slope = 0, curvature = 0
        for entry from first <= entry < stop by stride:
            slope += self.slopes[entry] - self.curvatures[entry] * self.steps[entry]
            curvature += self.curvatures[entry]
        for entry from first <= entry < stop by stride:
            self.steps[entry] += slope / curvature
        return slope * slope / curvature

    cdef double run_line_search(
        self, VarianceBlock block, double first_trial, double slope_fraction
    ) noexcept nogil:
        """Move the log variances of `block` along `steps` to the optimum (Illinois method).

        Start at `first_trial`, or at the initial slope if that is 0, and stop at `slope_fraction`
        of the initial slope. Return sqrt(|distance * initial slope|), which measures the gain.
        """
        cdef double previous = 0, previous_slope = self.compute_slope(block, 0)
        cdef double initial_slope = previous_slope, current_slope = 0, trial, trial_slope
        cdef double tolerance = max(SLOPE_TOLERANCE, slope_fraction * fabs(initial_slope))
        cdef double current = copysign(first_trial, initial_slope) if first_trial else initial_slope
        cdef index _iteration, j, k, entry
        if not fabs(initial_slope) > SLOPE_TOLERANCE:
            return 0
        for _iteration in range(MAX_ROOT_ITERATIONS):
            current = min(max(current, -MAX_LOG_SCALE), MAX_LOG_SCALE)
            current_slope = self.compute_slope(block, current)
            if (
                current_slope * previous_slope <= 0
                or fabs(current_slope) < tolerance
                or fabs(current) == MAX_LOG_SCALE
            ):
                break
            previous, previous_slope, current = current, current_slope, BRACKET_GROWTH * current
        for _iteration in range(MAX_ROOT_ITERATIONS):
            if (
                current_slope * previous_slope >= 0
                or fabs(current_slope) < tolerance
                or fabs(current - previous) < BRACKET_TOLERANCE
            ):
                break
            trial = (
                current - current_slope * (current - previous) / (current_slope - previous_slope)
            )
            trial_slope = self.compute_slope(block, trial)
            if trial_slope * current_slope < 0:
                previous, previous_slope = current, current_slope
            else:
                previous_slope /= 2
            current, current_slope = trial, trial_slope
        for k in range(block.first_component, block.stop_component):
            for j in range(block.first_column, block.stop_column):
                entry = k * self.n_columns + j
                self.variances[entry] *= exp(current * self.steps[entry])
        return sqrt(fabs(current * initial_slope))

    cdef double compute_slope(self, VarianceBlock block, double distance) noexcept nogil:
        """Return the derivative of the log-likelihood per value, at `distance` along `steps`."""
        cdef double total = 0, n_values = 0, step
        cdef index j, k, entry
        for k in range(block.first_component, block.stop_component):
            for j in range(block.first_column, block.stop_column):
                entry = k * self.n_columns + j
                step = self.steps[entry]
                n_values += self.observed[entry].count * fabs(step)
                total += step * self.compute_entry_slope(entry, distance * step)
        return total / n_values

    cdef inline double compute_entry_slope(self, index entry, double log_scale) noexcept nogil:
        """Return one entry's total slope at a scaled variance, with its mean optimized."""
        cdef double variance = self.variances[entry] * exp(log_scale)
        return self.observed[entry].count * self.fit_mean(self.observed[entry], variance).slope

    cdef double compute_quantization_penalty(
        self, Quantization quantization, Components components, index k
    ) noexcept nogil:
        """Also penalize a density that is concentrated at a bound despite a large variance."""
        cdef double total = GaussianMStep.compute_quantization_penalty(
            self, quantization, components, k
        )
        cdef double mean, sd, mass, lower, upper, boundary_penalty = 0
        cdef index j, n_columns = self.n_columns
        for j in range(n_columns):
            mean, sd = components.get_mean(k)[j], components.get_factor(k)[j]
            lower = (self.support[j] - mean) / sd
            upper = (self.support[n_columns + j] - mean) / sd
            if (
                quantization.cell_offsets[j] < quantization.cell_offsets[j + 1]
                and min(-lower, upper) < NEAR_BOUND_DISTANCE
            ):
                mass = quantization.sum_nearby_mass(
                    j, quantization.find_nearest_cell(j, mean), mean, sd * sd
                )
                boundary_penalty += max(
                    log(mass) + 0.5 * LOG_TWO_PI - get_lane(
                        compute_interval_moments(
                            splat(lower), splat(upper), splat(upper - lower)
                        ).log_mass,
                        0,
                    ),
                    0.0,
                )
        return max(total, boundary_penalty)
