"""The real data sets on which default fits are evaluated, and the quality metrics."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.peers import import_peer
from benchmarks.real_data import (
    LabeledData,
    load_complete_rows,
    load_labeled_table,
    load_numeric_table,
    load_patches,
    load_pixels,
    load_sklearn_dataset,
)

EstimatorFactory = Callable[..., Any]
"""Creates a mixture estimator from `n_components` and scikit-learn's keyword arguments."""

TUNING_SETS: dict[str, Callable[[], LabeledData]] = {
    "iris": partial(load_sklearn_dataset, "iris"),
    "wine": partial(load_sklearn_dataset, "wine"),
    "cancer": partial(load_sklearn_dataset, "breast_cancer"),
    "digits": partial(load_sklearn_dataset, "digits"),
    "penguins": partial(load_labeled_table, "palmerpenguins/penguins", "species", drop="year"),
    "crabs": partial(load_labeled_table, "MASS/crabs", "sp sex", drop="index"),
    "olive": partial(load_labeled_table, "dslabs/olive", "area"),
    "ais": partial(load_labeled_table, "DAAG/ais", "sex"),
    "diabetes": partial(load_labeled_table, "heplots/Diabetes", "group"),
    "glass": partial(load_labeled_table, "MASS/fgl", "type"),
    "biopsy": partial(load_labeled_table, "MASS/biopsy", "class", drop="ID"),
    "college": partial(load_labeled_table, "ISLR/College", "Private"),
    "possum": partial(load_labeled_table, "DAAG/possum", "Pop", drop="case site age"),
    "alzheimer": partial(load_labeled_table, "modeldata/ad_data", "Class"),
    "leaves": partial(load_labeled_table, "modeldata/leaf_id_flavia", "species"),
}
# Never tune on these: they measure how the defaults generalise.
TEST_SETS: dict[str, Callable[[], LabeledData]] = {
    "cars": partial(load_labeled_table, "MASS/Cars93", "Type"),
    "cognition": partial(load_labeled_table, "heplots/NeuroCog", "Dx"),
    "countries": partial(load_labeled_table, "carData/UN", "group"),
    "cuckoos": partial(load_labeled_table, "DAAG/cuckoos", "species", drop="id"),
    "frogs": partial(load_labeled_table, "DAAG/frogs", "pres.abs"),
    "jobs": partial(load_labeled_table, "modeldata/hpc_data", "class"),
    "kyphosis": partial(load_labeled_table, "rpart/kyphosis", "Kyphosis"),
    "labour": partial(load_labeled_table, "AER/SwissLabor", "participation"),
    "occupations": partial(load_labeled_table, "carData/Prestige", "type", drop="census"),
    "tissues": partial(load_labeled_table, "dslabs/tissue_gene_expression", "y"),
    "urine": partial(load_labeled_table, "boot/urine", "r"),
    "water": partial(load_labeled_table, "HSAUR/water", "location"),
}


