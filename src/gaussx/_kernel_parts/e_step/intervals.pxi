# Cells that are known only to lie between bounds (McLachlan and Jones 1988). The columns are
# independent within a component, so each cell's posterior is a truncated Gaussian.


@cython.final
@cython.no_gc
cdef class Intervals(Posteriors):
    # Per column: the rows whose cells are not exact, and their bounds, padded to whole vectors.
    cdef index* n_inexact
    cdef index* inexact_rows
    cdef double* lower_bounds
    cdef double* upper_bounds
    # The truncated moments of one column's inexact cells under one component.
    cdef IntervalMoments* results

    def __cinit__(self, Components components not None, Tile tile not None):
        if not components.diagonal and tile.n_columns > 1:
            raise ValueError(
                f"rows with bounds need diagonal components, got n_columns={tile.n_columns} "
                "and full covariances"
            )
        self.allocate_buffers(components, tile, tile.n_columns)
        cdef index n_cells = tile.capacity * tile.n_columns
        self.n_inexact = self.alloc_indices(tile.n_columns)
        self.inexact_rows = self.alloc_indices(n_cells)
        self.lower_bounds = self.alloc_doubles(n_cells)
        self.upper_bounds = self.alloc_doubles(n_cells)
        self.results = <IntervalMoments*> self.alloc_array(
            tile.capacity // LANES, sizeof(IntervalMoments)
        )

    cdef inline const double* get_bound_pointer(self, index row, index column) noexcept nogil:
        """Return the address of a lower bound; its upper bound is at `column + n_columns`."""
        return self.imprecision + get_strip_index(row, column, 2 * self.n_columns)

    cdef void prepare_tile(self) noexcept nogil:
        cdef index j, strip, row, n_intervals, first, n_columns = self.n_columns
        cdef const double* lower
        cdef const double* upper
        cdef index* rows
        for j in range(n_columns):
            n_intervals, first = 0, j * self.tile.capacity
            rows = self.inexact_rows + first
            for strip from 0 <= strip < self.tile.n_padded by STRIP_ROWS:
                lower = self.get_bound_pointer(strip, j)
                upper = self.get_bound_pointer(strip, n_columns + j)
                # No branches: which cells are exact is unpredictable.
                for row in range(STRIP_ROWS):
                    rows[n_intervals] = strip + row
                    n_intervals += lower[row] < upper[row]
            self.n_inexact[j] = n_intervals
            for row in range(n_intervals):
                lower = self.get_bound_pointer(rows[row], j)
                self.lower_bounds[first + row] = lower[0]
                self.upper_bounds[first + row] = lower[n_columns * STRIP_ROWS]
            for row in range(first + n_intervals, first + round_up(n_intervals, LANES)):
                self.lower_bounds[row] = self.lower_bounds[first]
                self.upper_bounds[row] = self.upper_bounds[first]

    cdef void condition_component(self, index k, double* out) noexcept nogil:
        cdef index j, row, n_columns = self.n_columns
        cdef double mean, sigma, reciprocal, log_sigma
        cdef vec lower, z_score
        fill(out, 0, self.tile.n_padded)
        for j in range(n_columns):
            mean, sigma = self.components.get_mean(k)[j], self.components.get_factor(k)[j]
            reciprocal, log_sigma = 1 / sigma, log(sigma)
            for row from 0 <= row < self.tile.n_padded by LANES:
                lower = load(self.get_bound_pointer(row, j))
                z_score = clamp((lower - mean) * reciprocal, -MAX_BOUND, MAX_BOUND)
                add_to(out + row, where_less(
                    lower, load(self.get_bound_pointer(row, n_columns + j)),
                    splat(0), z_score * z_score * -0.5 - log_sigma,
                ))
                store(self.get_mean_pointer(k, row) + j * STRIP_ROWS, lower)
                store(self.get_covariance_pointer(k, row) + j * STRIP_ROWS, splat(0))
            self.condition_inexact(k, j, out)

    cdef inline void condition_inexact(self, index k, index j, double* out) noexcept nogil:
        cdef index i, row, lane, first = j * self.tile.capacity, n_intervals = self.n_inexact[j]
        cdef double mean = self.components.get_mean(k)[j], sigma = self.components.get_factor(k)[j]
        cdef double reciprocal = 1 / sigma
        cdef vec lower, upper
        cdef IntervalMoments* cells
        for i from 0 <= i < n_intervals by LANES:
            lower, upper = load(self.lower_bounds + first + i), load(self.upper_bounds + first + i)
            cells = self.results + i // LANES
            cells[0] = compute_interval_moments(
                (lower - mean) * reciprocal, (upper - mean) * reciprocal,
                (upper - lower) * reciprocal,
            )
            cells.mean = -vmax(-vmax(cells.mean * sigma + mean, lower), -upper)
            cells.variance = cells.variance * (sigma * sigma)
        for i in range(n_intervals):
            row, cells, lane = self.inexact_rows[first + i], self.results + i // LANES, i % LANES
            out[row] += (<double*> &cells.log_mass)[lane]
            self.get_mean_pointer(k, row)[j * STRIP_ROWS] = (<double*> &cells.mean)[lane]
            self.get_covariance_pointer(k, row)[j * STRIP_ROWS] = (<double*> &cells.variance)[lane]

    cdef void adjust_background(self, Components components, double* log_joint) noexcept nogil:
        """Add each interval's log width; if wider than the box, use its overlap with it."""
        cdef index j, row, n_columns = self.n_columns
        cdef double low, high
        cdef vec lower, upper, width, overlap
        for j in range(n_columns):
            low, high = components.box_[j], components.box_[n_columns + j]
            for row from 0 <= row < self.tile.n_padded by LANES:
                lower = load(self.get_bound_pointer(row, j))
                upper = load(self.get_bound_pointer(row, n_columns + j))
                overlap = clamp(upper, low, high) - clamp(lower, low, high)
                width = where_less(splat(high - low), upper - lower, overlap, upper - lower)
                width = where_less(lower, upper, clamp(width, DBL_MIN, high - low), splat(1))
                add_to(log_joint + row, vlog(width))


