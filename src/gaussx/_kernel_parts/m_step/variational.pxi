# The variational M-step of Gaussian components, and its lower bound (Bishop 10.2).
#
# Tied, diagonal and spherical covariances restrict the posterior's Wishart factors and not the
# model, so all four structures have the same bound and each update increases it.


cdef inline double compute_dirichlet_term(
    double posterior, double prior, double total, double* expected_log
) noexcept nogil:
    """Write one weight's expected logarithm, and return its term of the KL divergence."""
    expected_log[0] = digamma(posterior) - digamma(total)
    return (posterior - prior) * expected_log[0] + log_gamma(prior) - log_gamma(posterior)


cdef double compute_dirichlet_divergence(
    const double* counts, index n_components, double concentration, double* log_weights
) noexcept nogil:
    cdef double total = n_components * concentration + sum_doubles(counts, n_components)
    cdef double divergence = log_gamma(total) - log_gamma(n_components * concentration)
    cdef index k
    for k in range(n_components):
        divergence += compute_dirichlet_term(
            concentration + counts[k], concentration, total, log_weights + k
        )
    return divergence


cdef double compute_stick_breaking_divergence(
    const double* counts, const index* order, index n_components, double concentration,
    double* log_weights,
) noexcept nogil:
    """Write the expected log weights, and return the KL divergence.

    Each stick fraction is Beta(alpha, beta): this component against all later ones in `order`.
    """
    cdef double alpha, beta = concentration, log_remaining = 0, divergence = 0
    cdef double* log_complements = log_weights + n_components
    cdef index k, rank
    for rank in reversed(range(n_components)):
        k = order[rank]
        alpha = 1 + counts[k]
        divergence += log_gamma(alpha + beta) - log_gamma(1 + concentration)
        divergence += compute_dirichlet_term(alpha, 1, alpha + beta, log_weights + k)
        divergence += compute_dirichlet_term(beta, concentration, alpha + beta, log_complements + k)
        beta += counts[k]
    for rank in range(n_components):
        log_weights[order[rank]] += log_remaining
        log_remaining += log_complements[order[rank]]
    return divergence


@cython.final
@cython.no_gc
cdef class VariationalStep(PosteriorModeStep):
    """Writes the posterior means, and the inverses of the expected precisions as covariances."""

    cdef double concentration, prior_constant, divergence
    cdef bint stick_breaking, largest_first
    cdef index* order
    cdef double* log_weights

    def __init__(
        self, *arguments, double concentration, bint stick_breaking, bint largest_first,
        double log_determinant, **prior,
    ):
        self.has_log_weights = True
        PosteriorModeStep.__init__(self, *arguments, **prior)
        self.concentration = concentration
        self.stick_breaking, self.largest_first = stick_breaking, largest_first
        self.order = self.alloc_indices(self.n_components)
        self.log_weights = self.alloc_doubles(2 * self.n_components)
        self.prior_constant = -0.5 * self.prior_df * log_determinant
        cdef index j
        for j in range(self.n_columns):
            self.prior_constant += log_gamma(0.5 * (self.prior_df - j))

    cdef void write_components(self, Moments moments, Components out) noexcept nogil:
        cdef index k
        self.begin_update(moments, out)
        for k in range(self.n_components):
            self.working_moments.add_to_diagonal(k, moments.weights_[k], self.ridge)
        self.add_pseudo_data()
        self.update_count_terms(moments.weights_)
        self.finish_update(out, with_ridge=False)
        copy_doubles(out.log_weights_, self.log_weights, self.n_components)
        out.set_offsets()

    cdef double evaluate_penalty(self, Components components) noexcept nogil:
        """Return the KL divergence of the last update's posterior from the prior."""
        return 0.5 * self.compute_prior_deviance(components, self.prior_df) + self.divergence

    cdef void order_sticks(self, const double* counts) noexcept nogil:
        cdef index k, rank
        for k in range(self.n_components):
            rank = k
            while self.largest_first and rank > 0 and counts[self.order[rank - 1]] < counts[k]:
                self.order[rank] = self.order[rank - 1]
                rank -= 1
            self.order[rank] = k

    cdef void update_count_terms(self, const double* counts) noexcept nogil:
        """Update the terms that depend only on `counts`: df, `log_weights` and `divergence`."""
        cdef index j, k, n_components = self.n_components, n_columns = self.n_columns
        cdef double df, beta, digammas
        cdef double mean_count = sum_doubles(counts, n_components) / n_components
        if self.stick_breaking:
            self.order_sticks(counts)
            self.divergence = compute_stick_breaking_divergence(
                counts, self.order, n_components, self.concentration, self.log_weights
            )
        else:
            self.divergence = compute_dirichlet_divergence(
                counts, n_components, self.concentration, self.log_weights
            )
        for k in range(n_components):
            df = self.prior_df + (mean_count if self.rule.volume == EQUAL else counts[k])
            beta, digammas, self.rule.divisors[k] = self.beta + counts[k], 0, df
            for j in range(n_columns):
                digammas += digamma(0.5 * (df - j))
                self.divergence -= log_gamma(0.5 * (df - j))
            # What Bishop 10.46 adds to the log density of a Gaussian with the expected precision.
            self.log_weights[k] += 0.5 * (digammas - n_columns * (log(0.5 * df) + 1 / beta))
            self.divergence += self.prior_constant + 0.5 * (df - self.prior_df) * digammas
            self.divergence += 0.5 * n_columns * (
                self.beta / beta - log(self.beta / beta) - 1 - df + self.prior_df * log(df)
            )
