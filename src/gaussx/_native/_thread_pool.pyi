from collections.abc import Callable, Sequence

class Task:
    """Compiled work that runs without the GIL."""

def run_tasks(
    tasks: Sequence[Task], max_workers: int, foreground: Callable[[], object] | None = None
) -> None:
    """Run the tasks on up to `max_workers` threads. The caller's first runs any `foreground`."""

def run_python_function(function: Callable[[int], object], n_items: int, max_workers: int) -> None:
    """Call `function(item)` for each item in `range(n_items)`, starting the items in order."""
