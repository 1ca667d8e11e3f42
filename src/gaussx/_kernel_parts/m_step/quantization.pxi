# The quantization of each column: its tied values, and the interval (cell) that each represents. A
# density is not a probability on such data: without a penalty, a component narrower than a cell
# would gain likelihood without predicting better.

cdef extern from *:
    # At this standard deviation, in cell widths, a density sums to 1 over the grid within 3e-5.
    const double WIDE_COMPONENT_WIDTH "0.75"
    # Below this standard deviation, a sum over 3 cells converges faster than the Fourier series.
    const double NARROW_COMPONENT_WIDTH "0.35"
    # Gaps below this fraction of a column's trimmed range are treated as floating-point error.
    const double NEAR_DUPLICATE_FRACTION "1e-6"
    # Floating-point error splits at least this fraction of a grid's values.
    const double MIN_MERGED_FRACTION "0.05"
    # A grid neighbor of a value has at least this fraction of the value's row count. With 0,
    # isolated off-grid values are taken for grid neighbors.
    const double MIN_NEIGHBOR_FRACTION "0.25"
    # Maximum ratio of adjacent steps in one grid. Without it, the cell of a sentinel value such
    # as -999 extends to the data.
    const double MAX_STEP_RATIO "2.5"
    # A pair of tied values is this many times further apart than the column's closest values, if
    # it is no grid. The imputed mean of a balanced binary column never comes that close.
    const double MIN_PAIR_GAP_RATIO "5.0"
    # A column is uncorrelated with earlier ones if they explain less than this of its variance.
    const double UNCORRELATED_TOLERANCE "1e-9"
    # Below this standard deviation, in cell widths, the density is also summed cell by cell.
    const double MAX_DIRECT_SUM_WIDTH "1.5"
    # A heaped cell extends until the other rows that it covers are this fraction of its count.
    const double HEAP_EXTENT_FRACTION "0.5"

cpdef enum:
    # Minimum row count of a tied value. Without tie detection, model selection fails on tied and
    # on rounded data. Also exported to Python.
    MIN_TIE_COUNT = 3

cdef enum:
    # Cells on each side of the nearest one that `sum_nearby_mass` includes.
    DIRECT_SUM_RADIUS = 6
    # Values whose relative difference is at most this times DBL_EPSILON are equal.
    EQUALITY_ULPS = 4
    # Near-duplicates are merged only if at least this many distinct values remain.
    MIN_GRID_VALUES = 3
    # A column's trimmed range omits `n_values // RANGE_TRIM_DIVISOR` values at each end.
    RANGE_TRIM_DIVISOR = 10


cdef struct ValueCounts:
    # A column's distinct values in increasing order, and the row count of each.
    double* values
    double* counts
    index n_values


cdef struct Cell:
    double center
    double width
    double count
    # True if its rows were rounded more coarsely than the surrounding rows (heaping).
    bint is_heaped
    # Index of the grid neighbor if exactly one side has one, otherwise -1.
    index only_neighbor


cdef struct Neighbor:
    # The nearest value on one side of a tied value that has a comparable count: its index or -1,
    # its distance, and whether the rows in between are few enough to be ignored.
    index value_index
    double gap
    bint is_adjacent


