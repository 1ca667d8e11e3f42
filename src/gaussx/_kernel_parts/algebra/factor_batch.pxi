# The Cholesky factors of many small matrices, vectorized across the matrices.
#
# A group of LANES factors is one packed lower triangle of vectors, with a factor in each lane.

cdef enum:
    # How many vectors ahead a solve prefetches its factors, since it is bound by memory.
    FACTOR_PREFETCH_DISTANCE = 64


cdef inline void substitute_lanes(
    int height, const vec* factor, vec** rows, index start, index stop
) noexcept nogil:
    """Solve entries `start` to `stop` of `height` rows in place, by forward substitution."""
    cdef vec sums[BLOCK]
    cdef vec reciprocal
    cdef const vec* coefficients
    cdef index j, k
    cdef int i
    for j in range(start, stop):
        coefficients = factor + get_packed_index(j, 0)
        reciprocal = splat(1) / coefficients[j]
        for i in range(height):
            sums[i] = rows[i][j]
        for k in range(j):
            if height == 1:
                prefetch(coefficients + k + FACTOR_PREFETCH_DISTANCE)
            for i in range(height):
                sums[i] = sums[i] - coefficients[k] * rows[i][k]
        for i in range(height):
            rows[i][j] = sums[i] * reciprocal


cdef void factorize_lanes(vec* matrix, index n_columns) noexcept nogil:
    """Replace packed `matrix` by its Cholesky factor. A pivot that is rounding error gives 0."""
    cdef vec* rows[BLOCK]
    cdef vec* row
    cdef vec explained, pivot
    cdef index i, start = 0, stop = get_leading_block_size(n_columns)
    while start < n_columns:
        for i in range(start, stop):
            rows[i - start] = matrix + get_packed_index(i, 0)
        substitute_lanes(BLOCK, matrix, rows, 0, start)
        for i in range(start, stop):
            row = rows[i - start]
            substitute_lanes(1, matrix, &row, start, i)
            explained = lanewise_dot(<const double*> row, LANES, row, i)
            pivot = row[i] - explained
            row[i] = vsqrt(
                where_less(explained * (0.5 * MIN_PIVOT_FRACTION), pivot, pivot, splat(0))
            )
        start, stop = stop, stop + BLOCK


cdef unsigned pack_lanes(
    vec* packed, const vec* dense, index n_columns, bint factored, double tolerance, vec* scales
) noexcept nogil:
    """Pack `dense`. Return a bit for each lane that is finite, and symmetric or triangular."""
    cdef unsigned valid = (1 << LANES) - 1
    cdef index i, j
    cdef vec lower, upper, error, limit = splat(DBL_MIN)
    for i in range(n_columns):
        scales[i] = vsqrt(dense[i * (n_columns + 1)] * tolerance)
        for j in range(i):
            lower, upper = dense[i * n_columns + j], dense[j * n_columns + i]
            if factored:
                packed[j], error = lower, upper + (lower - lower)
            else:
                error, limit = upper - lower, scales[i] * scales[j]
                packed[j] = lower + error * 0.5
            valid &= lanes_less(vmax(error, -error), limit)
        packed[i] = dense[i * (n_columns + 1)]
        packed += i + 1
    return valid


cdef inline void load_lanes(vec* target, Rows rows, index first, index n_rows) noexcept nogil:
    """Copy `n_rows` rows to the first lanes of `target`, which has a vector for each column."""
    copy_block(
        &rows.converter, <double*> target, LANES, rows.get_address(first),
        rows.n_columns, rows.column_bytes, n_rows, rows.row_bytes,
    )


