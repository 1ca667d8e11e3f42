# Rows measured with Gaussian errors: extreme deconvolution (Bovy, Hogg and Roweis 2011).
#
# Under a component with covariance V, a row with error covariance S has total covariance T = V + S.
# The true value's posterior has the mean m + V T⁻¹ (x - m), and the covariance V - V T⁻¹ V. A
# missing cell has an infinite error, and so zeros in T⁻¹.


cdef struct ScaledProduct:
    # A product of positive factors as fraction * 2**exponent: no overflow, and one logarithm.
    vec fraction
    vec exponent


cdef inline void multiply_product(ScaledProduct* product, vec factor) noexcept nogil:
    cdef vec exponent
    product.fraction = split_exponent(product.fraction * factor, &exponent)
    product.exponent = product.exponent + exponent


cdef inline vec compute_log_product(ScaledProduct product) noexcept nogil:
    return vlog(product.fraction) + product.exponent * (LOG_TWO_HEAD + LOG_TWO_TAIL)


@cython.no_gc
cdef class ErrorBars(Posteriors):
    """The case of diagonal V and S, where the columns are independent."""

    # As strips: the values, which are zero where missing, and their errors' variances.
    cdef double* values
    cdef double* variances

    cdef int allocate_buffers(self, Components components, Tile tile, index n_entries) except -1:
        Posteriors.allocate_buffers(self, components, tile, n_entries)
        self.values = self.alloc_doubles(tile.capacity * self.n_columns)
        self.variances = self.alloc_doubles(tile.capacity * self.n_columns)
        return 0

    cdef void prepare_tile(self) noexcept nogil:
        cdef index j, row, cell, n_columns = self.n_columns
        cdef index width = self.tile.rows.imprecision.n_columns
        cdef const double* strips = self.tile.get_strips()
        cdef vec value, variance, infinity = splat(INFINITY)
        for row from 0 <= row < self.tile.n_padded by LANES:
            for j in range(n_columns):
                cell = get_strip_index(row, j, n_columns)
                value = load(strips + cell)
                if self.tile.rows.correlated_errors:
                    variance = load(
                        self.imprecision + get_strip_index(row, j * (n_columns + 1), width)
                    )
                else:
                    variance = load(self.imprecision + cell) * load(self.imprecision + cell)
                variance = where_less(variance + (value - value), infinity, variance, infinity)
                store(self.variances + cell, variance)
                store(self.values + cell, where_less(variance, infinity, value, splat(0)))

    cdef void condition_component(self, index k, double* out) noexcept nogil:
        cdef index j, row, cell, n_columns = self.n_columns
        cdef const double* mean = self.components.get_mean(k)
        cdef const double* factor = self.components.get_factor(k)
        cdef vec error_variance, total, deviation, reciprocal, distance, infinity = splat(INFINITY)
        cdef double variance
        cdef ScaledProduct determinant
        for row from 0 <= row < self.tile.n_padded by LANES:
            distance, determinant = splat(0), ScaledProduct(splat(1), splat(0))
            for j in range(n_columns):
                cell, variance = get_strip_index(row, j, n_columns), factor[j] * factor[j]
                error_variance = load(self.variances + cell)
                deviation = load(self.values + cell) - mean[j]
                total = error_variance + variance
                reciprocal = splat(1) / total
                multiply_product(
                    &determinant, where_less(error_variance, infinity, total, splat(0.5 / PI))
                )
                distance = distance + deviation * reciprocal * deviation
                store(
                    self.get_mean_pointer(k, row) + j * STRIP_ROWS,
                    deviation * (reciprocal * variance) + mean[j],
                )
                store(
                    self.get_covariance_pointer(k, row) + j * STRIP_ROWS,
                    where_less(error_variance, infinity, error_variance * reciprocal, splat(1))
                    * variance,
                )
            store(out + row, (distance + compute_log_product(determinant)) * -0.5)

    cdef void adjust_background(self, Components components, double* log_joint) noexcept nogil:
        """The background is uniform in the recorded values, so only missing cells change it."""
        cdef index j, row
        cdef vec error_variance, log_width
        for j in range(self.n_columns):
            log_width = splat(components.log_widths[j])
            for row from 0 <= row < self.tile.n_padded by LANES:
                error_variance = load(self.variances + get_strip_index(row, j, self.n_columns))
                add_to(
                    log_joint + row,
                    where_less(error_variance, splat(INFINITY), splat(0), log_width),
                )


