"""The estimators' methods, and the fits of all but the Gaussian mixtures."""

from functools import cache, partial
from itertools import cycle
from operator import attrgetter
from typing import Any

import numpy as np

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
from benchmarks.peers import get_peer_version, import_peer
from benchmarks.peers.em import create_pomegranate_mixture, create_scikit_learn_timer
from benchmarks.problems import standardize_columns
from benchmarks.synthetic import (
    INPUT_FORMATS,
    Shape,
    add_missing_values,
    convert_input,
    generate_clusters,
)
from benchmarks.timing import CHECKED_ITERATIONS, DifferenceTimer, Timer

SIZES = {"one row": 1, "small": 300, "large": 200_000}
LABELLED_SHAPE = Shape(SIZES["large"], 10, 4)
DIAMOND_COMPONENTS = 6
SCORING_TARGETS = {"score_samples": 20, "predict_proba": 15}
POMEGRANATE_METHODS = {"score_samples": "log_probability", "predict_proba": "predict_proba"}


def load_diamonds(options: Options) -> np.ndarray:
    """Standardize the columns, so that float32 peers are stable and k-means results match."""
    return standardize_columns(real_data.load_table("diamonds", options))


@cache
def fit_diamond_models(options: Options, input_format: str = "float64") -> tuple[Any, Any]:
    """Return gaussx's and scikit-learn's estimators with the same parameters."""
    X = convert_input(load_diamonds(options), input_format)
    estimator_class = import_peer("sklearn.mixture").GaussianMixture
    peer_model = estimator_class(
        DIAMOND_COMPONENTS, max_iter=10, reg_covar=1e-4, random_state=0
    ).fit(X)
    names = list(X.columns) if input_format == "frame" else None
    parts = [
        gx.Gaussian(mean, precision=root @ root.T, names=names)
        for mean, root in zip(
            peer_model.means_, peer_model.precisions_cholesky_.astype(float), strict=True
        )
    ]
    weights = peer_model.weights_ / peer_model.weights_.sum(dtype=float)
    return gx.GaussianMixture.from_distribution(gx.Mixture(weights, parts)), peer_model


def create_method_case(
    method: str, gaussx_model: Any, peers: dict[str, Any], X: Any, **case_options: Any
) -> BenchmarkCase:
    peer_timers = {peer: Timer(partial(getattr(model, method), X)) for peer, model in peers.items()}
    return BenchmarkCase(
        Timer(partial(getattr(gaussx_model, method), X)), peer_timers, **case_options
    )


def create_scoring_case(
    options: Options, method: str, size: str, input_format: str
) -> BenchmarkCase:
    gaussx_model, peer_model = fit_diamond_models(options, input_format)
    X = load_diamonds(options)[: SIZES[size]]
    case = create_method_case(
        method,
        gaussx_model,
        {"scikit-learn": peer_model},
        convert_input(X, input_format),
        check=get_format_check(input_format),
    )
    if input_format == "float64":
        targets = {"one row": 20, "large": SCORING_TARGETS.get(method, DEFAULT_TARGET)}
        case.target = targets.get(size, DEFAULT_TARGET)
        if method in POMEGRANATE_METHODS and get_peer_version("pomegranate"):
            model = create_pomegranate_mixture(
                gaussx_model.weights_, gaussx_model.means_, gaussx_model.covariances_
            )
            call = getattr(model, POMEGRANATE_METHODS[method])
            case.peers["pomegranate"] = Timer(partial(call, import_peer("torch").tensor(X)))
            case.check = create_tolerance_check(1e-6)
    return case


def create_sampling_case(options: Options, size: str) -> BenchmarkCase:
    def create_timer(model: Any, **arguments: Any) -> Timer:
        draw = partial(model.sample, **arguments)
        return Timer(partial(draw, options.limit_rows(SIZES[size])), lambda _: draw(5000)[0])

    gaussx_model, peer_model = fit_diamond_models(options)
    # Both get a generator object, so that neither is reseeded in each call.
    peer_model.random_state = np.random.RandomState(options.seed)
    rng = np.random.default_rng(options.seed)
    return BenchmarkCase(
        create_timer(gaussx_model, rng=rng),
        {"scikit-learn": create_timer(peer_model)},
        check_same_distribution,
    )


