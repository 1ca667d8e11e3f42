# Rows with missing cells, without grouping them by pattern.
#
# An imputed row's Mahalanobis distance equals the marginal distance of its observed cells, so the
# kernels for complete rows also compute these log joints. Imputation needs only the precision's
# block of missing columns. Rows differ in pattern, so here a vector's lanes are components.

cdef enum:
    N_COUNT_BINS = 8
    # Cache capacity per tile row, for inverses that the M-step would otherwise recompute.
    CACHED_ENTRIES_PER_ROW = 6


@cython.final
@cython.no_gc
cdef class MissingValueCompletion(Completion):
    """The missing cells of a tile, and their conditional means under each component."""

    cdef Conditioner conditioner
    cdef index width
    # The missing cells of incomplete row i have the indices [`starts[i]`, `starts[i + 1]`).
    cdef index n_incomplete, n_cells
    cdef index* incomplete_rows
    cdef index* starts
    cdef index* row_order
    cdef index* cell_rows
    cdef index* cell_columns
    cdef index* cell_offsets
    # Indexed by cell (by column if the components are diagonal), then by component.
    cdef double* imputed_values
    # Indexed by incomplete row, then by component.
    cdef double* log_joint_changes
    cdef double* n_observed
    cdef double* lane_weights
    cdef vec* block
    cdef vec* block_cache
    # Per incomplete row: a pointer into `block_cache`, or NULL.
    cdef vec** cached_blocks
    cdef vec* standardized
    cdef vec* scratch

    def __cinit__(self, Components components not None, Tile tile not None, bint reusable):
        self.tile = tile
        tile.checks_interrupt = not components.diagonal and tile.n_columns > MAX_COLUMNS_ACROSS_ROWS
        self.conditioner = Conditioner(components) if reusable else get_conditioner(components)
        self.n_components, self.n_columns = components.n_components, tile.n_columns
        self.width = self.conditioner.width
        cdef index max_cells = tile.capacity * self.n_columns
        cdef bint diagonal = components.diagonal
        cdef index block_size = self.n_columns if diagonal else get_packed_index(self.n_columns, 0)
        self.incomplete_rows = self.alloc_indices(tile.capacity)
        self.row_order = self.alloc_indices(tile.capacity)
        self.starts = self.alloc_indices(tile.capacity + 1)
        self.cell_rows = self.alloc_indices(max_cells + 1)
        self.cell_columns = self.alloc_indices(max_cells + 1)
        self.cell_offsets = self.alloc_indices(max_cells)
        self.imputed_values = (
            self.conditioner.means if diagonal else self.alloc_doubles(max_cells * self.width)
        )
        self.log_joint_changes = self.alloc_doubles(tile.capacity * self.width)
        self.n_observed = self.alloc_doubles(tile.capacity)
        self.n_sums = block_size * self.width
        self.covariance_sums = self.alloc_zeros(self.n_sums)
        self.lane_weights = self.alloc_zeros(self.width)
        self.block = <vec*> self.alloc_doubles(block_size * LANES)
        self.cached_blocks = <vec**> self.alloc_array(tile.capacity, sizeof(vec*))
        self.block_cache = <vec*> self.alloc_doubles(
            CACHED_ENTRIES_PER_ROW * tile.capacity * self.width
        )
        self.standardized = <vec*> self.alloc_doubles(self.n_columns * LANES)
        self.scratch = <vec*> self.alloc_doubles(self.n_columns * LANES)

    cdef void reload_components(self, Components components) noexcept nogil:
        self.conditioner.load_components(components)

    cdef int impute_tile(self) except -1 nogil:
        """List the tile's missing cells and impute them under every component."""
        cdef index i, k, n_missing, n_free_entries = CACHED_ENTRIES_PER_ROW * self.tile.capacity
        self.list_missing_cells()
        self.sort_by_missing_count()
        for i in range(self.n_incomplete):
            if self.tile.checks_interrupt:
                check_interrupt()
            n_missing = self.count_missing(self.row_order[i])
            if n_missing > 2:
                n_free_entries -= get_packed_index(n_missing, 0)
                self.cached_blocks[self.row_order[i]] = (
                    self.block_cache + n_free_entries * (self.width // LANES)
                    if n_free_entries >= 0 else NULL
                )
            for k from 0 <= k < self.width by LANES:
                # Specialize the common values of `n_missing`, for loops of constant length.
                if n_missing == 1:
                    self.impute_row(self.row_order[i], 1, k)
                elif n_missing == 2:
                    self.impute_row(self.row_order[i], 2, k)
                else:
                    self.impute_row(self.row_order[i], n_missing, k)

    cdef inline index count_missing(self, index i) noexcept nogil:
        return self.starts[i + 1] - self.starts[i]

    cdef void list_missing_cells(self) noexcept nogil:
        cdef double* strips = self.tile.get_strips()
        cdef const double* values
        cdef index* columns = self.cell_columns
        cdef index* rows = self.cell_rows
        cdef index row, j, cell, first, n_cells = 0, n_incomplete = 0, n_columns = self.n_columns
        self.starts[0] = 0
        for row in range(self.tile.n_rows):
            values, first = strips + get_strip_index(row, 0, n_columns), n_cells
            # No branches: which cells are missing is unpredictable.
            for j in range(n_columns):
                rows[n_cells], columns[n_cells] = row, j
                n_cells += values[j * STRIP_ROWS] != values[j * STRIP_ROWS]
            self.n_observed[row] = n_columns - (n_cells - first)
            self.incomplete_rows[n_incomplete] = row
            n_incomplete += n_cells > first
            self.starts[n_incomplete] = n_cells
        self.n_cells, self.n_incomplete = n_cells, n_incomplete
        for cell in range(n_cells):
            self.cell_offsets[cell] = get_strip_index(rows[cell], columns[cell], n_columns)
        for row in range(self.tile.n_rows, self.tile.n_padded):
            self.n_observed[row] = n_columns
            for j in range(n_columns):
                strips[get_strip_index(row, j, n_columns)] = self.conditioner.means[j * self.width]

    cdef void sort_by_missing_count(self) noexcept nogil:
        """Sort the rows by number of missing cells, so that the loop branches are predictable."""
        cdef index bin_offsets[N_COUNT_BINS + 1]
        cdef index i, bin_index
        memset(bin_offsets, 0, sizeof(bin_offsets))
        for i in range(self.n_incomplete):
            bin_offsets[min(self.count_missing(i), <index> N_COUNT_BINS)] += 1
        for bin_index in range(N_COUNT_BINS):
            bin_offsets[bin_index + 1] += bin_offsets[bin_index]
        for i in range(self.n_incomplete):
            bin_index = min(self.count_missing(i), <index> N_COUNT_BINS)
            self.row_order[bin_offsets[bin_index - 1]] = i
            bin_offsets[bin_index - 1] += 1

    cdef inline vec* get_cached_block(self, index i, index n_missing, index k) noexcept nogil:
        if n_missing > 2 and self.cached_blocks[i]:
            return self.cached_blocks[i] + k // LANES * get_packed_index(n_missing, 0)
        return NULL

    cdef inline vec invert_block(
        self, const index* columns, index n_missing, index k, vec* block
    ) noexcept nogil:
        """Write the missing columns' negated, standardized conditional covariance to `block`."""
        cdef index a, b
        cdef vec correlation, determinant
        if n_missing == 1:
            block[0] = splat(-1)
            return splat(0)
        if n_missing == 2:
            correlation = load(self.conditioner.get_correlation(columns[0], columns[1]) + k)
            determinant = vmax(1.0 - correlation * correlation, splat(DBL_EPSILON))
            block[0] = block[2] = splat(-1) / determinant
            block[1] = -correlation * block[0]
            return vlog(determinant)
        for a in range(n_missing):
            for b in range(a + 1):
                block[get_packed_index(a, b)] = load(
                    self.conditioner.get_correlation(columns[a], columns[b]) + k
                )
        return invert_symmetric(block, n_missing, self.scratch)

    cdef inline void impute_row(self, index i, index n_missing, index k) noexcept nogil:
        cdef index a, b, j, start = self.starts[i]
        cdef index width = self.width, n_columns = self.n_columns
        cdef const index* columns = self.cell_columns + start
        cdef vec* block = self.get_cached_block(i, n_missing, k)
        block = block if block else self.block
        cdef vec change = load(self.conditioner.normalizer_changes + n_missing * width + k)
        for a in range(n_missing):
            change = change + load(self.conditioner.log_scales + columns[a] * width + k)
        if self.conditioner.correlations:
            change = change - self.invert_block(columns, n_missing, k, block) * 0.5
        store(self.log_joint_changes + i * width + k, change)
        if not self.conditioner.correlations:
            return

        cdef const double* values = self.tile.get_strips()
        values += get_strip_index(self.incomplete_rows[i], 0, n_columns)
        cdef const double* means = self.conditioner.means + k
        cdef const double* inverse_scales = self.conditioner.inverse_scales + k
        cdef vec* standardized = self.standardized
        cdef vec total
        for j in range(n_columns):
            standardized[j] = (
                (values[j * STRIP_ROWS] - load(means + j * width))
                * load(inverse_scales + j * width)
            )
        for a in range(n_missing):
            standardized[columns[a]] = splat(0)
        for a in range(n_missing):
            self.scratch[a] = lanewise_dot(
                self.conditioner.get_correlation(columns[a], 0) + k, width, standardized, n_columns
            )
        for a in range(n_missing):
            total = splat(0)
            for b in range(n_missing):
                total = total + block[get_packed_index(a, b)] * self.scratch[b]
            store(
                self.imputed_values + (start + a) * width + k,
                load(means + columns[a] * width)
                + total * load(self.conditioner.scales + columns[a] * width + k),
            )

    cdef inline double get_imputed_value(self, index cell, index k) noexcept nogil:
        return self.imputed_values[
            (cell if self.conditioner.correlations else self.cell_columns[cell]) * self.width + k
        ]

    cdef void fill_strips(self, index k) noexcept nogil:
        cdef double* strips = self.tile.get_strips()
        cdef index cell
        for cell in range(self.n_cells):
            strips[self.cell_offsets[cell]] = self.get_imputed_value(cell, k)

    cdef void fill_row_major(self, index k) noexcept nogil:
        cdef double* rows = self.tile.get_row_major()
        cdef index cell, stride = self.tile.row_stride
        for cell in range(self.n_cells):
            rows[self.cell_rows[cell] * stride + self.cell_columns[cell]] = (
                self.get_imputed_value(cell, k)
            )

    cdef void marginalize_log_joint(self, double* log_joint) noexcept nogil:
        """Correct each incomplete row's log joint to the normalizer of its observed columns."""
        cdef index i, k
        for k in range(self.n_components):
            for i in range(self.n_incomplete):
                log_joint[k * TABLE_STRIDE + self.incomplete_rows[i]] += (
                    self.log_joint_changes[i * self.width + k]
                )

    cdef void adjust_background(self, Components components, double* log_joint) noexcept nogil:
        cdef index cell
        for cell in range(self.n_cells):
            log_joint[self.cell_rows[cell]] += components.log_widths[self.cell_columns[cell]]

    cdef inline void gather_lanes(self, const double* table, index i) noexcept nogil:
        cdef index k
        for k in range(self.n_components):
            self.lane_weights[k] = table[k * TABLE_STRIDE + self.incomplete_rows[i]]

    cdef int add_conditional_covariances(self, const double* responsibilities) except -1 nogil:
        cdef index order_index, i, n_missing
        for order_index in range(self.n_incomplete):
            if self.tile.checks_interrupt:
                check_interrupt()
            i = self.row_order[order_index]
            n_missing = self.count_missing(i)
            if n_missing == 1:
                self.add_row_covariance(i, 1, responsibilities)
            elif n_missing == 2:
                self.add_row_covariance(i, 2, responsibilities)
            else:
                self.add_row_covariance(i, n_missing, responsibilities)

    cdef inline void add_row_covariance(
        self, index i, index n_missing, const double* responsibilities
    ) noexcept nogil:
        cdef index k, a, b, cell
        cdef const index* columns = self.cell_columns + self.starts[i]
        cdef double* sums = self.covariance_sums
        cdef vec* block
        cdef vec weight
        # A vector load would have to wait for the scalar stores that gather one component.
        if self.n_components > 1:
            self.gather_lanes(responsibilities, i)
        for k from 0 <= k < self.width by LANES:
            if self.n_components > 1:
                weight = load(self.lane_weights + k)
            else:
                weight = splat(responsibilities[self.incomplete_rows[i]])
            if not self.conditioner.correlations:
                for a in range(n_missing):
                    add_to(sums + columns[a] * self.width + k, weight)
            elif lanes_less(splat(0), weight):
                block = self.get_cached_block(i, n_missing, k)
                if not block:
                    block = self.block
                    self.invert_block(columns, n_missing, k, block)
                for a in range(n_missing):
                    for b in range(a + 1):
                        cell = get_packed_index(columns[a], columns[b]) * self.width + k
                        add_to(sums + cell, -weight * block[get_packed_index(a, b)])

    cdef double get_conditional_scatter(self, index k, index i, index j) noexcept nogil:
        """Rescale an entry of `covariance_sums`, which is stored in correlation form."""
        if not self.conditioner.correlations and i != j:
            return 0
        cdef index entry = get_packed_index(i, j) if self.conditioner.correlations else i
        return (
            self.covariance_sums[entry * self.width + k]
            * self.conditioner.scales[i * self.width + k]
            * self.conditioner.scales[j * self.width + k]
        )

    cdef void write_moments(
        self, const double* responsibilities, StudentStatistics student_statistics, double* means,
        double* variances,
    ) noexcept nogil:
        cdef index i, cell
        for i in range(self.n_incomplete):
            cell = self.incomplete_rows[i] * self.n_columns
            self.write_row_moments(
                i, responsibilities, student_statistics, means + cell, variances + cell
            )

    cdef void write_row_moments(
        self, index i, const double* responsibilities, StudentStatistics student_statistics,
        double* means, double* variances,
    ) noexcept nogil:
        cdef index a, k, column, start = self.starts[i], n_missing = self.count_missing(i)
        cdef const index* columns = self.cell_columns + start
        cdef double responsibility, deviation, variance
        self.gather_lanes(responsibilities, i)
        for a in range(n_missing):
            means[columns[a]] = variances[columns[a]] = 0
            for k in range(self.n_components):
                means[columns[a]] += self.lane_weights[k] * self.get_imputed_value(start + a, k)
        for k in range(self.n_components):
            if self.conditioner.correlations and k % LANES == 0:
                self.invert_block(columns, n_missing, k, self.block)
            responsibility = self.lane_weights[k]
            for a in range(n_missing if responsibility > 0 else 0):
                column = columns[a]
                deviation = self.get_imputed_value(start + a, k) - means[column]
                variance = self.conditioner.scales[column * self.width + k] ** 2
                if student_statistics is not None:
                    variance *= student_statistics.compute_variance_inflation(
                        k, self.incomplete_rows[i]
                    )
                if self.conditioner.correlations:
                    variance *= -(<double*> &self.block[get_packed_index(a, a)])[k % LANES]
                variances[column] += responsibility * (variance + deviation * deviation)
