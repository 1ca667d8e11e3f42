"""The cost of one EM iteration, and how it scales."""

from functools import partial
from itertools import product
from operator import attrgetter

import gaussx as gx
from benchmarks.agreement import create_tolerance_check, get_format_check
from benchmarks.harness import DEFAULT_TARGET, BenchmarkCase, CaseFactories
from benchmarks.machine import get_thread_count
from benchmarks.options import Options
from benchmarks.peers.em import create_em_estimator, create_em_peers
from benchmarks.synthetic import (
    INPUT_FORMATS,
    SHAPES,
    Clusters,
    Shape,
    add_missing_values,
    convert_input,
    generate_clusters,
    sample_shapes,
)
from benchmarks.timing import DifferenceTimer, Timer, measure_peak_memory

TARGETS = {
    "overlapping": {"low": 150, "mid": 30, "high": 12, "wide": 6, "ubm": 8},
    "separated": {"low": 150, "mid": 50, "high": 25, "wide": 11, "ubm": 22},
}
# Sizes that are not multiples of the vector or tile size, each with its key in `TARGETS`.
UNALIGNED_SHAPES = [
    ("low", Shape(480_001, 1, 7)),
    ("low", Shape(480_001, 3, 9)),
    ("low", Shape(320_003, 5, 7)),
    ("mid", Shape(96_001, 15, 17)),
    ("ubm", Shape(48_001, 39, 255, "diag")),
    ("high", Shape(24_961, 61, 15)),
    ("wide", Shape(19_201, 250, 7)),
]
OTHER_SHAPES = [
    Shape(300_000, 1, 4),
    Shape(64_000, 16, 16, "tied"),
    Shape(64_000, 16, 16, "spherical"),
    Shape(6_000, 1000, 2),
    Shape(6_000, 1000, 8, "diag"),
    Shape(10_000, 8, 2000, "diag"),
]
INPUT_FORMATS_SHAPE = Shape(50_000, 8, 8)
HUGE_SHAPE = Shape(10_000_000, 8, 64)


def create_em_timer(data: Clusters, input_format: str, n_iterations: int) -> Timer:
    model = create_em_estimator(
        partial(gx.GaussianMixture, algorithm="em"), data, input_format, n_iterations
    )
    return Timer(partial(model.fit, convert_input(data.X, input_format)), attrgetter("means_"))


def create_iteration_timer(data: Clusters, input_format: str = "float64") -> DifferenceTimer:
    return DifferenceTimer(partial(create_em_timer, data, input_format))


def create_peer_case(
    options: Options,
    shape: Shape,
    separation: str = "overlapping",
    target: float = DEFAULT_TARGET,
    input_format: str = "float64",
) -> BenchmarkCase:
    data = generate_clusters(shape, options, separation)
    peers = create_em_peers(
        data, input_format, include_slow_peers=options.full and shape in SHAPES.values()
    )
    return BenchmarkCase(
        create_iteration_timer(data, input_format),
        peers,
        get_format_check(input_format)
        if input_format == "float32"
        else create_tolerance_check(1e-6),
        target,
        flops=data.shape.flops,
        bytes_moved=data.X.size * (4 if input_format == "float32" else 8),
    )


def create_variational_case(options: Options, shape: Shape) -> BenchmarkCase:
    data = generate_clusters(shape, options)

    def create_timer(n_iterations: int) -> Timer:
        model = gx.BayesianGaussianMixture(
            data.shape.n_components,
            covariance_type=shape.covariance_type,
            means_init=data.initial_means,
        )
        model.set_params(algorithm="em", tol=0, max_iter=n_iterations)
        return Timer(partial(model.fit, data.X))

    return BenchmarkCase(
        DifferenceTimer(create_timer),
        {"plain EM": create_iteration_timer(data)},
        check=None,
        target=1 / 1.2,
    )


def create_missing_values_case(options: Options, shape: Shape) -> BenchmarkCase:
    data = generate_clusters(shape, options)
    incomplete = data._replace(X=add_missing_values(data.X, options.seed))
    return BenchmarkCase(
        create_iteration_timer(incomplete),
        {"complete": create_iteration_timer(data)},
        check=None,
        target=1 / 5,
    )


