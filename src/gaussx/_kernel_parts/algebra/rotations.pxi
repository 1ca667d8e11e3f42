# Jacobi rotations, which find the axes of one scatter matrix or the common axes of several.
#
# Axes are the rows of an orthogonal matrix. Rotations keep their relative accuracy when columns
# differ greatly in scale, and they can start from the previous iteration's axes.

cdef enum:
    MAX_JACOBI_SWEEPS = 30


cdef void set_identity(double* matrix, index n_columns) noexcept nogil:
    cdef index i
    fill(matrix, 0, n_columns * n_columns)
    for i in range(n_columns):
        matrix[i * n_columns + i] = 1


cdef void express_in_axes(
    const double* matrix, const double* axes, index n_columns, double* scratch, double* out
) noexcept nogil:
    """Write axes @ matrix @ axes.T for a symmetric matrix."""
    cdef index i, j
    for i in range(n_columns):
        fill(scratch, 0, n_columns)
        for j in range(n_columns):
            add_scaled(scratch, axes[i * n_columns + j], matrix + j * n_columns, n_columns)
        for j in range(i + 1):
            out[i * n_columns + j] = out[j * n_columns + i] = dot(
                scratch, axes + j * n_columns, n_columns
            )


cdef void compose_from_axes(
    const double* variances, const double* axes, index n_columns, double* out
) noexcept nogil:
    """Write axes.T @ diag(variances) @ axes."""
    cdef index i, axis
    fill(out, 0, n_columns * n_columns)
    for axis in range(n_columns):
        for i in range(n_columns):
            add_scaled(
                out + i * n_columns, variances[axis] * axes[axis * n_columns + i],
                axes + axis * n_columns, i + 1,
            )
    mirror_lower_triangle(out, n_columns)


cdef inline void rotate_rows(
    double* matrix, index n_columns, index i, index j, double cosine, double sine
) noexcept nogil:
    cdef double* upper = matrix + i * n_columns
    cdef double* lower = matrix + j * n_columns
    cdef index column
    for column in range(n_columns):
        upper[column], lower[column] = (
            cosine * upper[column] + sine * lower[column],
            cosine * lower[column] - sine * upper[column],
        )


cdef inline void rotate_symmetric(
    double* matrix, index n_columns, index i, index j, double cosine, double sine
) noexcept nogil:
    cdef double* upper = matrix + i * n_columns
    cdef double* lower = matrix + j * n_columns
    cdef index column
    rotate_rows(matrix, n_columns, i, j, cosine, sine)
    upper[i], upper[j], lower[j] = (
        cosine * upper[i] + sine * upper[j],
        cosine * upper[j] - sine * upper[i],
        cosine * lower[j] - sine * lower[i],
    )
    lower[i] = upper[j]
    for column in range(n_columns):
        matrix[column * n_columns + i], matrix[column * n_columns + j] = (
            upper[column], lower[column]
        )


cdef inline void find_best_rotation(
    double difference, double off_diagonal, double* cosine, double* sine
) noexcept nogil:
    """Find the angle t that maximizes difference * cos(2t) + 2 * coupling * sin(2t)."""
    cdef double max_abs = max(fabs(difference), fabs(off_diagonal))
    difference, off_diagonal = difference / max_abs, 2 * off_diagonal / max_abs
    cdef double radius = sqrt(difference * difference + off_diagonal * off_diagonal)
    cdef double major = sqrt(0.5 + 0.5 * fabs(difference) / radius)
    cdef double minor = 0.5 * off_diagonal / (radius * major)
    if difference >= 0:
        cosine[0], sine[0] = major, minor
    else:
        cosine[0], sine[0] = fabs(minor), copysign(major, off_diagonal)


