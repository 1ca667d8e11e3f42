"""Readers, Dask collections and transformed arrays."""

import io
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import dask.array
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gaussx as gx
from gaussx._data.source_factory import open_source, open_table
from gaussx._data.sources import ArraySource

X = np.random.default_rng(0).normal(size=(1200, 2)) + 20 * (np.arange(1200) // 400)[:, None]
WEIGHTS = 1.0 + np.arange(1200) // 100


class Reader:
    def __init__(self, read):
        self.read = read

    def __iter__(self):
        return self.read()


def create_buffer_reader(values):
    def read():
        buffer = np.empty_like(values[:200])
        for part in np.split(values, 6):
            buffer[:] = part
            yield buffer

    return Reader(read)


def create_file_reader(values):
    file = io.BytesIO(values.tobytes())

    def read():
        file.seek(0)
        while block := file.read(len(values) * 2):
            time.sleep(1e-4)
            yield np.frombuffer(block).reshape(-1, 2)

    return Reader(read)


def test_reader_can_reuse_buffer():
    model = gx.GaussianMixture(3, random_state=0).fit(
        create_buffer_reader(X), sample_weight=create_buffer_reader(WEIGHTS)
    )
    groups = zip(np.split(X, 3), np.split(WEIGHTS, 3), strict=True)
    assert_allclose(model.means_, [np.average(rows, 0, weights) for rows, weights in groups])


def test_reader_can_share_file_across_threads():
    reader = create_file_reader(X)
    with ThreadPoolExecutor(3) as pool:
        for fitted in pool.map(gx.Gaussian.fit, [reader] * 6):
            assert_allclose(fitted.mean, X.mean(axis=0))
    large_data = np.random.default_rng(4).normal(
        20 * (np.arange(36_000) % 3)[:, None], size=(36_000, 2)
    )
    with gx.threads(2):
        selection = gx.select_mixture(create_file_reader(large_data), [2, 3, 4], random_state=0)
    assert selection.best.n_components == 3


def test_failed_pass_releases_reader_lock(monkeypatch):
    source = open_source(create_buffer_reader(X))
    monkeypatch.setattr("gaussx._core.moments._UNIT_WEIGHTS", None)
    with pytest.raises(TypeError) as exception_info, ThreadPoolExecutor(1) as pool:
        pool.submit(source.compute_column_moments, True).result()
    assert source.lock.acquire(blocking=False), exception_info
    source.lock.release()


def create_one_shot_reader():
    chunks = iter([X] * 4)
    return Reader(lambda: (chunk for chunk in chunks))


def create_random_reader():
    rng = np.random.default_rng(1)
    return Reader(lambda: iter([X, rng.normal(size=(50, 2))]))


@pytest.mark.parametrize("reader", [create_one_shot_reader, create_random_reader])
def test_reader_with_changing_rows_raises(reader):
    model = gx.GaussianMixture(1).fit(X)
    for call in (gx.Gaussian.fit, gx.StudentT.fit, model.fit, model.score, model.predict):
        with pytest.raises(ValueError, match="same rows"):
            call(reader())


def test_reader_can_shuffle_only_without_weights():
    rng = np.random.default_rng(2)
    reader = Reader(lambda: iter(np.split(rng.permutation(X), 4)))
    assert_allclose(gx.Gaussian.fit(reader).mean, X.mean(axis=0))
    with pytest.raises(ValueError, match="same order"):
        gx.Gaussian.fit(reader, WEIGHTS)


@pytest.mark.parametrize("container", [np.asarray, list, pd.Series, lambda w: np.split(w, 4)])
def test_chunk_weights_match_row_count(container):
    chunks = np.split(X, 4)
    assert_allclose(gx.Gaussian.fit(chunks, container(WEIGHTS)).mean, np.average(X, 0, WEIGHTS))
    for invalid_weights in (WEIGHTS[:4], np.tile(WEIGHTS, 2)):
        with pytest.raises(ValueError, match="sample_weight"):
            gx.Gaussian.fit(chunks, container(invalid_weights))


def from_parquet(collection, directory):
    collection.to_parquet(directory)
    return dd.read_parquet(directory)


TRANSFORMS = {
    "shuffle": lambda collection, _: collection.shuffle("key", ignore_index=True),
    "sort": lambda collection, _: collection.sort_values("key"),
    "merge": lambda collection, _: collection.merge(
        dd.from_pandas(pd.DataFrame({"key": range(50), "z": 1}), 5), on="key", broadcast=False
    ),
    "parquet": from_parquet,
}


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_dask_weights_stay_aligned(transform, tmp_path):
    table = pd.DataFrame(np.tile(X, 4), columns=list("abcdefgh"))
    table = table.assign(w=WEIGHTS, key=np.arange(1200) * 7 % 50)
    collection = TRANSFORMS[transform](dd.from_pandas(table, 6), tmp_path)
    expected = np.average(X, 0, WEIGHTS)
    rows = collection[["a", "b"]]
    assert_allclose(gx.Gaussian.fit(rows, collection.w).mean, expected)
    assert_allclose(gx.Gaussian.fit(collection.a, 2 * collection.w).mean, expected[0])
    assert_allclose(gx.RunningGaussian().update(rows, collection.w).mean, expected)
    assert_allclose(open_table(rows, collection.w).compute_column_moments(True).means[0], expected)


def test_lazy_prediction_ignores_later_refit():
    collection, y = dask.array.from_array(X, chunks=(500, 2)), np.sin(X[:, 0])
    mixture, regressor = gx.GaussianMixture(1).fit(X), gx.MixtureRegressor(1).fit(X, y)
    calls = mixture.score_samples, regressor.predict
    pending, expected = [call(collection) for call in calls], [call(X) for call in calls]
    mixture.partial_fit(X + 50), regressor.fit(X, -y)
    assert_array_equal(dask.compute(*pending), expected)


def test_von_mises_fit_embeds_blockwise():
    angles = np.random.default_rng(3).random((3_000_000, 4), np.float32)
    tracemalloc.start()
    model = gx.VonMisesMixture(1).fit(angles)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6
    assert_allclose(
        model.means_[0], np.angle(np.exp(1j * angles).mean(axis=0, dtype=complex)), 1e-6
    )


@pytest.mark.filterwarnings("ignore::gaussx.ConvergenceWarning")
def test_von_mises_search_embeds_blockwise():
    angles = 6 * np.random.default_rng(4).random((3_000_000, 4), np.float32)
    tracemalloc.start()
    gx.VonMisesMixture(3, max_iter=2, random_state=0).fit(angles)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6


def test_small_array_is_embedded_eagerly():
    assert isinstance(open_source(X).with_embedding(np.cos, 2), ArraySource)


def test_mapped_source_propagates_missing_flag():
    source = open_source([X, X]).with_embedding(np.cos, 2)
    source.enable_missing_values()
    assert all(source.map(lambda rows, _: rows.missing))
