# The M-step's sums with a vector's lanes as rows. This needs no padding, and suits few columns.

cdef struct Sums:
    # One component's sums. `second` is a vector, or a lower triangle with rows `width` apart.
    const double* anchor
    double* first
    double* second
    index width
    # Buffers for the deviations of all blocks so far, and the weighted deviations of the current
    # block. NULL if there is only one block, or no products between blocks are needed.
    double* deviations
    double* weighted


cdef inline void add_block_moments(
    int block_size, int column_mask, bint diagonal, const double* strips, const double* weights,
    index n_rows, index n_columns, index start, Sums sums, Prefetcher* prefetcher,
) noexcept nogil:
    """Add the moments of those of `block_size` adjacent columns that are set in `column_mask`."""
    cdef vec first[BLOCK]
    cdef vec second[BLOCK][BLOCK]
    cdef vec anchor[BLOCK]
    cdef vec deviation[BLOCK]
    cdef vec weight, weighted
    cdef const double* values
    cdef double* target
    cdef index row
    cdef int i, j, v
    for i in range(block_size):
        anchor[i], first[i] = splat(sums.anchor[start + i]), init_sum()
        for j in range(block_size):
            second[i][j] = init_sum()
    for row from 0 <= row < n_rows by STRIP_ROWS:
        prefetch_lines(prefetcher, LINES_PER_STRIP)
        values = strips + row * n_columns + start * STRIP_ROWS
        for v from 0 <= v < STRIP_ROWS by LANES:
            weight = load(weights + row + v)
            for i in range(block_size):
                deviation[i] = load(values + i * STRIP_ROWS + v) - anchor[i]
                weighted = weight * deviation[i]
                first[i] = first[i] + weighted
                if sums.weighted and column_mask >> i & 1:
                    store(sums.deviations + (start + i) * TABLE_STRIDE + row + v, deviation[i])
                    store(sums.weighted + i * TABLE_STRIDE + row + v, weighted)
                # Compilers unroll a rectangular loop with a condition, but not a triangular loop.
                for j in range(block_size):
                    if j == i or (j < i and not diagonal):
                        second[i][j] = second[i][j] + weighted * deviation[j]
    if block_size == BLOCK and diagonal:
        add_lane_sums(sums.first + start, first[0], first[1], first[2], first[3])
        add_lane_sums(sums.second + start, second[0][0], second[1][1], second[2][2], second[3][3])
        return
    # The compiler drops the sums that are never stored.
    for i in range(block_size):
        if column_mask >> i & 1:
            sums.first[start + i] += lane_sum(first[i])
            target = sums.second + (0 if diagonal else start + i) * sums.width + start
            for j in range(block_size):
                if j == i or (j < i and not diagonal):
                    target[j] += lane_sum(second[i][j])


cdef inline void add_column_moments(
    const cython.floating* column, index n_columns, const double* weights, index n_rows,
    double anchor, double* first_sum, double* second_sum, double* weighted_out,
) noexcept nogil:
    """Add one column's moments, with a separate sum per vector to hide the addition latency."""
    cdef vec first[STRIP_VECTORS]
    cdef vec second[STRIP_VECTORS]
    cdef vec deviation, weighted
    cdef index row
    cdef int v
    for v in range(STRIP_VECTORS):
        first[v], second[v] = init_sum(), init_sum()
    for row from 0 <= row < n_rows by STRIP_ROWS:
        for v in range(STRIP_VECTORS):
            deviation = load_as_double(column + row * n_columns + v * LANES, sizeof(column[0]))
            deviation = deviation - anchor
            weighted = load(weights + row + v * LANES) * deviation if weights else deviation
            first[v], second[v] = first[v] + weighted, second[v] + weighted * deviation
            if weighted_out:
                store(weighted_out + row + v * LANES, weighted)
    first_sum[0] += sum_strip(first)
    second_sum[0] += sum_strip(second)


