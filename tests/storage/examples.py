"""One object of every kind that can be saved, and what each one computes."""

import numpy as np
import pandas as pd

import gaussx as gx

X = gx.datasets.faithful()[:60]
FRAME = pd.DataFrame(X, columns=["eruptions", "waiting"])
COV = [[2.0, 0.3], [0.3, 40.0]]
PRIOR = gx.NormalWishart([3.0, 70.0], 0.1, 4.0, np.diag([1.0, 0.01]))


def apply_updates(estimate, *batches):
    for batch in batches:
        estimate.update(batch)
    return estimate


def build_examples():
    common_params = {"n_components": 2, "random_state": 0}
    return {
        "gaussian": gx.Gaussian.fit(FRAME),
        "gaussian_scalar": gx.Gaussian(3.0, std=0.1),
        "student_t": gx.StudentT([3.0, 70.0], df=np.inf, shape=COV),
        "von_mises": gx.VonMises(10.0, 3.0, period=360),
        "gamma": gx.Gamma(2.5, scale=3.0),
        "wishart": gx.Wishart(4.0, COV),
        "mixture": gx.Mixture([0.3, 0.7], [gx.Gamma(2.0, rate=1.0), gx.Gaussian(4.0, std=2.0)]),
        "mean_prior": gx.MeanPrior(gx.Gaussian([3.0, 70.0], cov=COV), cov=COV).update(X),
        "precision_prior": gx.PrecisionPrior(gx.Gamma(2.0, rate=1.0), mean=3.0).update(X[:, 0]),
        "normal_gamma": gx.NormalGamma(0.0, 1.0, 2.0, 3.0).update(X[:, 0]),
        "normal_wishart": PRIOR.update(X),
        "running_gaussian": apply_updates(gx.RunningGaussian(halflife=30), X, X[0]),
        "robbins_monro": apply_updates(gx.RobbinsMonro(0.0, bounds=(-np.inf, 9)), *X[:, 0]),
        "sequential_gaussian": apply_updates(gx.SequentialGaussian(), X),
        "sequential_student_t": apply_updates(gx.SequentialStudentT(), X),
        "sequential_von_mises": apply_updates(gx.SequentialVonMises(period=100), X[:, 1]),
        "gaussian_mixture": gx.GaussianMixture(**common_params).fit(FRAME),
        "gaussian_mixture_map": gx.GaussianMixture(
            2,
            covariance_type="VEV",
            prior=PRIOR,
            weights_init=[0.4, 0.6],
            fixed={"weights"},
            random_state=np.random.default_rng(0),
        ).fit(X),
        "gaussian_mixture_buffering": gx.GaussianMixture(**common_params).partial_fit(X[:3]),
        "gaussian_mixture_streaming": gx.GaussianMixture(**common_params)
        .partial_fit(X[:40])
        .partial_fit(X[40:]),
        "student_t_mixture": gx.StudentTMixture(2, random_state=np.random.RandomState(0)).fit(X),
        "bayesian_mixture": gx.BayesianGaussianMixture(
            3, covariance_type="diag", random_state=0
        ).fit(X),
        "von_mises_mixture": gx.VonMisesMixture(period=100, **common_params).fit(FRAME),
        "classifier": gx.MixtureClassifier({"long": 2, "short": range(1, 3)}, random_state=0).fit(
            FRAME, pd.Series(np.where(X[:, 0] > 3, "long", "short"))
        ),
        "regressor": gx.MixtureRegressor(**common_params).fit(FRAME[["eruptions"]], X[:, 1]),
    }


def compute_outputs(obj):
    """Return numbers that depend on all of an object's state. This updates a stream."""
    if isinstance(obj, gx.MixtureRegressor):
        return obj.predict(X[:5, :1])
    if isinstance(obj, gx.MixtureClassifier):
        return np.append(obj.predict_log_proba(X[:5]), obj.predict(X[:5]) == "long")
    if hasattr(obj, "partial_fit"):
        before = obj.score_samples(X[:5]) if hasattr(obj, "distribution_") else []
        return np.append(before, obj.partial_fit(X[:15] + 0.01).score_samples(X[:5]))
    if isinstance(obj, gx.RobbinsMonro):
        return np.array([apply_updates(obj, 0.5, -0.2).root])
    if hasattr(obj, "distribution"):
        batch = X[:9] if obj.distribution().event_shape else X[:9, 1]
        obj = apply_updates(obj, batch).distribution()
    if hasattr(obj, "predictive"):
        obj = obj.predictive()
    return obj.logpdf({0: X[:5, 0], 1: X[:5], 2: [COV]}[len(obj.event_shape)])
