# Squared Mahalanobis distances of a tile, written as base + slope * distance.
#
# Every kernel subtracts the mean first, so accuracy does not depend on the origin.

cdef enum:
    # Axis-aligned components that share each load of the rows.
    COMPONENTS_PER_GROUP = 3


cdef struct WhiteningState:
    # The state of whitening one strip with one component's packed whitener.
    const double* strip
    const double* mean
    const double* whitener
    # The centered columns, stored for later blocks; NULL if there is only one block.
    double* deviations
    # Output for the whitened columns, or NULL.
    double* whitened


cdef inline void whiten_column(
    int column, int block_size, index start, WhiteningState* state, vec* sums, vec* distance
) noexcept nogil:
    """Add `column` of the block's diagonal triangle to `sums`, completing its whitened value."""
    cdef vec centered, whitened
    cdef index cell = (start + column) * STRIP_ROWS
    cdef vec mean = splat(state.mean[start + column])
    cdef int i, v
    for v in range(STRIP_VECTORS):
        centered = load(state.strip + cell + v * LANES) - mean
        if state.deviations:
            store(state.deviations + cell + v * LANES, centered)
        whitened = sums[column * STRIP_VECTORS + v] + centered * state.whitener[0]
        if state.whitened:
            store(state.whitened + cell + v * LANES, whitened)
        else:
            distance[v] = distance[v] + whitened * whitened
        for i in range(column + 1, block_size):
            sums[i * STRIP_VECTORS + v] += centered * state.whitener[i - column]
    state.whitener += block_size - column


cdef inline void whiten_block(
    int block_size, index start, WhiteningState* state, vec* distance
) noexcept nogil:
    """Whiten `block_size` columns of a strip, and add their squares to `distance`."""
    cdef vec sums[BLOCK * BLOCK]
    cdef vec centered[STRIP_VECTORS]
    cdef index j
    cdef int i, v
    for i in range(block_size * STRIP_VECTORS):
        sums[i] = init_sum()
    for j in range(start):
        for v in range(STRIP_VECTORS):
            centered[v] = load(state.deviations + j * STRIP_ROWS + v * LANES)
        for i in range(block_size):
            for v in range(STRIP_VECTORS):
                sums[i * STRIP_VECTORS + v] += centered[v] * state.whitener[i]
        state.whitener += block_size
    # Unrolled by hand: compilers do not unroll a triangular loop, and would spill `sums`.
    whiten_column(0, block_size, start, state, sums, distance)
    if block_size > 1:
        whiten_column(1, block_size, start, state, sums, distance)
    if block_size > 2:
        whiten_column(2, block_size, start, state, sums, distance)
    if block_size > 3:
        whiten_column(3, block_size, start, state, sums, distance)


cdef inline index whiten_leading_block(
    index n_columns, WhiteningState* state, vec* distance
) noexcept nogil:
    cdef index block_size = get_leading_block_size(n_columns)
    if block_size == 1:
        whiten_block(1, 0, state, distance)
    elif block_size == 2:
        whiten_block(2, 0, state, distance)
    elif block_size == 3:
        whiten_block(3, 0, state, distance)
    else:
        whiten_block(BLOCK, 0, state, distance)
    return block_size


cdef inline void whiten_strips(
    const double* strips, index n_rows, index n_columns, const double* mean, const double* whitener,
    double* deviations, double base, double slope, double* out, double* whitened,
    Prefetcher* prefetcher,
) noexcept nogil:
    cdef vec distance[STRIP_VECTORS]
    cdef WhiteningState state
    cdef index row, start
    cdef int v
    state.mean, state.deviations = mean, deviations
    for row from 0 <= row < n_rows by STRIP_ROWS:
        state.strip, state.whitener = strips + row * n_columns, whitener
        state.whitened = whitened + row * n_columns if whitened else NULL
        for v in range(STRIP_VECTORS):
            distance[v] = init_sum()
        prefetch_lines(prefetcher, LINES_PER_STRIP)
        start = whiten_leading_block(n_columns, &state, distance)
        while start < n_columns:
            prefetch_lines(prefetcher, LINES_PER_STRIP)
            whiten_block(BLOCK, start, &state, distance)
            start += BLOCK
        for v in range(0 if whitened else STRIP_VECTORS):
            store(out + row + v * LANES, distance[v] * slope + base)


