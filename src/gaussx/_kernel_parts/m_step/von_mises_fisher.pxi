# The M-step of von Mises-Fisher components, as spherical ones on unit vectors with precision kappa
# (Banerjee, Dhillon, Ghosh and Sra 2005).


cpdef double compute_spherical_log_weight(double kappa, index n_columns) noexcept nogil:
    return compute_spherical_log_peak(kappa, n_columns) - 0.5 * n_columns * log(kappa / (2 * PI))


@cython.final
@cython.no_gc
cdef class VonMisesFisherStep(GaussianMStep):
    def __init__(self, *arguments):
        self.has_log_weights = True
        GaussianMStep.__init__(self, *arguments)
        if self.n_columns < 2 or not self.diagonal:
            raise ValueError(
                "VonMisesFisherStep requires diagonal=True and n_columns >= 2, "
                f"got diagonal={self.diagonal}, n_columns={self.n_columns}"
            )

    cdef void write_components(self, Moments moments, Components out) noexcept nogil:
        cdef index k
        self.begin_update(moments, out)
        for k in range(self.n_components):
            self.fit_direction(k)
        self.finish_update(out)
        for k in range(self.n_components):
            out.log_weights_[k] = log(out.weights_[k]) + compute_spherical_log_weight(
                1 / out.get_variance(k, 0), self.n_columns
            )
        out.set_offsets()

    cdef void fit_direction(self, index k) noexcept nogil:
        """Replace component `k`'s mean by a unit vector, and its scatters by 1 / kappa."""
        cdef index n_columns = self.n_columns
        cdef double* mean = self.working_moments.get_mean(k)
        cdef double* scatter = self.working_moments.get_scatter(k)
        cdef double resultant = sqrt(dot(mean, mean, n_columns))
        cdef double variance = sum_doubles(scatter, n_columns) / max(
            self.working_moments.weights_[k], MIN_DIVISOR
        )
        if resultant > 0:
            scale_doubles(mean, 1 / resultant, n_columns)
        else:
            mean[0] = 1
        # Moments that were shrunk or split are not those of unit vectors.
        if fabs(resultant * resultant + variance - 1) > UNIT_CIRCLE_TOLERANCE:
            # With many columns R can be tiny, so its bound is relative to the mean's length.
            variance = min(
                max(variance, 0.0), 1 - (1 - MAX_OFF_CIRCLE_VARIANCE) * min(resultant, 1.0) ** 2
            )
            resultant = sqrt(1 - variance)
        cdef double kappa = solve_spherical_concentration(resultant, variance, n_columns)
        fill(scatter, 1 / max(kappa, ZERO_KAPPA), n_columns)
        self.rule.divisors[k] = 1
