"""The weights, means and centered scatters of K components, and their linear combinations."""

cimport cython
from libc.float cimport DBL_MIN
from libc.math cimport INFINITY, fabs, isfinite, log

from gaussx._native._memory cimport (
    MIN_NOGIL_FLOPS,
    Arena,
    BufferView,
    add_scaled,
    copy_doubles,
    fill,
    get_buffer,
    get_padded_bytes,
    index,
    sum_doubles,
)

cdef extern from *:
    # One step raises 1/df to at most factor * |1/df| + offset, as outliers make it overshoot.
    const double INVERSE_DF_GROWTH_FACTOR "2.0"
    const double INVERSE_DF_GROWTH_OFFSET "0.1"


@cython.final
@cython.no_gc
cdef class Moments(Arena):
    def __init__(
        self, weights, means, scatters, tails=None, double log_likelihood=0, background=None,
        posterior_scatter=None, row_weights=None,
    ):
        self.set_shape(len(weights), means.shape[1], scatters.ndim == 2)
        self.weights_ = self.copy_array(weights, self.n_components)
        self.means_ = self.copy_array(means, self.n_components * self.n_columns)
        if not self.diagonal and len(scatters) == 1 < self.n_components:
            scatters = (self.weights / self.weights.max())[:, None, None] * scatters
        self.scatters_ = self.copy_array(scatters, self.n_components * self.scatter_size)
        self.row_weights_ = (
            self.alloc_zeros(self.n_components) if row_weights is None
            else self.copy_array(row_weights, self.n_components)
        )
        if tails is not None:
            self.tails_ = self.copy_array(tails, self.n_components * N_TAIL_SUMS)
        if posterior_scatter is not None:
            self.posterior_scatter_ = self.copy_array(
                posterior_scatter, self.n_components * self.scatter_size
            )
        self.log_likelihood = log_likelihood
        self.has_background, self.background_ = background is not None, background or 0

    cdef void set_shape(self, index n_components, index n_columns, bint diagonal) noexcept:
        self.n_components, self.n_columns, self.diagonal = n_components, n_columns, diagonal
        self.scatter_size = n_columns if diagonal else n_columns * n_columns

    @property
    def weights(self):
        return self.get_view(self.weights_, (self.n_components,))

    @property
    def means(self):
        return self.get_view(self.means_, (self.n_components, self.n_columns))

    @property
    def scatters(self):
        return self.get_view(
            self.scatters_, get_stack_shape(self.n_components, self.n_columns, self.diagonal)
        )

    @property
    def posterior_scatter(self):
        if not self.posterior_scatter_:
            return None
        return self.get_view(self.posterior_scatter_, self.scatters.shape)

    cdef int allocate_posterior_scatter(self) except -1:
        if not self.posterior_scatter_:
            self.posterior_scatter_ = self.alloc_zeros(self.n_components * self.scatter_size)
        return 0

    @property
    def tails(self):
        return self.get_view(self.tails_, (self.n_components, N_TAIL_SUMS)) if self.tails_ else None

    @property
    def counts(self):
        return self.tails[:, 0] if self.tails_ else self.weights

    @property
    def background(self):
        return self.background_ if self.has_background else None

    @property
    def total(self):
        return self.sum_counts() + self.background_

    cdef double sum_counts(self) noexcept nogil:
        cdef double total = 0
        cdef index k
        for k in range(self.n_components):
            total += self.get_count(k)
        return total

    @property
    def min_count(self):
        return self.get_min_count()

    cdef double get_min_count(self) noexcept nogil:
        cdef double minimum = INFINITY
        cdef index k
        for k in range(self.n_components):
            minimum = min(minimum, self.get_count(k))
        return minimum

    @property
    def row_weights(self):
        return self.get_view(self.row_weights_, (self.n_components,))

    def count_rows(self, double default_row_weight):
        return [self.get_rows(k, default_row_weight) for k in range(self.n_components)]

    cpdef double get_min_rows(self, double default_row_weight) noexcept nogil:
        cdef double minimum = INFINITY
        cdef index k
        for k in range(self.n_components):
            minimum = min(minimum, self.get_rows(k, default_row_weight))
        return minimum

    @property
    def finite(self):
        cdef index i
        for i in range(self.n_components * self.scatter_size):
            if not isfinite(self.scatters_[i]):
                return False
        return True

    def split_columns(self):
        if self.n_components != 1 or not self.diagonal:
            raise ValueError(
                "moments has (n_components, diagonal)="
                f"{(self.n_components, self.diagonal)}, expected (1, True)"
            )
        cdef Moments columns = create_zero_moments(self.n_columns, 1, True, False)
        fill(columns.weights_, self.weights_[0], self.n_columns)
        copy_doubles(columns.means_, self.means_, self.n_columns)
        copy_doubles(columns.scatters_, self.scatters_, self.n_columns)
        return columns

    def get_means_and_variances(self):
        cdef index k, n_components = self.n_components
        if self.n_columns != 1:
            raise ValueError(f"moments has n_columns={self.n_columns}, expected 1")
        cdef Arena result = Arena.__new__(Arena)
        cdef double* variances = result.alloc_doubles(n_components)
        for k in range(n_components):
            variances[k] = 0 if self.scatters_[k] < 0 else self.get_variance(k, 0)
        return (
            self.get_view(self.means_, (n_components,)), result.get_view(variances, (n_components,))
        )

    cdef int require_same_shape(self, Moments other) except -1:
        require_moments_shape(other, self.n_components, self.n_columns)
        if other.diagonal != self.diagonal or (other.tails_ == NULL) != (self.tails_ == NULL):
            raise ValueError(
                f"moments has (diagonal, has_tails)={(other.diagonal, other.tails_ != NULL)}, "
                f"expected {(self.diagonal, self.tails_ != NULL)}"
            )
        return 0

    cdef void copy_from(self, Moments source) noexcept nogil:
        """Copy `source`, of the same shape, into `self`, which Python code must not reference."""
        cdef index n_components = self.n_components
        copy_doubles(self.weights_, source.weights_, n_components)
        copy_doubles(self.row_weights_, source.row_weights_, n_components)
        copy_doubles(self.means_, source.means_, n_components * self.n_columns)
        copy_doubles(self.scatters_, source.scatters_, n_components * self.scatter_size)
        if self.tails_ and source.tails_:
            copy_doubles(self.tails_, source.tails_, n_components * N_TAIL_SUMS)
        if self.posterior_scatter_ and source.posterior_scatter_:
            copy_doubles(
                self.posterior_scatter_, source.posterior_scatter_, n_components * self.scatter_size
            )
        self.log_likelihood = source.log_likelihood
        self.background_, self.has_background = source.background_, source.has_background
        self.copy_axes(source)

    cdef void add_point(
        self, index k, double weight, const double* mean, double* delta
    ) noexcept nogil:
        """Add a point at `mean` with `weight` to component `k`. `delta` is scratch space."""
        cdef double old_weight = self.weights_[k], total = old_weight + weight
        cdef index j
        self.weights_[k] = total
        if old_weight == 0:
            copy_doubles(self.get_mean(k), mean, self.n_columns)
            return
        for j in range(self.n_columns):
            delta[j] = mean[j] - self.get_mean(k)[j]
        add_scaled(self.get_mean(k), weight / total, delta, self.n_columns)
        self.add_outer(k, old_weight * (weight / total), delta)


