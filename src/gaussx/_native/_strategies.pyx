"""Initializers, proposers and scorers. `_strategies.pxd` documents their interfaces."""

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport uint64_t

from gaussx._native._memory cimport Arena, ObjectArray, fill, index
from gaussx._native._moments cimport (
    Moments,
    Term,
    combine_terms,
    create_term,
    create_zero_moments,
)
from gaussx._native._random cimport RngState, create_rng_state
from gaussx._native._solver cimport EMSolver, RangeEStep, Run
from gaussx._native._thread_pool cimport Task, check_interrupt, parallel_for


cdef Moments allocate_start(Moments template):
    return create_zero_moments(template.n_components, template.n_columns, template.diagonal, False)


@cython.no_gc
cdef class Initializer(Arena):
    cdef void* create_start(
        self, index start_index, RngState* rng, index worker_index
    ) except NULL nogil:
        with gil:
            raise NotImplementedError()


@cython.final
@cython.no_gc
cdef class FixedInitializer(Initializer):
    cdef ObjectArray starts

    def __init__(self, list starts not None):
        self.template, self.starts = <Moments?> starts[0], ObjectArray(starts)
        self.max_workers = 1 << 30
        for start in starts:
            self.template.require_same_shape(start)

    cdef void* create_start(
        self, index start_index, RngState* rng, index worker_index
    ) except NULL nogil:
        return self.starts.pointers[start_index % self.starts.size]


@cython.final
@cython.no_gc
cdef class ProposalInitializer(Initializer):
    cdef Proposer proposer

    def __init__(self, Proposer proposer not None, Moments moments):
        proposer.validate_moments(moments)
        proposer.set_moments(moments)
        self.proposer, self.template, self.max_workers = proposer, proposer.proposal, 1

    cdef void* create_start(
        self, index start_index, RngState* rng, index worker_index
    ) except NULL nogil:
        if not self.proposer.propose_ranked(start_index):
            self.proposer.propose_random(rng)
        return <void*> self.proposer.proposal


@cython.final
@cython.no_gc
cdef class InitializerCycle:
    def __init__(self, list initializers not None, uint64_t seed):
        if not initializers:
            raise ValueError("initializers must have at least one item, got []")
        cdef Initializer initializer, first = <Initializer?> initializers[0]
        self.initializers, self.seed = ObjectArray(initializers), seed
        self.max_workers = first.max_workers
        for initializer in initializers:
            first.template.require_same_shape(initializer.template)
            self.max_workers = min(self.max_workers, initializer.max_workers)

    def create_starts(self, index n_starts):
        cdef InitializationTask task = InitializationTask(self, n_starts)
        with nogil:
            task.run()
        return task.starts

    cdef void* create_start(self, index start_index, index worker_index) except NULL nogil:
        cdef RngState rng = create_rng_state(self.seed, start_index)
        cdef index size = self.initializers.size
        return (<Initializer> self.initializers.pointers[start_index % size]).create_start(
            start_index // size, &rng, worker_index
        )


@cython.final
cdef class InitializationTask(Task):
    cdef InitializerCycle cycle
    cdef index first_index
    cdef ObjectArray results

    def __init__(self, InitializerCycle cycle not None, index n_starts):
        cdef Initializer first = <Initializer> cycle.initializers.pointers[0]
        self.results = ObjectArray([allocate_start(first.template) for _ in range(n_starts)])
        self.cycle, self.first_index = cycle, cycle.n_starts
        cycle.n_starts += self.results.size

    @property
    def starts(self):
        return self.results.items[:]

    cdef int run(self) except -1 nogil:
        return parallel_for(store_start, <void*> self, self.results.size, self.cycle.max_workers)


cdef int store_start(void* task, index item, index worker_index) except -1 nogil:
    cdef void* start = (<InitializationTask> task).cycle.create_start(
        (<InitializationTask> task).first_index + item, worker_index
    )
    (<Moments> (<InitializationTask> task).results.pointers[item]).copy_from(<Moments> start)
    return 0


@cython.no_gc
cdef class Proposer(Arena):
    def propose_starts(self, Moments moments):
        self.validate_moments(moments)
        self.set_moments(moments)
        cdef list starts = []
        cdef bint has_proposal
        cdef index rank
        while True:
            rank = len(starts)
            with nogil:
                has_proposal = self.propose_ranked(rank)
            if not has_proposal:
                return starts
            starts.append(self.copy_proposal())

    cdef Moments copy_proposal(self):
        cdef Moments start = allocate_start(self.proposal)
        start.copy_from(self.proposal)
        return start

    cdef void set_moments(self, Moments moments) noexcept nogil:
        pass

    cdef bint propose_ranked(self, index rank) except -1 nogil:
        return False

    cdef int propose_random(self, RngState* rng) except -1 nogil:
        raise NotImplementedError()

    cdef int validate_moments(self, Moments moments) except -1:
        raise NotImplementedError()


