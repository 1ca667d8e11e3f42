"""The command-line options."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

GROUPS = (
    "answer",
    "quality",
    "default",
    "em",
    "estimators",
    "distributions",
    "batches",
    "prediction",
    "wide",
    "imperfect",
    "uncertainty",
    "sequential",
    "selection",
    "startup",
)
SLOW_GROUPS = ("quality", "default", "imperfect", "uncertainty", "selection")
"""Their peers take minutes, so they run only if named, or with `--full`."""
OUTPUT_DIRECTORY = Path(__file__).parent.parent / "build" / "bench"
SMOKE_ROWS = 1500

Problem = TypeVar("Problem")


@dataclass(frozen=True)
class Options:
    filters: tuple[str, ...]
    full: bool
    smoke: bool
    seed: int
    threads: int | None

    @property
    def groups(self) -> list[str]:
        is_brief = not (self.full or self.smoke or self.filters)
        named = [group for group in GROUPS if group in self.filters]
        return named or [group for group in GROUPS if not (is_brief and group in SLOW_GROUPS)]

    @property
    def budget_seconds(self) -> float:
        """The time in seconds to spend on repeating each call."""
        return 0.0 if self.smoke else 0.1 if self.full else 0.04

    def matches_filters(self, name: str) -> bool:
        substrings = [word.lower() for word in self.filters if word not in GROUPS]
        return not substrings or any(word in name.lower() for word in substrings)

    def limit_rows(self, n_rows: int) -> int:
        return min(n_rows, SMOKE_ROWS) if self.smoke else n_rows

    def get_seeds(self, n_seeds: int) -> range:
        return range(n_seeds * self.seed, n_seeds * self.seed + (1 if self.smoke else n_seeds))

    def limit_problems(self, problems: dict[str, Problem]) -> list[tuple[str, Problem]]:
        return list(problems.items())[: 2 if self.smoke else None]