class DensityProblem(NamedTuple):
    """An unlabeled data set, and the settings of the mixture to fit to it."""

    load_rows: Callable[[], np.ndarray]
    n_components: int
    covariance_type: str = "full"

    def split_rows(self) -> list[np.ndarray]:
        """Return the training rows (75%) and the test rows (25%)."""
        X = np.random.default_rng(1).permutation(standardize_columns(add_jitter(self.load_rows())))
        return np.split(X, [3 * len(X) // 4])

    def create_model(self, estimator_class: EstimatorFactory, seed: int) -> Any:
        return estimator_class(
            n_components=self.n_components, covariance_type=self.covariance_type, random_state=seed
        )


SMALL = {
    "geyser": DensityProblem(partial(load_numeric_table, "MASS/geyser", "waiting"), 2),
    "heights": DensityProblem(
        partial(load_numeric_table, "HistData/GaltonFamilies", "childHeight"), 2
    ),
    "faithful": DensityProblem(partial(load_numeric_table, "datasets/faithful"), 3),
    "quakes": DensityProblem(partial(load_complete_rows, "quakes"), 6),
    "ais": DensityProblem(partial(load_numeric_table, "DAAG/ais"), 3),
    "wine": DensityProblem(lambda: load_sklearn_dataset("wine").X, 3),
    "college": DensityProblem(partial(load_numeric_table, "ISLR/College"), 4),
    "cancer": DensityProblem(lambda: load_sklearn_dataset("breast_cancer").X, 3),
    "digits": DensityProblem(lambda: load_sklearn_dataset("digits").X, 10, "diag"),
}
LARGE = {
    "prices": DensityProblem(partial(load_numeric_table, "ggplot2/diamonds", "price"), 10),
    "air time": DensityProblem(partial(load_numeric_table, "nycflights13/flights", "air_time"), 6),
    "weather": DensityProblem(
        partial(load_numeric_table, "nycflights13/weather", "temp dewp humid wind_speed pressure"),
        12,
    ),
    "diamonds": DensityProblem(partial(load_numeric_table, "ggplot2/diamonds"), 10),
    "flights": DensityProblem(
        partial(
            load_numeric_table, "nycflights13/flights", "dep_delay arr_delay air_time distance"
        ),
        16,
    ),
    "pixels": DensityProblem(partial(load_pixels, "flower.jpg"), 32),
    "patches 4x4": DensityProblem(partial(load_patches, "china.jpg", 4, 100_000), 20),
    "patches 8x8": DensityProblem(partial(load_patches, "china.jpg", 8, 60_000), 32),
    "color patches": DensityProblem(
        partial(load_patches, "flower.jpg", 4, 80_000, color=True), 128, "diag"
    ),
}
MANY_COMPONENTS = {
    "color patches": DensityProblem(
        partial(load_patches, "china.jpg", 4, 260_000, color=True), 1024, "diag"
    ),
    "patches 8x8": DensityProblem(partial(load_patches, "china.jpg", 8, 260_000), 100),
}

# For each data set and K, the best log-likelihood per row that at least 2% of several hundred
# starts reach with full covariances. With this many rows, the default fit should reach it too.
BEST_KNOWN = {
    ("faithful", 2): -4.155382,
    ("iris", 3): -1.201237,
    ("penguins", 3): -15.060491,
    ("quakes", 4): -10.608343,
    ("SP500", 2): -1.302097,
}


def fit_known_optima(estimator_class: EstimatorFactory, seeds: range) -> list[list[Any]]:
    return [
        [
            estimator_class(n_components, random_state=seed).fit(load_complete_rows(name))
            for seed in seeds
        ]
        for name, n_components in BEST_KNOWN
    ]


def compute_success_rates(fits: list[list[Any]]) -> np.ndarray:
    """Return, for each entry of `BEST_KNOWN`, the fraction of its fits that reach it."""
    return np.array(
        [
            np.mean([model.score(load_complete_rows(name)) > best - 1e-3 for model in models])
            for ((name, _), best), models in zip(BEST_KNOWN.items(), fits, strict=True)
        ]
    )


def _drop_constant_columns(X: np.ndarray) -> np.ndarray:
    return X[:, X.std(axis=0) > 0]


def standardize_columns(X: np.ndarray) -> np.ndarray:
    X = _drop_constant_columns(X)
    return (X - X.mean(axis=0)) / X.std(axis=0)


def add_jitter(X: np.ndarray) -> np.ndarray:
    """Add uniform noise as wide as each column's smallest gap, so that ties gain no likelihood."""
    X = _drop_constant_columns(X)
    gaps = np.array([np.diff(np.unique(column.round(9))).min() for column in X.T])
    return X + gaps * (np.random.default_rng(0).random(X.shape) - 0.5)


def compute_rand_index(classes: np.ndarray, clusters: np.ndarray) -> float:
    return import_peer("sklearn.metrics").adjusted_rand_score(classes, clusters)


class LabeledProblem:
    """A labeled data set, to be fitted with one component for each class."""

    def __init__(self, data: LabeledData) -> None:
        self.X = standardize_columns(data.X)
        self.X_jittered = standardize_columns(add_jitter(data.X))
        self.y, self.n_classes = data.y, len(set(data.y))
        folds = import_peer("sklearn.model_selection").StratifiedKFold(
            4, shuffle=True, random_state=0
        )
        self.folds = list(folds.split(*data))

    def score_held_out(self, estimator_class: EstimatorFactory, seed: int = 0) -> float:
        X, model = self.X_jittered, estimator_class(self.n_classes, random_state=seed)
        return np.mean(
            [
                model.fit(X[train_indices]).score(X[test_indices])
                for train_indices, test_indices in self.folds
            ]
        )

    def score_clustering(self, estimator_class: EstimatorFactory, seeds: range) -> float:
        models = (estimator_class(self.n_classes, random_state=seed) for seed in seeds)
        return np.mean([compute_rand_index(self.y, model.fit_predict(self.X)) for model in models])

    def compute_error_rate(self, classifier: Any) -> float:
        X, y = self.X, self.y
        return 1 - np.mean(
            [
                classifier.fit(X[train_indices], y[train_indices]).score(
                    X[test_indices], y[test_indices]
                )
                for train_indices, test_indices in self.folds
            ]
        )