cdef inline void dispatch_block_moments(
    bint diagonal, const double* strips, const double* weights, index n_rows, index n_columns,
    index start, Sums sums, Prefetcher* prefetcher,
) noexcept nogil:
    cdef index block_size = n_columns - start
    if block_size == 1:
        add_column_moments(
            strips + start * STRIP_ROWS, n_columns, weights, n_rows, sums.anchor[start],
            sums.first + start, sums.second + (0 if diagonal else start) * sums.width + start,
            sums.weighted,
        )
    elif block_size == 2:
        add_block_moments(
            2, 0b11, diagonal, strips, weights, n_rows, n_columns, start, sums, prefetcher
        )
    elif block_size == 3:
        add_block_moments(
            3, 0b111, diagonal, strips, weights, n_rows, n_columns, start, sums, prefetcher
        )
    elif diagonal or STRIP_VECTORS == BLOCK:
        add_block_moments(
            4, 0b1111, diagonal, strips, weights, n_rows, n_columns, start, sums, prefetcher
        )
    else:
        # Sixteen registers hold only half of the sums of a full triangle.
        add_block_moments(
            4, 0b1001, False, strips, weights, n_rows, n_columns, start, sums, prefetcher
        )
        add_block_moments(4, 0b0110, False, strips, weights, n_rows, n_columns, start, sums, NULL)


cdef inline void add_cross_products(
    int block_size, const double* weighted, const double* deviations, index n_rows,
    double* target, index width,
) noexcept nogil:
    """Add the products of `block_size` weighted columns with a block of earlier columns."""
    cdef vec second[3][BLOCK]
    cdef vec left[3]
    cdef vec right
    cdef index row
    cdef int i, j
    for i in range(block_size):
        for j in range(BLOCK):
            second[i][j] = init_sum()
    for row from 0 <= row < n_rows by LANES:
        for i in range(block_size):
            left[i] = load(weighted + i * TABLE_STRIDE + row)
        for j in range(BLOCK):
            right = keep_in_register(load(deviations + j * TABLE_STRIDE + row))
            for i in range(block_size):
                second[i][j] = second[i][j] + left[i] * right
    for i in range(block_size):
        add_lane_sums(target + i * width, second[i][0], second[i][1], second[i][2], second[i][3])


cdef void add_block_across_rows(
    bint diagonal, const double* strips, const double* weights, index n_rows, index n_columns,
    index start, Sums sums, Prefetcher* prefetcher,
) noexcept nogil:
    """Add the sums whose higher column is in the block at `start`. Call in order of `start`."""
    cdef index previous_start, block_size = min(n_columns - start, <index> BLOCK)
    cdef index width = sums.width
    cdef const double* deviations
    cdef double* target
    cdef Sums unbuffered_sums = Sums(sums.anchor, sums.first, sums.second, width, NULL, NULL)
    if diagonal:
        dispatch_block_moments(
            True, strips, weights, n_rows, n_columns, start, unbuffered_sums, prefetcher
        )
    elif not sums.weighted:
        dispatch_block_moments(
            False, strips, weights, n_rows, n_columns, start, unbuffered_sums, prefetcher
        )
    else:
        dispatch_block_moments(False, strips, weights, n_rows, n_columns, start, sums, prefetcher)
        for previous_start from 0 <= previous_start < start by BLOCK:
            deviations = sums.deviations + previous_start * TABLE_STRIDE
            target = sums.second + start * width + previous_start
            if block_size == 1:
                add_cross_products(1, sums.weighted, deviations, n_rows, target, width)
            elif block_size == 3:
                add_cross_products(3, sums.weighted, deviations, n_rows, target, width)
            else:
                add_cross_products(2, sums.weighted, deviations, n_rows, target, width)
            if block_size == BLOCK:
                add_cross_products(
                    2, sums.weighted + 2 * TABLE_STRIDE, deviations, n_rows,
                    target + 2 * width, width,
                )