cdef void diagonalize_symmetric(double* matrix, double* axes, index n_columns) noexcept nogil:
    """Rotate a matrix and its axes until it is diagonal, with decreasing entries."""
    cdef index _sweep, i, j
    cdef double cosine, sine, upper, lower, off_diagonal
    cdef bint rotated
    for _sweep in range(MAX_JACOBI_SWEEPS):
        rotated = False
        for i in range(n_columns):
            for j in range(i + 1, n_columns):
                upper, lower = matrix[i * n_columns + i], matrix[j * n_columns + j]
                off_diagonal = matrix[i * n_columns + j]
                # The log-likelihood error is quadratic in the remaining correlation.
                if upper < lower or (off_diagonal / upper) * (off_diagonal / fabs(lower)) > 1e-18:
                    find_best_rotation(upper - lower, off_diagonal, &cosine, &sine)
                    rotate_symmetric(matrix, n_columns, i, j, cosine, sine)
                    rotate_rows(axes, n_columns, i, j, cosine, sine)
                    rotated = True
        if not rotated:
            return


cdef void improve_common_axes(
    double* matrices, const double* precisions, index n_matrices, index n_columns, double* axes
) noexcept nogil:
    """Lower the sum of trace(diag(precisions[k]) @ matrices[k]) by one sweep of rotations."""
    cdef index i, j, k
    cdef double cosine, sine, contrast, difference, off_diagonal
    cdef double* matrix
    for i in range(n_columns):
        for j in range(i + 1, n_columns):
            difference = off_diagonal = 0
            for k in range(n_matrices):
                matrix = matrices + k * n_columns * n_columns
                contrast = precisions[k * n_columns + j] - precisions[k * n_columns + i]
                difference += contrast * (matrix[i * n_columns + i] - matrix[j * n_columns + j])
                off_diagonal += contrast * matrix[i * n_columns + j]
            if off_diagonal != 0:
                find_best_rotation(difference, off_diagonal, &cosine, &sine)
                for k in range(n_matrices):
                    rotate_symmetric(
                        matrices + k * n_columns * n_columns, n_columns, i, j, cosine, sine
                    )
                rotate_rows(axes, n_columns, i, j, cosine, sine)


@cython.final
@cython.no_gc
cdef class DirectionalFloor(Arena):
    """Raises a covariance until it is at least diag(floors) in every direction.

    A floor on Cholesky pivots does not, since a direction can be oblique to all columns.
    """

    cdef index n_columns
    cdef double* matrix
    cdef double* axes
    cdef double* scales
    cdef double* deficits

    def __cinit__(self, index n_columns):
        self.n_columns = n_columns
        self.matrix = self.alloc_doubles(n_columns * n_columns)
        self.axes = self.alloc_doubles(n_columns * n_columns)
        self.scales, self.deficits = self.alloc_doubles(n_columns), self.alloc_doubles(n_columns)

    cdef bint apply_floors(
        self, double* covariance, const double* floors, CholeskyWorkspace* cholesky
    ) noexcept nogil:
        """Return True if `covariance` has changed. `cholesky` is scratch memory."""
        cdef index i, j, n_columns = self.n_columns, size = n_columns * n_columns
        copy_doubles(self.matrix, covariance, size)
        for j in range(n_columns):
            self.matrix[j * (n_columns + 1)] -= floors[j]
            self.scales[j] = sqrt(
                max(floors[j], MIN_PIVOT_FRACTION * covariance[j * (n_columns + 1)], DBL_MIN)
            )
        fill(cholesky.floors, DBL_MIN, n_columns)
        if compute_cholesky(cholesky, self.matrix) < 0:
            return False
        for i in range(size):
            self.matrix[i] = covariance[i] / self.get_scale(i)
        set_identity(self.axes, n_columns)
        diagonalize_symmetric(self.matrix, self.axes, n_columns)
        for j in range(n_columns):
            self.deficits[j] = max(1 - self.matrix[j * (n_columns + 1)], 0.0)
        compose_from_axes(self.deficits, self.axes, n_columns, self.matrix)
        for i in range(size):
            covariance[i] += self.matrix[i] * self.get_scale(i)
        return True

    cdef inline double get_scale(self, index cell) noexcept nogil:
        return self.scales[cell // self.n_columns] * self.scales[cell % self.n_columns]