@cython.final
@cython.no_gc
cdef class Quantization(Arena):
    cdef index n_columns
    # Column j has the cells from `cell_offsets[j]` up to `cell_offsets[j + 1]`.
    cdef index* cell_offsets
    cdef Cell* cells_
    cdef double* max_widths
    cdef double* min_gaps_
    cdef double* steps_
    # The variance that measurement errors add to every component, for each column.
    cdef double* error_variances

    def __init__(self, sorted_columns, counts, error_variances=None):
        cdef index j, n_columns = len(sorted_columns), n_rows = sorted_columns.shape[1]
        cdef BufferView columns = get_buffer(sorted_columns, n_columns * n_rows)
        cdef BufferView row_counts = get_buffer(counts, n_columns * n_rows)
        cdef Arena scratch = create_scratch_arena()
        cdef ValueCounts distinct = ValueCounts(
            scratch.alloc_doubles(n_rows), scratch.alloc_doubles(n_rows), 0
        )
        cdef Cell* cells = <Cell*> scratch.alloc_array(n_rows, sizeof(Cell))
        cdef double* gaps = scratch.alloc_doubles(n_rows)
        cdef index max_cells = n_rows if row_counts.doubles else n_rows // <index> MIN_TIE_COUNT
        self.cells_ = <Cell*> scratch.alloc_array(n_columns * max_cells, sizeof(Cell))
        self.n_columns, self.cell_offsets = n_columns, self.alloc_indices(n_columns + 1)
        self.max_widths, self.steps_ = self.alloc_zeros(n_columns), self.alloc_zeros(n_columns)
        self.min_gaps_, self.cell_offsets[0] = self.alloc_zeros(n_columns), 0
        self.error_variances = (
            self.alloc_zeros(n_columns) if error_variances is None
            else self.copy_array(error_variances, n_columns)
        )
        with nogil:
            for j in range(n_columns):
                count_values(
                    &distinct, columns.doubles + j * n_rows,
                    row_counts.doubles + j * n_rows if row_counts.doubles else NULL, n_rows,
                )
                self.min_gaps_[j] = find_min_gap(&distinct)
                if merge_near_duplicates(&distinct, gaps):
                    self.min_gaps_[j] = find_min_gap(&distinct)
                self.cell_offsets[j + 1] = self.cell_offsets[j]
                if (
                    distinct.n_values > 1
                    and find_maximum(distinct.counts, distinct.n_values) >= MIN_TIE_COUNT
                ):
                    self.max_widths[j] = self.steps_[j] = compute_median_gap(&distinct, gaps)
                    self.find_cells(j, &distinct, cells)
        self.cells_ = <Cell*> memcpy(
            self.alloc_array(self.cell_offsets[n_columns], sizeof(Cell)), self.cells_,
            self.cell_offsets[n_columns] * sizeof(Cell),
        )

    @property
    def min_gaps(self):
        return self.get_view(self.min_gaps_, (self.n_columns,))

    @property
    def steps(self):
        return self.get_view(self.steps_, (self.n_columns,))

    @property
    def has_cells(self):
        return find_maximum(self.max_widths, self.n_columns) > 0

    cdef int require_columns(self, index n_columns) except -1:
        if self.n_columns != n_columns:
            raise ValueError(f"quantization must have {n_columns} columns, got {self.n_columns}")
        return 0

    def compute_rounding_floors(self, variances, double tied_fraction, double untied_fraction):
        cdef Arena result = Arena.__new__(Arena)
        cdef double* floors = result.copy_array(variances, self.n_columns)
        cdef index j
        for j in range(self.n_columns):
            floors[j] *= tied_fraction if self.steps_[j] > 0 else untied_fraction
            floors[j] = min(self.min_gaps_[j] ** 2 / 12, floors[j])
        return result.get_view(floors, (self.n_columns,))

    def get_cell_widths(self, index column):
        if not 0 <= column < self.n_columns:
            raise IndexError(f"column must be in [0, {self.n_columns}), got {column}")
        cells = range(self.cell_offsets[column], self.cell_offsets[column + 1])
        return {self.cells_[cell].center: self.cells_[cell].width for cell in cells}

    cdef Neighbor find_neighbor(
        self, const ValueCounts* distinct, index i, index direction
    ) noexcept nogil:
        cdef index other_index = i + direction
        cdef double skipped_count = 0, min_count = MIN_NEIGHBOR_FRACTION * distinct.counts[i]
        while 0 <= other_index < distinct.n_values:
            if distinct.counts[other_index] >= min_count:
                return Neighbor(
                    other_index, fabs(distinct.values[other_index] - distinct.values[i]),
                    skipped_count < min_count,
                )
            skipped_count += distinct.counts[other_index]
            other_index += direction
        return Neighbor(-1, 0, False)

    cdef Cell compute_cell(self, const ValueCounts* distinct, index i, double step) noexcept nogil:
        """Return the cell of value i. Its width is `step` unless a grid or heaping is found."""
        cdef Cell cell = Cell(distinct.values[i], step, distinct.counts[i], False, -1)
        if cell.count < MIN_TIE_COUNT:
            return cell
        cdef Neighbor left = self.find_neighbor(distinct, i, -1)
        cdef Neighbor right = self.find_neighbor(distinct, i, 1)
        cdef double min_gap = min(left.gap, right.gap), max_gap = max(left.gap, right.gap)
        cdef double below, above
        if left.is_adjacent and right.is_adjacent:
            cell.width = (
                min_gap if max_gap > MAX_STEP_RATIO * min_gap else 0.5 * (min_gap + max_gap)
            )
        elif left.is_adjacent or right.is_adjacent:
            left = left if left.is_adjacent else right
            cell.width, cell.only_neighbor = left.gap, left.value_index
        elif max_gap > 0:
            below, above = compute_heap_extent(distinct, i, -1), compute_heap_extent(distinct, i, 1)
            if max(below, above) <= max_gap:
                cell.width, cell.is_heaped = 2 * min(below, above), True
        return cell

    cdef void find_cells(
        self, index column, const ValueCounts* distinct, Cell* cells
    ) noexcept nogil:
        cdef Cell* retained = self.cells_ + self.cell_offsets[column]
        cdef Cell cell
        cdef index i, n_retained = 0
        for i in range(distinct.n_values):
            cells[i] = self.compute_cell(distinct, i, self.steps_[column])
        for i in range(distinct.n_values):
            cell = cells[i]
            # Limit the width of a distant sentinel value by the step of the neighboring grid.
            if cell.only_neighbor >= 0:
                cell.width = min(cell.width, MAX_STEP_RATIO * cells[cell.only_neighbor].width)
                # Two tied values form no grid if other values show a much finer precision.
                if (
                    cells[cell.only_neighbor].only_neighbor == i
                    and MIN_PAIR_GAP_RATIO * self.min_gaps_[column] < cell.width
                ):
                    cell.width = min(cell.width / MIN_PAIR_GAP_RATIO, self.steps_[column])
            if (
                cell.count < MIN_TIE_COUNT
                or (n_retained and is_dominated(&cell, retained + n_retained - 1))
            ):
                continue
            while n_retained and is_dominated(retained + n_retained - 1, &cell):
                n_retained -= 1
            retained[n_retained] = cell
            n_retained += 1
            self.max_widths[column] = max(self.max_widths[column], cell.width)
        self.cell_offsets[column + 1] = self.cell_offsets[column] + n_retained

    cdef index find_nearest_cell(self, index column, double value) noexcept nogil:
        cdef index middle, cell = self.cell_offsets[column]
        cdef index high = self.cell_offsets[column + 1] - 1
        while cell < high:
            middle = (cell + high) // 2
            if value > 0.5 * (self.cells_[middle].center + self.cells_[middle + 1].center):
                cell = middle + 1
            else:
                high = middle
        return cell

    cdef double compute_log_mass(
        self, index column, double mean, double pivot, double variance
    ) noexcept nogil:
        """Return the log of a Gaussian density summed over the cells, or 0 if it is negative.

        `pivot` is the conditional variance given the earlier columns.
        """
        pivot += self.error_variances[column]
        variance += self.error_variances[column]
        if not pivot < (WIDE_COMPONENT_WIDTH * self.max_widths[column]) ** 2:
            return 0
        cdef index cell = self.find_nearest_cell(column, mean)
        cdef Cell nearest = self.cells_[cell]
        cdef double mass, phase = fabs(mean - nearest.center) / nearest.width
        # A component that spans tied rows and a few others can have its mean outside every cell.
        if phase > 1:
            nearest.width, nearest.is_heaped, phase = self.steps_[column], False, 0
        cdef double relative_sd = sqrt(pivot) / nearest.width
        # The closed forms below assume uniform spacing, so the direct sum is a lower bound.
        cdef double min_mass = 1
        if pivot > (1 - UNCORRELATED_TOLERANCE) * variance and relative_sd < MAX_DIRECT_SUM_WIDTH:
            min_mass = max(self.sum_nearby_mass(column, cell, mean, variance), 1.0)
        if relative_sd >= WIDE_COMPONENT_WIDTH:
            return log(min_mass)
        # If earlier columns predict this one, the conditional mean determines the phase.
        phase *= pivot / variance
        if relative_sd > NARROW_COMPONENT_WIDTH:
            mass = 1 + 2 * exp(-2 * (PI * relative_sd) ** 2) * cos(2 * PI * phase)
        else:
            mass = (
                exp(-0.5 * (phase / relative_sd) ** 2)
                + exp(-0.5 * ((1 - phase) / relative_sd) ** 2)
                + exp(-0.5 * ((1 + phase) / relative_sd) ** 2)
            ) / (sqrt(2 * PI) * relative_sd)
        # Double the penalty on a heaped cell, whose mass a wider component already covers.
        return max(log(mass) * (1 + nearest.is_heaped), log(min_mass))

    cdef double sum_nearby_mass(
        self, index column, index nearest, double mean, double variance
    ) noexcept nogil:
        cdef index cell, first = max(nearest - DIRECT_SUM_RADIUS, self.cell_offsets[column])
        cdef double mass = 0
        for cell in range(
            first, min(nearest + DIRECT_SUM_RADIUS + 1, self.cell_offsets[column + 1])
        ):
            mass += self.cells_[cell].width * exp(
                -0.5 * (self.cells_[cell].center - mean) ** 2 / variance
            )
        return mass / sqrt(2 * PI * variance)


