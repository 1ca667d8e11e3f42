"""Benchmark gaussx against peer libraries, after checking that their outputs agree."""

import argparse
import os
import sys

from benchmarks.options import GROUPS, Options


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "filters",
        nargs="*",
        help=f"groups ({', '.join(GROUPS)}); any other word selects cases by name substring",
    )
    parser.add_argument("--full", action="store_true", help="add the slow cases and slow peers")
    parser.add_argument("--smoke", action="store_true", help="tiny inputs, to check outputs only")
    parser.add_argument("--seed", type=int, default=0, help="seed for the data and random shapes")
    parser.add_argument("--threads", type=int, help="thread count for gaussx and every peer")
    arguments = vars(parser.parse_intermixed_args())
    options = Options(tuple(arguments.pop("filters")), **arguments)
    if options.threads is not None:
        if options.threads < 1:
            parser.error(f"--threads must be at least 1, got {options.threads}")
        for library in "GAUSSX", "MKL", "OMP", "OPENBLAS":
            os.environ[f"{library}_NUM_THREADS"] = str(options.threads)

    # BLAS reads its thread count when NumPy is first imported.
    from benchmarks.suite import run_suite

    return run_suite(options)


if __name__ == "__main__":
    sys.exit(main())