cdef int require_moments_shape(Moments moments, index n_components, index n_columns) except -1:
    if moments is None:
        raise ValueError(f"moments is None, expected shape {(n_components, n_columns)}")
    if moments.n_components != n_components or moments.n_columns != n_columns:
        raise ValueError(
            f"moments has shape {(moments.n_components, moments.n_columns)}, "
            f"expected {(n_components, n_columns)}"
        )
    return 0


cdef tuple get_stack_shape(index n_components, index n_columns, bint diagonal):
    if diagonal:
        return (n_components, n_columns)
    return (n_components, n_columns, n_columns)


cdef Moments create_zero_moments(
    index n_components, index n_columns, bint diagonal, bint has_tails
):
    cdef Moments moments = Moments.__new__(Moments)
    moments.set_shape(n_components, n_columns, diagonal)
    moments.preallocate(
        2 * get_padded_bytes(n_components) + get_padded_bytes(n_components * n_columns)
        + get_padded_bytes(n_components * moments.scatter_size)
        + has_tails * get_padded_bytes(n_components * N_TAIL_SUMS)
    )
    moments.weights_ = moments.alloc_zeros(n_components)
    moments.row_weights_ = moments.alloc_zeros(n_components)
    moments.means_ = moments.alloc_zeros(n_components * n_columns)
    moments.scatters_ = moments.alloc_zeros(n_components * moments.scatter_size)
    if has_tails:
        moments.tails_ = moments.alloc_zeros(n_components * N_TAIL_SUMS)
    return moments