@cython.final
@cython.no_gc
cdef class FactorBatch(Arena):
    cdef readonly index n_factors, n_columns
    cdef index n_entries
    cdef vec* groups
    cdef double* log_determinants_

    def __cinit__(self, index n_factors, index n_columns):
        if n_factors < 0 or n_columns < 1:
            raise ValueError(
                f"expected n_factors >= 0 and n_columns >= 1, got {n_factors} and {n_columns}"
            )
        self.n_factors, self.n_columns = n_factors, n_columns
        self.n_entries = get_packed_index(n_columns, 0)
        self.groups = <vec*> self.alloc_array(
            round_up(n_factors, LANES), self.n_entries * sizeof(double)
        )
        self.log_determinants_ = self.alloc_doubles(round_up(n_factors, LANES))

    @property
    def log_determinants(self):
        return self.get_view(self.log_determinants_, (self.n_factors,))

    cdef inline vec* get_group(self, index first) noexcept nogil:
        return self.groups + first // LANES * self.n_entries

    cdef int require_range(self, index start, index stop) except -1:
        if not 0 <= start <= stop <= self.n_factors or start % LANES:
            raise ValueError(
                f"expected 0 <= start <= stop <= {self.n_factors} with start a multiple of "
                f"{LANES}, got start={start}, stop={stop}"
            )
        return 0

    def set_matrices(self, index start, Rows matrices not None, bint factored, double tolerance):
        cdef index j, first, n_lanes, n_columns = self.n_columns, stop = start + matrices.n_rows
        self.require_range(start, stop)
        if matrices.n_columns != n_columns * n_columns:
            raise ValueError(f"matrices has {matrices.n_columns} columns, expected {n_columns}**2")
        cdef Arena scratch = create_scratch_arena()
        cdef vec* dense = <vec*> scratch.alloc_zeros(matrices.n_columns * LANES)
        cdef vec* scales = <vec*> scratch.alloc_doubles(n_columns * LANES)
        cdef vec* group
        cdef vec diagonal, log_product
        cdef unsigned valid, invalid = 0
        with nogil:
            for first from start <= first < stop by LANES:
                group, n_lanes = self.get_group(first), min(stop - first, <index> LANES)
                load_lanes(dense, matrices, first - start, n_lanes)
                valid = pack_lanes(group, dense, n_columns, factored, tolerance, scales)
                if not factored:
                    factorize_lanes(group, n_columns)
                log_product = splat(0)
                for j in range(n_columns):
                    diagonal = group[get_packed_index(j, j)]
                    valid &= lanes_less(splat(DBL_MIN), diagonal + (diagonal - diagonal))
                    log_product = log_product + vlog(diagonal)
                store(self.log_determinants_ + first, log_product * 2.0)
                invalid = ~valid & ((1 << n_lanes) - 1)
                if invalid:
                    break
        return first + count_trailing_zeros(invalid) if invalid else -1

    def get_factors(self):
        factors = numpy.zeros((self.n_factors, self.n_columns, self.n_columns))
        cdef BufferView target = get_buffer(factors, ANY_SIZE, True)
        cdef double* row = target.doubles
        cdef const double* entry
        cdef index i, j, k
        with nogil:
            for k in range(self.n_factors):
                entry = <const double*> self.get_group(k) + k % LANES
                for i in range(self.n_columns):
                    for j in range(i + 1):
                        row[j] = entry[j * LANES]
                    row, entry = row + self.n_columns, entry + (i + 1) * LANES
        return factors

    def whiten_vectors(self, vectors not None, index start, index stop):
        cdef index repeat, first, n_lanes, n_repeats = len(vectors), n_columns = self.n_columns
        self.require_range(start, stop)
        cdef BufferView target = get_buffer(vectors, n_repeats * self.n_factors * n_columns, True)
        cdef Arena scratch = create_scratch_arena()
        cdef vec* lanes = <vec*> scratch.alloc_zeros(n_columns * LANES)
        cdef double* rows
        with nogil:
            for first from start <= first < stop by LANES:
                n_lanes = min(stop - first, <index> LANES)
                for repeat in range(n_repeats):
                    rows = target.doubles + (repeat * self.n_factors + first) * n_columns
                    copy_transposed(<double*> lanes, LANES, rows, n_columns, n_columns, n_lanes)
                    substitute_lanes(1, self.get_group(first), &lanes, 0, n_columns)
                    copy_transposed(rows, n_columns, <double*> lanes, LANES, n_lanes, n_columns)
