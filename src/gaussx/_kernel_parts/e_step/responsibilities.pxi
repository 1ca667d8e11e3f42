# The E-step of one tile: log joints, their log-sum-exp, and responsibilities.

cdef enum:
    # The product of `TOTALS_PER_LOG` totals of at most exp(`MAX_LOG_TOTAL`) is finite.
    TOTALS_PER_LOG = 32
    MAX_LOG_TOTAL = 22


@cython.final
@cython.no_gc
cdef class Expectation:
    cdef Components components
    cdef Tile tile
    cdef Distances distances
    cdef Pruner pruner
    # For incomplete rows, `completion` is the same object as `missing_values` or `posteriors`.
    cdef Completion completion
    cdef MissingValueCompletion missing_values
    cdef Posteriors posteriors
    cdef StudentStatistics student_statistics
    # `n_terms` is `n_components`, plus one if there is a background.
    cdef index n_components, n_terms
    # One row per term: first log joints, then responsibilities.
    cdef double* table
    cdef double* log_densities
    cdef double* totals

    @staticmethod
    cdef Expectation create(Components components, Tile tile, bint reusable=False):
        """If `reusable`, call `reload_components` after each change to `components`."""
        cdef Expectation self = Expectation.__new__(Expectation)
        self.components, self.tile, self.n_components = components, tile, components.n_components
        self.distances = Distances.create(components, tile, components.dfs_ == NULL, reusable)
        self.pruner = create_pruner(components, tile, reusable)
        self.n_terms = components.count_terms()
        if tile.rows.imprecision is not None:
            if components.dfs_:
                raise ValueError(
                    "rows with errors or bounds need Gaussian components, got Student-t"
                )
            self.completion = self.posteriors = (
                create_error_bars(components, tile) if tile.rows.bounds is None else
                Intervals(components, tile)
            )
            if not reusable:
                self.posteriors.reload_components(components)
        elif tile.rows.missing:
            self.completion = self.missing_values = MissingValueCompletion.__new__(
                MissingValueCompletion, components, tile, reusable
            )
        if components.dfs_:
            self.student_statistics = StudentStatistics.__new__(
                StudentStatistics, components, tile, self.missing_values
            )
        self.table = tile.alloc_doubles((self.n_terms - 1) * TABLE_STRIDE + tile.capacity)
        self.log_densities = tile.alloc_doubles(tile.capacity)
        self.totals = tile.alloc_doubles(tile.capacity)
        return self

    cdef void reload_components(self) noexcept nogil:
        self.distances.reload_components()
        if self.pruner is not None:
            self.pruner.reload_components()
        if self.completion is not None:
            self.completion.reload_components(self.components)

    cdef int compute_log_joint(self, double cutoff) except -1 nogil:
        """Fill `table`; entries below their row's maximum + `cutoff` may be only upper bounds."""
        cdef double* target = (
            self.table if self.student_statistics is None else self.student_statistics.distances
        )
        cdef index k
        if self.pruner is not None and self.pruner.is_enabled:
            self.pruner.write_log_joint(self.table, cutoff)
        elif self.posteriors is not None:
            self.posteriors.write_log_joint(self.table)
        elif self.missing_values is None:
            self.distances.write_table(0, self.n_components, target)
        else:
            self.missing_values.impute_tile()
            for k in range(self.n_components):
                self.missing_values.fill_strips(k)
                self.distances.write_table(k, k + 1, target)
        if self.student_statistics is not None:
            self.student_statistics.write_log_joint(self.table)
        if self.missing_values is not None:
            self.missing_values.marginalize_log_joint(self.table)
        if self.n_terms > self.n_components:
            self.write_background(self.table + self.n_components * TABLE_STRIDE)
        if self.tile.rows.row_labels.integers:
            self.apply_labels(self.tile.rows.row_labels.integers + self.tile.first)

    cdef void write_background(self, double* log_joint) noexcept nogil:
        """The background density extends beyond its box, so distant rows also count as noise."""
        cdef double weight = max(self.components.background, DBL_MIN)
        fill(log_joint, log(weight) - self.components.log_volume, self.tile.n_padded)
        if self.completion is not None:
            self.completion.adjust_background(self.components, log_joint)

    cdef void apply_labels(self, const int64_t* labels) noexcept nogil:
        cdef index k, row
        cdef double* log_joint
        cdef bint allowed
        for k in range(self.n_terms):
            log_joint = self.table + k * TABLE_STRIDE
            for row in range(self.tile.n_rows):
                allowed = (labels[row] < 0) | (labels[row] == k)
                log_joint[row] = log_joint[row] if allowed else -INFINITY

    cdef void compute_labels(self, double* labels) noexcept nogil:
        """Write each row's most probable term, and store its log joint in `log_densities`."""
        compute_argmax(self.table, self.n_terms, self.tile.n_padded, self.log_densities, labels)

    cdef void assign_hard(self) noexcept nogil:
        """Set the responsibilities to zero or one, as in k-means."""
        cdef index k, row
        self.compute_labels(self.totals)
        for k in range(self.n_terms):
            fill(self.table + k * TABLE_STRIDE, 0, self.tile.n_padded)
        for row in range(self.tile.n_padded):
            self.table[<index> self.totals[row] * TABLE_STRIDE + row] = 1
        fill(self.totals, 1, self.tile.n_padded)

    cdef void log_sum_exp(self, double cutoff) noexcept nogil:
        """Write `log_densities`, and leave responsibilities times `totals` in the table."""
        cdef index row
        self.exponentiate_table(cutoff)
        for row from 0 <= row < (self.tile.n_padded if self.n_terms > 1 else 0) by LANES:
            add_to(self.log_densities + row, vlog(load(self.totals + row)))

    cdef double compute_log_likelihood(self, const double* weights) noexcept nogil:
        """Update `table` as `log_sum_exp` does, and return the weighted sum of log densities."""
        cdef index row, n_rows = self.tile.n_padded
        cdef vec product = splat(1), logs = splat(0)
        if self.tile.rows.row_weights.doubles or self.n_terms == 1:
            self.log_sum_exp(self.components.log_responsibility_cutoff)
            return sum_weighted(self.log_densities, weights, n_rows)
        # For unweighted rows, one logarithm of a product replaces many logarithms.
        self.exponentiate_table(self.components.log_responsibility_cutoff)
        fill(self.totals + self.tile.n_rows, 1, n_rows - self.tile.n_rows)
        for row from 0 <= row < n_rows by LANES:
            product = product * load(self.totals + row)
            if (row + LANES) % (TOTALS_PER_LOG * LANES) == 0 or row + LANES == n_rows:
                logs, product = logs + vlog(product), splat(1)
        return sum_weighted(self.log_densities, weights, n_rows) + lane_sum(logs)

    cdef void exponentiate_table(self, double cutoff) noexcept nogil:
        """Replace `table` by exp(table - shift); write `totals`, and shifts to `log_densities`."""
        cdef index row, n_rows = self.tile.n_padded
        if self.n_terms == 1:
            copy_doubles(self.log_densities, self.table, n_rows)
            fill(self.table, 1, n_rows)
            fill(self.totals, 1, n_rows)
            return
        cdef index n_terms = self.n_terms
        if self.can_shift_by_background():
            # Shifting by the background's log joint saves its exponential, which is then 1.
            n_terms -= 1
            copy_doubles(self.log_densities, self.table + n_terms * TABLE_STRIDE, n_rows)
            fill(self.table + n_terms * TABLE_STRIDE, 1, n_rows)
        else:
            for row from 0 <= row < n_rows by STRIP_ROWS:
                compute_row_maxima(self.table + row, n_terms, self.log_densities + row)
        # The retained terms need no more precision than the truncation at `cutoff` leaves.
        if cutoff > APPROXIMATE_LOG_ERROR:
            self.exponentiate_strips(n_terms, cutoff, True)
        else:
            self.exponentiate_strips(n_terms, cutoff, False)

    cdef inline void exponentiate_strips(
        self, index n_terms, double cutoff, bint approximate
    ) noexcept nogil:
        cdef index row
        for row from 0 <= row < self.tile.n_padded by STRIP_ROWS:
            exponentiate_strip(
                self.table + row, n_terms, self.log_densities + row, cutoff, approximate,
                self.n_terms - n_terms, self.totals + row,
            )

    cdef inline bint can_shift_by_background(self) noexcept nogil:
        """Return True if the background is constant, and no density can be far above it."""
        cdef index k, n_components = self.n_components
        if self.n_terms == n_components or self.tile.rows.row_labels.integers:
            return False
        if not (
            self.pruner is None and self.completion is None and self.student_statistics is None
        ):
            return False
        cdef double limit = (
            self.table[n_components * TABLE_STRIDE] + MAX_LOG_TOTAL - log(self.n_terms)
        )
        for k in range(n_components):
            if not self.components.offsets_[k] < limit:
                return False
        return True

    cdef double* compute_normalizers(self, const double* weights) noexcept nogil:
        """Convert `totals` to factors that make each row sum to its weight (1 if NULL)."""
        cdef index row, n_rows = self.tile.n_padded
        cdef double* totals = self.totals
        for row from 0 <= row < n_rows by LANES:
            store(totals + row, (load(weights + row) if weights else splat(1)) / load(totals + row))
        return totals

    cdef void normalize_table(self, const double* weights) noexcept nogil:
        self.scale_rows(self.compute_normalizers(weights))

    cdef void scale_rows(self, const double* factors) noexcept nogil:
        cdef index k, row, n_rows = self.tile.n_padded
        cdef double* cells
        for k in range(self.n_terms):
            cells = self.table + k * TABLE_STRIDE
            for row from 0 <= row < n_rows by LANES:
                store(cells + row, load(cells + row) * load(factors + row))


