# The Cholesky factor L of a covariance, and its inverse.
#
# Both come from forward substitution on a strip of right-hand sides at a time: L solves
# L @ L.T = covariance, and the inverse solves L @ inverse = I.

cdef extern from *:
    # A conditional variance below this fraction of the variance is rounding error.
    const double MIN_PIVOT_FRACTION "1e-13"
    # The same threshold for the variance conditional on all other columns.
    const double MIN_RESIDUAL_FRACTION "1e-14"


cdef struct CholeskyWorkspace:
    # Each strip holds some rows of L as its lanes, and after them the same columns of the inverse.
    double* strips
    index n_columns
    index strip_size
    double* diagonal
    double* reciprocals
    # The minimum variance of each column, conditional on the preceding columns.
    double* floors


cdef CholeskyWorkspace allocate_cholesky(Arena arena, index n_columns) except *:
    cdef index strip_size = (n_columns + STRIP_ROWS) * STRIP_ROWS
    cdef double* strips = arena.alloc_doubles(
        (n_columns - 1) // STRIP_ROWS * strip_size + strip_size
    )
    cdef double* vectors = arena.alloc_doubles(3 * n_columns)
    return CholeskyWorkspace(
        strips, n_columns, strip_size, vectors, vectors + n_columns, vectors + 2 * n_columns
    )


cdef inline double* get_factor_entry(
    const CholeskyWorkspace* cholesky, index i, index j
) noexcept nogil:
    cdef double* strip = cholesky.strips + i // STRIP_ROWS * cholesky.strip_size
    return strip + j * STRIP_ROWS + i % STRIP_ROWS


cdef inline double* get_inverse_entry(
    const CholeskyWorkspace* cholesky, index i, index j
) noexcept nogil:
    return get_factor_entry(cholesky, j, i + STRIP_ROWS)


cdef inline index forward_substitute(
    CholeskyWorkspace* cholesky, double* strip, index strip_start, index first, index stop,
    double* covariance,
) noexcept nogil:
    """Solve rows `first` to `stop` in place, for a strip starting at column `strip_start`.

    With a `covariance` the strip is part of L, and its pivots are computed too. Return the first
    column that was floored, or -1.
    """
    cdef double sums[BLOCK * STRIP_ROWS]
    cdef double* row_sums
    cdef double* row
    cdef const double* factors
    cdef index i, j, start, floored = -1
    cdef int v
    for start from first <= start < stop by BLOCK:
        for v in range(BLOCK * STRIP_VECTORS):
            store(sums + v * LANES, init_sum())
        if start > first:
            add_outer_products(
                cholesky.n_columns - strip_start, get_factor_entry(cholesky, start, first),
                strip + first * STRIP_ROWS, start - first, sums, STRIP_ROWS,
            )
        for j in range(start, min(start + BLOCK, stop)):
            row_sums, row = sums + (j - start) * STRIP_ROWS, strip + j * STRIP_ROWS
            factors = get_factor_entry(cholesky, j, 0)
            for i in range(start, j):
                for v from 0 <= v < STRIP_ROWS by LANES:
                    add_to(row_sums + v, load(strip + i * STRIP_ROWS + v) * factors[i * STRIP_ROWS])
            if covariance and j >= strip_start:
                if set_pivot(cholesky, covariance, j, row_sums[j - strip_start]) and floored < 0:
                    floored = j
            for v from 0 <= v < STRIP_ROWS by LANES:
                store(row + v, (load(row + v) - load(row_sums + v)) * cholesky.reciprocals[j])
    return floored


cdef inline bint set_pivot(
    CholeskyWorkspace* cholesky, double* covariance, index j, double explained
) noexcept nogil:
    cdef double* variance = covariance + j * (cholesky.n_columns + 1)
    cdef double pivot = variance[0] - explained
    cdef double rounding = MIN_PIVOT_FRACTION * explained
    # With the factor 0.5, a floored matrix is not floored again, even if rounding differs.
    cdef bint floored = not pivot >= max(cholesky.floors[j], 0.5 * rounding)
    if floored:
        pivot = max(cholesky.floors[j], rounding)
        variance[0] = explained + pivot
        # Use the rounded value, so that refactorizing the floored matrix gives the same factor.
        pivot = max(0.5 * pivot, variance[0] - explained)
    cholesky.diagonal[j] = sqrt(pivot)
    cholesky.reciprocals[j] = 1 / cholesky.diagonal[j]
    return floored


