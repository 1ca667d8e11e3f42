# The M-step of Student-t components (Liu and Rubin 1995), with Fisher scoring for df.


@cython.final
@cython.no_gc
cdef class StudentStep(GaussianMStep):
    cdef double* initial_dfs
    cdef bint estimates_df
    cdef double min_df, df_at_floor, max_tied_weight

    def __init__(
        self, *arguments, df, bint estimates_df, double min_df, double df_at_floor,
        double max_tied_weight=0,
    ):
        self.max_tied_weight = max_tied_weight
        self.is_student_t = True
        GaussianMStep.__init__(self, *arguments)
        self.initial_dfs = self.copy_array(df, self.n_components)
        self.estimates_df, self.min_df, self.df_at_floor = estimates_df, min_df, df_at_floor

    cdef void initialize_student_statistics(self, Moments moments) noexcept nogil:
        cdef index k
        for k in range(self.n_components):
            moments.tails_[k * N_TAIL_SUMS] = moments.weights_[k]
            moments.tails_[k * N_TAIL_SUMS + 1] = moments.weights_[k] / self.initial_dfs[k]
            moments.tails_[k * N_TAIL_SUMS + 2] = 0

    cdef void write_components(self, Moments moments, Components out) noexcept nogil:
        cdef index k
        self.begin_update(moments, out)
        # Dividing by the sum of precision scales has the same fixed point as dividing by the
        # count and converges faster (Kent, Tyler and Vardi 1994), if each volume is free.
        if self.rule.volume == EQUAL or not self.is_exact:
            for k in range(self.n_components):
                self.rule.divisors[k] = moments.get_count(k)
        self.finish_update(out)
        for k in range(self.n_components):
            out.dfs_[k] = self.initial_dfs[k]
            if self.estimates_df and moments.get_count(k) > 0:
                out.dfs_[k] = self.compute_next_df(moments.tails_ + k * N_TAIL_SUMS, out, k)
        out.set_offsets()

    cdef double compute_next_df(self, const double* sums, Components out, index k) noexcept nogil:
        """Return df after one scoring step, bounded below where the scale is near its floor.

        On tied values the likelihood is unbounded as df and the scale decrease together.
        """
        cdef double df = apply_df_step(sums[1] / sums[0], sums[2] / sums[0]), lower_bound = 0
        cdef index j
        for j in range(self.n_columns):
            lower_bound = max(
                lower_bound,
                self.df_at_floor * min(self.min_variances[j] / out.get_pivot(k, j), 1.0),
            )
        if out.weights_[k] < self.max_tied_weight:
            lower_bound = self.df_at_floor
        self.is_exact &= df >= lower_bound
        return max(df, lower_bound, self.min_df)
