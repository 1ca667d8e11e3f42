"""Fits leave standard error, the global warning state and earlier fitted states intact."""

import contextlib
import copy
import io
import itertools
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gaussx as gx

X = gx.datasets.faithful()
CONSTANT_COLUMN = np.column_stack((X[:, 0], np.ones(len(X))))
TIMEOUT_SECONDS = 60
STATE_ATTRIBUTES = (
    "distribution_",
    "converged_",
    "degenerate_",
    "n_iter_",
    "lower_bound_",
    "lower_bounds_",
    "n_parameters_",
)


@pytest.mark.parametrize("name", STATE_ATTRIBUTES)
def test_fitted_attribute_requires_fit_and_is_read_only(name):
    model = gx.GaussianMixture(2, random_state=0)
    assert not hasattr(model, name)
    value = getattr(model.fit(X), name)
    with pytest.raises(AttributeError, match=name):
        setattr(model, name, value)


def test_fitted_state_of_a_copy_is_independent():
    model = gx.GaussianMixture(2, random_state=0).fit(X)
    expected = copy.deepcopy([getattr(model, name) for name in STATE_ATTRIBUTES])
    copy.copy(model).partial_fit(X + 0.1).lower_bounds_.clear()
    assert [getattr(model, name) for name in STATE_ATTRIBUTES] == expected


def test_fitted_state_is_readable_while_assignments_are_incomplete():
    model = gx.GaussianMixture(2, random_state=0).fit(X)
    expected = model.lower_bound_
    model.weights_ = [1.0]
    assert (model.converged_, model.lower_bound_) == (True, expected)


class LoggingAdapter:
    def write(self, text):
        raise AssertionError(f"unexpected output: {text!r}")

    def flush(self):
        pass


def create_closed_stream():
    stream = io.StringIO()
    stream.close()
    return stream


@pytest.mark.parametrize("stream", [LoggingAdapter(), create_closed_stream(), None])
def test_default_fit_accepts_any_stderr(stream):
    with contextlib.redirect_stderr(stream):
        assert gx.GaussianMixture(2, random_state=0).fit(X).converged_


@pytest.mark.parametrize("exit_order", list(itertools.permutations(range(3))), ids=str)
def test_fit_many_overlapping_calls_preserve_the_warning_state(exit_order):
    barriers = [threading.Barrier(2, timeout=TIMEOUT_SECONDS) for _ in exit_order]

    def yield_tables(call_index):
        """Block between two barrier waits. Only the table at `call_index` is degenerate."""
        barriers[call_index].wait()
        barriers[call_index].wait()
        for table_index in range(len(barriers)):
            yield CONSTANT_COLUMN if table_index == call_index else X

    with warnings.catch_warnings(record=True, action="always") as records:
        expected_filters, futures = list(warnings.filters), []
        with ThreadPoolExecutor(len(barriers)) as executor:
            for index, barrier in enumerate(barriers):
                tables = yield_tables(index)
                futures.append(executor.submit(gx.fit_many, gx.GaussianMixture(), tables))
                barrier.wait()
            for index in exit_order:
                barriers[index].wait()
                assert list(futures[index].result().warnings) == [index]
        assert warnings.filters == expected_filters
        gx.GaussianMixture().fit(CONSTANT_COLUMN)
        warnings.warn("user warning", FutureWarning, stacklevel=1)
    # Each call issues one summary, and the two later warnings are not captured by any call.
    expected_categories = [gx.DegenerateFitWarning] * (len(barriers) + 1) + [FutureWarning]
    assert [record.category for record in records] == expected_categories


@pytest.mark.parametrize(
    ("issue_warning", "category"),
    [
        (lambda: warnings.warn("unrelated", FutureWarning, stacklevel=1), FutureWarning),
        (lambda: gx.GaussianMixture().fit(CONSTANT_COLUMN), gx.DegenerateFitWarning),
    ],
)
def test_fit_many_does_not_collect_warnings_of_other_threads(issue_warning, category):
    def generate_tables():
        executor.submit(issue_warning).result()
        yield X

    with ThreadPoolExecutor(1) as executor:
        # Start the thread first, since a free-threaded build copies the context to new threads.
        executor.submit(int).result()
        with pytest.warns(category):
            fits = gx.fit_many(gx.GaussianMixture(2, random_state=0), generate_tables())
    assert fits.warnings == {}


def test_fit_many_stops_collecting_warnings_after_an_error():
    with pytest.raises(ZeroDivisionError):
        gx.fit_many(gx.GaussianMixture(), (1 / 0 for _ in range(1)))
    with pytest.warns(gx.DegenerateFitWarning):
        gx.GaussianMixture().fit(CONSTANT_COLUMN)
