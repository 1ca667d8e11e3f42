# The components' precisions, laid out for conditioning on any pattern of missing cells.

cdef enum:
    # Pivots of a correlation matrix exceed 1e-16, so the product of this many cannot underflow.
    PIVOTS_PER_LOG = 16


@cython.final
@cython.no_gc
cdef class Conditioner(Arena):
    """The components' precisions in correlation form, with the component as the last axis."""

    cdef index n_columns, width
    cdef double* means
    # The standard deviation of each column given all the others, its reciprocal and its log.
    cdef double* scales
    cdef double* inverse_scales
    cdef double* log_scales
    cdef double* correlations
    # How the log normalizer changes with the number of missing cells.
    cdef double* normalizer_changes
    cdef CholeskyWorkspace cholesky
    cdef double* precision

    def __cinit__(self, Components components not None):
        cdef index n_columns = components.n_columns
        self.n_columns, self.width = n_columns, round_up(components.n_components, LANES)
        self.means = self.alloc_doubles(n_columns * self.width)
        self.scales = self.alloc_doubles(n_columns * self.width)
        self.inverse_scales = self.alloc_doubles(n_columns * self.width)
        self.log_scales = self.alloc_doubles(n_columns * self.width)
        self.normalizer_changes = self.alloc_doubles((n_columns + 1) * self.width)
        self.cholesky = allocate_cholesky(self, 1 if components.diagonal else n_columns)
        self.precision = self.alloc_doubles(components.covariance_size)
        if not components.diagonal:
            self.correlations = self.alloc_doubles(n_columns * n_columns * self.width)

    cdef void load_components(self, Components components) noexcept nogil:
        cdef index k
        for k in range(self.width):
            if self.correlations and k < components.count_matrices():
                components.write_precision(k, &self.cholesky, self.precision)
            self.fill_lane(k, components, min(k, components.n_components - 1), self.precision)

    cdef void fill_lane(
        self, index lane, Components components, index k, const double* precision
    ) noexcept nogil:
        cdef index i, j, cell, n_columns = components.n_columns
        for i in range(n_columns):
            cell = i * self.width + lane
            self.means[cell] = components.get_mean(k)[i]
            if self.correlations:
                self.scales[cell] = 1 / sqrt(precision[i * n_columns + i])
                for j in range(i + 1):
                    self.get_correlation(i, j)[lane] = self.get_correlation(j, i)[lane] = (
                        precision[i * n_columns + j] * self.scales[cell]
                        * self.scales[j * self.width + lane]
                    )
            else:
                self.scales[cell] = components.get_factor(k)[i]
            self.inverse_scales[cell] = 1 / self.scales[cell]
            self.log_scales[cell] = log(self.scales[cell])
            if components.periods_:
                self.convert_to_angle(cell, components.periods_[i // 2])
        cdef double full_log_normalizer = compute_log_normalizer(components.get_df(k), n_columns)
        for i in range(n_columns + 1):
            self.normalizer_changes[i * self.width + lane] = (
                compute_log_normalizer(components.get_df(k), n_columns - i) - full_log_normalizer
            )

    cdef void convert_to_angle(self, index cell, double period) noexcept nogil:
        """Give half of a missing (cosine, sine) pair the moments of a von Mises unit vector."""
        cdef double kappa = self.inverse_scales[cell] * self.inverse_scales[cell]
        cdef Bessel bessel = compute_bessel(kappa)
        self.means[cell] *= bessel.resultant
        self.scales[cell] = sqrt(0.5 * bessel.complement * (1 + bessel.resultant))
        # Cancel the imputed pair's distance from the mean, and its term in the log weight.
        self.log_scales[cell] += 0.25 * kappa * bessel.complement * bessel.complement
        self.log_scales[cell] -= 0.5 * compute_circular_log_weight(kappa, period)

    cdef inline double* get_correlation(self, index i, index j) noexcept nogil:
        return self.correlations + (i * self.n_columns + j) * self.width


cdef Conditioner get_conditioner(Components components):
    cdef Conditioner conditioner
    with cython.critical_section(components):
        if components.conditioner is None:
            conditioner = Conditioner(components)
            conditioner.load_components(components)
            components.conditioner = conditioner
        return components.conditioner


cdef inline index get_packed_index(index i, index j) noexcept nogil:
    """Return the index of entry (`i`, `j`) in a symmetric matrix's packed lower triangle."""
    return i * (i + 1) // 2 + j if i >= j else j * (j + 1) // 2 + i


cdef inline vec invert_symmetric(vec* matrix, index size, vec* pivot_row) noexcept nogil:
    """Replace packed `matrix` by its negated inverse (sweep operator); return its log det."""
    cdef vec log_determinant = splat(0), product = splat(1), reciprocal, multiplier
    cdef vec* row
    cdef index i, j, pivot
    for pivot in range(size):
        for i in range(size):
            pivot_row[i] = matrix[get_packed_index(i, pivot)]
        pivot_row[pivot] = vmax(pivot_row[pivot], splat(DBL_EPSILON))
        product = product * pivot_row[pivot]
        if (pivot + 1) % PIVOTS_PER_LOG == 0 or pivot == size - 1:
            log_determinant, product = log_determinant + vlog(product), splat(1)
        reciprocal = splat(1) / pivot_row[pivot]
        row = matrix
        for i in range(size):
            multiplier = pivot_row[i] * reciprocal
            for j in range(i + 1):
                row[j] = row[j] - multiplier * pivot_row[j]
            row += i + 1
        for i in range(size):
            matrix[get_packed_index(i, pivot)] = pivot_row[i] * reciprocal
        matrix[get_packed_index(pivot, pivot)] = -reciprocal
    return log_determinant