@cython.final
@cython.no_gc
cdef class CorrelatedErrorBars(ErrorBars):
    """The general case. `covariance_entries` holds packed -T⁻¹; V is applied once per pass."""

    # Per component, as matrices: V, and the final sums of posterior covariances.
    cdef double* covariances
    cdef double* scatters
    cdef double* half_product
    cdef vec* matrix
    cdef vec* scales
    cdef vec* deviations
    cdef vec* scratch

    cdef int allocate_buffers(self, Components components, Tile tile, index n_entries) except -1:
        ErrorBars.allocate_buffers(self, components, tile, n_entries)
        cdef index n_columns = self.n_columns
        tile.checks_interrupt = n_columns > MAX_COLUMNS_ACROSS_ROWS
        self.covariances = self.alloc_zeros(self.n_components * n_columns * n_columns)
        self.scatters = self.alloc_doubles(self.n_components * n_columns * n_columns)
        self.half_product = self.alloc_doubles(n_columns)
        self.matrix = <vec*> self.alloc_doubles(n_entries * LANES)
        self.scales = <vec*> self.alloc_doubles(n_columns * LANES)
        self.deviations = <vec*> self.alloc_doubles(n_columns * LANES)
        self.scratch = <vec*> self.alloc_doubles(n_columns * LANES)
        return 0

    cdef inline double* get_covariance(self, index k) noexcept nogil:
        return self.covariances + k * self.n_columns * self.n_columns

    cdef void reload_components(self, Components components) noexcept nogil:
        cdef index i, j, k, n_columns = self.n_columns
        cdef const double* factor
        cdef double* covariance
        for k in range(self.n_components):
            factor, covariance = components.get_factor(k), self.get_covariance(k)
            for i in range(n_columns):
                if components.diagonal:
                    covariance[i * (n_columns + 1)] = factor[i] * factor[i]
                for j in range(0 if components.diagonal else i + 1):
                    covariance[i * n_columns + j] = covariance[j * n_columns + i] = dot(
                        factor + i * n_columns, factor + j * n_columns, j + 1
                    )

    cdef void condition_component(self, index k, double* out) noexcept nogil:
        cdef index row
        for row from 0 <= row < self.tile.n_padded by LANES:
            store(out + row, self.condition_rows(k, row))

    cdef inline vec condition_rows(self, index k, index row) noexcept nogil:
        cdef index i, j, n_columns = self.n_columns
        cdef const double* covariance = self.get_covariance(k)
        cdef const double* mean = self.components.get_mean(k)
        cdef double* entries = self.get_covariance_pointer(k, row)
        cdef vec* deviations = self.deviations
        cdef vec* solution = self.scratch
        cdef vec log_determinant = self.invert_total_covariance(covariance, row)
        cdef vec distance = splat(0), entry, total
        cdef const vec* inverse = self.matrix
        for i in range(n_columns):
            deviations[i] = load(self.values + get_strip_index(row, i, n_columns)) - mean[i]
            total = splat(0)
            for j in range(i + 1):
                entry = inverse[j] * self.scales[i] * self.scales[j]
                store(entries + j * STRIP_ROWS, entry)
                total = total - entry * deviations[j]
                if j < i:
                    solution[j] = solution[j] - entry * deviations[i]
            solution[i] = total
            inverse, entries = inverse + i + 1, entries + (i + 1) * STRIP_ROWS
        for i in range(n_columns):
            distance, total = distance + solution[i] * deviations[i], splat(0)
            for j in range(n_columns):
                total = total + solution[j] * covariance[i * n_columns + j]
            store(self.get_mean_pointer(k, row) + i * STRIP_ROWS, total + mean[i])
        return (distance + log_determinant) * -0.5

    cdef inline vec invert_total_covariance(
        self, const double* covariance, index row
    ) noexcept nogil:
        """Write the negated inverse of T's correlation matrix to `matrix`; return log det T."""
        cdef index i, j, n_columns = self.n_columns
        cdef const double* errors = self.imprecision
        cdef ScaledProduct diagonal = ScaledProduct(splat(1), splat(0))
        cdef vec* matrix = self.matrix
        cdef vec total, scale_product
        if self.tile.rows.correlated_errors:
            errors += get_strip_index(row, 0, n_columns * n_columns)
        for i in range(n_columns):
            total = (
                load(self.variances + get_strip_index(row, i, n_columns))
                + covariance[i * (n_columns + 1)]
            )
            self.scales[i] = splat(1) / vsqrt(total)
            multiply_product(&diagonal, where_less(total, splat(INFINITY), total, splat(0.5 / PI)))
            for j in range(i):
                scale_product = self.scales[i] * self.scales[j]
                matrix[j] = scale_product * covariance[i * n_columns + j]
                if self.tile.rows.correlated_errors:
                    total = scale_product * load(errors + (i * n_columns + j) * STRIP_ROWS)
                    matrix[j] = matrix[j] + where_less(splat(0), scale_product, total, splat(0))
            matrix[i] = splat(1)
            matrix += i + 1
        return (
            invert_symmetric(self.matrix, n_columns, self.scratch) + compute_log_product(diagonal)
        )

    cdef void finish_sums(self, const double* counts) noexcept nogil:
        cdef index i, j, k, a, n_columns = self.n_columns
        cdef const double* covariance
        cdef const double* sums
        for k in range(self.n_components):
            covariance, sums = self.get_covariance(k), self.covariance_sums + k * self.n_entries
            for i in range(n_columns):
                for j in range(n_columns):
                    self.half_product[j] = 0
                    for a in range(n_columns):
                        self.half_product[j] += (
                            covariance[i * n_columns + a] * sums[get_packed_index(a, j)]
                        )
                for j in range(i + 1):
                    self.scatters[(k * n_columns + i) * n_columns + j] = (
                        counts[k] * covariance[i * n_columns + j]
                        + dot(self.half_product, covariance + j * n_columns, n_columns)
                    )

    cdef double get_conditional_scatter(self, index k, index i, index j) noexcept nogil:
        return self.scatters[(k * self.n_columns + i) * self.n_columns + j]

    cdef vec get_variance(self, index k, index row, index column) noexcept nogil:
        cdef const double* covariance = self.get_covariance(k) + column * self.n_columns
        cdef const double* entries = self.get_covariance_pointer(k, row)
        cdef vec entry, variance = splat(covariance[column])
        cdef index i, j
        for i in range(self.n_columns):
            for j in range(self.n_columns):
                entry = load(entries + get_packed_index(i, j) * STRIP_ROWS)
                variance = variance + entry * covariance[i] * covariance[j]
        return vmax(variance, splat(0))


cdef Posteriors create_error_bars(Components components, Tile tile):
    cdef index n_columns = tile.n_columns
    cdef bint is_diagonal = (
        n_columns == 1 or (components.diagonal and not tile.rows.correlated_errors)
    )
    cdef ErrorBars result = ErrorBars() if is_diagonal else CorrelatedErrorBars()
    result.allocate_buffers(
        components, tile, n_columns if is_diagonal else get_packed_index(n_columns, 0)
    )
    return result
