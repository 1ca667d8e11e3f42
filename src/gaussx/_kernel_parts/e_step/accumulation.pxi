# Accumulates the M-step's sums over tiles, about an anchor near each component's mean. Each
# component and tile uses the faster of two layouts: lanes as rows, or lanes as columns.

cdef enum:
    # With more columns, a tile's deviations far exceed the L1 cache.
    MAX_COLUMNS_ACROSS_ROWS = 40

cdef extern from *:
    # Unweighted full scatters are summed across columns above this break-even fraction.
    const double MAX_UNWEIGHTED_BREAK_EVEN "0.75"
    # Below this break-even fraction, every component is summed across rows.
    const double MIN_BREAK_EVEN "0.1"


cdef double compute_break_even_fraction(index n_columns, bint diagonal) noexcept nogil:
    """Return the fraction of rows with nonzero weight above which lanes as rows are faster.

    Both costs are approximate cycles per row.
    """
    cdef double n_vectors = get_padded_width(n_columns) // LANES, cost_across_rows
    cdef double cost_across_columns
    if diagonal:
        cost_across_rows, cost_across_columns = 1.2 * n_columns / LANES, 6 + 1.5 * n_vectors
    elif n_columns > MAX_COLUMNS_ACROSS_ROWS:
        return INFINITY
    else:
        cost_across_rows = 0.37 * n_columns * (n_columns + 3) / LANES
        cost_across_columns = 10 + 2.5 * n_vectors + 0.27 * n_vectors * (n_columns + 2 * LANES)
    return cost_across_rows / cost_across_columns


