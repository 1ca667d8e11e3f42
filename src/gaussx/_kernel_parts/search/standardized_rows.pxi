# Rows in coordinates in which distance is Euclidean, for k-means and for finding splits.

cdef extern from *:
    # Added to each variance before whitening, so that the covariance is positive definite.
    const double WHITENING_RIDGE "1e-10"


@cython.final
@cython.no_gc
cdef class StandardizedRows(Arena):
    cdef readonly Rows rows
    cdef index n_rows, n_padded, n_columns
    cdef double* origin
    cdef double* scales
    # The points in row-major order and, after `ensure_strips`, as strips. Padding has weight 0.
    cdef double* points_
    cdef double* strips
    cdef double* weights

    def __init__(self, Rows rows not None, origin, scales, reliabilities=None):
        self.allocate_points(rows)
        self.origin = self.copy_array(origin, self.n_columns)
        self.scales = self.copy_array(scales, self.n_columns)
        cdef BufferView factors = get_buffer(reliabilities, self.n_rows * self.n_columns)
        cdef index row, j
        cdef double value
        cdef double* point
        rows.copy_rows(self.points_, self.n_columns, 0, self.n_rows)
        for row in range(self.n_rows):
            point = self.get_point(row)
            for j in range(self.n_columns):
                value = (point[j] - self.origin[j]) / self.scales[j]
                point[j] = value if value == value else 0
        if factors.doubles:
            for j in range(self.n_rows * self.n_columns):
                self.points_[j] *= factors.doubles[j]

    cdef int ensure_strips(self) except -1:
        cdef double* strips
        points = self.points
        with cython.critical_section(self):
            if not self.strips:
                strips = self.alloc_doubles(self.n_padded * self.n_columns)
                Rows(points).copy_strips(strips, 0, self.n_rows)
                self.strips = strips
        return 0

    cdef int allocate_points(self, Rows rows) except -1:
        if rows.n_rows == 0:
            raise ValueError("rows.n_rows must be at least 1, got 0")
        self.rows, self.n_rows, self.n_columns = rows, rows.n_rows, rows.n_columns
        self.n_padded = round_up(self.n_rows, STRIP_ROWS)
        self.points_ = self.alloc_doubles(self.n_rows * self.n_columns)
        self.weights = self.alloc_doubles(self.n_padded)
        rows.copy_weights(self.weights, 0, self.n_rows)
        return 0

    @property
    def points(self):
        return self.get_view(self.points_, (self.n_rows, self.n_columns))

    cdef inline double* get_point(self, index row) noexcept nogil:
        return self.points_ + row * self.n_columns

    cdef void unstandardize_point(self, const double* point, double* out) noexcept nogil:
        cdef index j
        for j in range(self.n_columns):
            out[j] = self.origin[j] + self.scales[j] * point[j]

    def whiten_points(self):
        cdef Moments moments = compute_column_moments(
            Rows(self.points, self.rows.weights), 0, self.n_rows, False
        )
        cdef index row, n_columns = self.n_columns
        for row in range(n_columns):
            moments.scatters_[row * (n_columns + 1)] += WHITENING_RIDGE * moments.weights_[0]
        cdef Components gaussian = estimate_gaussian(moments)
        cdef StandardizedRows result = StandardizedRows.__new__(StandardizedRows)
        self.ensure_strips()
        result.allocate_points(self.rows)
        result.strips = result.alloc_doubles(self.n_padded * n_columns)
        cdef double* deviations = moments.alloc_doubles(STRIP_ROWS * n_columns)
        with nogil:
            whiten_strips(
                self.strips, self.n_padded, n_columns, gaussian.means_, gaussian.whiteners,
                deviations, 0, 0, NULL, result.strips, NULL,
            )
            for row from 0 <= row < self.n_rows by STRIP_ROWS:
                copy_transposed(
                    result.get_point(row), n_columns, result.strips + row * n_columns, STRIP_ROWS,
                    min(self.n_rows - row, <index> STRIP_ROWS), n_columns,
                )
        return result

    def with_points(self, points not None):
        cdef StandardizedRows result = StandardizedRows.__new__(StandardizedRows)
        result.allocate_points(self.rows)
        cdef BufferView view = get_buffer(points, self.n_rows * self.n_columns)
        copy_doubles(result.points_, view.doubles, self.n_rows * self.n_columns)
        result.ensure_strips()
        return result

    def run_k_means(self, index n_components, index max_iterations, uint64_t seed):
        self.require_untransformed()
        cdef KMeans kmeans = KMeans(self, n_components)
        cdef Moments result = create_zero_moments(n_components, self.n_columns, True, False)
        with nogil:
            kmeans.seed_centers(self, n_components, count_trials(n_components), &seed)
            kmeans.run_lloyd(self, max(max_iterations, 1))
            kmeans.write_moments(self, result)
        return result

    cdef int require_untransformed(self) except -1:
        if not self.scales:
            raise ValueError(
                "expected standardized rows with an origin and scales, got transformed rows"
            )
        return 0
