"""Running moments, Robbins-Monro estimation and conjugate updates. These have no peer library."""

from functools import partial

import numpy as np

import gaussx as gx
from benchmarks.harness import BenchmarkCase, CaseFactories
from benchmarks.options import Options
from benchmarks.synthetic import INPUT_FORMATS, convert_input
from benchmarks.timing import Timer

SIZES = {"one row": 1, "small": 300, "large": 1_000_000}
N_COLUMNS = 4
# Each estimator, and the distribution of its input.
ESTIMATORS = {
    "SequentialGaussian": (gx.SequentialGaussian, gx.Gaussian(1, std=2)),
    "SequentialStudentT": (partial(gx.SequentialStudentT, df=4), gx.StudentT(0.5, df=4, scale=1.2)),
    "SequentialVonMises": (gx.SequentialVonMises, gx.VonMises(1, 3)),
}


def generate_rows(options: Options, size: str) -> np.ndarray:
    return np.random.default_rng(options.seed).normal(
        3, 2, (options.limit_rows(SIZES[size]), N_COLUMNS)
    )


def create_scalar_update_case(options: Options, name: str) -> BenchmarkCase:
    estimator_class, distribution = ESTIMATORS[name]
    values = distribution.sample(options.limit_rows(SIZES["large"]), options.seed)
    timer = Timer(lambda: estimator_class().update(values))
    return BenchmarkCase(timer, max_seconds=len(values) / 50e6, n_rows=len(values))


def create_row_update_case(options: Options) -> BenchmarkCase:
    X = generate_rows(options, "small")
    running = gx.RunningGaussian().update(X)
    return BenchmarkCase(Timer(partial(running.update, X[0])), max_seconds=2e-6)


def create_batch_update_case(options: Options, size: str, input_format: str) -> BenchmarkCase:
    X = convert_input(generate_rows(options, size), input_format)
    return BenchmarkCase(
        Timer(lambda: gx.RunningGaussian().update(X)), bytes_moved=np.asarray(X).nbytes
    )


def create_root_finding_case(options: Options) -> BenchmarkCase:
    n_steps, noise = options.limit_rows(20_000), np.random.default_rng(options.seed).normal
    find_root = partial(gx.robbins_monro, lambda point: point - 2 + noise(), 0.0, n_steps)
    return BenchmarkCase(Timer(find_root), n_rows=n_steps)


def create_prior_update_case(options: Options, name: str, size: str) -> BenchmarkCase:
    X, zeros, identity = generate_rows(options, size), np.zeros(N_COLUMNS), np.eye(N_COLUMNS)
    prior, data = {
        "MeanPrior": (gx.MeanPrior(gx.Gaussian(zeros, cov=identity), cov=identity), X),
        "PrecisionPrior": (gx.PrecisionPrior(gx.Wishart(6, identity), mean=zeros), X),
        "NormalGamma": (gx.NormalGamma(0, 2, shape=3, rate=0.5), X[:, 0].copy()),
        "NormalWishart": (gx.NormalWishart(zeros, 2, 6, identity), X),
    }[name]
    return BenchmarkCase(Timer(partial(prior.update, data)), bytes_moved=data.nbytes)


def generate_cases(options: Options) -> CaseFactories:
    for name in ESTIMATORS:
        yield f"{name}, scalars", partial(create_scalar_update_case, options, name)
    yield "robbins_monro", partial(create_root_finding_case, options)
    yield "RunningGaussian update, one row", partial(create_row_update_case, options)
    for arguments in (
        ("small", "float64"),
        *(("large", input_format) for input_format in INPUT_FORMATS),
    ):
        yield (
            f"RunningGaussian update, {', '.join(arguments)}",
            partial(create_batch_update_case, options, *arguments),
        )
    for name in "MeanPrior", "PrecisionPrior", "NormalGamma", "NormalWishart":
        for size in SIZES:
            yield f"{name} update, {size}", partial(create_prior_update_case, options, name, size)
