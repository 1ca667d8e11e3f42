# The implementations of `EStep` for elliptical components.


@cython.no_gc
cdef class KernelEStep(RangeEStep):
    """Reads the components of a `GaussianMStep`. Subclasses define `update_range_moments`."""

    cdef Components components
    cdef public double log_responsibility_cutoff
    cdef ParameterExpansion expansion

    def __init__(self, GaussianMStep m_step not None, double log_cutoff, bint expands):
        self.components, self.log_responsibility_cutoff = m_step.get_components(), log_cutoff
        EStep.__init__(self, m_step)
        if expands:
            self.expansion = ParameterExpansion(1 if m_step.diagonal else m_step.n_columns)
            self.moments.allocate_posterior_scatter()

    cdef int update_moments(self) except -1 nogil:
        self.update_range_moments(0, self.n_rows)
        if self.expansion is not None and not (<GaussianMStep> self.m_step).is_regularized:
            self.expansion.expand_step(self.moments, self.components)
        return 0

    cdef inline void apply_cutoff(self) noexcept nogil:
        self.components.log_responsibility_cutoff = max(
            min(self.log_responsibility_cutoff, -1.0), DEFAULT_LOG_CUTOFF
        )


@cython.final
@cython.no_gc
cdef class DenseEStep(KernelEStep):
    cdef FusedPass fused_pass

    def __init__(
        self, GaussianMStep m_step not None, Rows rows not None, double log_cutoff=-INFINITY,
        bint expands=False,
    ):
        KernelEStep.__init__(self, m_step, log_cutoff, expands)
        self.n_rows = rows.n_rows
        self.fused_pass = FusedPass.create(
            self.components, Tile.create(rows, 0, self.n_rows), self.moments, True
        )

    cdef int update_range_moments(self, index start, index stop) except -1 nogil:
        self.apply_cutoff()
        return self.fused_pass.recompute_moments(start, stop, False)

    cdef double compute_log_likelihood(
        self, index start, index stop, const double* floors
    ) except? -1 nogil:
        self.apply_cutoff()
        return self.fused_pass.compute_log_likelihood(start, stop, floors)

    cdef void reset_state(self, bint is_adaptive) noexcept nogil:
        if self.fused_pass.expectation.pruner is not None:
            self.fused_pass.expectation.pruner.is_enabled = True
            self.fused_pass.expectation.pruner.n_disabled_passes = 0 if is_adaptive else -1


@cython.no_gc
cdef class CallbackEStep(KernelEStep):
    cdef object function
    cdef double* penalized_log_weights

    def __init__(
        self, GaussianMStep m_step not None, function, double log_cutoff=-INFINITY,
        bint expands=False,
    ):
        KernelEStep.__init__(self, m_step, log_cutoff, expands)
        self.function = function
        self.penalized_log_weights = self.alloc_doubles(m_step.n_components)

    def compute_moments(self, components):
        return self.function(components)

    cdef int update_range_moments(self, index start, index stop) except -1 nogil:
        self.apply_cutoff()
        with gil:
            return self.call_compute_moments()

    cdef int call_compute_moments(self) except -1:
        cdef Components components = self.components
        cdef double* log_weights = components.log_weights_
        cdef index k
        # Pickled components are rebuilt from their log weights, which must include the penalty.
        if self.m_step.quantization_penalty:
            components.log_weights_ = self.penalized_log_weights
            for k in range(components.n_components):
                self.penalized_log_weights[k] = (
                    components.offsets_[k] + 0.5 * components.log_determinants_[k]
                    - compute_log_normalizer(components.get_df(k), components.n_columns)
                )
        components.conditioner = None
        try:
            moments = self.compute_moments(components)
        finally:
            components.log_weights_ = log_weights
        self.moments.require_same_shape(moments)
        self.moments.copy_from(moments)
        return 0
