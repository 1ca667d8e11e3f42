"""Selection of the component count and the covariance structure, compared with R's Mclust()."""

from functools import partial

import gaussx as gx
from benchmarks.agreement import CheckResult
from benchmarks.harness import BenchmarkCase, CaseFactories
from benchmarks.options import Options
from benchmarks.peers.mclust import create_mclust_peers
from benchmarks.real_data import load_table
from benchmarks.timing import Timer

SMALL = (
    "airquality",
    "Auto",
    "cats",
    "crabs",
    "faithful",
    "galaxies",
    "geyser",
    "iris",
    "mcycle",
    "penguins",
)
LARGE = {"diamonds": 5000, "Default": 10_000, "weather": 20_000}

SelectedModel = tuple[str, int, float]
"""A structure, a number of components, and a BIC for which lower is better."""


def check_bic_no_worse(actual: SelectedModel, reference: SelectedModel) -> CheckResult:
    texts = [
        f"{structure} K={n_components} BIC {bic:.2f}"
        for structure, n_components, bic in (actual, reference)
    ]
    return CheckResult(actual[2] <= reference[2] + 0.01, " against ".join(texts))


def parse_selected_model(tokens: list[str]) -> SelectedModel:
    structure, n_components, bic = tokens
    return structure, int(n_components), -float(bic)


def create_selection_case(
    options: Options, name: str, max_rows: int, target: float
) -> BenchmarkCase:
    X = load_table(name, options, min(max_rows, 100) if options.smoke else max_rows)
    return BenchmarkCase(
        Timer(partial(gx.select_mixture, X, random_state=options.seed), lambda s: s.table[0][:3]),
        create_mclust_peers("select", X, get_output=parse_selected_model),
        check_bic_no_worse,
        target,
    )


def generate_cases(options: Options) -> CaseFactories:
    for name in SMALL:
        yield name, partial(create_selection_case, options, name, 1000, 3)
    for name, max_rows in list(LARGE.items())[: None if options.full else 1]:
        yield (
            f"{name}, {max_rows:,} rows",
            partial(create_selection_case, options, name, max_rows, 30),
        )
