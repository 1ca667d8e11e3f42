# Affine maps of rows, for regression means and for scaling random samples.


cdef struct LinearMap:
    # row -> matrix @ (row - origin) + shift
    const double* matrix
    const double* origin
    const double* shift
    index n_outputs
    index n_inputs
    bint lower_triangular


cdef inline void map_block(
    int block_size, const LinearMap* linear, index first, const double* strip, double* out,
    index stride,
) noexcept nogil:
    cdef vec sums[BLOCK][STRIP_VECTORS]
    cdef vec values[STRIP_VECTORS]
    cdef const double* matrix = linear.matrix + first * linear.n_inputs
    cdef index j
    cdef int i, v
    for i in range(block_size):
        for v in range(STRIP_VECTORS):
            sums[i][v] = init_sum()
    for j in range(first + block_size if linear.lower_triangular else linear.n_inputs):
        for v in range(STRIP_VECTORS):
            values[v] = load(strip + j * STRIP_ROWS + v * LANES)
            if linear.origin:
                values[v] = values[v] - linear.origin[j]
        for i in range(block_size):
            for v in range(STRIP_VECTORS):
                sums[i][v] = sums[i][v] + values[v] * matrix[i * linear.n_inputs + j]
    for i in range(block_size):
        for v in range(STRIP_VECTORS):
            if linear.shift:
                sums[i][v] = sums[i][v] + linear.shift[first + i]
            store(out + (first + i) * stride + v * LANES, sums[i][v])


cdef inline void map_strip(
    LinearMap linear, const double* strip, double* out, index stride
) noexcept nogil:
    """Write each output's values for a strip, `stride` apart. A null origin or shift is zero."""
    cdef index i, n_blocked = linear.n_outputs - linear.n_outputs % BLOCK
    for i from 0 <= i < n_blocked by BLOCK:
        map_block(BLOCK, &linear, i, strip, out, stride)
    for i in range(n_blocked, linear.n_outputs):
        map_block(1, &linear, i, strip, out, stride)


def map_rows(
    Rows rows, index start, index stop, origin not None, matrix not None, shift not None,
    out not None,
):
    cdef Tile tile = Tile.create(rows, start, stop)
    cdef index row, n_inputs = tile.n_columns, n_outputs = len(shift)
    if not n_outputs:
        raise ValueError("len(shift) must be at least 1, got 0")
    cdef BufferView slopes = get_buffer(matrix, n_outputs * n_inputs)
    cdef BufferView target = get_buffer(out, rows.n_rows * n_outputs, True)
    cdef LinearMap linear = LinearMap(
        slopes.doubles, tile.copy_array(origin, n_inputs), tile.copy_array(shift, n_outputs),
        n_outputs, n_inputs, False,
    )
    cdef double* table = tile.alloc_doubles(n_outputs * TABLE_STRIDE)
    cdef double zero_or_nan = 0
    cdef const double* zeros = tile.alloc_zeros(tile.capacity)
    cdef const double* strips
    with nogil:
        while tile.load_next_tile():
            strips = tile.get_strips()
            for row from 0 <= row < tile.n_rows by STRIP_ROWS:
                prefetch_lines(&tile.prefetcher, (n_inputs * STRIP_ROWS + 7) // 8)
                map_strip(linear, strips + row * n_inputs, table + row, TABLE_STRIDE)
            zero_or_nan += sum_weighted(table, zeros, tile.n_padded)
            write_row_major(table, n_outputs, tile, target.doubles)
    return zero_or_nan == 0