cdef inline bint is_dominated(const Cell* cell, const Cell* other) noexcept nogil:
    return cell.count <= other.count and fabs(cell.center - other.center) <= 0.5 * other.width


cdef void count_values(
    ValueCounts* distinct, const double* column, const double* counts, index n_rows
) noexcept nogil:
    """Count the distinct values of a sorted column (NaN last)."""
    cdef double gap
    cdef index i
    distinct.n_values = 0
    for i in range(n_rows):
        if column[i] != column[i]:
            break
        gap = column[i] - column[i - 1] if i else INFINITY
        if gap > <double> EQUALITY_ULPS * DBL_EPSILON * fabs(column[i]):
            distinct.values[distinct.n_values] = column[i]
            distinct.counts[distinct.n_values] = 0
            distinct.n_values += 1
        distinct.counts[distinct.n_values - 1] += counts[i] if counts else 1


cdef double find_min_gap(const ValueCounts* distinct) noexcept nogil:
    """Return the smallest gap between values, or 0 if there is none."""
    cdef double min_gap = INFINITY
    cdef index i
    for i in range(1, distinct.n_values):
        min_gap = min(min_gap, distinct.values[i] - distinct.values[i - 1])
    return min_gap if min_gap < INFINITY else 0


cdef bint merge_near_duplicates(ValueCounts* distinct, double* gaps) noexcept nogil:
    """Merge values that differ by floating-point error, if MIN_GRID_VALUES would remain.

    Return True if that is so common as to be error, and not one very narrow cluster.
    """
    cdef index i, n_retained = 1, n_merged = 0, n_values = distinct.n_values
    if n_values <= MIN_GRID_VALUES:
        return False
    cdef index n_trimmed = n_values // <index> RANGE_TRIM_DIVISOR
    cdef double tolerance = NEAR_DUPLICATE_FRACTION * (
        distinct.values[n_values - 1 - n_trimmed] - distinct.values[n_trimmed]
    )
    for i in range(1, n_values):
        gaps[i] = distinct.values[i] - distinct.values[i - 1]
        n_retained += gaps[i] > tolerance
        n_merged += gaps[i] <= tolerance and (i == 1 or gaps[i - 1] > tolerance)
    if n_retained < MIN_GRID_VALUES or n_retained == n_values:
        return False
    distinct.n_values = 1
    for i in range(1, n_values):
        if gaps[i] > tolerance:
            distinct.values[distinct.n_values] = distinct.values[i]
            distinct.counts[distinct.n_values] = distinct.counts[i]
            distinct.n_values += 1
        else:
            distinct.counts[distinct.n_values - 1] += distinct.counts[i]
    return n_merged >= MIN_MERGED_FRACTION * n_retained


