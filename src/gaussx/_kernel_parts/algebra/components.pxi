# The parameters of K elliptical components, factored and packed for the E-step.

cdef enum Geometry:
    TRIANGULAR
    DIAGONAL
    SPHERICAL
    # One common triangular factor: rows are whitened once, and are then spherical.
    SHARED

cdef extern from *:
    # log(2**-60): a smaller responsibility changes no sum, so the M-step may skip its row.
    const double DEFAULT_LOG_CUTOFF "(-41.58883083359672)"
    # Whitening about a common center loses log10(a mean's whitened distance from it) digits.
    const double MAX_WHITENED_MEAN "256.0"


@cython.final
@cython.no_gc
cdef class Components(Arena):
    cdef readonly index n_components, n_columns
    cdef readonly bint diagonal, floored
    # True if one matrix is stored for all components. An M-step's output has one for each.
    cdef readonly bint is_tied
    # The components whose memory holds that matrix, its factor and its whitener, or None.
    cdef Components matrix_owner
    cdef index covariance_size, whitener_size
    cdef Geometry geometry
    cdef double* weights_
    cdef double* means_
    cdef double* covariances_
    cdef double* factors_
    cdef double* whiteners
    cdef double* whitened_means
    cdef double* log_determinants_
    cdef double* log_weights_
    cdef double* offsets_
    cdef double* dfs_
    cdef index* floored_columns_
    # The uniform background, if there is one: its weight, lower then upper bounds, and volume.
    cdef readonly double background
    cdef double* box_
    cdef double* log_widths
    cdef double log_volume
    # If the columns are (cosine, sine) pairs of von Mises components, the period of each pair.
    cdef double* periods_
    cdef Conditioner conditioner
    # The E-step treats a responsibility as zero if its log is below this value.
    cdef double log_responsibility_cutoff
    # True if the M-step estimates one tied covariance, and so needs only the summed scatter.
    cdef bint needs_only_pooled_scatter
    # True if the rows' weights are relative, so that the E-step must find `Moments.row_weights`.
    cdef readonly bint needs_row_weights

    def __init__(
        self, weights, means, covariances, df=None, log_weights=None, bint factored=False,
        double background=0, box=None, periods=None, bint needs_row_weights=False,
    ):
        self.needs_row_weights = needs_row_weights
        cdef bint borrows = isinstance(covariances, Components)
        self.set_shape(len(weights), means.shape[1], not borrows and covariances.ndim == 2)
        self.weights_ = self.copy_array(weights, self.n_components)
        self.means_ = self.copy_array(means, self.n_components * self.n_columns)
        if borrows:
            self.borrow_matrix(covariances)
        else:
            self.copy_matrices(covariances, factored)
        self.allocate_derived(df, log_weights, factored)
        self.set_periods(periods)
        self.finish_initialization(box, background)

    cdef int copy_matrices(self, stack, bint factored) except -1:
        self.is_tied = (
            not self.diagonal and self.n_columns > 1 and self.n_components > 1
            and has_one_matrix(stack, self.n_components)
        )
        cdef double* matrices = self.copy_array(
            stack[:1] if self.is_tied else stack, self.count_matrices() * self.covariance_size
        )
        if factored:
            self.factors_ = matrices
        else:
            self.covariances_ = matrices
        return 0

    cdef int borrow_matrix(self, Components source) except -1:
        if source.count_matrices() > 1 or source.diagonal or source.n_columns == 1:
            raise ValueError("covariances must be an array, or Components with one full matrix")
        source.require_shape(source.n_components, self.n_columns)
        self.is_tied, self.matrix_owner = True, source.matrix_owner or source
        self.covariances_, self.factors_ = source.covariances_, source.factors_
        self.whiteners = source.whiteners
        return 0

    cdef inline index count_matrices(self) noexcept nogil:
        return 1 if self.is_tied else self.n_components

    cdef inline index get_matrix_index(self, index k) noexcept nogil:
        return 0 if self.is_tied else k

    cdef int finish_initialization(self, box, double background) except -1:
        if box is not None:
            self.allocate_background(box)
            self.background = background
        cdef Arena scratch = create_scratch_arena()
        cdef CholeskyWorkspace cholesky = allocate_cholesky(
            scratch, 1 if self.diagonal or self.matrix_owner is not None else self.n_columns
        )
        with nogil:
            self.compute_derived(&cholesky, NULL)

    cdef int set_shape(self, index n_components, index n_columns, bint diagonal) except -1:
        if n_components < 1 or n_columns < 1:
            raise ValueError(
                "expected at least one component and one column, "
                f"got n_components={n_components}, n_columns={n_columns}"
            )
        self.n_components, self.n_columns, self.diagonal = n_components, n_columns, diagonal
        self.log_responsibility_cutoff = DEFAULT_LOG_CUTOFF
        self.covariance_size = n_columns if diagonal else n_columns * n_columns
        self.whitener_size = n_columns if diagonal else n_columns * (n_columns + 1) // 2
        return 0

    cdef int require_shape(self, index n_components, index n_columns) except -1:
        if n_components != self.n_components or n_columns != self.n_columns:
            raise ValueError(
                f"components has shape {(self.n_components, self.n_columns)}, "
                f"expected {(n_components, n_columns)}"
            )
        return 0

    cdef int allocate_derived(self, df, log_weights, bint factored) except -1:
        if df is not None:
            self.dfs_ = self.copy_array(df, self.n_components)
        if log_weights is not None:
            self.log_weights_ = self.copy_array(log_weights, self.n_components)
        if self.matrix_owner is None:
            if not factored:
                self.factors_ = self.alloc_doubles(self.count_matrices() * self.covariance_size)
            self.whiteners = self.alloc_doubles(self.count_matrices() * self.whitener_size)
        self.whitened_means = self.alloc_doubles(self.n_components * self.n_columns)
        self.log_determinants_ = self.alloc_doubles(self.n_components)
        self.offsets_ = self.alloc_doubles(self.n_components)
        self.floored_columns_ = self.alloc_indices(self.n_components)
        return 0

    cdef int set_periods(self, periods) except -1:
        if periods is None:
            return 0
        if self.n_columns % 2 or not self.diagonal:
            raise ValueError(
                "periods requires diagonal=True and an even n_columns, "
                f"got diagonal={self.diagonal}, n_columns={self.n_columns}"
            )
        self.periods_ = self.copy_array(periods, self.n_columns // 2)
        return 0

    @property
    def periods(self):
        return self.get_view(self.periods_, (self.n_columns // 2,)) if self.periods_ else None

    cdef int allocate_background(self, box) except -1:
        cdef index j, n_columns = self.n_columns
        self.box_ = self.copy_array(box, 2 * n_columns)
        self.log_widths = self.alloc_doubles(n_columns)
        for j in range(n_columns):
            self.log_widths[j] = log(self.box_[n_columns + j] - self.box_[j])
        self.log_volume = sum_doubles(self.log_widths, n_columns)
        return 0

    @property
    def box(self):
        return self.get_view(self.box_, (2, self.n_columns)) if self.box_ else None

    @property
    def n_terms(self):
        return self.count_terms()

    cdef inline index count_terms(self) noexcept nogil:
        return self.n_components + (self.box_ != NULL)

    @property
    def weights(self):
        return self.get_view(self.weights_, (self.n_components,))

    @property
    def means(self):
        return self.get_view(self.means_, (self.n_components, self.n_columns))

    @property
    def covariances(self):
        return self.view_stack(self.covariances_) if self.covariances_ else None

    @property
    def factors(self):
        return self.view_stack(self.factors_)

    @property
    def precisions(self):
        cdef index k, n_columns = self.n_columns, n_matrices = self.count_matrices()
        cdef Arena result = Arena.__new__(Arena), scratch = create_scratch_arena()
        cdef double* matrices = result.alloc_doubles(n_matrices * n_columns * n_columns)
        cdef CholeskyWorkspace cholesky = allocate_cholesky(
            scratch, 1 if self.diagonal else n_columns
        )
        for k in range(n_matrices):
            self.write_precision(k, &cholesky, matrices + k * n_columns * n_columns)
        return self.broadcast_stack(result.get_view(matrices, (n_matrices, n_columns, n_columns)))

    @property
    def log_determinants(self):
        return self.get_view(self.log_determinants_, (self.n_components,))

    @property
    def log_weights(self):
        return self.get_view(self.log_weights_, (self.n_components,)) if self.log_weights_ else None

    @property
    def df(self):
        return self.get_view(self.dfs_, (self.n_components,)) if self.dfs_ else None

    @property
    def floored_columns(self):
        return [self.floored_columns_[k] for k in range(self.n_components)]

    def take(self, indices):
        cdef list members = [range(self.n_components)[k] for k in indices]
        cdef Components result = Components.__new__(Components)
        cdef bint factored = self.covariances_ == NULL
        result.set_shape(len(members), self.n_columns, self.diagonal)
        result.weights_ = result.take_items(self.weights_, members, 1)
        result.means_ = result.take_items(self.means_, members, self.n_columns)
        result.dfs_ = result.take_items(self.dfs_, members, 1)
        result.log_weights_ = result.take_items(self.log_weights_, members, 1)
        if self.is_tied:
            result.borrow_matrix(self)
        elif factored:
            result.factors_ = result.take_items(self.factors_, members, self.covariance_size)
        else:
            result.covariances_ = result.take_items(
                self.covariances_, members, self.covariance_size
            )
        result.allocate_derived(None, None, factored)
        result.set_periods(self.periods)
        result.finish_initialization(self.box, self.background)
        return result

    cdef double* take_items(self, const double* values, list members, index item_size) except? NULL:
        """Copy the items `members` of `values`, each `item_size` long. NULL `values` gives NULL."""
        cdef index i
        cdef double* copy = self.alloc_doubles(len(members) * item_size) if values else NULL
        for i in range(len(members) if values else 0):
            copy_doubles(copy + i * item_size, values + <index> members[i] * item_size, item_size)
        return copy

    cdef view_stack(self, const double* values):
        cdef Components owner = self.matrix_owner or self
        shape = get_stack_shape(self.count_matrices(), self.n_columns, self.diagonal)
        return self.broadcast_stack(owner.get_view(values, shape))

    cdef broadcast_stack(self, stack):
        if len(stack) == self.n_components:
            return stack
        return broadcast_to(stack, (self.n_components, self.n_columns, self.n_columns))

    cdef inline double* get_mean(self, index k) noexcept nogil:
        return self.means_ + k * self.n_columns

    cdef inline double* get_covariance(self, index k) noexcept nogil:
        return self.covariances_ + self.get_matrix_index(k) * self.covariance_size

    cdef inline double* get_factor(self, index k) noexcept nogil:
        return self.factors_ + self.get_matrix_index(k) * self.covariance_size

    cdef inline double* get_whitener(self, index k) noexcept nogil:
        return self.whiteners + self.get_matrix_index(k) * self.whitener_size

    cdef inline double get_df(self, index k) noexcept nogil:
        return self.dfs_[k] if self.dfs_ else INFINITY

    cdef void compute_derived(
        self, CholeskyWorkspace* cholesky, const double* floors
    ) noexcept nogil:
        """Compute all derived arrays from the weights, means and covariances or factors."""
        self.factor_covariances(cholesky, floors)
        self.set_offsets()

    cdef void factor_covariances(
        self, CholeskyWorkspace* cholesky, const double* floors
    ) noexcept nogil:
        # A matrix of one column is laid out like its diagonal.
        cdef bint is_matrix = not self.diagonal and self.n_columns > 1
        cdef bint tied = is_matrix and self.n_components > 1 and self.has_equal_covariances()
        cdef index k, diagonal_stride = 1 if self.diagonal else self.n_columns + 1
        self.floored = False
        for k in range(self.n_components):
            if tied and k > 0:
                self.copy_first_covariance(k)
            elif self.matrix_owner is not None:
                self.floored_columns_[k] = self.matrix_owner.floored_columns_[0]
                self.log_determinants_[k] = self.matrix_owner.log_determinants_[0]
            else:
                self.floored_columns_[k] = (
                    self.factor_matrix(k, cholesky, floors) if is_matrix else
                    self.factor_diagonal(k, floors)
                )
                self.log_determinants_[k] = 2 * sum_logs(
                    self.get_factor(k), self.n_columns, diagonal_stride
                )
            self.floored = self.floored or self.floored_columns_[k] >= 0
        if self.diagonal:
            self.geometry = SPHERICAL if self.is_spherical() else DIAGONAL
        else:
            self.geometry = TRIANGULAR
            if tied and self.n_columns > BLOCK and self.whiten_means():
                self.geometry = SHARED

    cdef void set_offsets(self) noexcept nogil:
        cdef index k
        for k in range(self.n_components):
            self.offsets_[k] = (
                (self.log_weights_[k] if self.log_weights_ else log(self.weights_[k]))
                - 0.5 * self.log_determinants_[k]
                + compute_log_normalizer(self.get_df(k), self.n_columns)
            )

    cdef inline double get_pivot(self, index k, index j) noexcept nogil:
        """Return the variance of column `j` conditional on the preceding columns."""
        return self.get_factor(k)[j if self.diagonal else j * (self.n_columns + 1)] ** 2

    cdef inline double get_variance(self, index k, index j) noexcept nogil:
        return self.get_covariance(k)[j if self.diagonal else j * (self.n_columns + 1)]

    cdef bint has_equal_covariances(self) noexcept nogil:
        cdef const double* covariances = self.covariances_ if self.covariances_ else self.factors_
        cdef index n_columns = (self.count_matrices() - 1) * self.covariance_size * sizeof(double)
        return memcmp(covariances, covariances + self.covariance_size, n_columns) == 0

    cdef void copy_first_covariance(self, index k) noexcept nogil:
        if not self.is_tied:
            if self.covariances_:
                copy_doubles(self.get_covariance(k), self.get_covariance(0), self.covariance_size)
                copy_doubles(self.get_factor(k), self.get_factor(0), self.covariance_size)
            copy_doubles(self.get_whitener(k), self.get_whitener(0), self.whitener_size)
        self.log_determinants_[k] = self.log_determinants_[0]
        self.floored_columns_[k] = self.floored_columns_[0]

    cdef inline double get_floor(self, index k, index j, const double* floors) noexcept nogil:
        return max(floors[j], get_resolvable_variance(self.get_mean(k)[j])) if floors else DBL_MIN

    cdef index factor_diagonal(self, index k, const double* floors) noexcept nogil:
        cdef index j, floored = -1
        for j in reversed(range(self.n_columns if self.covariances_ else 0)):
            if not self.get_covariance(k)[j] >= self.get_floor(k, j, floors):
                self.get_covariance(k)[j], floored = self.get_floor(k, j, floors), j
            self.get_factor(k)[j] = sqrt(self.get_covariance(k)[j])
        for j in range(self.n_columns):
            self.get_whitener(k)[j] = 1 / self.get_factor(k)[j]
        return floored

    cdef index factor_matrix(
        self, index k, CholeskyWorkspace* cholesky, const double* floors
    ) noexcept nogil:
        cdef index j, floored = -1
        if self.covariances_:
            for j in range(self.n_columns):
                cholesky.floors[j] = self.get_floor(k, j, floors)
            floored = compute_cholesky(cholesky, self.get_covariance(k))
            write_factor(cholesky, self.get_factor(k))
        else:
            read_factor(cholesky, self.get_factor(k))
        invert_factor(cholesky)
        pack_whitener(cholesky, self.get_whitener(k))
        return floored

    cdef void write_precision(
        self, index k, CholeskyWorkspace* cholesky, double* out
    ) noexcept nogil:
        """Write a component's inverse covariance as a matrix, even if it is diagonal."""
        cdef index j, n_columns = self.n_columns
        if self.diagonal:
            fill(out, 0, n_columns * n_columns)
            for j in range(n_columns):
                out[j * (n_columns + 1)] = 1 / (
                    self.get_covariance(k)[j] if self.covariances_ else self.get_factor(k)[j] ** 2
                )
        else:
            read_factor(cholesky, self.get_factor(k))
            invert_factor(cholesky)
            write_precision(cholesky, out)

    cdef bint is_spherical(self) noexcept nogil:
        cdef index k, j
        for k in range(self.n_components):
            # The spherical kernel squares before it scales, which overflows at extreme scales.
            if not 1e-100 < self.get_factor(k)[0] < 1e100:
                return False
            for j in range(1, self.n_columns):
                if self.get_factor(k)[j] != self.get_factor(k)[0]:
                    return False
        return True

    cdef bint whiten_means(self) noexcept nogil:
        """Whiten the means about mean 0. Return True if all are within MAX_WHITENED_MEAN."""
        cdef index k, j, n_columns = self.n_columns
        cdef const double* factor = self.get_factor(0)
        cdef double* whitened
        for k in range(self.n_components):
            whitened = self.whitened_means + k * n_columns
            for j in range(n_columns):
                whitened[j] = (
                    self.get_mean(k)[j] - self.get_mean(0)[j]
                    - dot(factor + j * n_columns, whitened, j)
                ) / factor[j * n_columns + j]
                if not fabs(whitened[j]) < MAX_WHITENED_MEAN:
                    return False
        return True


cdef bint has_one_matrix(stack, index n_components) except -1:
    """Return True if `stack` holds one matrix, or `n_components` equal ones."""
    if len(stack) != n_components:
        return len(stack) == 1
    if stack.strides[0] == 0:
        return True
    return stack[0, 0, 0] == stack[1, 0, 0] and (stack == stack[0]).all()


cdef Components allocate_components(index n_components, index n_columns, bint diagonal):
    """Allocate uninitialized components. Set their parameters, then call `compute_derived`."""
    cdef Components result = Components.__new__(Components)
    result.set_shape(n_components, n_columns, diagonal)
    result.weights_ = result.alloc_doubles(n_components)
    result.means_ = result.alloc_doubles(n_components * n_columns)
    result.covariances_ = result.alloc_doubles(n_components * result.covariance_size)
    result.allocate_derived(None, None, False)
    return result


cpdef Components estimate_gaussian(Moments moments, double ddof=0):
    if moments is None:
        raise ValueError("moments is None, expected the moments of one component")
    if moments.n_components != 1:
        raise ValueError(f"moments has n_components={moments.n_components}, expected 1")
    cdef Components result = allocate_components(1, moments.n_columns, moments.diagonal)
    result.weights_[0] = 1
    copy_doubles(result.means_, moments.means_, moments.n_columns)
    cdef Arena scratch = create_scratch_arena()
    cdef CholeskyWorkspace cholesky = allocate_cholesky(
        scratch, 1 if moments.diagonal else moments.n_columns
    )
    cdef const double* scatter = moments.scatters_
    cdef double* covariance = result.covariances_
    cdef double divisor = moments.weights_[0] - ddof
    cdef index i
    for i in range(moments.scatter_size):
        covariance[i] = scatter[i] / divisor
    result.compute_derived(&cholesky, scratch.alloc_zeros(moments.n_columns))
    if not (result.floored or moments.diagonal or moments.n_columns == 1):
        result.floored_columns_[0] = find_unstable_pivot(&cholesky, covariance)
    result.floored = result.floored_columns_[0] >= 0 or not isfinite(result.log_determinants_[0])
    return result
