# Log joints of many columns, skipping the work that cannot change a responsibility.
#
# With a triangular whitener a log joint only decreases as columns are added, so a strip can stop
# once all its rows are negligible relative to a fully evaluated component. This needs strips whose
# rows have the same best component, so the first few columns predict it and the rows are sorted by
# the prediction. A wrong prediction affects only the run time.

cdef enum:
    MIN_PRUNING_COLUMNS = 24
    MIN_PRUNING_COMPONENTS = 3
    # The prediction uses the first `n_columns // PREDICTION_COLUMN_DIVISOR` columns.
    PREDICTION_COLUMN_DIVISOR = 6
    # The number of passes after which disabled pruning is tried again.
    PRUNING_RETRY_INTERVAL = 16

cdef extern from *:
    # Pruning stays enabled only while its cost is below this fraction of the unpruned cost.
    const double MAX_PRUNED_COST_FRACTION "0.8"


cdef double whiten_until_negligible(
    const double* strips, index start_row, index stop_row, index n_columns, index n_used_columns,
    const double* mean, const double* whitener, double* deviations, double offset,
    const double* thresholds, double* out,
) noexcept nogil:
    """Write log joints, or upper bounds below `thresholds`. Return the cost in rows * columns²."""
    cdef vec distance[STRIP_VECTORS]
    cdef WhiteningState state
    cdef index row, column
    cdef double cost = 0
    cdef bint is_negligible
    cdef int v
    if not deviations:
        return 0
    state.mean, state.deviations, state.whitened = mean, deviations, NULL
    for row from start_row <= row < stop_row by STRIP_ROWS:
        state.strip, state.whitener = strips + row * n_columns, whitener
        for v in range(STRIP_VECTORS):
            distance[v] = init_sum()
        column, is_negligible = whiten_leading_block(n_columns, &state, distance), False
        while column < n_used_columns and not is_negligible:
            whiten_block(BLOCK, column, &state, distance)
            column, is_negligible = column + BLOCK, True
            for v in range(STRIP_VECTORS):
                is_negligible &= all_less(
                    distance[v] * -0.5 + offset, load(thresholds + row + v * LANES)
                )
        for v in range(STRIP_VECTORS):
            store(out + row + v * LANES, distance[v] * -0.5 + offset)
        cost += STRIP_ROWS * column * column
    return cost