def create_variational_case(options: Options) -> BenchmarkCase:
    X = load_diamonds(options)
    # The same k-means that initializes scikit-learn's estimator.
    k_means = (
        import_peer("sklearn.cluster").KMeans(DIAMOND_COMPONENTS, n_init=1, random_state=0).fit(X)
    )

    settings = {"n_components": DIAMOND_COMPONENTS, "random_state": 0, "tol": 0, "reg_covar": 1e-6}

    def create_timer(n_iterations: int) -> Timer:
        model = gx.BayesianGaussianMixture(
            **settings, max_iter=n_iterations, algorithm="em", means_init=k_means.cluster_centers_
        )
        return Timer(partial(model.fit, X), attrgetter("means_"))

    peer_model = import_peer("sklearn.mixture").BayesianGaussianMixture(
        **settings, max_iter=CHECKED_ITERATIONS
    )
    peers = {"scikit-learn": create_scikit_learn_timer(peer_model, X)}
    return BenchmarkCase(
        DifferenceTimer(create_timer), peers, create_tolerance_check(1e-6), target=20
    )


def create_supervised_case(
    gaussx_model: Any,
    peer_model: Any,
    X: np.ndarray,
    y: np.ndarray,
    method: str,
    size: str,
    input_format: str,
) -> BenchmarkCase:
    rows, check = convert_input(X[: SIZES[size]], input_format), get_format_check(input_format)
    if method != "fit":
        for model in gaussx_model, peer_model:
            model.fit(convert_input(X, input_format), y)
        return create_method_case(
            method, gaussx_model, {"scikit-learn": peer_model}, rows, check=check
        )

    targets = y[: len(rows)]

    def predict_outputs(model: Any) -> np.ndarray:
        return getattr(model, "predict_proba", model.predict)(rows[:1000])

    # The default is what is timed, but only a fit without shrinkage can equal the peer's.
    unshrunk_model = (
        import_peer("sklearn.base").clone(gaussx_model).set_params(shrinkage=0).fit(rows, targets)
    )
    timer = Timer(
        partial(gaussx_model.fit, rows, targets), lambda _: predict_outputs(unshrunk_model)
    )
    return BenchmarkCase(
        timer,
        {"scikit-learn": Timer(partial(peer_model.fit, rows, targets), predict_outputs)},
        check,
    )


def create_classifier_case(
    options: Options, covariance_type: str, *arguments: str
) -> BenchmarkCase:
    data = generate_clusters(LABELLED_SHAPE, options)
    if covariance_type == "diag":
        peer_model = import_peer("sklearn.naive_bayes").GaussianNB(var_smoothing=0)
    else:
        peer_model = import_peer("sklearn.discriminant_analysis").QuadraticDiscriminantAnalysis()
    gaussx_model = gx.MixtureClassifier(1, covariance_type=covariance_type, shrinkage=0)
    return create_supervised_case(gaussx_model, peer_model, data.X, data.labels, *arguments)


def create_least_squares_case(options: Options, *arguments: str) -> BenchmarkCase:
    X = generate_clusters(LABELLED_SHAPE, options).X
    peer_model = import_peer("sklearn.linear_model").LinearRegression()
    return create_supervised_case(
        gx.MixtureRegressor(1), peer_model, X[:, 1:].copy(), X[:, 0].copy(), *arguments
    )


def create_regression_case(options: Options, size: str) -> BenchmarkCase:
    joint = generate_clusters(LABELLED_SHAPE, options, "separated").X
    model = gx.MixtureRegressor(4, random_state=0).fit(joint[:5000, :-1], joint[:5000, -1])
    X = joint[: SIZES[size], :-1].copy()
    return BenchmarkCase(Timer(partial(model.predict, X)), n_rows=len(X))


def create_imputation_case(options: Options, size: str) -> BenchmarkCase:
    model = fit_diamond_models(options)[0]
    X = add_missing_values(load_diamonds(options), options.seed)[: SIZES[size]]
    X[0, 0] = np.nan
    return BenchmarkCase(Timer(partial(model.impute, X)), n_rows=len(X))


