# The M-step of von Mises components, as spherical ones on (cos, sin) with precision kappa
# (Bishop 2.179 to 2.187).

cdef extern from *:
    # Represents kappa = 0, because the kernels need a finite variance 1 / kappa.
    const double ZERO_KAPPA "1e-100"
    # Moments are those of unit vectors if R**2 + trace(covariance) is within this of 1.
    const double UNIT_CIRCLE_TOLERANCE "1e-9"
    # Upper bound on 1 - R**2 for any other moments, which keeps kappa positive.
    const double MAX_OFF_CIRCLE_VARIANCE "0.99"

MIN_KAPPA = ZERO_KAPPA


cpdef double compute_circular_log_weight(double kappa, double period) noexcept nogil:
    return log(2 * PI / (period * kappa)) - compute_bessel(kappa).log_scaled


@cython.final
@cython.no_gc
cdef class VonMisesStep(GaussianMStep):
    cdef object periods

    def __init__(self, *arguments, period):
        self.has_log_weights = True
        GaussianMStep.__init__(self, *arguments)
        if self.n_columns % 2 or not self.diagonal:
            raise ValueError(
                "VonMisesStep requires diagonal=True and an even n_columns, "
                f"got diagonal={self.diagonal}, n_columns={self.n_columns}"
            )
        self.periods = numpy.full(self.n_columns // 2, period, float)

    cdef Components allocate_components(self):
        cdef Components result = GaussianMStep.allocate_components(self)
        result.set_periods(self.periods)
        return result

    cdef void write_components(self, Moments moments, Components out) noexcept nogil:
        cdef index j, k
        self.begin_update(moments, out)
        for k in range(self.n_components):
            for j in range(0, self.n_columns, 2):
                self.fit_angle(
                    self.working_moments.get_mean(k) + j, self.working_moments.get_scatter(k) + j,
                    self.working_moments.weights_[k],
                )
        fill(self.rule.divisors, 1, self.n_components)
        self.finish_update(out)
        for k in range(self.n_components):
            out.log_weights_[k] = log(out.weights_[k])
            for j in range(0, self.n_columns, 2):
                out.log_weights_[k] += compute_circular_log_weight(
                    1 / out.get_variance(k, j), out.periods_[j // 2]
                )
        out.set_offsets()

    cdef void fit_angle(self, double* mean, double* scatter, double weight) noexcept nogil:
        """Replace a pair's mean by a unit vector, and its scatters by 1 / kappa."""
        cdef double length = hypot(mean[0], mean[1]), resultant = length
        # 1 - R**2 is the scatter's trace, which stays exact when kappa is huge.
        cdef double total_variance = (scatter[0] + scatter[1]) / max(weight, MIN_DIVISOR)
        # Moments that were shrunk or split are not those of points on the unit circle.
        if fabs(resultant * resultant + total_variance - 1) > UNIT_CIRCLE_TOLERANCE:
            total_variance = min(max(total_variance, 0.0), MAX_OFF_CIRCLE_VARIANCE)
            resultant = sqrt(1 - total_variance)
        mean[0], mean[1] = mean[0] / length if length else 1, mean[1] / length if length else 0
        fill(scatter, 1 / max(solve_concentration(resultant, total_variance), ZERO_KAPPA), 2)

    cdef double compute_quantization_penalty(
        self, Quantization quantization, Components components, index k
    ) noexcept nogil:
        cdef double total = 0, angle
        cdef index j
        for j in range(0, self.n_columns, 2):
            angle = atan2(components.get_mean(k)[j + 1], components.get_mean(k)[j])
            total += quantization.compute_log_mass(
                j, angle, components.get_pivot(k, j), components.get_pivot(k, j)
            )
        return total