def create_thread_scaling_case(options: Options, shape: Shape) -> BenchmarkCase:
    data = generate_clusters(shape, options)

    def create_timer(n_threads: int, n_iterations: int) -> Timer:
        return Timer(gx.threads(n_threads)(create_em_timer(data, "float64", n_iterations).call))

    two_thread_timer, one_thread_timer = (
        DifferenceTimer(partial(create_timer, n_threads)) for n_threads in (2, 1)
    )
    return BenchmarkCase(two_thread_timer, {"one thread": one_thread_timer}, check=None, target=1.8)


def create_row_scaling_case(options: Options, shape: Shape) -> BenchmarkCase:
    data = generate_clusters(shape._replace(n_rows=10 * shape.n_rows), options)
    small_timer = create_em_timer(data._replace(X=data.X[: len(data.X) // 10]), "float64", 5)
    return BenchmarkCase(
        create_em_timer(data, "float64", 5),
        {"a tenth": small_timer},
        check=None,
        target=1 / 11,
        # The peak varies a little with how the threads overlap in time.
        max_bytes=1.1 * measure_peak_memory(small_timer.call) + 1e6,
    )


def create_em_memory_case(options: Options, input_format: str) -> BenchmarkCase:
    return BenchmarkCase(
        create_em_timer(generate_clusters(HUGE_SHAPE, options), input_format, 2), max_bytes=100e6
    )


def create_default_memory_case(options: Options) -> BenchmarkCase:
    data = generate_clusters(HUGE_SHAPE, options, "separated")
    model = gx.GaussianMixture(data.shape.n_components, random_state=options.seed)
    return BenchmarkCase(Timer(partial(model.fit, data.X)), max_bytes=100e6)


def _generate_slow_cases(options: Options) -> CaseFactories:
    create_case = partial(create_peer_case, options)
    for name, shape in SHAPES.items():
        yield (
            f"{name} separated, {shape}",
            partial(create_case, shape, "separated", TARGETS["separated"][name]),
        )
        yield f"variational, {name}", partial(create_variational_case, options, shape)
        if get_thread_count() > 1:
            yield f"two threads, {name}", partial(create_thread_scaling_case, options, shape)
    for name, shape in UNALIGNED_SHAPES:
        for separation, targets in TARGETS.items():
            yield (
                f"odd {separation}, {shape}",
                partial(create_case, shape, separation, targets[name]),
            )
    for shape in OTHER_SHAPES:
        yield str(shape), partial(create_case, shape)
    for name in "low", "mid", "high":
        yield f"ten times the rows, {name}", partial(create_row_scaling_case, options, SHAPES[name])
    for input_format in INPUT_FORMATS[:2]:
        yield (
            f"memory, {input_format}, {HUGE_SHAPE}",
            partial(create_em_memory_case, options, input_format),
        )
    yield f"memory, default fit, {HUGE_SHAPE}", partial(create_default_memory_case, options)


def generate_cases(options: Options) -> CaseFactories:
    create_case = partial(create_peer_case, options)
    for name, target in TARGETS["overlapping"].items():
        yield (
            f"{name} overlapping, {SHAPES[name]}",
            partial(create_case, SHAPES[name], target=target),
        )
    yield "tiny, 272 x 2, K=2, full", partial(create_case, Shape(272, 2, 2), target=30)
    for shape in sample_shapes(options.seed, 6 if options.full else 2):
        yield f"drawn, {shape}", partial(create_case, shape)
    for input_format in INPUT_FORMATS[1:]:
        yield (
            f"{input_format}, {INPUT_FORMATS_SHAPE}",
            partial(create_case, INPUT_FORMATS_SHAPE, input_format=input_format),
        )
    for n_columns, n_components in product((2, 4, 8, 16) if options.full else (4,), (1, 8)):
        shape = Shape(200_000, n_columns, n_components)
        yield f"10% missing, {shape}", partial(create_missing_values_case, options, shape)
    if options.full:
        yield from _generate_slow_cases(options)
