"""The quality of the default fit on labeled real data, compared with scikit-learn's."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gaussx as gx
from benchmarks.agreement import report_scores
from benchmarks.harness import BenchmarkCase, CaseFactories
from benchmarks.options import Options
from benchmarks.peers import import_peer
from benchmarks.problems import TEST_SETS, TUNING_SETS, EstimatorFactory, LabeledProblem
from benchmarks.real_data import LabeledData
from benchmarks.timing import Timer

CATEGORIES = {"tuning": TUNING_SETS, "fresh": TEST_SETS}


def create_quality_case(
    options: Options, category: str, load_dataset: Callable[[], LabeledData]
) -> BenchmarkCase:
    problem = LabeledProblem(load_dataset())

    def create_timer(estimator_class: EstimatorFactory, classifier: Any) -> Timer:
        return Timer(
            lambda: {
                "held out": problem.score_held_out(estimator_class, options.seed),
                "ARI": problem.score_clustering(estimator_class, options.get_seeds(5)),
                "error %": 100 * problem.compute_error_rate(classifier),
            }
        )

    shrunk_lda = import_peer("sklearn.discriminant_analysis").LinearDiscriminantAnalysis(
        solver="lsqr", shrinkage="auto"
    )
    return BenchmarkCase(
        create_timer(gx.GaussianMixture, gx.MixtureClassifier(random_state=options.seed)),
        {"scikit-learn": create_timer(import_peer("sklearn.mixture").GaussianMixture, shrunk_lda)},
        report_scores,
        is_timed=False,
        category=f"{category} sets",
    )


def generate_cases(options: Options) -> CaseFactories:
    for category, datasets in CATEGORIES.items():
        for name, load_dataset in options.limit_problems(datasets):
            yield (
                f"{category}, {name}",
                partial(create_quality_case, options, category, load_dataset),
            )