cdef index compute_cholesky(CholeskyWorkspace* cholesky, double* covariance) noexcept nogil:
    """Compute L, and return the first column that was floored, or -1.

    Where a column's variance given the preceding columns is below its floor, the difference is
    added to the covariance's diagonal.
    """
    cdef index j, strip_start, stop, column, floored = -1, n_columns = cholesky.n_columns
    cdef double* strip
    cdef int v
    for strip_start from 0 <= strip_start < n_columns by STRIP_ROWS:
        strip = get_factor_entry(cholesky, strip_start, 0)
        stop = min(strip_start + STRIP_ROWS, n_columns)
        for j in range(stop):
            for v from 0 <= v < STRIP_ROWS by LANES:
                store(
                    strip + j * STRIP_ROWS + v,
                    load_partial(
                        covariance + j * n_columns + strip_start + v, n_columns - strip_start - v
                    ),
                )
        column = forward_substitute(cholesky, strip, strip_start, 0, stop, covariance)
        floored = column if floored < 0 else floored
    return floored


cdef void write_factor(const CholeskyWorkspace* cholesky, double* factor) noexcept nogil:
    cdef index i, strip_start, stop, n_columns = cholesky.n_columns
    for strip_start from 0 <= strip_start < n_columns by STRIP_ROWS:
        stop = min(strip_start + STRIP_ROWS, n_columns)
        copy_transposed(
            factor + strip_start * n_columns, n_columns,
            get_factor_entry(cholesky, strip_start, 0), STRIP_ROWS, stop - strip_start, stop,
        )
    for i in range(n_columns):
        factor[i * n_columns + i] = cholesky.diagonal[i]
        fill(factor + i * n_columns + i + 1, 0, n_columns - i - 1)


cdef void read_factor(CholeskyWorkspace* cholesky, const double* factor) noexcept nogil:
    cdef index i, strip_start, stop, n_columns = cholesky.n_columns
    for strip_start from 0 <= strip_start < n_columns by STRIP_ROWS:
        stop = min(strip_start + STRIP_ROWS, n_columns)
        fill(
            get_factor_entry(cholesky, strip_start, 0), 0,
            stop * STRIP_ROWS if stop == n_columns else 0,
        )
        copy_transposed(
            get_factor_entry(cholesky, strip_start, 0), STRIP_ROWS,
            factor + strip_start * n_columns, n_columns, stop, stop - strip_start,
        )
    for i in range(n_columns):
        cholesky.diagonal[i] = factor[i * n_columns + i]
        cholesky.reciprocals[i] = 1 / cholesky.diagonal[i]


cdef void invert_factor(CholeskyWorkspace* cholesky) noexcept nogil:
    cdef index j, strip_start, n_columns = cholesky.n_columns
    for strip_start from 0 <= strip_start < n_columns by STRIP_ROWS:
        fill(
            get_inverse_entry(cholesky, strip_start, strip_start), 0,
            (n_columns - strip_start) * STRIP_ROWS,
        )
        for j in range(strip_start, min(strip_start + STRIP_ROWS, n_columns)):
            get_inverse_entry(cholesky, j, j)[0] = 1
        forward_substitute(
            cholesky, get_inverse_entry(cholesky, 0, strip_start), strip_start, strip_start,
            n_columns, NULL,
        )


cdef index find_unstable_pivot(
    const CholeskyWorkspace* cholesky, const double* covariance
) noexcept nogil:
    """Return the first pivot that is rounding error amplified by preceding small pivots, or -1.

    Its row of the inverse has a coefficient that exceeds the precision of that column's values.
    """
    cdef index i, j, n_columns = cholesky.n_columns, first = n_columns
    cdef const double* column
    cdef double max_square, correlation_determinant = 1
    for j in range(n_columns):
        correlation_determinant *= cholesky.diagonal[j] ** 2 / covariance[j * (n_columns + 1)]
    # The determinant is a lower bound on each column's fraction of residual variance.
    for j in range(n_columns if correlation_determinant < MIN_RESIDUAL_FRACTION else 0):
        column = get_inverse_entry(cholesky, 0, j)
        max_square = 1 / (MIN_RESIDUAL_FRACTION * covariance[j * (n_columns + 1)])
        for i in range(j + 1, first):
            if column[i * STRIP_ROWS] * column[i * STRIP_ROWS] > max_square:
                first = i
                break
    return first if first < n_columns else -1


