"""Runs of EM from many starts, of which the one with the best score is kept.

Candidates run in batches, and a batch is ranked only when all its runs have ended. The result
therefore does not depend on the number of threads.
"""

cimport cython
from libc.math cimport INFINITY, NAN, ceil, fabs
from libc.stdlib cimport free

from gaussx._native._memory cimport DoubleVector, ObjectArray, append_value, index
from gaussx._native._moments cimport Moments
from gaussx._native._random cimport RngState
from gaussx._native._solver cimport EMSolver, Run, StoppingRule, read_stopping_rule
from gaussx._native._strategies cimport (
    CrossValidationScorer,
    Initializer,
    InitializerCycle,
    Proposer,
    Scorer,
)
from gaussx._native._thread_pool cimport ItemFunction, Task, parallel_for

cdef enum:
    # The `start_index` of a candidate whose `run.input_moments` are already set.
    HAS_START = -1
    # A batch with slots for this many new candidates includes one from the initializers.
    MIN_BATCH_FOR_INITIALIZATION = 3


cdef struct SearchOptions:
    # `SearchOptions` in `_em/stages.py` documents these.
    index n_initializations, batch_size, n_reassignments
    double max_candidates, max_candidates_without_improvement
    double min_improvement, duplicate_tolerance, min_batch_gain
    double penalty_threshold, score_noise
    bint keep_runner_up, score_best_run
    StoppingRule final_rule


cdef SearchOptions read_search_options(options) except *:
    cdef SearchOptions result
    result.n_initializations, result.batch_size = options.n_initializations, options.batch_size
    result.n_reassignments, result.max_candidates = options.n_reassignments, options.max_candidates
    result.max_candidates_without_improvement = options.max_candidates_without_improvement
    result.min_improvement, result.min_batch_gain = options.min_improvement, options.min_batch_gain
    result.duplicate_tolerance = options.duplicate_tolerance
    result.penalty_threshold, result.score_noise = options.penalty_threshold, options.score_noise
    result.keep_runner_up, result.score_best_run = options.keep_runner_up, options.score_best_run
    result.final_rule = read_stopping_rule(options.final_rule)
    if result.batch_size < 1:
        raise ValueError(f"options.batch_size must be at least 1, got {result.batch_size}")
    return result


@cython.final
@cython.no_gc
cdef class Candidate:
    cdef Run run
    # The index of the run's start in the `InitializerCycle`, or HAS_START.
    cdef index start_index
    cdef double score
    cdef bint is_scored

    def __cinit__(self, Run run not None):
        run.allocate_lbfgs()
        self.run, self.start_index = run, HAS_START