cpdef double apply_df_step(double inverse_df, double step) noexcept nogil:
    cdef double limit = INVERSE_DF_GROWTH_FACTOR * fabs(inverse_df) + INVERSE_DF_GROWTH_OFFSET
    return 1 / max(min(inverse_df + step, limit, 1 / MIN_DF), 1 / GAUSSIAN_DF)


def combine_moments(parts, coefficients):
    cdef Moments part = <Moments?> parts[0]
    part.require_same_shape(parts[0])
    cdef Moments total = create_zero_moments(
        part.n_components, part.n_columns, part.diagonal, part.tails_ != NULL
    )
    cdef index i, n_terms = len(parts)
    cdef Term* terms = <Term*> total.alloc_array(n_terms, sizeof(Term))
    cdef double* delta = total.alloc_doubles(total.n_columns)
    for i in range(n_terms):
        total.require_same_shape(parts[i])
        part = parts[i]
        terms[i] = create_term(part, coefficients[i])
        if part.posterior_scatter_:
            total.allocate_posterior_scatter()
            add_scaled(
                total.posterior_scatter_, terms[i].coefficient, part.posterior_scatter_,
                total.n_components * total.scatter_size,
            )
    if total.n_components * total.scatter_size < MIN_NOGIL_FLOPS:
        combine_terms(total, terms, n_terms, delta)
    else:
        with nogil:
            combine_terms(total, terms, n_terms, delta)
    return total


cdef void combine_terms(
    Moments total, const Term* terms, index n_terms, double* delta
) noexcept nogil:
    cdef index i, j, k, dominant, n_columns = total.n_columns
    cdef double weight
    cdef double* mean
    cdef const double* reference
    clear_moments(total, total)
    total.log_likelihood = total.background_ = 0
    total.has_background = terms[0].has_background
    for i in range(n_terms):
        total.log_likelihood += terms[i].coefficient * terms[i].log_likelihood
        total.background_ += terms[i].coefficient * terms[i].background
        if total.tails_:
            add_scaled(
                total.tails_, terms[i].coefficient, terms[i].tails,
                total.n_components * N_TAIL_SUMS,
            )
    for k in range(total.n_components):
        mean, dominant = total.get_mean(k), 0
        for i in range(n_terms):
            weight = terms[i].coefficient * terms[i].weights[k]
            pool_row_weight(total, k, weight, terms[i].row_weights[k])
            total.weights_[k] += weight
            if weight > terms[dominant].coefficient * terms[dominant].weights[k]:
                dominant = i

        # Offsets from the term with the largest weight keep equal means exactly equal.
        reference = terms[dominant].means + k * n_columns
        for i in range(n_terms if total.weights_[k] > 0 else 0):
            weight = terms[i].coefficient * terms[i].weights[k] / total.weights_[k]
            for j in range(n_columns):
                mean[j] += weight * (terms[i].means[k * n_columns + j] - reference[j])

        for i in range(n_terms):
            for j in range(n_columns):
                delta[j] = terms[i].means[k * n_columns + j] - reference[j] - mean[j]
            add_scatter(total, k, terms + i, delta)
        add_scaled(mean, 1, reference, n_columns)


cdef inline void pool_row_weight(
    Moments total, index k, double weight, double row_weight
) noexcept nogil:
    """Average in the row weight of a part, before its `weight` is added. Unknown stays unknown."""
    if not weight > 0:
        return
    if total.weights_[k] == 0 or row_weight == 0:
        total.row_weights_[k] = row_weight
    elif total.row_weights_[k] > 0:
        total.row_weights_[k] += (
            (row_weight - total.row_weights_[k]) * weight / (weight + fabs(total.weights_[k]))
        )


