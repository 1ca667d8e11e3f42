"""What a family does about components that lose their rows."""

import math

EMPTY_ROWS = 0.5
"""A component with fewer rows is empty."""
SINGLETON_ROWS = 1.5
"""A component with fewer rows has at most one."""


class ReinitializeEmpty:
    """The user asked for `n_components`, so each should have rows."""

    expects_empty = False
    """Whether an empty component is a valid result, which needs no warning."""
    max_iterations_for_recheck: float = 12
    """If the final stage converges this soon, trying to move a component on all rows is cheap."""

    def count_required_rows(self, n_components: int) -> int:
        """Return the number of distinct rows without which a fit is refused."""
        return n_components

    def get_min_rows(self, is_searched: bool) -> float:
        """Return the rows below which a component is redundant. A user's start may isolate one."""
        return SINGLETON_ROWS if is_searched else EMPTY_ROWS

    def get_min_online_weight(self, min_rows: float, total_weight: float) -> float:
        """Return the weight below which online EM treats a component as empty."""
        return min_rows

    def should_reinitialize(self, was_occupied: bool) -> bool:
        return True

    def compute_empty_gain(self, n_parameters: float, weight: float) -> float:
        """Return what the score gains if a component of this size and weight empties."""
        return 0.0


class AllowEmpty(ReinitializeEmpty):
    """`n_components` is an upper bound, and the objective rewards emptying those not needed."""

    expects_empty = True
    max_iterations_for_recheck = math.inf
    min_online_fraction = 2e-3

    def count_required_rows(self, n_components: int) -> int:
        return 0

    def get_min_rows(self, is_searched: bool) -> float:
        return EMPTY_ROWS

    def get_min_online_weight(self, min_rows: float, total_weight: float) -> float:
        return self.min_online_fraction * total_weight

    def should_reinitialize(self, was_occupied: bool) -> bool:
        return was_occupied

    def compute_empty_gain(self, n_parameters: float, weight: float) -> float:
        return 0.5 * n_parameters * math.log1p(weight)
