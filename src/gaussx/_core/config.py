"""The package version, and a report of the runtime configuration."""

import platform

import numpy as np
import scipy

from gaussx._core.simd import INSTRUCTION_SET, kernels, list_usable_instruction_sets
from gaussx._core.threads import get_thread_count

# Must be a literal: setuptools and tools/check_release_tag.py read it without importing gaussx.
__version__ = "0.3.0"


def show_config() -> None:
    """Print the versions, the instruction set in use and the number of threads."""
    print(
        f"gaussx {__version__} on {platform.system()} {platform.machine()}\n"
        f"Python {platform.python_version()}, NumPy {np.__version__}, SciPy {scipy.__version__}\n"
        f"instruction set: {INSTRUCTION_SET} ({kernels.VECTOR_LANES} lanes); "
        f"usable here: {', '.join(list_usable_instruction_sets())}\n"
        f"threads: {get_thread_count()}"
    )
