"""Each distribution's methods, compared with scipy.stats and NumPy's generators."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

import gaussx as gx
from benchmarks import real_data
from benchmarks.agreement import (
    check_likelihood_no_lower,
    check_same_distribution,
    create_tolerance_check,
    get_format_check,
)
from benchmarks.harness import DEFAULT_TARGET, BenchmarkCase, CaseFactories
from benchmarks.options import Options
from benchmarks.synthetic import INPUT_FORMATS, convert_input, sample_shapes
from benchmarks.timing import Timer

SIZES = {"one row": 1, "small": 300, "large": 1_000_000}
MAX_CELLS = 8_000_000
TARGETS = {
    ("Gaussian", "logpdf"): 4,
    ("Gaussian", "fit"): 4,
    ("VonMises", "logpdf"): 10,
    ("VonMises", "fit"): 10,
    ("StudentT", "fit"): 50,
}
# SciPy computes these iteratively, or one point at a time, so "large" has fewer rows for them.
MAX_ROWS = {
    ("Gamma", "ppf"): 100_000,
    ("Mixture", "ppf"): 20_000,
    ("StudentT", "fit"): 20_000,
    ("StudentT", "ppf"): 100_000,
    ("VonMises", "ppf"): 400,
    ("Wishart", "logpdf"): 3000,
    ("Wishart", "pdf"): 3000,
    ("Wishart", "sample"): 20_000,
}
# The names in SciPy's frozen distributions, and then in its newer classes.
SCIPY_NAMES = {"sample": "rvs", "sf": "ccdf", "ppf": "icdf"}


class Subject(NamedTuple):
    """One distribution in each library."""

    gaussx: Any
    scipy: dict[str, Any]
    numpy_draw: Callable[[np.random.Generator, int], Any] | None = None
    scipy_fit: Callable[[Any], Any] | None = None
    """Returns the parameters, in the order in which SciPy takes them."""

    @property
    def type_name(self) -> str:
        return type(self.gaussx).__name__

    def get_target(self, method: str) -> float:
        return TARGETS.get((self.type_name, method), DEFAULT_TARGET)

    def get_row_count(self, options: Options, method: str, size: str) -> int:
        max_rows = MAX_ROWS.get((self.type_name, method), MAX_CELLS // np.size(self.gaussx.mean))
        return options.limit_rows(min(SIZES[size], max_rows))

    def sample_points(self, options: Options, method: str, size: str) -> Any:
        rng, n_rows = np.random.default_rng(options.seed), self.get_row_count(options, method, size)
        points = rng.random(n_rows) if method == "ppf" else self.gaussx.sample(n_rows, rng)
        return points[0] if size == "one row" else points


def generate_covariance(n_columns: int, seed: int) -> np.ndarray:
    root = np.random.default_rng(seed).normal(size=(n_columns, 2 * n_columns))
    return root @ root.T / (2 * n_columns)


def create_gaussian_subject(n_columns: int, seed: int) -> Subject:
    mean, cov = np.linspace(-1, 1, n_columns), generate_covariance(n_columns, seed)
    return Subject(
        gx.Gaussian(mean, cov=cov),
        {"SciPy": stats.multivariate_normal(mean, cov)},
        lambda rng, n: rng.multivariate_normal(mean, cov, n, method="cholesky"),
        stats.multivariate_normal.fit,
    )


def create_subjects(options: Options) -> dict[str, Subject]:
    loc = np.arange(8.0)
    shape = generate_covariance(8, options.seed)
    scale = generate_covariance(4, options.seed)
    weights, means_and_stds = [0.2, 0.5, 0.3], [(-2.0, 0.5), (0.0, 1.0), (3.0, 2.0)]
    # Adding 9 makes the random column count differ from the fixed one.
    column_counts = 8, 9 + sample_shapes(options.seed, 1)[0].n_columns
    return {
        "Gaussian": Subject(
            gx.Gaussian(1, std=2),
            {"SciPy": stats.norm(1, 2), "SciPy Normal": stats.Normal(mu=1, sigma=2)},
            lambda rng, n: rng.normal(1, 2, n),
            stats.norm.fit,
        ),
        **{
            f"Gaussian D={n_columns}": create_gaussian_subject(n_columns, options.seed)
            for n_columns in column_counts
        },
        "StudentT": Subject(
            gx.StudentT(1, df=4.5, scale=2),
            {"SciPy": stats.t(4.5, 1, 2)},
            lambda rng, n: 1 + 2 * rng.standard_t(4.5, n),
            stats.t.fit,
        ),
        "StudentT D=8": Subject(
            gx.StudentT(loc, df=4.5, shape=shape), {"SciPy": stats.multivariate_t(loc, shape, 4.5)}
        ),
        # With another mean the libraries would return angles in different intervals of length 2 pi.
        "VonMises": Subject(
            gx.VonMises(0, 3),
            {"SciPy": stats.vonmises(3)},
            lambda rng, n: rng.vonmises(0, 3, n),
            partial(stats.vonmises.fit, fscale=1),
        ),
        "Gamma": Subject(
            gx.Gamma(2.5, scale=3),
            {"SciPy": stats.gamma(2.5, scale=3)},
            lambda rng, n: rng.gamma(2.5, 3, n),
        ),
        "Wishart D=4": Subject(gx.Wishart(7, scale), {"SciPy": stats.wishart(7, scale)}),
        "Mixture": Subject(
            gx.Mixture(weights, [gx.Gaussian(mean, std=std) for mean, std in means_and_stds]),
            {
                "SciPy": stats.Mixture(
                    [stats.Normal(mu=m, sigma=s) for m, s in means_and_stds], weights=weights
                )
            },
        ),
    }


def get_scipy_method(distribution: Any, method: str) -> Callable[..., Any]:
    return getattr(distribution, method if hasattr(distribution, method) else SCIPY_NAMES[method])


def create_evaluation_case(
    options: Options, subject: Subject, method: str, size: str, input_format: str
) -> BenchmarkCase:
    points = subject.sample_points(options, method, size)
    gaussx_input = peer_input = (
        points if input_format == "float64" else convert_input(points, input_format)
    )
    if subject.type_name == "Wishart" and points.ndim == 3:
        peer_input = np.moveaxis(points, 0, -1)
    return BenchmarkCase(
        Timer(partial(getattr(subject.gaussx, method), gaussx_input)),
        {
            peer: Timer(partial(get_scipy_method(d, method), peer_input))
            for peer, d in subject.scipy.items()
        },
        get_format_check(input_format),
        subject.get_target(method),
        bytes_moved=np.asarray(gaussx_input).nbytes
        + 8 * subject.get_row_count(options, method, size),
    )


def create_sampling_case(options: Options, subject: Subject, size: str) -> BenchmarkCase:
    rng = np.random.default_rng(options.seed)
    n_rows = subject.get_row_count(options, "sample", size)

    def create_timer(draw: Callable[[int], Any]) -> Timer:
        return Timer(partial(draw, n_rows), lambda _: draw(3000))

    peers = {
        peer: create_timer(
            partial(d.rvs, random_state=rng) if hasattr(d, "rvs") else partial(d.sample, rng=rng)
        )
        for peer, d in subject.scipy.items()
    }
    if subject.numpy_draw:
        peers["NumPy"] = create_timer(partial(subject.numpy_draw, rng))
    return BenchmarkCase(
        create_timer(partial(subject.gaussx.sample, rng=rng)), peers, check_same_distribution
    )


def create_fit_case(
    subject: Subject, points: np.ndarray, input_format: str = "float64"
) -> BenchmarkCase:
    X, frozen = convert_input(points, input_format), subject.scipy["SciPy"]
    family = getattr(frozen, "dist", stats.multivariate_normal)

    def compute_score(distribution: Any) -> float:
        return np.mean(distribution.logpdf(points[:20_000]))

    peer = Timer(
        partial(subject.scipy_fit, X), lambda parameters: compute_score(family(*parameters))
    )
    return BenchmarkCase(
        Timer(partial(type(subject.gaussx).fit, X), compute_score),
        {"SciPy": peer},
        # SciPy fits a Student-t with a general optimizer, which may stop before the optimum.
        check_likelihood_no_lower
        if subject.type_name == "StudentT"
        else get_format_check(input_format),
        subject.get_target("fit"),
        bytes_moved=np.asarray(X).nbytes,
    )


def create_synthetic_fit_case(
    options: Options, subject: Subject, size: str, input_format: str
) -> BenchmarkCase:
    return create_fit_case(subject, subject.sample_points(options, "fit", size), input_format)


def create_stock_returns_case(options: Options, subject: Subject) -> BenchmarkCase:
    returns = real_data.load_stock_returns(options)
    return create_fit_case(
        subject, returns if np.ndim(subject.gaussx.mean) else returns[:, 0].copy()
    )


def create_entropy_case(subject: Subject) -> BenchmarkCase:
    peers = {peer: Timer(distribution.entropy) for peer, distribution in subject.scipy.items()}
    # A mixture's entropy is a numerical approximation.
    check = create_tolerance_check(1e-2 if subject.type_name == "Mixture" else 1e-8)
    return BenchmarkCase(Timer(subject.gaussx.entropy), peers, check)


def create_probability_case(options: Options, n_columns: int, n_boxes: int) -> BenchmarkCase:
    subject = create_gaussian_subject(n_columns, options.seed)
    upper = subject.gaussx.sample(options.limit_rows(n_boxes), options.seed) + 0.5
    return BenchmarkCase(
        Timer(partial(subject.gaussx.probability, -np.inf, upper)),
        {"SciPy": Timer(partial(subject.scipy["SciPy"].cdf, upper))},
        # Each library estimates its own error to be below 1e-5.
        create_tolerance_check(5e-5),
    )


def create_construction_case(options: Options, n_columns: int) -> BenchmarkCase:
    mean, cov = np.zeros(n_columns), generate_covariance(n_columns, options.seed)

    def create_timer(distribution_class: Any) -> Timer:
        return Timer(lambda: distribution_class(mean, cov=cov).logpdf(mean))

    return BenchmarkCase(
        create_timer(gx.Gaussian), {"SciPy": create_timer(stats.multivariate_normal)}
    )


def create_geometry_case(options: Options, subject: Subject, operation: str) -> BenchmarkCase:
    """Time an operation that SciPy does not have."""
    distribution, X = subject.gaussx, subject.sample_points(options, "mahalanobis", "large")
    arguments = {
        "mahalanobis": [X],
        "marginal": [[0, 1, 2]],
        "condition": [{0: 2.0}],
        "affine": [X[:3], distribution.mean[:3]],
        "kl_divergence": [
            distribution.affine(2 * np.eye(len(distribution.mean)), distribution.mean)
        ],
    }[operation]
    return BenchmarkCase(Timer(partial(getattr(distribution, operation), *arguments)))


def _generate_subject_cases(options: Options, subject: Subject) -> CaseFactories:
    univariate = np.ndim(subject.gaussx.mean) == 0
    float64_inputs = {size: (size, "float64") for size in SIZES}
    other_inputs = {
        f"large, {input_format}": ("large", input_format) for input_format in INPUT_FORMATS[1:]
    }
    for method in ("logpdf", "pdf", "cdf", "sf", "ppf")[: 5 if univariate else 2]:
        uses_all_formats = method == "logpdf" and subject.type_name == "Gaussian"
        for label, arguments in (
            float64_inputs | other_inputs if uses_all_formats else float64_inputs
        ).items():
            yield (
                f"{method}, {label}",
                partial(create_evaluation_case, options, subject, method, *arguments),
            )
    for size in SIZES:
        yield f"sample, {size}", partial(create_sampling_case, options, subject, size)
    for label, arguments in (float64_inputs | other_inputs).items():
        is_included = label in ("small", "large") or (
            label in other_inputs and subject.type_name == "Gaussian"
        )
        if subject.scipy_fit and is_included:
            yield f"fit, {label}", partial(create_synthetic_fit_case, options, subject, *arguments)
    yield "entropy", partial(create_entropy_case, subject)


def generate_cases(options: Options) -> CaseFactories:
    subjects_by_label = create_subjects(options)
    for label, subject in subjects_by_label.items():
        for operation, create_case in _generate_subject_cases(options, subject):
            yield f"{label} {operation}", create_case
    yield (
        "Gaussian fit, stock returns",
        partial(create_stock_returns_case, options, subjects_by_label["Gaussian D=8"]),
    )
    yield (
        "StudentT fit, stock returns",
        partial(create_stock_returns_case, options, subjects_by_label["StudentT"]),
    )
    for n_columns, n_boxes in (2, 1), (2, 20), (2, 2000), (3, 1), (3, 20), (6, 20), (12, 3):
        yield (
            f"Gaussian D={n_columns} probability, {n_boxes:,} boxes",
            partial(create_probability_case, options, n_columns, n_boxes),
        )
    for n_columns in 3, 200:
        yield (
            f"Gaussian D={n_columns} construct and score once",
            partial(create_construction_case, options, n_columns),
        )
    for operation in "mahalanobis", "marginal", "condition", "affine", "kl_divergence":
        create_case = partial(
            create_geometry_case, options, subjects_by_label["Gaussian D=8"], operation
        )
        yield f"Gaussian D=8 {operation}", create_case