cdef double compute_heap_extent(
    const ValueCounts* distinct, index i, index direction
) noexcept nogil:
    """Return the distance from value i that covers HEAP_EXTENT_FRACTION times its row count."""
    cdef index other_index = i + direction
    cdef double skipped_count = 0
    while 0 <= other_index < distinct.n_values:
        skipped_count += distinct.counts[other_index]
        if skipped_count >= HEAP_EXTENT_FRACTION * distinct.counts[i]:
            return fabs(distinct.values[other_index] - distinct.values[i])
        other_index += direction
    return INFINITY


cdef double compute_median_gap(const ValueCounts* distinct, double* gaps) noexcept nogil:
    """Return the lower median of the gaps between adjacent values, by quickselect."""
    cdef index i, j, low = 0, high = distinct.n_values - 2, middle = high // 2
    cdef double pivot
    for i in range(high + 1):
        gaps[i] = distinct.values[i + 1] - distinct.values[i]
    while low < high:
        i, j, pivot = low, high, gaps[middle]
        while i <= j:
            while gaps[i] < pivot:
                i += 1
            while gaps[j] > pivot:
                j -= 1
            if i <= j:
                gaps[i], gaps[j] = gaps[j], gaps[i]
                i, j = i + 1, j - 1
        low, high = i if j < middle else low, j if middle < i else high
    return gaps[middle]
