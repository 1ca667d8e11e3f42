"""R's mclust as the only peer of a benchmark case."""

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.peers import MissingPeerError, get_peer_version, programs
from benchmarks.timing import ExternalTimer


def _parse_floats(tokens: list[str]) -> np.ndarray:
    return np.array(tokens, float)


def create_mclust_peers(
    task: str,
    X: np.ndarray,
    *arguments: object,
    get_output: Callable[[list[str]], Any] = _parse_floats,
) -> dict[str, ExternalTimer]:
    """Return a timer for `task` in mclust.R. `get_output` parses the tokens that it prints."""
    if not get_peer_version("mclust"):
        raise MissingPeerError("mclust")

    def call() -> tuple[float, Any]:
        seconds, tokens = programs.run_program((*programs.MCLUST, task), X, *arguments)
        return seconds, get_output(tokens)

    return {"mclust": ExternalTimer(call)}
