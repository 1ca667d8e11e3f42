# The M-step of Gaussian components under a Normal-Wishart prior, which acts as pseudo-data.

cdef extern from *:
    # Lower bound on a scatter's divisor. The posterior has no mode unless the divisor is positive.
    const double MIN_POSTERIOR_COUNT "0.5"


@cython.no_gc
cdef class PosteriorModeStep(GaussianMStep):
    cdef double beta, prior_df
    cdef double* prior_mean
    cdef double* prior_scatter
    cdef double* precision

    def __init__(self, *arguments, mean, double beta, double df, scatter):
        GaussianMStep.__init__(self, *arguments)
        self.beta, self.prior_df = beta, df
        self.prior_mean = self.copy_array(mean, self.n_columns)
        self.prior_scatter = self.copy_array(scatter, self.working_moments.scatter_size)
        self.precision = self.alloc_doubles(self.working_moments.scatter_size)

    cdef void add_pseudo_data(self) noexcept nogil:
        """Add the prior's pseudo-data to `working_moments` (Bishop 10.60 to 10.62)."""
        cdef index k
        for k in range(self.n_components):
            self.working_moments.add_point(k, self.beta, self.prior_mean, self.deviation)
            add_scaled(
                self.working_moments.get_scatter(k), 1, self.prior_scatter,
                self.working_moments.scatter_size,
            )

    cdef void write_components(self, Moments moments, Components out) noexcept nogil:
        cdef index k
        self.begin_update(moments, out)
        self.add_pseudo_data()
        for k in range(self.n_components):
            self.rule.divisors[k] = max(
                moments.weights_[k] + self.prior_df - self.n_columns, MIN_POSTERIOR_COUNT
            )
        self.finish_update(out)
        out.set_offsets()

    cdef double evaluate_penalty(self, Components components) noexcept nogil:
        return 0.5 * self.compute_prior_deviance(components, self.prior_df - self.n_columns)

    cdef double compute_prior_deviance(self, Components components, double n_rows) noexcept nogil:
        """Sum n_rows * log det(covariance) + trace(precision @ pseudo-scatter about the mean)."""
        cdef index j, k, n_columns = self.n_columns
        cdef double total = n_rows * sum_doubles(components.log_determinants_, self.n_components)
        for k in range(self.n_components):
            for j in range(n_columns):
                self.deviation[j] = components.get_mean(k)[j] - self.prior_mean[j]
            if self.diagonal:
                for j in range(n_columns):
                    total += (
                        self.prior_scatter[j] + self.beta * self.deviation[j] * self.deviation[j]
                    ) / components.get_pivot(k, j)
                continue
            components.write_precision(k, &self.rule.cholesky, self.precision)
            total += dot(self.precision, self.prior_scatter, n_columns * n_columns)
            for j in range(n_columns):
                total += self.beta * self.deviation[j] * dot(
                    self.precision + j * n_columns, self.deviation, n_columns
                )
        return total
