# Robbins-Monro steps on the log-likelihood, one row at a time (Bishop 2.135).
#
# Each step follows the natural gradient, so steps of 1/N are asymptotically efficient.

cdef extern from *:
    # A Student-t step's gain is at most this times df, which keeps the shape positive definite.
    const double MAX_GAIN_PER_DF "0.5"


cdef inline void update_gaussian(
    const double* row, double step, index n_columns, double* mean, double* covariance,
    double* deviation,
) noexcept nogil:
    cdef index i, j
    for i in range(n_columns):
        deviation[i] = row[i] - mean[i]
        mean[i] += step * deviation[i]
    for i in range(n_columns):
        for j in range(n_columns):
            covariance[i * n_columns + j] = (1 - step) * (
                covariance[i * n_columns + j] + step * (deviation[i] * deviation[j])
            )


cdef inline double update_student_t(
    const double* row, double step, index n_columns, double df,
    double* mean, double* precision, double* deviation, double* precision_deviation,
) noexcept nogil:
    """Update the location and the inverse shape matrix, and return the row's squared distance."""
    cdef index i, j
    for i in range(n_columns):
        deviation[i] = row[i] - mean[i]
    cdef double distance = 0
    for i in range(n_columns):
        precision_deviation[i] = 0
        for j in range(n_columns):
            precision_deviation[i] += precision[i * n_columns + j] * deviation[j]
        distance += precision_deviation[i] * deviation[i]
    cdef double gain = min(step * (df + n_columns + 2), MAX_GAIN_PER_DF * df)
    # shape <- (1 - row_gain) * shape + row_gain * deviation deviation.T, by Sherman-Morrison,
    # arranged so that the divisions are independent of each other.
    cdef double row_gain = gain / (df + distance)
    cdef double precision_scale = (df + distance) / (df - gain + distance)
    cdef double rank_one_scale = gain / (df - gain + (1 + gain) * distance)
    for i in range(n_columns):
        mean[i] += row_gain * deviation[i]
        for j in range(n_columns):
            precision[i * n_columns + j] = precision_scale * (
                precision[i * n_columns + j]
                - rank_one_scale * (precision_deviation[i] * precision_deviation[j])
            )
    return distance


cdef inline void update_from_tile(
    const double* rows, index stride, index n_rows, const double* steps, index n_columns, double df,
    double* mean, double* matrix, double* scratch, double* distances, double* trace,
) noexcept nogil:
    """`matrix` is the covariance if `df` is infinite, otherwise the inverse shape matrix."""
    cdef index row
    for row in range(n_rows):
        if df == INFINITY:
            update_gaussian(rows + row * stride, steps[row], n_columns, mean, matrix, scratch)
        else:
            distances[row] = update_student_t(
                rows + row * stride, steps[row], n_columns, df, mean, matrix, scratch,
                scratch + n_columns,
            )
        if trace:
            copy_doubles(trace + row * n_columns, mean, n_columns)


cdef double sum_df_scores(
    double* distances, const double* steps, index n_rows, double df, double n_columns,
    double constant,
) noexcept nogil:
    """Sum twice each row's score for df, times its step."""
    cdef vec distance, score, total = splat(0)
    cdef index row
    for row from 0 <= row < n_rows by LANES:
        distance = load_partial(distances + row, n_rows - row)
        score = (distance - n_columns) / (distance + df) - vlog1p(distance * (1 / df)) + constant
        total = total + score * load_partial(steps + row, n_rows - row)
    return lane_sum(total)


def run_sequential_updates(
    Rows rows not None, steps not None, mean not None, matrix not None,
    double df=INFINITY, trace=None,
):
    cdef index n_columns = rows.n_columns
    cdef Tile tile = Tile.create(rows, 0, rows.n_rows)
    tile.allocate_row_major()
    cdef BufferView step_sizes = get_buffer(steps, rows.n_rows)
    cdef BufferView mean_buffer = get_buffer(mean, n_columns, True)
    cdef BufferView matrix_buffer = get_buffer(matrix, n_columns * n_columns, True)
    cdef BufferView trace_buffer = get_buffer(trace, rows.n_rows * n_columns, True)
    cdef double* scratch = tile.alloc_doubles(2 * n_columns)
    cdef double* distances = tile.alloc_doubles(tile.capacity)
    cdef const double* values
    cdef double* tile_trace
    cdef double scalar_mean, scalar_matrix, score = 0
    cdef double constant = compute_df_score_constant(df, n_columns) if df < INFINITY else 0
    cdef double scalar_scratch[2]
    with nogil:
        while tile.load_next_tile():
            values = tile.get_row_major()
            tile_trace = (
                trace_buffer.doubles + tile.first * n_columns if trace_buffer.doubles else NULL
            )
            if n_columns == 1:
                # Local copies stay in registers from one row to the next.
                scalar_mean, scalar_matrix = mean_buffer.doubles[0], matrix_buffer.doubles[0]
                update_from_tile(
                    values, tile.row_stride, tile.n_rows, step_sizes.doubles + tile.first, 1, df,
                    &scalar_mean, &scalar_matrix, scalar_scratch, distances, tile_trace,
                )
                mean_buffer.doubles[0], matrix_buffer.doubles[0] = scalar_mean, scalar_matrix
            else:
                update_from_tile(
                    values, tile.row_stride, tile.n_rows, step_sizes.doubles + tile.first,
                    n_columns, df, mean_buffer.doubles, matrix_buffer.doubles, scratch, distances,
                    tile_trace,
                )
            if df < INFINITY:
                score += sum_df_scores(
                    distances, step_sizes.doubles + tile.first, tile.n_rows, df, n_columns, constant
                )
    return -0.5 * df * df * score / compute_df_information(df, n_columns) if df < INFINITY else 0.0