@cython.final
cdef class MultiStartSearch(Task):
    # One per worker, each with that worker's solver.
    cdef ObjectArray scorers, reassigners
    cdef InitializerCycle initializers
    cdef Proposer proposer
    cdef StoppingRule rule
    cdef SearchOptions options
    cdef object report
    cdef RngState rng
    cdef double total_weight
    # The first `n_retained` are the best candidate and any runner-up. The current batch follows
    # them, up to `n_filled`. A discarded candidate's memory is reused.
    cdef ObjectArray candidates
    cdef index n_retained, n_filled
    # The objectives of all distinct optima so far.
    cdef DoubleVector optima
    cdef index n_initializations, n_candidates, n_duplicates_of_best
    cdef bint has_new_best, has_started, is_complete

    def __init__(
        self, list runs not None, list scorers not None, stopping_rule, options, *,
        InitializerCycle initializers=None, Proposer proposer=None, list reassigners=None,
        report=None,
    ):
        self.rule, self.options = read_stopping_rule(stopping_rule), read_search_options(options)
        self.initializers, self.proposer, self.report = initializers, proposer, report
        self.scorers, self.reassigners = ObjectArray(scorers), ObjectArray(reassigners or [])
        self.validate_strategies(runs)
        cdef EMSolver solver = (<Scorer> scorers[0]).solver
        self.total_weight = solver.total_weight
        if initializers is not None:
            self.rng = initializers.seed
            self.n_initializations = max(self.options.n_initializations - initializers.n_starts, 0)
        self.n_filled = self.n_candidates = len(runs)
        self.candidates = ObjectArray(
            [Candidate(run) for run in runs]
            + [Candidate(solver.allocate_run()) for _ in range(self.count_slots() - len(runs))]
        )
        for scorer in scorers:
            (<Scorer> scorer).solver.allocate_acceleration()

    def __dealloc__(self):
        free(self.optima.values)

    cdef int validate_strategies(self, list runs) except -1:
        cdef index n_workers = self.scorers.size
        cdef Scorer scorer
        if not runs or not n_workers:
            raise ValueError(f"runs and scorers must not be empty, got {len(runs)} and {n_workers}")
        if self.options.n_reassignments and self.reassigners.size < n_workers:
            raise ValueError(
                f"len(reassigners) must be at least n_workers={n_workers}, "
                f"got {self.reassigners.size}"
            )
        if self.initializers is None and self.options.n_initializations > 0:
            raise ValueError(
                f"n_initializations={self.options.n_initializations} requires initializers"
            )
        if self.initializers is not None and self.initializers.max_workers < n_workers:
            raise ValueError(
                f"initializers must support n_workers={n_workers}, "
                f"got max_workers={self.initializers.max_workers}"
            )
        for reassigner in self.reassigners.items:
            (<CrossValidationScorer?> reassigner).solver.validate_run(runs[0])
        for scorer in self.scorers.items:
            for run in runs:
                scorer.solver.validate_run(<Run?> run)
        if self.initializers is not None:
            scorer.solver.m_step.validate_moments(
                (<Initializer> self.initializers.initializers.pointers[0]).template
            )
        if self.proposer is not None:
            self.proposer.validate_moments((<Run> runs[0]).moments)
            scorer.solver.m_step.validate_moments(self.proposer.proposal)
        return 0

    cdef index count_slots(self) noexcept:
        """Return the number of candidates that can exist at once."""
        cdef index n_first = self.n_filled + self.n_initializations
        cdef index n_retained = 1 + self.options.keep_runner_up
        cdef double n_slots = n_first
        if self.proposer is not None:
            n_slots = max(n_slots, n_retained + max(ceil(self.options.max_candidates) - n_first, 1))
        return <index> min(n_slots, n_retained + self.options.batch_size)

    @property
    def best_runs(self):
        if not self.is_complete:
            raise ValueError("best_runs requires a completed search: call run_tasks first")
        cdef Candidate best = <Candidate> self.candidates.pointers[0], runner_up
        if self.n_retained > 1:
            runner_up = <Candidate> self.candidates.pointers[1]
            if runner_up.score > best.score - self.options.min_improvement:
                return [best.run, runner_up.run]
        return [best.run]

    @property
    def best_score(self):
        cdef Candidate best = <Candidate> self.candidates.pointers[0]
        return best.score if self.is_complete and best.is_scored else NAN

    cdef int run(self) except -1 nogil:
        cdef index _start
        if self.has_started:
            raise ValueError("a search can run only once")
        self.has_started = True
        for _start in range(self.n_initializations):
            self.add_initialization()
        self.run_batch()
        if self.proposer is not None:
            self.improve_best()
        self.finish_best(<Candidate> self.candidates.pointers[0], <Scorer> self.scorers.pointers[0])
        self.is_complete = True
        return 0

    cdef int improve_best(self) except -1 nogil:
        """Run batches of proposals, until one is empty or gains less than `min_batch_gain`."""
        cdef index n_without_improvement = 0, n_previous
        cdef double previous_objective
        while True:
            if self.report is not None:
                self.report_progress()
            n_previous, previous_objective = self.n_candidates, self.get_objective(0)
            self.add_proposals(n_without_improvement)
            self.run_batch()
            if self.n_candidates == n_previous or (
                self.get_objective(0) - previous_objective < self.options.min_batch_gain
            ):
                return 0
            n_without_improvement += self.n_candidates - n_previous
            if self.has_new_best:
                n_without_improvement = 0

    cdef int report_progress(self) except -1 nogil:
        cdef double n_expected = max(self.options.max_candidates, self.n_candidates + 1.0)
        with gil:
            self.report("search", self.n_candidates / n_expected, self.get_objective(0))
        return 0

    cdef int add_proposals(self, index n_without_improvement) except -1 nogil:
        """Add the ranked proposals near a new best run, then fill the batch within the budget."""
        cdef index _proposal, rank = 0, n_previous = self.n_candidates
        # The more candidates have reached the best optimum, the less likely a better one is.
        cdef double max_without_improvement = self.options.max_candidates_without_improvement * (
            1 - self.n_duplicates_of_best / max(n_previous - 1.0, 1.0)
        )
        cdef index n_requested = <index> min(
            self.options.max_candidates - n_previous,
            max_without_improvement - n_without_improvement,
            <double> self.options.batch_size,
        )
        if self.has_new_best:
            self.has_new_best = False
            self.proposer.set_moments((<Candidate> self.candidates.pointers[0]).run.moments)
            while self.proposer.propose_ranked(rank):
                self.add_start(self.proposer.proposal)
                rank += 1
        n_requested -= rank
        # An initialization takes longest, so threads balance best if it comes early in the batch.
        if n_requested >= MIN_BATCH_FOR_INITIALIZATION and self.initializers is not None:
            self.add_initialization()
            n_requested -= 1
        for _proposal in range(n_requested):
            self.proposer.propose_random(&self.rng)
            self.add_start(self.proposer.proposal)
        return 0

    cdef int add_initialization(self) except -1 nogil:
        """Add a candidate whose start is computed by the worker that runs it."""
        cdef void* candidate = self.add_candidate()
        (<Candidate> candidate).start_index = self.initializers.n_starts
        self.initializers.n_starts += 1
        return 0

    cdef int add_start(self, Moments start) except -1 nogil:
        cdef void* candidate = self.add_candidate()
        (<Scorer> self.scorers.pointers[0]).solver.m_step.convert_moments_into(
            (<Candidate> candidate).run.input_moments, start
        )
        return 0

    cdef void* add_candidate(self) except NULL nogil:
        """Reset and return a free candidate. If there is none, run the current batch first."""
        if self.n_filled == self.candidates.size:
            self.run_batch()
        cdef void* candidate = self.candidates.pointers[self.n_filled]
        (<Candidate> candidate).start_index, (<Candidate> candidate).is_scored = HAS_START, False
        (<Candidate> candidate).run.reset_run()
        self.n_filled, self.n_candidates = self.n_filled + 1, self.n_candidates + 1
        return candidate

    cdef int run_batch(self) except -1 nogil:
        """Run EM from the new candidates, score those that can improve the best, and rank them."""
        parallel_for(
            <ItemFunction> MultiStartSearch.run_item, <void*> self,
            self.n_filled - self.n_retained, self.scorers.size,
        )
        if self.n_retained == 0:
            self.n_retained, self.has_new_best = 1, True
            append_value(&self.optima, self.get_objective(0))
        cdef index slot, n_ranked = self.n_retained
        for slot in range(self.n_retained, self.n_filled):
            if self.record_optimum(self.get_objective(slot)) and self.can_improve_best(slot):
                self.swap_candidates(slot, n_ranked)
                n_ranked += 1
        if n_ranked > self.n_retained:
            parallel_for(
                <ItemFunction> MultiStartSearch.score_item, <void*> self, n_ranked,
                self.scorers.size,
            )
            self.rank_candidates(n_ranked)
        self.n_filled = self.n_retained
        return 0

    cdef int run_item(self, index item, index worker_index) except -1 nogil:
        return self.run_candidate(
            <Candidate> self.candidates.pointers[self.n_retained + item],
            (<Scorer> self.scorers.pointers[worker_index]).solver, worker_index,
        )

    cdef int run_candidate(
        self, Candidate candidate, EMSolver solver, index worker_index
    ) except -1 nogil:
        cdef void* start
        if candidate.start_index != HAS_START:
            start = self.initializers.create_start(candidate.start_index, worker_index)
            solver.m_step.convert_moments_into(candidate.run.input_moments, <Moments> start)
        if self.options.n_reassignments:
            (<CrossValidationScorer> self.reassigners.pointers[worker_index]).reassign_rows(
                candidate.run, self.options.n_reassignments
            )
        return solver.run_em_nogil(candidate.run, self.rule)

    cdef int score_item(self, index item, index worker_index) except -1 nogil:
        return score_candidate(
            <Candidate> self.candidates.pointers[item],
            <Scorer> self.scorers.pointers[worker_index],
        )

    cdef bint record_optimum(self, double objective) noexcept nogil:
        """Return True if `objective` differs from that of every earlier optimum."""
        cdef index i
        cdef double tolerance = self.options.duplicate_tolerance / self.total_weight
        self.n_duplicates_of_best += fabs(objective - self.get_objective(0)) < tolerance
        for i in range(self.optima.size):
            if fabs(objective - self.optima.values[i]) < tolerance:
                return False
        append_value(&self.optima, objective)
        return True

    cdef bint can_improve_best(self, index slot) noexcept nogil:
        """A score does not exceed the training objective, so a much worse run needs no score."""
        return not (<Candidate> self.candidates.pointers[0]).is_scored or (
            self.get_objective(slot)
            > min(self.get_score(0) / self.total_weight, self.get_objective(0))
        )

    cdef void rank_candidates(self, index n_ranked) noexcept nogil:
        """Move the best of the first `n_ranked` candidates to slot 0, and the next to slot 1."""
        cdef index slot, best = self.n_retained
        for slot in range(best + 1, n_ranked):
            if self.get_adjusted_score(slot) > self.get_adjusted_score(best):
                best = slot
        if self.get_score(0) == -INFINITY or (
            self.get_adjusted_score(best) > self.get_score(0) + self.options.min_improvement
        ):
            self.swap_candidates(0, best)
            self.n_duplicates_of_best, self.has_new_best = 0, True
        for slot in range(2, n_ranked):
            if self.get_score(slot) > self.get_score(1):
                self.swap_candidates(1, slot)
        self.n_retained = 1 + self.options.keep_runner_up

    cdef double get_adjusted_score(self, index slot) noexcept nogil:
        """Return the score, less `score_noise` if the run merges tied groups that the best splits.

        One wide component predicts a binary column about as well as a narrow one on each value
        does, and chance must not decide between the two.
        """
        cdef double penalty_decrease = self.total_weight * (
            (<Candidate> self.candidates.pointers[0]).run.quantization_penalty
            - (<Candidate> self.candidates.pointers[slot]).run.quantization_penalty
        )
        if penalty_decrease > self.options.penalty_threshold:
            return self.get_score(slot) - self.options.score_noise
        return self.get_score(slot)

    cdef int finish_best(self, Candidate best, Scorer scorer) except -1 nogil:
        cdef index n_iterations = best.run.count_iterations()
        if self.options.final_rule.max_iterations > n_iterations:
            scorer.solver.run_em_nogil(best.run, self.options.final_rule)
            best.is_scored &= best.run.count_iterations() == n_iterations
        return score_candidate(best, scorer) if self.options.score_best_run else 0

    cdef inline double get_objective(self, index slot) noexcept nogil:
        return (<Candidate> self.candidates.pointers[slot]).run.objective

    cdef inline double get_score(self, index slot) noexcept nogil:
        return (<Candidate> self.candidates.pointers[slot]).score

    cdef inline void swap_candidates(self, index a, index b) noexcept nogil:
        cdef void** slots = self.candidates.pointers
        slots[a], slots[b] = slots[b], slots[a]


cdef int score_candidate(Candidate candidate, Scorer scorer) except -1 nogil:
    if not candidate.is_scored:
        candidate.score, candidate.is_scored = scorer.compute_score(candidate.run), True
    return 0
