# The entry points that read data. Each is one fused pass over a range of rows, a tile at a time.

cdef extern from *:
    # Below this the log joints are too large for float64 to hold their differences.
    const double FAR_THRESHOLD "(-1e20)"

cdef enum:
    # `compute_column_moments` lengthens the tiles of narrow data to the size of one this wide.
    LONG_TILE_COLUMNS = 2 * BLOCK

FAR_LOG_DENSITY = FAR_THRESHOLD


@cython.final
@cython.no_gc
cdef class FusedPass:
    """An E-step that reads `components` and writes `moments`, with its scratch memory."""

    cdef Components components
    cdef Moments moments
    cdef Tile tile
    cdef Expectation expectation
    cdef Accumulator accumulator
    cdef TiedSums tied
    cdef double* weights

    @staticmethod
    cdef FusedPass create(Components components, Tile tile, Moments moments, bint reusable):
        cdef FusedPass self = FusedPass.__new__(FusedPass)
        self.components, self.tile, self.moments = components, tile, moments
        self.expectation = Expectation.create(components, tile, reusable)
        self.accumulator = Accumulator.create(moments, tile, True)
        self.tied = create_tied_sums(components, tile, moments)
        # With correlated errors, diagonal posterior covariances would understate the information in
        # the data.
        if tile.rows.errors is not None and not (moments.diagonal and tile.rows.correlated_errors):
            moments.allocate_posterior_scatter()
        self.weights = tile.alloc_doubles(tile.capacity)
        return self

    cdef void set_anchors(self, const double* means) noexcept nogil:
        copy_doubles(self.moments.means_, means, self.moments.n_components * self.tile.n_columns)

    cdef int recompute_moments(self, index start, index stop, bint hard) except -1 nogil:
        """Recompute `moments` after `components` changed; repeat if drift lost precision."""
        self.expectation.reload_components()
        self.set_anchors(self.components.means_)
        self.accumulate_moments(start, stop, hard)
        if detect_cancellation(self.moments, self.components):
            self.accumulate_moments(start, stop, hard)
        return 0

    cdef int accumulate_moments(self, index start, index stop, bint hard) except -1 nogil:
        """Accumulate rows [`start`, `stop`), with the current means of `moments` as anchors."""
        cdef index k
        cdef double* row_weights = self.moments.row_weights_
        fill(row_weights, 0, self.moments.n_components)
        if self.tied is not None and not hard and self.accumulate_tied_moments(start, stop):
            return 0
        self.tile.set_range(start, stop)
        self.accumulator.reset_sums()
        self.moments.log_likelihood = self.moments.background_ = 0
        self.moments.has_background = self.components.box_ != NULL
        if self.expectation.completion is not None:
            fill(self.expectation.completion.covariance_sums, 0, self.expectation.completion.n_sums)
        if self.expectation.student_statistics is not None:
            self.expectation.student_statistics.clear_sums()
        while self.tile.load_next_tile():
            self.moments.log_likelihood += self.evaluate_tile(self.expectation, hard, NULL)
            self.add_tile(
                self.expectation, self.expectation.completion, self.expectation.student_statistics
            )
        self.accumulator.write_moments(self.expectation.completion)
        if self.expectation.student_statistics is not None:
            self.expectation.student_statistics.write_sums(self.moments.tails_)
        for k in range(self.moments.n_components if self.components.needs_row_weights else 0):
            row_weights[k] /= max(self.moments.get_count(k), MIN_DIVISOR)

    cdef bint accumulate_tied_moments(self, index start, index stop) except -1 nogil:
        if not self.tied.should_pool():
            return False
        self.tile.set_range(start, stop)
        self.tied.reset_sums(self.moments)
        self.moments.log_likelihood = 0
        while self.tile.load_next_tile():
            self.moments.log_likelihood += self.evaluate_tile(self.expectation, False, NULL)
            self.tied.add_tile(
                self.expectation.table, self.expectation.compute_normalizers(self.weights),
                self.weights,
            )
        return self.tied.write_moments(self.moments)

    cdef double compute_log_likelihood(
        self, index start, index stop, const double* min_log_densities
    ) except? -1 nogil:
        """Sum the rows' log densities, each clamped from below by `min_log_densities`."""
        cdef double total = 0
        self.expectation.reload_components()
        self.tile.set_range(start, stop)
        while self.tile.load_next_tile():
            total += self.evaluate_tile(self.expectation, False, min_log_densities)
        return total

    cdef inline double evaluate_tile(
        self, Expectation expectation, bint hard, const double* min_log_densities
    ) except? -1 nogil:
        """Compute the tile's responsibilities, and return its log-likelihood."""
        cdef double* log_densities = expectation.log_densities
        cdef index row
        self.tile.load_weights(self.weights, self.components.means_)
        expectation.compute_log_joint(0 if hard else self.components.log_responsibility_cutoff)
        if hard:
            expectation.assign_hard()
        elif min_log_densities:
            expectation.log_sum_exp(self.components.log_responsibility_cutoff)
            min_log_densities += self.tile.first
            for row in range(self.tile.n_rows):
                if not log_densities[row] > min_log_densities[row]:
                    log_densities[row] = min_log_densities[row]
            fill(log_densities + self.tile.n_rows, 0, self.tile.n_padded - self.tile.n_rows)
        else:
            return expectation.compute_log_likelihood(self.weights)
        return sum_weighted(log_densities, self.weights, self.tile.n_padded)

    cdef inline int add_tile(
        self, Expectation expectation, Completion completion, StudentStatistics student_statistics
    ) except -1 nogil:
        cdef const double* factors = expectation.compute_normalizers(self.weights)
        cdef index n_components = expectation.n_components
        if expectation.n_terms > n_components:
            self.moments.background_ += sum_weighted(
                expectation.table + n_components * TABLE_STRIDE, factors, self.tile.n_padded
            )
        if self.components.needs_row_weights:
            self.add_squared_weights(expectation.table, factors)
        if completion is None and student_statistics is None:
            # The accumulator reads the whole table, so it normalizes it in the same loop.
            self.accumulator.add_tile(expectation.table, factors, None)
            return 0
        expectation.scale_rows(factors)
        if completion is not None:
            completion.add_conditional_covariances(expectation.table)
        if student_statistics is not None:
            student_statistics.reweight_table(expectation.table)
        self.accumulator.add_tile(expectation.table, NULL, completion)

    cdef void add_squared_weights(self, const double* table, const double* factors) noexcept nogil:
        """Add to `moments.row_weights`, and overwrite `weights`."""
        cdef index k, row
        cdef double* sums = self.moments.row_weights_
        for row in range(self.tile.n_padded):
            self.weights[row] *= factors[row]
        for k in range(self.moments.n_components):
            sums[k] += sum_weighted(table + k * TABLE_STRIDE, self.weights, self.tile.n_padded)