def pair_bounds(Rows lower not None, Rows upper not None, bounds not None, point_values not None):
    cdef index row, j, cell, n_rows = lower.n_rows, n_columns = lower.n_columns
    if upper.n_rows != n_rows or upper.n_columns != n_columns:
        raise ValueError(
            f"upper has shape {(upper.n_rows, upper.n_columns)}, "
            f"expected the shape of lower, {(n_rows, n_columns)}"
        )
    cdef BufferView pairs = get_buffer(bounds, 2 * n_rows * n_columns, writable=True)
    cdef BufferView points = get_buffer(point_values, n_rows * n_columns, writable=True)
    cdef Tile tile = Tile.create(lower, 0, n_rows)
    cdef double* lows = tile.alloc_doubles(tile.capacity * n_columns)
    cdef double* highs = tile.alloc_doubles(tile.capacity * n_columns)
    cdef double* target
    cdef vec low, high, middle, infinity = splat(INFINITY)
    cdef bint is_ordered = True
    fill(lows, 0, tile.capacity * n_columns)
    fill(highs, 0, tile.capacity * n_columns)
    with nogil:
        while tile.load_next_tile():
            lower.copy_rows(lows, n_columns, tile.first, tile.n_rows)
            upper.copy_rows(highs, n_columns, tile.first, tile.n_rows)
            for cell from 0 <= cell < tile.n_rows * n_columns by LANES:
                low = vmax(load(lows + cell), -infinity)
                high = -vmax(-load(highs + cell), -infinity)
                store(lows + cell, low)
                store(highs + cell, high)
                is_ordered &= not lanes_less(high, low) and all_less(vmax(low, -high), infinity)
                middle = where_less(low, high, low * 0.5 + high * 0.5, low)
                middle = where_less(middle, splat(-DBL_MAX), high, middle)
                store_partial(
                    points.doubles + tile.first * n_columns + cell,
                    where_less(splat(DBL_MAX), middle, low, middle), tile.n_rows * n_columns - cell,
                )
            for j in range(n_columns):
                target = pairs.doubles + 2 * tile.first * n_columns + j
                for row in range(tile.n_rows):
                    target[2 * row * n_columns] = lows[row * n_columns + j]
                    target[(2 * row + 1) * n_columns] = highs[row * n_columns + j]
    return is_ordered