cdef void compute_argmax(
    const double* table, index n_terms, index n_rows, double* maxima, double* labels
) noexcept nogil:
    """Write each row's maximum term to `maxima`, and its first index to `labels`."""
    cdef vec maximum[STRIP_VECTORS]
    cdef vec label[STRIP_VECTORS]
    cdef vec value
    cdef index k, row
    cdef int v
    for row from 0 <= row < n_rows by STRIP_ROWS:
        for v in range(STRIP_VECTORS):
            maximum[v], label[v] = load(table + row + v * LANES), splat(0)
        for k in range(1, n_terms):
            for v in range(STRIP_VECTORS):
                value = load(table + k * TABLE_STRIDE + row + v * LANES)
                label[v] = where_less(maximum[v], value, splat(k), label[v])
                maximum[v] = vmax(maximum[v], value)
        for v in range(STRIP_VECTORS):
            store(maxima + row + v * LANES, maximum[v])
            store(labels + row + v * LANES, label[v])


cdef inline void compute_row_maxima(const double* table, index n_terms, double* out) noexcept nogil:
    cdef vec maxima[STRIP_VECTORS]
    cdef index k
    cdef int v
    for v in range(STRIP_VECTORS):
        maxima[v] = load(table + v * LANES)
    for k in range(1, n_terms):
        for v in range(STRIP_VECTORS):
            maxima[v] = vmax(maxima[v], load(table + k * TABLE_STRIDE + v * LANES))
    for v in range(STRIP_VECTORS):
        store(out + v * LANES, maxima[v])


cdef inline void exponentiate_strip(
    double* table, index n_terms, const double* maxima, double cutoff, bint approximate,
    double initial_total, double* totals,
) noexcept nogil:
    cdef vec values[STRIP_VECTORS]
    cdef vec sums[STRIP_VECTORS]
    cdef double* cells
    cdef bint is_negligible
    cdef index k
    cdef int v
    for v in range(STRIP_VECTORS):
        sums[v] = splat(initial_total)
    for k in range(n_terms):
        cells, is_negligible = table + k * TABLE_STRIDE, True
        for v in range(STRIP_VECTORS):
            values[v] = load(cells + v * LANES) - load(maxima + v * LANES)
            is_negligible &= all_less(values[v], splat(cutoff))
        if is_negligible:
            for v in range(STRIP_VECTORS):
                store(cells + v * LANES, splat(0))
        else:
            exp_strip(values, cutoff, approximate)
            for v in range(STRIP_VECTORS):
                store(cells + v * LANES, values[v])
                sums[v] = sums[v] + values[v]
    for v in range(STRIP_VECTORS):
        store(totals + v * LANES, sums[v])
