from gaussx._core.arrays import Floats
from gaussx._native._moments import Moments
from gaussx._native._solver import EMSolver, RangeEStep, Run
from gaussx._native._thread_pool import Task

class Initializer:
    """Produces the moments from which a run starts."""

class FixedInitializer(Initializer):
    """Cycles through `starts` that were computed in advance, for example with NumPy."""

    def __init__(self, starts: list[Moments]) -> None: ...

class ProposalInitializer(Initializer):
    """Returns the ranked proposals near `moments`, and then random ones."""

    def __init__(self, proposer: Proposer, moments: Moments) -> None: ...

class InitializerCycle:
    """Takes starts from `initializers` in turn. Each depends only on `seed` and on its index."""

    def __init__(self, initializers: list[Initializer], seed: int) -> None: ...
    def create_starts(self, n_starts: int) -> list[Moments]: ...

class InitializationTask(Task):
    """Computes the next `n_starts` starts of `cycle`."""

    def __init__(self, cycle: InitializerCycle, n_starts: int) -> None: ...
    @property
    def starts(self) -> list[Moments]: ...

class Proposer:
    """Produces starts near an optimum."""

    def propose_starts(self, moments: Moments) -> list[Moments]:
        """Return the deterministic proposals near `moments`, best first."""

class Scorer:
    """Scores a run by its total objective less `penalty`. Higher is better."""

    def __init__(self, solver: EMSolver, penalty: float = 0) -> None: ...
    def score_run(self, run: Run) -> float: ...

class CrossValidationScorer(Scorer):
    """Sums each fold's log densities under a fit to the other folds.

    The rows of `e_step` are sorted by fold. No row scores below its `log_density_floors`.
    A `prediction_e_step` on the same rows fits and scores the folds with another model.
    """

    def __init__(
        self,
        solver: EMSolver,
        e_step: RangeEStep,
        fold_offsets: list[int],
        log_density_floors: Floats | float,
        prediction_e_step: RangeEStep | None = None,
    ) -> None: ...
    def reassign_run(self, run: Run, n_rounds: int) -> None:
        """Assign each fold's rows under a fit to the other folds, and restart `run` from that."""