def compute_moments(
    Components components not None, Rows rows, index start, index stop,
    bint diagonal, bint hard=False, Moments anchors=None,
):
    cdef Tile tile = Tile.create(rows, start, stop)
    cdef Moments moments = create_zero_moments(
        components.n_components, tile.n_columns, diagonal, components.dfs_ != NULL
    )
    cdef FusedPass e_step = FusedPass.create(components, tile, moments, False)
    if anchors is not None:
        moments.require_same_shape(anchors)
    e_step.set_anchors(components.means_ if anchors is None else anchors.means_)
    with nogil:
        e_step.accumulate_moments(start, stop, hard)
    return moments


cpdef Moments compute_column_moments(Rows rows, index start, index stop, bint diagonal):
    if rows is None:
        raise TypeError("rows must be a Rows instance, got None")
    # A single block of columns needs no table, so longer tiles can amortize the per-tile overhead.
    cdef index n_tiles = max(LONG_TILE_COLUMNS // rows.n_columns, 1)
    cdef Tile tile = Tile.create(rows, start, stop, n_tiles * TILE_ROWS)
    cdef Moments moments = create_zero_moments(1, tile.n_columns, diagonal, False)
    cdef double* weights = tile.alloc_doubles(tile.capacity)
    cdef const double* row_weights = rows.row_weights.doubles
    cdef index row, column, max_weight_row = start
    for row in range(start, stop if row_weights else start):
        if row_weights[row] > row_weights[max_weight_row]:
            max_weight_row = row
    if start < stop:
        rows.copy_rows(moments.means_, 0, max_weight_row, 1)
    cdef Accumulator accumulator = Accumulator.create(moments, tile, row_weights != NULL)
    with nogil:
        add_all_tiles(accumulator, weights)
        for column in range(tile.n_columns):
            if exceeds_max_drift(moments, 0, column, accumulator.anchors[column], 0):
                tile.set_range(start, stop)
                add_all_tiles(accumulator, weights)
                break
    return moments


def compute_extent(Rows rows not None):
    cdef Arena arena = Arena.__new__(Arena)
    return arena.get_view(find_extent(rows, arena), (2, rows.n_columns))


cdef double* find_extent(Rows rows, Arena arena) except NULL:
    cdef index j, row, n_columns = rows.n_columns
    cdef Tile tile = Tile.create(rows, 0, rows.n_rows)
    cdef double* extent = arena.alloc_doubles(2 * n_columns)
    # Per column: the maximum of the negated values, then the maximum of the values.
    cdef double* maxima = tile.alloc_doubles(2 * n_columns * LANES)
    cdef vec value, negated_min, column_max, minus_infinity = splat(-INFINITY)
    fill(maxima, -INFINITY, 2 * n_columns * LANES)
    with nogil:
        while tile.load_next_tile():
            for j in range(n_columns):
                negated_min = load(maxima + j * LANES)
                column_max = load(maxima + (n_columns + j) * LANES)
                for row from 0 <= row < tile.n_padded by LANES:
                    value = load(tile.get_strips() + get_strip_index(row, j, n_columns))
                    negated_min = vmax(
                        where_less(minus_infinity, value, -value, minus_infinity), negated_min
                    )
                    column_max = vmax(
                        where_less(value, -minus_infinity, value, minus_infinity), column_max
                    )
                store(maxima + j * LANES, negated_min)
                store(maxima + (n_columns + j) * LANES, column_max)
    for j in range(2 * n_columns):
        extent[j] = find_maximum(maxima + j * LANES, LANES) * (-1 if j < n_columns else 1)
    return extent


NEGLIGIBLE_VARIANCE_RATIO = 1e-12


def fit_gaussian(values):
    cdef Rows rows
    try:
        rows = Rows.__new__(Rows, values)
    except (TypeError, ValueError):
        return None
    if rows.n_rows <= rows.n_columns:
        return None
    cdef Components result = estimate_gaussian(
        compute_column_moments(rows, 0, rows.n_rows, rows.buffer.ndim == 1)
    )
    cdef index j
    cdef double min_variance = INFINITY, max_variance = 0
    for j in range(rows.n_columns):
        min_variance = min(min_variance, result.get_variance(0, j))
        max_variance = max(max_variance, result.get_variance(0, j))
    # The general path decides whether a column is negligible, and warns.
    if result.floored or min_variance < max_variance * NEGLIGIBLE_VARIANCE_RATIO:
        return None
    return result


cdef int add_all_tiles(Accumulator accumulator, double* weights) except -1 nogil:
    cdef bint weighted = accumulator.tile.rows.row_weights.doubles != NULL
    cdef index n_ones = 0
    accumulator.reset_sums()
    while accumulator.tile.load_next_tile():
        if weighted or accumulator.tile.n_rows != n_ones:
            n_ones = accumulator.tile.n_rows
            accumulator.tile.rows.copy_weights(weights, accumulator.tile.first, n_ones)
        if weighted:
            accumulator.add_tile(weights, NULL, None)
        else:
            accumulator.add_unweighted(weights)
    accumulator.write_moments(None)


cdef inline void write_row_major(
    const double* table, index n_components, Tile tile, double* out
) noexcept nogil:
    copy_transposed(
        out + tile.first * n_components, n_components, table, TABLE_STRIDE,
        tile.n_rows, n_components,
    )


cdef inline index count_far_rows(const double* log_densities, index n_rows) noexcept nogil:
    cdef index row, n_far = 0
    for row in range(n_rows):
        n_far += not log_densities[row] > FAR_THRESHOLD
    return n_far


cdef enum Output:
    LOG_DENSITIES
    LABELS
    RESPONSIBILITIES
    LOG_JOINT


def score_rows(
    Components components not None, Rows rows, index start, index stop, Output output, out not None
):
    cdef Tile tile = Tile.create(rows, start, stop)
    cdef Expectation expectation = Expectation.create(components, tile)
    cdef index row, n_far = 0
    cdef index values_per_row = 1 if output in (LOG_DENSITIES, LABELS) else expectation.n_terms
    cdef BufferView target = get_buffer(out, rows.n_rows * values_per_row, True, output == LABELS)
    cdef double cutoff = (
        DEFAULT_LOG_CUTOFF if output == LOG_DENSITIES else 0 if output == LABELS else
        MIN_EXPONENT if output == RESPONSIBILITIES else -INFINITY
    )
    with nogil:
        while tile.load_next_tile():
            expectation.compute_log_joint(cutoff)
            if output == LOG_DENSITIES:
                expectation.log_sum_exp(cutoff)
                copy_doubles(target.doubles + tile.first, expectation.log_densities, tile.n_rows)
            elif output == LABELS:
                expectation.compute_labels(expectation.totals)
                for row in range(tile.n_rows):
                    target.integers[tile.first + row] = <int32_t> expectation.totals[row]
            else:
                if output == RESPONSIBILITIES:
                    expectation.log_sum_exp(cutoff)
                    expectation.normalize_table(NULL)
                else:
                    expectation.compute_labels(expectation.totals)
                write_row_major(expectation.table, values_per_row, tile, target.doubles)
            n_far += count_far_rows(expectation.log_densities, tile.n_rows)
    return n_far


def compute_point_log_density(Components components not None, point):
    cdef Rows row
    try:
        row = Rows.__new__(Rows, point)
    except (TypeError, ValueError):
        return None
    if row.buffer.ndim != 1 or row.n_rows != components.n_columns:
        return None
    row.reshape_to_row()
    cdef Tile tile = Tile.create(row, 0, 1)
    cdef Expectation expectation = Expectation.create(components, tile)
    tile.load_next_tile()
    expectation.compute_log_joint(DEFAULT_LOG_CUTOFF)
    expectation.log_sum_exp(DEFAULT_LOG_CUTOFF)
    return (
        float64(expectation.log_densities[0]) if expectation.log_densities[0] > FAR_THRESHOLD
        else None
    )


def compute_log_likelihood(Components components not None, Rows rows, index start, index stop):
    cdef Tile tile = Tile.create(rows, start, stop)
    cdef Expectation expectation = Expectation.create(components, tile)
    cdef double* weights = tile.alloc_doubles(tile.capacity)
    cdef double total = 0
    with nogil:
        while tile.load_next_tile():
            tile.load_weights(weights, components.means_)
            expectation.compute_log_joint(DEFAULT_LOG_CUTOFF)
            total += expectation.compute_log_likelihood(weights)
    return total


def sum_classification_losses(Components components not None, Rows rows not None):
    cdef Tile tile = Tile.create(rows, 0, rows.n_rows)
    cdef Expectation expectation = Expectation.create(components, tile)
    cdef double* weights = tile.alloc_doubles(tile.capacity)
    cdef vec weight, responsibility, largest
    cdef vec assignment_loss = splat(0), entropy = splat(0)
    cdef index k, row
    with nogil:
        while tile.load_next_tile():
            tile.load_weights(weights, components.means_)
            expectation.compute_log_joint(DEFAULT_LOG_CUTOFF)
            expectation.exponentiate_table(DEFAULT_LOG_CUTOFF)
            expectation.normalize_table(NULL)
            for row from 0 <= row < tile.n_padded by LANES:
                weight, largest = load(weights + row), splat(DBL_MIN)
                for k in range(expectation.n_terms):
                    responsibility = vmax(
                        load(expectation.table + k * TABLE_STRIDE + row), splat(DBL_EPSILON ** 2)
                    )
                    largest = vmax(responsibility, largest)
                    entropy = entropy - weight * responsibility * vlog(responsibility)
                assignment_loss = assignment_loss - weight * vlog(largest)
    return lane_sum(assignment_loss), lane_sum(entropy)


def compute_squared_distances(
    Components components not None, Rows rows, index start, index stop, out not None
):
    cdef Tile tile = Tile.create(rows, start, stop)
    cdef Distances distances = Distances.create(components, tile, False)
    cdef index n_components = components.n_components
    cdef BufferView target = get_buffer(out, rows.n_rows * n_components, True)
    cdef double* table = tile.alloc_doubles(n_components * TABLE_STRIDE)
    with nogil:
        while tile.load_next_tile():
            distances.write_table(0, n_components, table)
            write_row_major(table, n_components, tile, target.doubles)


def sum_squared_distances(Components components not None, Rows rows not None, bint from_origin):
    cdef Tile tile = Tile.create(rows, 0, rows.n_rows)
    cdef Distances distances = Distances.create(components, tile, False)
    cdef index k, n_components = components.n_components
    cdef double* table = tile.alloc_doubles((n_components - 1) * TABLE_STRIDE + tile.capacity)
    cdef double total = 0
    if from_origin:
        distances.means = distances.whitened_means = tile.alloc_zeros(n_components * tile.n_columns)
    while tile.load_next_tile():
        distances.write_table(0, n_components, table)
        for k in range(n_components):
            total += sum_doubles(table + k * TABLE_STRIDE, tile.n_rows)
    return total


def impute_rows(
    Components components not None, Rows rows, index start, index stop,
    means not None, variances not None,
):
    cdef Tile tile = Tile.create(rows, start, stop)
    cdef Expectation expectation = Expectation.create(components, tile)
    if expectation.completion is None:
        raise ValueError("rows must have missing=True, errors or bounds, got complete rows")
    if components.box_:
        raise ValueError(
            f"components must have no background, got background={components.background}"
        )
    cdef BufferView means_out = get_buffer(means, rows.n_rows * rows.n_columns, True)
    cdef BufferView variances_out = get_buffer(variances, rows.n_rows * rows.n_columns, True)
    cdef index cell
    with nogil:
        while tile.load_next_tile():
            expectation.compute_log_joint(MIN_EXPONENT)
            expectation.log_sum_exp(MIN_EXPONENT)
            expectation.normalize_table(NULL)
            cell = tile.first * rows.n_columns
            expectation.completion.write_moments(
                expectation.table, expectation.student_statistics,
                means_out.doubles + cell, variances_out.doubles + cell,
            )