@cython.final
@cython.no_gc
cdef class Accumulator:
    cdef Tile tile
    cdef Moments moments
    cdef index width, second_size
    cdef double min_dense_fraction
    cdef double* anchors
    cdef double* first_moments
    cdef double* second_moments
    cdef double* panels
    cdef double* deviations
    cdef double* weighted_deviations
    cdef index* dense_components
    cdef Batch batch

    @staticmethod
    cdef Accumulator create(Moments moments, Tile tile, bint weighted):
        """Create an accumulator for `moments`. Call `reset_sums` before each pass."""
        cdef Accumulator self = Accumulator.__new__(Accumulator)
        cdef index n_components = moments.n_components
        self.tile, self.moments, self.width = tile, moments, get_padded_width(tile.n_columns)
        self.second_size = self.width if moments.diagonal else self.width * self.width
        self.anchors = tile.alloc_zeros(n_components * self.width)
        self.first_moments = tile.alloc_doubles(n_components * self.width)
        self.second_moments = tile.alloc_doubles(n_components * self.second_size)
        self.dense_components = tile.alloc_indices(n_components)
        self.min_dense_fraction = compute_break_even_fraction(tile.n_columns, moments.diagonal)
        if not weighted:
            # Unweighted tiles are copied to the panels without row selection or transposition.
            self.min_dense_fraction = (
                INFINITY
                if self.min_dense_fraction > MAX_UNWEIGHTED_BREAK_EVEN and not moments.diagonal
                else 0
            )
        if not moments.diagonal and tile.n_columns > BLOCK and self.min_dense_fraction <= 1:
            self.deviations = tile.alloc_doubles(tile.n_columns * TABLE_STRIDE)
            self.weighted_deviations = tile.alloc_doubles(BLOCK * TABLE_STRIDE)
        # Selecting the rows with nonzero weight would cost more than it saves.
        if self.min_dense_fraction < MIN_BREAK_EVEN:
            self.min_dense_fraction = 0
            return self
        if not moments.diagonal:
            self.panels = tile.alloc_doubles(round_up(self.width, STRIP_ROWS) * BATCH_ROWS)
        if weighted:
            tile.allocate_row_major()
            self.batch.rows = <const double**> tile.alloc_array(tile.capacity, sizeof(double*))
            self.batch.sqrt_weights = tile.alloc_zeros(tile.capacity)
        return self

    cdef void reset_sums(self) noexcept nogil:
        """Clear the sums, and move the anchors to the moments' means."""
        cdef index k, n_components = self.moments.n_components
        for k in range(n_components):
            copy_doubles(
                self.anchors + k * self.width, self.moments.get_mean(k), self.tile.n_columns
            )
        fill(self.moments.weights_, 0, n_components)
        fill(self.first_moments, 0, n_components * self.width)
        fill(self.second_moments, 0, n_components * self.second_size)

    cdef inline Sums get_sums(self, index k) noexcept nogil:
        return Sums(
            self.anchors + k * self.width, self.first_moments + k * self.width,
            self.second_moments + k * self.second_size, self.width,
            self.deviations, self.weighted_deviations,
        )

    cdef void add_tile(
        self, double* table, const double* factors, Completion completion
    ) noexcept nogil:
        """Add the tile. `table` has a row of weights per component, times `factors` unless NULL."""
        cdef index k, n_dense = 0
        cdef double n_nonzero
        for k in range(self.moments.n_components):
            if self.min_dense_fraction == 0 and factors:
                n_nonzero = self.add_weights(k, table + k * TABLE_STRIDE, factors, False)
            else:
                n_nonzero = self.add_weights(k, table + k * TABLE_STRIDE, factors, True)
            if n_nonzero == 0:
                continue
            if n_nonzero < self.min_dense_fraction * self.tile.n_padded:
                if completion is not None:
                    completion.fill_row_major(k)
                self.add_across_columns(k, table + k * TABLE_STRIDE)
            elif completion is not None:
                completion.fill_strips(k)
                self.add_across_rows(&k, 1, table)
            else:
                self.dense_components[n_dense] = k
                n_dense += 1
        self.add_across_rows(self.dense_components, n_dense, table)

    cdef void add_unweighted(self, const double* ones) noexcept nogil:
        """Add all rows of the tile to component 0, with unit weights."""
        cdef index row, batch_size, first = 0
        self.moments.weights_[first] = self.moments.weights_[first] + self.tile.n_rows
        # Copying a vector of float32 would take longer than summing it.
        if self.tile.can_alias_input(<ConvertFunction> convert_block[float]):
            add_column_moments(
                <const float*> self.tile.rows.get_address(self.tile.first), 1, NULL,
                self.tile.n_rows, self.anchors[0], self.first_moments, self.second_moments, NULL,
            )
            return
        if self.min_dense_fraction <= 1:
            self.add_across_rows(&first, 1, ones)
            return
        for row from 0 <= row < self.tile.n_rows by BATCH_ROWS:
            batch_size = min(self.tile.n_rows - row, <index> BATCH_ROWS)
            self.tile.rows.copy_panels(self.panels, BATCH_ROWS, self.tile.first + row, batch_size)
            add_batch(
                Batch(NULL, NULL, batch_size),
                self.tile.n_columns, self.get_sums(first), self.panels, &self.tile.prefetcher,
            )

    cdef inline double add_weights(
        self, index k, double* weights, const double* factors, bint count_nonzero
    ) noexcept nogil:
        """Scale and sum `weights`. Return the number of nonzero ones if `count_nonzero`."""
        cdef vec totals[STRIP_VECTORS]
        cdef vec counts[STRIP_VECTORS]
        cdef vec weight
        cdef index row, n_rows = self.tile.n_padded
        cdef int v
        for v in range(STRIP_VECTORS):
            totals[v], counts[v] = init_sum(), init_sum()
        for row from 0 <= row < n_rows by STRIP_ROWS:
            for v in range(STRIP_VECTORS):
                weight = load(weights + row + v * LANES)
                if factors:
                    weight = weight * load(factors + row + v * LANES)
                    store(weights + row + v * LANES, weight)
                totals[v] = totals[v] + weight
                if count_nonzero:
                    counts[v] = counts[v] + where_less(splat(0), weight, splat(1), splat(0))
        self.moments.weights_[k] = self.moments.weights_[k] + sum_strip(totals)
        return sum_strip(counts) if count_nonzero else n_rows

    cdef void add_across_rows(
        self, const index* components, index n_components, const double* table
    ) noexcept nogil:
        cdef index start, i
        if self.weighted_deviations:
            for i in range(n_components):
                for start from 0 <= start < self.tile.n_columns by BLOCK:
                    self.add_block(components[i], start, table)
        else:
            # Blocks are independent here, so each stays in cache for all the components.
            for start from 0 <= start < self.tile.n_columns by BLOCK:
                for i in range(n_components):
                    self.add_block(components[i], start, table)

    cdef inline void add_block(self, index k, index start, const double* table) noexcept nogil:
        add_block_across_rows(
            self.moments.diagonal, self.tile.get_strips(), table + k * TABLE_STRIDE,
            self.tile.n_padded, self.tile.n_columns, start, self.get_sums(k), &self.tile.prefetcher,
        )

    cdef void add_across_columns(self, index k, const double* weights) noexcept nogil:
        cdef const double* rows = self.tile.get_row_major()
        cdef Batch batch = self.batch
        cdef index start, row, batch_size, n_rows = self.tile.n_padded
        cdef index stride = self.tile.row_stride
        cdef uint64_t bits
        batch.n_rows = 0
        for start in range(0, n_rows, 64):
            bits = 0
            for row from 0 <= row < min(n_rows - start, 64) by LANES:
                bits |= <uint64_t> lanes_less(splat(0), load(weights + start + row)) << row
            while bits:
                row = start + count_trailing_zeros(bits)
                batch.rows[batch.n_rows] = rows + row * stride
                batch.sqrt_weights[batch.n_rows] = weights[row]
                batch.n_rows += 1
                bits &= bits - 1
        for row from 0 <= row < batch.n_rows by LANES:
            store(batch.sqrt_weights + row, vsqrt(load(batch.sqrt_weights + row)))
        for row from 0 <= row < batch.n_rows by BATCH_ROWS:
            batch_size = min(batch.n_rows - row, <index> BATCH_ROWS)
            add_batch(
                Batch(batch.rows + row, batch.sqrt_weights + row, batch_size),
                self.tile.n_columns, self.get_sums(k), self.panels, &self.tile.prefetcher,
            )

    cdef void write_moments(self, Completion completion) noexcept nogil:
        """Convert the sums about the anchors to means and centered scatters."""
        cdef index k, i, j, row, first, n_columns = self.tile.n_columns
        cdef bint diagonal = self.moments.diagonal
        cdef double drift
        cdef double* scatter
        cdef Sums sums
        if completion is not None:
            completion.finish_sums(self.moments.weights_)
        for k in range(self.moments.n_components):
            if self.moments.weights_[k] == 0:
                fill(self.moments.get_scatter(k), 0, self.moments.scatter_size)
                continue
            sums, scatter = self.get_sums(k), self.moments.get_scatter(k)
            for i in range(n_columns):
                drift = sums.first[i] / self.moments.weights_[k]
                self.moments.get_mean(k)[i] += drift
                row, first = 0 if diagonal else i, i if diagonal else 0
                for j in range(first, i + 1):
                    scatter[row * n_columns + j] = (
                        sums.second[row * sums.width + j] - drift * sums.first[j]
                    )
            if completion is not None:
                self.add_conditional_scatter(completion, k)
            if not diagonal:
                mirror_lower_triangle(scatter, n_columns)

    cdef void add_conditional_scatter(self, Completion completion, index k) noexcept nogil:
        cdef index i, j, cell, n_columns = self.tile.n_columns
        cdef bint diagonal = self.moments.diagonal
        cdef double* posterior_scatters = self.moments.posterior_scatter_
        cdef double entry
        for i in range(n_columns):
            for j in range(i if diagonal else 0, i + 1):
                cell = j if diagonal else i * n_columns + j
                entry = completion.get_conditional_scatter(k, i, j)
                self.moments.get_scatter(k)[cell] += entry
                if posterior_scatters:
                    posterior_scatters[k * self.moments.scatter_size + cell] = entry
        if posterior_scatters and not diagonal:
            mirror_lower_triangle(posterior_scatters + k * n_columns * n_columns, n_columns)