@cython.no_gc
cdef class Scorer(Arena):
    def __init__(self, EMSolver solver not None, double penalty=0):
        self.solver, self.penalty = solver, penalty

    def score_run(self, Run run not None):
        self.solver.validate_run(run)
        cdef double score
        with nogil:
            score = self.compute_score(run)
        return score

    cdef double compute_score(self, Run run) except? -1 nogil:
        return run.objective * self.solver.total_weight - self.penalty


@cython.final
@cython.no_gc
cdef class CrossValidationScorer(Scorer):
    """Moments are additive, so one E-step gives those of every fold, and an M-step on the other
    folds gives the parameters that predict each (Shinozaki and Ostendorf 2008).
    """

    def __init__(
        self, EMSolver solver not None, RangeEStep e_step not None, list fold_offsets not None,
        log_density_floors not None, RangeEStep prediction_e_step=None,
    ):
        cdef index fold, n_folds = len(fold_offsets) - 1
        if n_folds < 2 or fold_offsets != sorted(fold_offsets) or not (
            0 <= fold_offsets[0] <= fold_offsets[n_folds] <= e_step.n_rows
        ):
            raise ValueError(
                f"fold_offsets must be 3 or more sorted values in [0, {e_step.n_rows}], "
                f"got {fold_offsets}"
            )
        if e_step.m_step is not solver.m_step:
            raise ValueError("e_step.m_step must be solver.m_step, got another M-step")
        self.solver, self.e_step, self.n_folds = solver, e_step, n_folds
        self.prediction_e_step = prediction_e_step or e_step
        self.prediction_e_step.m_step.validate_moments(solver.m_step.allocate_moments())
        if self.prediction_e_step.n_rows != e_step.n_rows:
            raise ValueError(
                f"prediction_e_step must have {e_step.n_rows} rows, got {prediction_e_step.n_rows}"
            )
        if isinstance(log_density_floors, float):
            self.log_density_floors = self.alloc_doubles(e_step.n_rows)
            fill(self.log_density_floors, log_density_floors, e_step.n_rows)
        else:
            self.log_density_floors = self.copy_array(log_density_floors, e_step.n_rows)
        self.fold_moments = ObjectArray([solver.m_step.allocate_moments() for _ in range(n_folds)])
        self.training_moments = solver.m_step.allocate_moments()
        self.terms = <Term*> self.alloc_array(n_folds, sizeof(Term))
        self.deviation = self.alloc_doubles(solver.m_step.n_columns)
        self.fold_offsets = self.alloc_indices(n_folds + 1)
        for fold in range(n_folds + 1):
            self.fold_offsets[fold] = fold_offsets[fold]

    def reassign_run(self, Run run not None, index n_rounds):
        self.solver.validate_run(run)
        with nogil:
            self.reassign_rows(run, n_rounds)

    cdef double compute_score(self, Run run) except? -1 nogil:
        cdef index fold
        cdef double total = 0
        self.compute_all_fold_moments(run)
        for fold in range(self.n_folds):
            self.fit_other_folds(fold, self.prediction_e_step)
            total += self.prediction_e_step.compute_log_likelihood(
                self.fold_offsets[fold], self.fold_offsets[fold + 1], self.log_density_floors
            )
        return total if total == total else -INFINITY

    cdef int reassign_rows(self, Run run, index n_rounds) except -1 nogil:
        """Assign each fold's rows under a fit to the other folds, and restart `run` from that."""
        cdef index _round, fold
        self.compute_all_fold_moments(run)
        for _round in range(n_rounds):
            for fold in range(self.n_folds):
                self.fit_other_folds(fold, self.e_step)
                self.compute_fold_moments(fold)
        self.merge_folds(-1, run.input_moments)
        run.reset_run()
        return 0

    cdef int compute_all_fold_moments(self, Run run) except -1 nogil:
        cdef index fold
        self.solver.m_step.update_parameters(run.input_moments)
        self.solver.m_step.save_state(self.training_moments)
        for fold in range(self.n_folds):
            self.compute_fold_moments(fold)
        return 0

    cdef int compute_fold_moments(self, index fold) except -1 nogil:
        self.e_step.update_range_moments(self.fold_offsets[fold], self.fold_offsets[fold + 1])
        (<Moments> self.fold_moments.pointers[fold]).copy_from(self.e_step.moments)
        return 0

    cdef void merge_folds(self, index excluded_fold, Moments out) noexcept nogil:
        # Subtracting a fold from the total would leave an outlier's rounding error behind.
        cdef index fold, n_terms = 0
        for fold in range(self.n_folds):
            if fold != excluded_fold:
                self.terms[n_terms] = create_term(<Moments> self.fold_moments.pointers[fold], 1)
                n_terms += 1
        combine_terms(out, self.terms, n_terms, self.deviation)

    cdef int fit_other_folds(self, index fold, RangeEStep e_step) except -1 nogil:
        check_interrupt()
        self.merge_folds(fold, self.training_moments)
        return e_step.m_step.update_parameters(self.training_moments)