def create_student_mixture_case(options: Options, dataset: str, method: str) -> BenchmarkCase:
    X = (
        load_diamonds(options)[::5].copy()
        if dataset == "diamonds"
        else real_data.load_table(dataset, options)
    )
    peer_model = import_peer("studenttmixture").EMStudentMixture(
        3, df=4.0, random_state=options.seed
    )
    if method == "fit":
        gaussx_model = gx.StudentTMixture(3, df=4, random_state=options.seed)
        peer = Timer(partial(peer_model.fit, X), lambda _: peer_model.score(X))
        timer = Timer(partial(gaussx_model.fit, X), lambda _: gaussx_model.score(X))
        return BenchmarkCase(timer, {"studenttmixture": peer}, check_likelihood_no_lower)
    peer_model.fit(X)
    shapes = np.moveaxis(peer_model.scale_, -1, 0)
    parts = [
        gx.StudentT(m, df=4, shape=s) for m, s in zip(peer_model.location_, shapes, strict=True)
    ]
    gaussx_model = gx.StudentTMixture.from_distribution(gx.Mixture(peer_model.mix_weights_, parts))
    return create_method_case(method, gaussx_model, {"studenttmixture": peer_model}, X)


def create_von_mises_mixture_case(options: Options, size: str) -> BenchmarkCase:
    angles = real_data.load_order_times(options)
    angles = angles[:: max(len(angles) // SIZES[size], 1)].copy()
    gaussx_model = gx.VonMisesMixture(2, random_state=options.seed)
    estimator_class = partial(
        import_peer("pycircstat2.clustering").MovM, unit="radian", random_seed=options.seed
    )
    peer = Timer(
        lambda: estimator_class(n_clusters=2).fit(angles), lambda fit: -fit.nLL[-1] / len(angles)
    )
    timer = Timer(
        partial(gaussx_model.fit, angles[:, None]), lambda _: gaussx_model.score(angles[:, None])
    )
    return BenchmarkCase(timer, {"pycircstat2": peer}, check_likelihood_no_lower)


def create_partial_fit_case(options: Options, batch_rows: int) -> BenchmarkCase:
    """Time `partial_fit` on a fitted model. No peer has online EM."""
    data = generate_clusters(LABELLED_SHAPE, options)
    model = gx.GaussianMixture(data.shape.n_components, random_state=0).fit(data.X[:20_000])
    n_rows = options.limit_rows(batch_rows)
    batches = cycle(data.X[: len(data.X) // n_rows * n_rows].reshape(-1, n_rows, data.X.shape[1]))
    return BenchmarkCase(Timer(lambda: model.partial_fit(next(batches))), n_rows=n_rows)


def generate_cases(options: Options) -> CaseFactories:
    float64_inputs = [(size, "float64") for size in SIZES]
    inputs = float64_inputs + [("large", input_format) for input_format in INPUT_FORMATS[1:]]
    for method in "score_samples", "predict_proba", "predict", "score":
        for arguments in (
            [*inputs, ("one row", "frame")] if method in SCORING_TARGETS else float64_inputs
        ):
            yield (
                f"diamonds {method}, {', '.join(arguments)}",
                partial(create_scoring_case, options, method, *arguments),
            )
    for size in SIZES:
        yield f"diamonds sample, {size}", partial(create_sampling_case, options, size)
        yield f"diamonds impute, {size}", partial(create_imputation_case, options, size)
    yield "diamonds variational iteration", partial(create_variational_case, options)

    models = {
        "naive Bayes": partial(create_classifier_case, options, "diag"),
        "QDA": partial(create_classifier_case, options, "full"),
        "regressor K=1": partial(create_least_squares_case, options),
    }
    for name, create_case in models.items():
        for method, method_inputs in ("fit", inputs[1:]), ("predict", float64_inputs):
            for arguments in method_inputs:
                yield (
                    f"{name} {method}, {', '.join(arguments)}",
                    partial(create_case, method, *arguments),
                )
    for size in SIZES:
        yield f"regressor K=4 predict, {size}", partial(create_regression_case, options, size)

    for dataset in "penguins", "diamonds":
        for method in "fit", "score_samples":
            create_case = partial(create_student_mixture_case, options, dataset, method)
            yield f"StudentTMixture {method}, {dataset}", create_case
    for size in "small", "large":
        yield f"VonMisesMixture fit, {size}", partial(create_von_mises_mixture_case, options, size)
    for batch_rows in 1, 100, 10_000:
        yield (
            f"partial_fit, batches of {batch_rows:,}",
            partial(create_partial_fit_case, options, batch_rows),
        )
