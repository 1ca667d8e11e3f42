# Products of vectors and of strips, from which the matrix algebra is built.


cdef inline double dot(const double* a, const double* b, index length) noexcept nogil:
    cdef vec sums = splat(0)
    cdef index j, n_vectorized = length // LANES * LANES
    for j from 0 <= j < n_vectorized by LANES:
        sums = sums + load(a + j) * load(b + j)
    cdef double total = lane_sum(sums)
    for j in range(n_vectorized, length):
        total += a[j] * b[j]
    return total


cdef inline double get_squared_distance(
    const double* a, const double* b, index length
) noexcept nogil:
    cdef vec difference, sums = splat(0)
    cdef index j, n_vectorized = length // LANES * LANES
    for j from 0 <= j < n_vectorized by LANES:
        difference = load(a + j) - load(b + j)
        sums = sums + difference * difference
    cdef double total = lane_sum(sums) if n_vectorized else 0
    for j in range(n_vectorized, length):
        total += (a[j] - b[j]) * (a[j] - b[j])
    return total


cdef inline vec lanewise_dot(
    const double* left, index stride, const vec* right, index length
) noexcept nogil:
    """Return one dot product per lane. BLOCK accumulators shorten the dependency chain."""
    cdef vec sums[BLOCK]
    cdef index j, n_vectorized = length & -BLOCK
    cdef int i
    for i in range(BLOCK):
        sums[i] = init_sum()
    for j from 0 <= j < n_vectorized by BLOCK:
        for i in range(BLOCK):
            sums[i] = sums[i] + load(left + (j + i) * stride) * right[j + i]
    for j in range(n_vectorized, length):
        sums[0] = sums[0] + load(left + j * stride) * right[j]
    return (sums[0] + sums[1]) + (sums[2] + sums[3])


cdef inline void add_outer_product_block(
    int height, int n_vectors, const double* left, const double* right, index n_rows,
    double* target, index width,
) noexcept nogil:
    """If `height` > BLOCK, the block is on the diagonal and the vectors above it are skipped."""
    cdef vec sums[2 * BLOCK][STRIP_VECTORS]
    cdef vec values[STRIP_VECTORS]
    cdef index offset
    cdef int i, v
    for i in range(height):
        for v in range(n_vectors):
            sums[i][v] = init_sum()
    for offset from 0 <= offset < n_rows * STRIP_ROWS by STRIP_ROWS:
        for v in range(n_vectors):
            values[v] = load(right + offset + v * LANES)
        for i in range(height):
            for v in range(n_vectors):
                sums[i][v] = sums[i][v] + values[v] * left[offset + i]
    for i in range(height):
        for v in range(n_vectors):
            if height == BLOCK or v * LANES <= i:
                add_to(target + i * width + v * LANES, sums[i][v])


cdef void add_corner_products(
    const double* strip, index n_rows, double* target, index width
) noexcept nogil:
    """Add the first two blocks of strip.T @ strip together: one alone is latency-bound."""
    add_outer_product_block(
        2 * BLOCK, 1 if LANES > BLOCK else 2, strip, strip, n_rows, target, width
    )


cdef void add_outer_products(
    index n_lanes, const double* left, const double* right, index n_rows,
    double* target, index width,
) noexcept nogil:
    """Add left.T @ right to `target`, for BLOCK lanes of `left` and `n_lanes` of `right`."""
    if n_lanes > (STRIP_VECTORS - 1) * LANES:
        add_outer_product_block(BLOCK, STRIP_VECTORS, left, right, n_rows, target, width)
    elif n_lanes <= LANES:
        add_outer_product_block(BLOCK, 1, left, right, n_rows, target, width)
    elif n_lanes <= 2 * LANES:
        add_outer_product_block(BLOCK, 2, left, right, n_rows, target, width)
    else:
        add_outer_product_block(BLOCK, STRIP_VECTORS - 1, left, right, n_rows, target, width)


cdef double sum_logs(const double* values, index n_values, index stride) noexcept nogil:
    """Sum the logs of positive `values`, calling `log` only near overflow or underflow."""
    cdef double total = 0, product = 1, value
    cdef index i
    for i in range(n_values):
        value = values[i * stride]
        if 1e-280 < product * value < 1e280:
            product *= value
        else:
            total += log(product)
            product = value
    return total + log(product)