cdef void write_precision(const CholeskyWorkspace* cholesky, double* precision) noexcept nogil:
    """Write inverse.T @ inverse."""
    cdef double sums[BLOCK * STRIP_ROWS]
    cdef index i, strip_start, start, n_columns = cholesky.n_columns
    for strip_start from 0 <= strip_start < n_columns by STRIP_ROWS:
        for start from strip_start <= start < n_columns by BLOCK:
            fill(sums, 0, BLOCK * STRIP_ROWS)
            add_outer_products(
                start + BLOCK - strip_start, get_inverse_entry(cholesky, start, start),
                get_inverse_entry(cholesky, start, strip_start), n_columns - start, sums,
                STRIP_ROWS,
            )
            for i in range(start, min(start + BLOCK, n_columns)):
                copy_doubles(
                    precision + i * n_columns + strip_start, sums + (i - start) * STRIP_ROWS,
                    min(i + 1 - strip_start, <index> STRIP_ROWS),
                )
    mirror_lower_triangle(precision, n_columns)


cdef inline index get_leading_block_size(index n_columns) noexcept nogil:
    """The partial block comes first, where it has no preceding columns to loop over."""
    return (n_columns - 1) % BLOCK + 1


cdef void pack_whitener(const CholeskyWorkspace* cholesky, double* packed) noexcept nogil:
    """Store the inverse's triangle as the E-step reads it: by block of rows, then by column."""
    cdef index i, j, start = 0, stop = get_leading_block_size(cholesky.n_columns)
    cdef const double* column
    while start < cholesky.n_columns:
        column = get_inverse_entry(cholesky, 0, 0)
        for j in range(stop):
            if j < start:
                for i in range(BLOCK):
                    packed[i] = column[(start + i) * STRIP_ROWS]
                packed += BLOCK
            else:
                for i in range(j, stop):
                    packed[0] = column[i * STRIP_ROWS]
                    packed += 1
            column += 1 if (j + 1) % STRIP_ROWS else 1 + cholesky.strip_size - STRIP_ROWS
        start, stop = stop, stop + BLOCK


def compute_unexplained_fractions(covariance, double min_fraction):
    cdef index i, j, n_columns = len(covariance)
    cdef Arena result = Arena.__new__(Arena), scratch = create_scratch_arena()
    cdef double* correlation = result.copy_array(covariance, n_columns * n_columns)
    cdef double* fractions = result.alloc_doubles(n_columns)
    cdef CholeskyWorkspace cholesky = allocate_cholesky(scratch, n_columns)
    for i in range(n_columns):
        fractions[i] = (
            sqrt(correlation[i * (n_columns + 1)]) if correlation[i * (n_columns + 1)] > 0 else 1
        )
    for i in range(n_columns):
        for j in range(n_columns):
            correlation[i * n_columns + j] = (
                correlation[i * n_columns + j] / fractions[j] / fractions[i]
            )
        correlation[i * (n_columns + 1)] = 1
    cdef double* matrix = copy_doubles(
        scratch.alloc_doubles(n_columns * n_columns), correlation, n_columns * n_columns
    )
    cdef double trace = INFINITY
    fill(cholesky.floors, DBL_MIN, n_columns)
    if compute_cholesky(&cholesky, matrix) < 0:
        invert_factor(&cholesky)
        write_precision(&cholesky, matrix)
        trace = 0
        for i in range(n_columns):
            trace, fractions[i] = trace + matrix[i * (n_columns + 1)], cholesky.diagonal[i] ** 2
    fractions_view = result.get_view(fractions, (n_columns,)) if trace < 1 / min_fraction else None
    return result.get_view(correlation, (n_columns, n_columns)), fractions_view