@cython.final
@cython.no_gc
cdef class Pruner(Arena):
    cdef Components components
    cdef Tile tile
    cdef bint is_enabled
    # The passes since pruning was disabled, or -1 outside a run.
    cdef index n_disabled_passes
    cdef double* deviations
    cdef double* sorted_strips
    cdef double* sorted_table
    cdef double* thresholds
    cdef index* predicted_labels
    # Each row's index after sorting, and the end index of each component's rows.
    cdef index* sorted_indices
    cdef index* ends

    def __cinit__(self, Components components not None, Tile tile not None):
        self.components, self.tile, self.is_enabled = components, tile, True
        self.n_disabled_passes = -1
        self.deviations = self.alloc_doubles(STRIP_ROWS * tile.n_columns)
        self.sorted_strips = self.alloc_doubles(tile.capacity * tile.n_columns)
        self.sorted_table = self.alloc_doubles(components.n_components * TABLE_STRIDE)
        self.thresholds = self.alloc_doubles(tile.capacity)
        self.predicted_labels = self.alloc_indices(tile.capacity)
        self.sorted_indices = self.alloc_indices(tile.capacity)
        self.ends = self.alloc_indices(components.n_components)

    cdef void reload_components(self) noexcept nogil:
        """Re-enable pruning for new components; if it was disabled, only at the retry interval."""
        if self.n_disabled_passes >= 0 and not self.is_enabled:
            self.n_disabled_passes = (self.n_disabled_passes + 1) % PRUNING_RETRY_INTERVAL
        self.is_enabled = self.components.geometry == TRIANGULAR and self.n_disabled_passes <= 0

    cdef inline double whiten_rows(
        self, const double* strips, index k, index start_row, index stop_row, index n_used_columns
    ) noexcept nogil:
        return whiten_until_negligible(
            strips, start_row, stop_row, self.tile.n_columns, n_used_columns,
            self.components.get_mean(k), self.components.get_whitener(k), self.deviations,
            self.components.offsets_[k], self.thresholds, self.sorted_table + k * TABLE_STRIDE,
        )

    cdef void predict_labels(self) noexcept nogil:
        cdef index k, row, n_rows = self.tile.n_padded
        cdef index n_used_columns = self.tile.n_columns // PREDICTION_COLUMN_DIVISOR
        cdef double* best = self.sorted_strips
        cdef double value, unused_offset
        fill(self.thresholds, -INFINITY, n_rows)
        fill(best, -INFINITY, n_rows)
        memset(self.predicted_labels, 0, n_rows * sizeof(index))
        for k in range(self.components.n_components):
            self.whiten_rows(self.tile.get_strips(), k, 0, n_rows, n_used_columns)
            # The offset includes the determinant of all the columns, but only some were used.
            unused_offset = self.components.offsets_[k] * (1 - 1.0 / PREDICTION_COLUMN_DIVISOR)
            for row in range(n_rows):
                value = self.sorted_table[k * TABLE_STRIDE + row] - unused_offset
                self.predicted_labels[row] = k if value > best[row] else self.predicted_labels[row]
                best[row] = max(best[row], value)

    cdef void sort_by_label(self) noexcept nogil:
        cdef index k, row, j, start = 0, n_columns = self.tile.n_columns
        cdef const double* source
        cdef double* target
        memset(self.ends, 0, self.components.n_components * sizeof(index))
        for row in range(self.tile.n_padded):
            self.ends[self.predicted_labels[row]] += 1
        for k in range(self.components.n_components):
            self.ends[k], start = start, start + self.ends[k]
        for row in range(self.tile.n_padded):
            self.sorted_indices[row] = self.ends[self.predicted_labels[row]]
            self.ends[self.predicted_labels[row]] += 1
            source = self.tile.get_strips() + get_strip_index(row, 0, n_columns)
            target = self.sorted_strips + get_strip_index(self.sorted_indices[row], 0, n_columns)
            for j in range(n_columns):
                target[j * STRIP_ROWS] = source[j * STRIP_ROWS]

    cdef inline (index, index) get_strip_range(self, index k) noexcept nogil:
        cdef index start = self.ends[k - 1] if k else 0
        if start == self.ends[k]:
            return 0, 0
        return start - start % STRIP_ROWS, round_up(self.ends[k], STRIP_ROWS)

    cdef void write_log_joint(self, double* table, double cutoff) noexcept nogil:
        """Fill `table`, exactly wherever a log joint is within `cutoff` of its row's maximum."""
        cdef index k, row, start, stop, n_rows = self.tile.n_padded, n_columns = self.tile.n_columns
        cdef index n_components = self.components.n_components
        cdef double cost = 0
        cdef const double* log_joint
        self.predict_labels()
        self.sort_by_label()
        for k in range(n_components):
            start, stop = self.get_strip_range(k)
            cost += self.whiten_rows(self.sorted_strips, k, start, stop, n_columns)
            log_joint = self.sorted_table + k * TABLE_STRIDE
            for row in range(start, stop):
                self.thresholds[row] = max(self.thresholds[row], log_joint[row] + cutoff)
        for k in range(n_components):
            start, stop = self.get_strip_range(k)
            cost += self.whiten_rows(self.sorted_strips, k, 0, start, n_columns)
            cost += self.whiten_rows(self.sorted_strips, k, stop, n_rows, n_columns)
            log_joint = self.sorted_table + k * TABLE_STRIDE
            for row in range(n_rows):
                table[k * TABLE_STRIDE + row] = log_joint[self.sorted_indices[row]]
        self.is_enabled = (
            cost < MAX_PRUNED_COST_FRACTION * n_components * n_rows * n_columns * n_columns
        )


cdef Pruner create_pruner(Components components, Tile tile, bint reusable):
    """Return None if the problem is too small for pruning, or has no valid bound."""
    if (
        (components.diagonal if reusable else components.geometry != TRIANGULAR)
        or components.dfs_
        or components.n_components < MIN_PRUNING_COMPONENTS
        or tile.n_columns < MIN_PRUNING_COLUMNS
        or tile.capacity < TILE_ROWS
        or tile.rows.is_incomplete()
        or tile.rows.row_labels.integers
    ):
        return None
    return Pruner(components, tile)
