# Accelerated EM steps for rows with measurement errors, similar to parameter expansion (Liu, Rubin
# and Wu 1998).
#
# Where errors dominate a direction, EM's step along it is scaled by the fraction F of observed
# information, so EM stalls near a singular covariance. In coordinates in which the current
# covariance is I and EM's next one is E, the mean's step is multiplied by F⁻¹, which gives
# Newton's step, and E becomes A E Aᵀ, for A = I + (F⁻¹ - I)(I - E⁻¹) / 2. That is positive
# definite and has EM's fixed points, provided that the covariances are unconstrained.

cdef extern from *:
    # This multiple of F's rounding error is added to its diagonal, as inversion amplifies it.
    const double INFORMATION_RIDGE "1000.0"


@cython.final
@cython.no_gc
cdef class ParameterExpansion(Arena):
    """Processes blocks: a full covariance, or one variance of a diagonal covariance."""

    cdef index n_columns
    cdef CholeskyWorkspace cholesky
    cdef double* whitener
    cdef double* gain
    cdef double* covariance
    cdef double* precision
    cdef double* transform
    cdef double* scratch

    def __cinit__(self, index n_columns):
        self.n_columns, self.cholesky = n_columns, allocate_cholesky(self, n_columns)
        self.whitener = self.alloc_zeros(n_columns * n_columns)
        self.gain = self.alloc_doubles(n_columns * n_columns)
        self.covariance = self.alloc_doubles(n_columns * n_columns)
        self.precision = self.alloc_doubles(n_columns * n_columns)
        self.transform = self.alloc_doubles(n_columns * n_columns)
        self.scratch = self.alloc_doubles(n_columns * n_columns + n_columns)
        fill(self.cholesky.floors, DBL_EPSILON, n_columns)

    cdef void expand_step(self, Moments moments, Components components) noexcept nogil:
        cdef index block, block_size = self.n_columns * self.n_columns
        cdef index blocks_per_component = moments.scatter_size // block_size
        cdef double weight
        for block in range(
            moments.n_components * blocks_per_component if moments.posterior_scatter_ else 0
        ):
            weight = moments.weights_[block // blocks_per_component]
            if weight > MIN_DIVISOR:
                self.expand_block(
                    components.means_ + block * self.n_columns,
                    components.get_factor(block // blocks_per_component)
                    + block % blocks_per_component * block_size,
                    moments.posterior_scatter_ + block * block_size, weight,
                    moments.means_ + block * self.n_columns, moments.scatters_ + block * block_size,
                )

    cdef void expand_block(
        self, const double* center, const double* factor, const double* posterior_scatter,
        double weight, double* mean, double* scatter,
    ) noexcept nogil:
        cdef index i, j, n_columns = self.n_columns
        cdef double rounding_error = 0, conditional_sd
        cdef double* shift = self.scratch + n_columns * n_columns
        read_factor(&self.cholesky, factor)
        invert_factor(&self.cholesky)
        for i in range(n_columns):
            for j in range(i + 1):
                self.whitener[i * n_columns + j] = get_inverse_entry(&self.cholesky, i, j)[0]
            conditional_sd = factor[i * (n_columns + 1)]
            rounding_error += (
                dot(factor + i * n_columns, factor + i * n_columns, i + 1)
                / (conditional_sd * conditional_sd)
            )
            rounding_error += fabs(center[i]) / conditional_sd
        self.whiten_matrix(posterior_scatter, -1 / weight, self.gain)
        for i in range(n_columns):
            self.gain[i * (n_columns + 1)] += 1 + INFORMATION_RIDGE * DBL_EPSILON * rounding_error
        self.whiten_matrix(scatter, 1 / weight, self.covariance)
        copy_doubles(self.precision, self.covariance, n_columns * n_columns)
        if not (self.invert_matrix(self.gain) and self.invert_matrix(self.precision)):
            return

        for i in range(n_columns):
            self.scratch[i] = mean[i] - center[i]
            shift[i] = dot(self.whitener + i * n_columns, self.scratch, i + 1)
            self.gain[i * (n_columns + 1)] -= 1
            self.precision[i * (n_columns + 1)] -= 1
        for i in range(n_columns):
            self.scratch[i] = dot(self.gain + i * n_columns, shift, n_columns)
            mean[i] += dot(factor + i * n_columns, self.scratch, i + 1)
            for j in range(n_columns):
                self.transform[i * n_columns + j] = (i == j) - 0.5 * dot(
                    self.gain + i * n_columns, self.precision + j * n_columns, n_columns
                )
        express_in_axes(self.covariance, self.transform, n_columns, self.scratch, self.precision)
        express_in_axes(self.precision, factor, n_columns, self.scratch, scatter)
        scale_doubles(scatter, weight, n_columns * n_columns)

    cdef inline void whiten_matrix(
        self, const double* matrix, double multiplier, double* out
    ) noexcept nogil:
        express_in_axes(matrix, self.whitener, self.n_columns, self.scratch, out)
        scale_doubles(out, multiplier, self.n_columns * self.n_columns)

    cdef bint invert_matrix(self, double* matrix) noexcept nogil:
        """Invert `matrix` in place. Return False, leaving it unchanged, if it is singular."""
        if compute_cholesky(&self.cholesky, matrix) >= 0:
            return False
        invert_factor(&self.cholesky)
        write_precision(&self.cholesky, matrix)
        return True