cdef inline void add_scatter(
    Moments total, index k, const Term* term, const double* delta
) noexcept nogil:
    """Add the scatter of `term` about a point at offset `delta` from its mean."""
    cdef const double* source = term.scatters + k * total.scatter_size
    cdef double* target = total.get_scatter(k)
    cdef double weight = term.weights[k], coefficient = term.coefficient
    cdef index i, j, n_columns = total.n_columns
    if weight == 0:
        add_scaled(target, coefficient, source, total.scatter_size)
    elif total.diagonal:
        for j in range(n_columns):
            target[j] += coefficient * (source[j] + weight * (delta[j] * delta[j]))
    else:
        for i in range(n_columns):
            for j in range(n_columns):
                target[j] += coefficient * (source[j] + weight * (delta[i] * delta[j]))
            source, target = source + n_columns, target + n_columns


def regroup_moments(parts, groups, bint diagonal=False):
    cdef list members = [
        (<Moments?> part, k) for part in parts for k in range(part.n_components)
    ]
    cdef Moments source = members[0][0]
    cdef index k, n_columns = source.n_columns
    cdef bint has_tails = True
    for source in parts:
        has_tails = has_tails and source.tails_ != NULL
        diagonal = diagonal or source.diagonal
        if source.n_columns != n_columns:
            raise ValueError(
                f"parts has an item with n_columns={source.n_columns}, expected {n_columns}"
            )
    cdef Moments total = create_zero_moments(len(groups), n_columns, diagonal, has_tails)
    cdef double* delta = total.alloc_doubles(n_columns)
    cdef index target = 0
    clear_moments(total, members[0][0])
    for group in groups:
        for member in group:
            source, k = (<object> members)[member]
            pool_component(total, target, source, k, delta)
        target += 1
    return total


cdef void clear_moments(Moments total, Moments source) noexcept nogil:
    """Zero the components of `total`, and copy the background weight from `source`."""
    fill(total.weights_, 0, total.n_components)
    fill(total.row_weights_, 0, total.n_components)
    fill(total.means_, 0, total.n_components * total.n_columns)
    fill(total.scatters_, 0, total.n_components * total.scatter_size)
    if total.tails_:
        fill(total.tails_, 0, total.n_components * N_TAIL_SUMS)
    total.background_, total.has_background = source.background_, source.has_background


cdef void pool_component(
    Moments total, index target, Moments source, index k, double* delta
) noexcept nogil:
    """Pool component `k` of `source` into component `target` of `total`, which may be diagonal."""
    cdef index j, n_columns = total.n_columns
    pool_row_weight(total, target, source.weights_[k], source.row_weights_[k])
    total.add_point(target, source.weights_[k], source.get_mean(k), delta)
    if total.diagonal == source.diagonal:
        add_scaled(total.get_scatter(target), 1, source.get_scatter(k), total.scatter_size)
    else:
        for j in range(n_columns):
            total.get_scatter(target)[j] += source.get_scatter(k)[j * (n_columns + 1)]
    if total.tails_:
        add_scaled(
            total.tails_ + target * N_TAIL_SUMS, 1, source.tails_ + k * N_TAIL_SUMS, N_TAIL_SUMS
        )


def compute_moment_divergence(Moments moments not None, Moments reference, noise, bint tied=False):
    moments.require_same_shape(reference)
    cdef BufferView noise_view = get_buffer(noise, moments.n_columns)
    cdef index j, k
    cdef double ratio, actual = 0, expected = 0, total = 0
    for j in range(moments.n_columns):
        if tied:
            actual = compute_pooled_variance(moments, j)
            expected = compute_pooled_variance(reference, j)
        for k in range(moments.n_components):
            if moments.weights_[k] > 0 and reference.weights_[k] > moments.n_columns + 2:
                if not tied:
                    actual, expected = moments.get_variance(k, j), reference.get_variance(k, j)
                ratio = (moments.get_mean(k)[j] - reference.get_mean(k)[j]) ** 2 + actual
                ratio += noise_view.doubles[j] + DBL_MIN
                ratio /= expected + noise_view.doubles[j] + DBL_MIN
                total += 0.5 * moments.weights_[k] * (ratio - 1 - log(ratio))
    return total / sum_doubles(moments.weights_, moments.n_components)


cdef double compute_pooled_variance(Moments moments, index j) noexcept nogil:
    cdef index k, offset = j if moments.diagonal else j * (moments.n_columns + 1)
    cdef double scatter = 0
    for k in range(moments.n_components):
        scatter += moments.get_scatter(k)[offset]
    return scatter / sum_doubles(moments.weights_, moments.n_components)
