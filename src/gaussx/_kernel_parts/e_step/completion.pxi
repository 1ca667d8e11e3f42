# Rows whose true values are not all known. Each component completes such a row with its posterior
# mean. The moments of the completed rows then lack only the posterior covariances, so the kernels
# for complete rows can accumulate them.

cdef enum:
    # A tile's posteriors should fit in the L2 cache.
    MAX_POSTERIOR_DOUBLES = 1 << 15


@cython.no_gc
cdef class Completion(Arena):
    """The interface through which the E-step handles a tile's incomplete rows."""

    cdef Tile tile
    cdef index n_components, n_columns
    # The input of `get_conditional_scatter`, weighted and summed over all tiles.
    cdef double* covariance_sums
    cdef index n_sums

    cdef void reload_components(self, Components components) noexcept nogil:
        pass

    cdef void fill_strips(self, index k) noexcept nogil:
        """Set the tile's strips to the rows as completed by component `k`."""

    cdef void fill_row_major(self, index k) noexcept nogil:
        pass

    cdef int add_conditional_covariances(self, const double* responsibilities) except -1 nogil:
        return 0

    cdef void finish_sums(self, const double* counts) noexcept nogil:
        pass

    cdef double get_conditional_scatter(self, index k, index i, index j) noexcept nogil:
        """Return entry (`i`, `j`) of component `k`'s weighted sum of posterior covariances."""
        return 0

    cdef void adjust_background(self, Components components, double* log_joint) noexcept nogil:
        """Convert `log_joint` from the background density to its likelihood of incomplete rows."""

    cdef void write_moments(
        self, const double* responsibilities, StudentStatistics student_statistics, double* means,
        double* variances,
    ) noexcept nogil:
        """Write the mixture's posterior mean and variance into the tile's uncertain cells."""


@cython.no_gc
cdef class Posteriors(Completion):
    """A completion of every cell that also computes the log joints. A vector's lanes are rows."""

    cdef Components components
    # Per component, in strip layout: the posterior means, and `n_entries` values per row that
    # determine its posterior covariance. By default these are the column variances.
    cdef double* means
    cdef double* covariance_entries
    cdef index n_entries
    # The tile's errors or bounds, as strips.
    cdef double* imprecision

    cdef int allocate_buffers(self, Components components, Tile tile, index n_entries) except -1:
        cdef index n_components = components.n_components, n_columns = tile.n_columns
        cdef index max_rows = MAX_POSTERIOR_DOUBLES // (n_components * (n_columns + n_entries))
        tile.capacity = min(tile.capacity, round_up(max(max_rows, 1), STRIP_ROWS))
        self.components, self.tile, self.n_entries = components, tile, n_entries
        self.n_components = n_components
        self.n_columns = n_columns
        self.n_sums = n_components * n_entries
        self.means = self.alloc_doubles(n_components * tile.capacity * n_columns)
        self.covariance_entries = self.alloc_doubles(n_components * tile.capacity * n_entries)
        self.imprecision = self.alloc_doubles(tile.capacity * tile.rows.imprecision.n_columns)
        self.covariance_sums = self.alloc_zeros(self.n_sums)
        return 0

    cdef void write_log_joint(self, double* table) noexcept nogil:
        cdef index k, row
        cdef double offset
        self.tile.rows.imprecision.copy_strips(self.imprecision, self.tile.first, self.tile.n_rows)
        self.prepare_tile()
        for k in range(self.n_components):
            offset = self.components.offsets_[k] + 0.5 * self.components.log_determinants_[k]
            self.condition_component(k, table + k * TABLE_STRIDE)
            for row from 0 <= row < self.tile.n_padded by LANES:
                add_to(table + k * TABLE_STRIDE + row, splat(offset))

    cdef void prepare_tile(self) noexcept nogil:
        """Precompute the values of a new tile that all the components use."""

    cdef void condition_component(self, index k, double* out) noexcept nogil:
        """Store component `k`'s posteriors; write its log-likelihoods plus D log(2 pi) / 2."""

    cdef inline double* get_mean_pointer(self, index k, index row) noexcept nogil:
        """Return the address of the first column of `row`; columns are `STRIP_ROWS` apart."""
        return self.means + get_strip_index(k * self.tile.capacity + row, 0, self.n_columns)

    cdef inline double* get_covariance_pointer(self, index k, index row) noexcept nogil:
        return (
            self.covariance_entries
            + get_strip_index(k * self.tile.capacity + row, 0, self.n_entries)
        )

    cdef void fill_strips(self, index k) noexcept nogil:
        self.tile.strip_major = self.get_mean_pointer(k, 0)

    cdef void fill_row_major(self, index k) noexcept nogil:
        cdef double* rows = self.tile.get_row_major()
        cdef index row, stride = self.tile.row_stride
        for row from 0 <= row < self.tile.n_rows by STRIP_ROWS:
            copy_transposed(
                rows + row * stride, stride, self.get_mean_pointer(k, row), STRIP_ROWS,
                min(self.tile.n_rows - row, <index> STRIP_ROWS), self.n_columns,
            )

    cdef int add_conditional_covariances(self, const double* responsibilities) except -1 nogil:
        cdef index k, entry, row, stride = STRIP_ROWS * self.n_entries
        cdef const double* covariance_entries
        cdef const double* weights
        cdef vec totals[STRIP_VECTORS]
        cdef int v
        for k in range(self.n_components):
            weights = responsibilities + k * TABLE_STRIDE
            for entry in range(self.n_entries):
                covariance_entries = self.get_covariance_pointer(k, 0) + entry * STRIP_ROWS
                for v in range(STRIP_VECTORS):
                    totals[v] = init_sum()
                for row from 0 <= row < self.tile.n_padded by STRIP_ROWS:
                    for v in range(STRIP_VECTORS):
                        totals[v] = totals[v] + (
                            load(weights + row + v * LANES) * load(covariance_entries + v * LANES)
                        )
                    covariance_entries += stride
                self.covariance_sums[k * self.n_entries + entry] += sum_strip(totals)

    cdef double get_conditional_scatter(self, index k, index i, index j) noexcept nogil:
        return self.covariance_sums[k * self.n_entries + i] if i == j else 0

    cdef vec get_variance(self, index k, index row, index column) noexcept nogil:
        return load(self.get_covariance_pointer(k, row) + column * STRIP_ROWS)

    cdef void write_moments(
        self, const double* responsibilities, StudentStatistics student_statistics, double* means,
        double* variances,
    ) noexcept nogil:
        cdef index j, k, row, lane, n_columns = self.n_columns
        cdef vec reference, shift, variance, deviation
        for row from 0 <= row < self.tile.n_rows by LANES:
            for j in range(n_columns):
                # Summing offsets from component 0 adds no rounding error to exactly known values.
                reference = load(self.get_mean_pointer(0, row) + j * STRIP_ROWS)
                shift = variance = splat(0)
                for k in range(self.n_components):
                    deviation = load(self.get_mean_pointer(k, row) + j * STRIP_ROWS) - reference
                    shift = shift + load(responsibilities + k * TABLE_STRIDE + row) * deviation
                for k in range(self.n_components):
                    deviation = (
                        load(self.get_mean_pointer(k, row) + j * STRIP_ROWS) - reference - shift
                    )
                    variance = variance + load(responsibilities + k * TABLE_STRIDE + row) * (
                        self.get_variance(k, row, j) + deviation * deviation
                    )
                for lane in range(min(self.tile.n_rows - row, <index> LANES)):
                    means[(row + lane) * n_columns + j] = get_lane(reference + shift, lane)
                    variances[(row + lane) * n_columns + j] = get_lane(variance, lane)
