# The sufficient statistics of a mixture, which every E-step writes and every M-step reads.

cimport cython
from libc.float cimport DBL_EPSILON, DBL_MIN

from gaussx._native._memory cimport Arena, copy_doubles, index

cdef enum:
    # Student-t statistics per component: the count, and the count times 1/df and its next step.
    N_TAIL_SUMS = 3

cdef extern from *:
    # A lower bound on weights, which keeps their logarithms and reciprocals finite.
    const double MIN_DIVISOR "1e-200"
    # The range of a Student-t's df. The upper bound stands for infinity.
    const double MIN_DF "0.1"
    const double GAUSSIAN_DF "1e10"


@cython.final
@cython.no_gc
cdef class Moments(Arena):
    cdef readonly index n_components, n_columns
    cdef readonly bint diagonal
    cdef readonly double log_likelihood
    cdef index scatter_size
    cdef double* weights_
    cdef double* means_
    cdef double* scatters_
    cdef double* tails_
    # Under relative weights, what one row of each component weighs: sum(r w**2) / sum(r w), for
    # responsibilities r. A count divided by it is Kish's sample size. 0 stands for unknown.
    cdef double* row_weights_
    # For rows with errors: the part of the scatters that is posterior covariance.
    cdef double* posterior_scatter_
    # The weight assigned to the uniform background, if `has_background`.
    cdef double background_
    cdef bint has_background
    # During an EM run: the principal axes of the components that produced these moments. Some
    # M-steps use them as a warm start.
    cdef double* axes_
    cdef index n_axes
    cdef bint has_axes

    cdef void set_shape(self, index n_components, index n_columns, bint diagonal) noexcept
    cdef int allocate_posterior_scatter(self) except -1
    cdef double sum_counts(self) noexcept nogil
    cdef double get_min_count(self) noexcept nogil
    cpdef double get_min_rows(self, double default_row_weight) noexcept nogil
    cdef int require_same_shape(self, Moments other) except -1
    cdef void copy_from(self, Moments source) noexcept nogil
    cdef void add_point(
        self, index k, double weight, const double* mean, double* delta
    ) noexcept nogil

    cdef inline double get_count(self, index k) noexcept nogil:
        return self.tails_[k * N_TAIL_SUMS] if self.tails_ else self.weights_[k]

    cdef inline double get_row_weight(self, index k, double default_row_weight) noexcept nogil:
        return self.row_weights_[k] if self.row_weights_[k] > 0 else default_row_weight

    cdef inline double get_rows(self, index k, double default_row_weight) noexcept nogil:
        return self.get_count(k) / self.get_row_weight(k, default_row_weight)

    cdef inline double* get_mean(self, index k) noexcept nogil:
        return self.means_ + k * self.n_columns

    cdef inline double* get_scatter(self, index k) noexcept nogil:
        return self.scatters_ + k * self.scatter_size

    cdef inline double get_variance(self, index k, index j) noexcept nogil:
        return (
            self.get_scatter(k)[j if self.diagonal else j * (self.n_columns + 1)] / self.weights_[k]
        )

    cdef inline void copy_axes(self, Moments source) noexcept nogil:
        self.has_axes = source.has_axes and source.n_axes == self.n_axes
        if self.has_axes:
            copy_doubles(self.axes_, source.axes_, self.n_axes)

    cdef inline void add_to_diagonal(
        self, index k, double factor, const double* values
    ) noexcept nogil:
        cdef index j, stride = 1 if self.diagonal else self.n_columns + 1
        cdef double* scatter = self.get_scatter(k)
        for j in range(self.n_columns):
            scatter[j * stride] += factor * values[j]

    cdef inline void add_outer(self, index k, double factor, const double* delta) noexcept nogil:
        cdef index i, j, n_columns = self.n_columns
        cdef double* scatter = self.get_scatter(k)
        for i in range(n_columns):
            if self.diagonal:
                scatter[i] += factor * (delta[i] * delta[i])
                continue
            for j in range(n_columns):
                scatter[i * n_columns + j] += factor * (delta[i] * delta[j])


cdef struct Term:
    double coefficient
    double log_likelihood
    const double* weights
    const double* means
    const double* scatters
    const double* tails
    const double* row_weights
    double background
    bint has_background


cdef inline Term create_term(Moments part, double coefficient) noexcept nogil:
    return Term(
        coefficient, part.log_likelihood, part.weights_, part.means_, part.scatters_, part.tails_,
        part.row_weights_, part.background_, part.has_background,
    )


cdef inline double get_resolvable_variance(double mean) noexcept nogil:
    """Return the minimum variance that float64 can resolve about `mean`."""
    return max((DBL_EPSILON * mean) * (DBL_EPSILON * mean), DBL_MIN / DBL_EPSILON)


cdef int require_moments_shape(Moments moments, index n_components, index n_columns) except -1
cdef tuple get_stack_shape(index n_components, index n_columns, bint diagonal)
cdef Moments create_zero_moments(index n_components, index n_columns, bint diagonal, bint has_tails)
cpdef double apply_df_step(double inverse_df, double step) noexcept nogil
cdef void combine_terms(
    Moments total, const Term* terms, index n_terms, double* delta
) noexcept nogil
cdef void clear_moments(Moments total, Moments source) noexcept nogil
cdef void pool_component(
    Moments total, index target, Moments source, index k, double* delta
) noexcept nogil