cdef void compute_triangular_distances(
    const double* strips, index n_rows, index n_columns, const double* mean, const double* whitener,
    double* deviations, double base, double slope, double* out, Prefetcher* prefetcher,
) noexcept nogil:
    # With a constant `n_columns`, a single block keeps its whole whitener in registers.
    if n_columns == 1:
        whiten_strips(strips, n_rows, 1, mean, whitener, NULL, base, slope, out, NULL, NULL)
    elif n_columns == 2:
        whiten_strips(strips, n_rows, 2, mean, whitener, NULL, base, slope, out, NULL, NULL)
    elif n_columns == 3:
        whiten_strips(strips, n_rows, 3, mean, whitener, NULL, base, slope, out, NULL, NULL)
    elif n_columns == BLOCK:
        whiten_strips(strips, n_rows, BLOCK, mean, whitener, NULL, base, slope, out, NULL, NULL)
    elif deviations:
        whiten_strips(
            strips, n_rows, n_columns, mean, whitener, deviations, base, slope, out, NULL,
            prefetcher,
        )


cdef inline void compute_aligned_group(
    int group_size, bint spherical, const double* strips, index n_rows, index n_columns,
    const double* means, const double* whiteners, const double* bases, const double* slopes,
    double* out, index out_stride, Prefetcher* prefetcher,
) noexcept nogil:
    cdef vec distance[COMPONENTS_PER_GROUP][STRIP_VECTORS]
    cdef vec deviation
    cdef const double* column
    cdef index row, j
    cdef int k, v
    for row from 0 <= row < n_rows by STRIP_ROWS:
        prefetch_lines(prefetcher, n_columns // BLOCK * LINES_PER_STRIP)
        for k in range(group_size):
            for v in range(STRIP_VECTORS):
                distance[k][v] = init_sum()
        for j in range(n_columns):
            column = strips + row * n_columns + j * STRIP_ROWS
            for k in range(group_size):
                for v in range(STRIP_VECTORS):
                    deviation = load(column + v * LANES) - means[k * n_columns + j]
                    if not spherical:
                        deviation = deviation * whiteners[k * n_columns + j]
                    distance[k][v] = distance[k][v] + deviation * deviation
        for k in range(group_size):
            for v in range(STRIP_VECTORS):
                store(out + k * out_stride + row + v * LANES, distance[k][v] * slopes[k] + bases[k])


cdef inline void compute_aligned_groups(
    bint spherical, const double* strips, index n_rows, index n_columns, index n_components,
    const double* means, const double* whiteners, const double* bases, const double* slopes,
    double* out, index out_stride, Prefetcher* prefetcher,
) noexcept nogil:
    cdef index k, n_grouped = n_components - n_components % COMPONENTS_PER_GROUP
    for k from 0 <= k < n_grouped by COMPONENTS_PER_GROUP:
        compute_aligned_group(
            COMPONENTS_PER_GROUP, spherical, strips, n_rows, n_columns, means + k * n_columns,
            whiteners + k * n_columns, bases + k, slopes + k, out + k * out_stride, out_stride,
            prefetcher,
        )
    for k in range(n_grouped, n_components):
        compute_aligned_group(
            1, spherical, strips, n_rows, n_columns, means + k * n_columns,
            whiteners + k * n_columns, bases + k, slopes + k, out + k * out_stride, out_stride,
            prefetcher,
        )


cdef void compute_diagonal_distances(
    const double* strips, index n_rows, index n_columns, index n_components,
    const double* means, const double* whiteners, const double* bases, const double* slopes,
    double* out, Prefetcher* prefetcher,
) noexcept nogil:
    compute_aligned_groups(
        False, strips, n_rows, n_columns, n_components, means, whiteners, bases, slopes,
        out, TABLE_STRIDE, prefetcher,
    )


cdef void compute_euclidean_distances(
    const double* strips, index n_rows, index n_columns, index n_components,
    const double* means, const double* bases, const double* slopes, double* out, index out_stride,
    Prefetcher* prefetcher,
) noexcept nogil:
    compute_aligned_groups(
        True, strips, n_rows, n_columns, n_components, means, means, bases, slopes,
        out, out_stride, prefetcher,
    )


@cython.final
@cython.no_gc
cdef class Distances:
    """Selects the distance kernel for the components' geometry, and owns its scratch memory."""

    cdef Components components
    cdef Tile tile
    cdef Geometry geometry
    cdef bint as_log_joint
    cdef double* bases
    cdef double* slopes
    cdef double* deviations
    cdef double* whitened
    cdef const double* means
    cdef const double* whitened_means

    @staticmethod
    cdef Distances create(Components components, Tile tile, bint as_log_joint, bint reusable=False):
        cdef Distances self = Distances.__new__(Distances)
        components.require_shape(components.n_components, tile.n_columns)
        self.components, self.tile, self.as_log_joint = components, tile, as_log_joint
        self.means, self.whitened_means = components.means_, components.whitened_means
        self.bases = tile.alloc_doubles(components.n_components)
        self.slopes = tile.alloc_doubles(components.n_components)
        if not components.diagonal:
            self.deviations = tile.alloc_doubles(STRIP_ROWS * tile.n_columns)
            if reusable or components.geometry == SHARED:
                self.whitened = tile.alloc_doubles(tile.capacity * tile.n_columns)
        if not reusable:
            self.reload_components()
        return self

    cdef void reload_components(self) noexcept nogil:
        """Update `geometry`, `bases` and `slopes` after `components` changed."""
        cdef index k
        self.geometry = self.components.geometry
        # Imputed values differ by component, so the rows cannot be whitened once for all.
        if self.geometry == SHARED and self.tile.rows.missing:
            self.geometry = TRIANGULAR
        for k in range(self.components.n_components):
            self.bases[k] = self.components.offsets_[k] if self.as_log_joint else 0
            self.slopes[k] = -0.5 if self.as_log_joint else 1
            if self.geometry == SPHERICAL:
                self.slopes[k] *= (
                    self.components.get_whitener(k)[0] * self.components.get_whitener(k)[0]
                )

    cdef void write_table(self, index first, index stop, double* table) noexcept nogil:
        """Fill the rows of `table` for components [`first`, `stop`)."""
        cdef const double* strips = self.tile.get_strips()
        cdef index k, n_rows = self.tile.n_padded, n_columns = self.tile.n_columns
        cdef const double* means = self.means
        if self.geometry == TRIANGULAR:
            for k in range(first, stop):
                compute_triangular_distances(
                    strips, n_rows, n_columns, means + k * n_columns,
                    self.components.get_whitener(k), self.deviations, self.bases[k], self.slopes[k],
                    table + k * TABLE_STRIDE, &self.tile.prefetcher,
                )
        elif self.geometry == DIAGONAL:
            compute_diagonal_distances(
                strips, n_rows, n_columns, stop - first, means + first * n_columns,
                self.components.get_whitener(first), self.bases + first, self.slopes + first,
                table + first * TABLE_STRIDE, &self.tile.prefetcher,
            )
        else:
            if self.geometry == SHARED and self.whitened and self.deviations:
                whiten_strips(
                    strips, n_rows, n_columns, means, self.components.get_whitener(0),
                    self.deviations, 0, 0, NULL, self.whitened, &self.tile.prefetcher,
                )
                strips, means = self.whitened, self.whitened_means
            compute_euclidean_distances(
                strips, n_rows, n_columns, stop - first, means + first * n_columns,
                self.bases + first, self.slopes + first, table + first * TABLE_STRIDE, TABLE_STRIDE,
                &self.tile.prefetcher,
            )
