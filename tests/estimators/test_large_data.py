"""Chunked input, Dask and files larger than memory."""

import os
import signal
import subprocess
import sys
import textwrap

import dask.array
import dask.dataframe
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gaussx as gx
from tests.synthetic import assert_fits_each_block, make_clusters, make_two_blocks

X, _, MEANS = make_clusters(1, 30_000, separation=5)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def create_initialized_mixture():
    return gx.GaussianMixture(3, means_init=MEANS, algorithm="em", tol=0, max_iter=8)


def assert_same_fit(model, expected):
    for name in ("weights_", "means_", "covariances_"):
        assert_allclose(getattr(model, name), getattr(expected, name), rtol=0, atol=1e-10)


class ChunkReader:
    def __init__(self, *chunks):
        self.chunks = chunks

    def __iter__(self):
        yield from self.chunks


SOURCES = {
    "list": lambda: [X[:1], X[1:1], X[1:9000], X[9000:].astype(">f8")],
    "frames": lambda: ChunkReader(FRAME[:100], FRAME[100:]),
    "dask array": lambda: dask.array.from_array(X, chunks=(7000, 2)),
    "dask frame": lambda: dask.dataframe.from_pandas(FRAME, npartitions=4),
}


@pytest.mark.parametrize("source", SOURCES)
def test_fit_and_scores_agree_across_sources(source):
    data, expected = SOURCES[source](), create_initialized_mixture().fit(X)
    model = create_initialized_mixture().fit(data)
    assert_same_fit(model, expected)
    assert model.bic(data) == pytest.approx(expected.bic(X))
    for method in ("predict", "predict_proba", "score_samples"):
        result = getattr(model, method)(data)
        assert isinstance(result, dask.array.Array) == source.startswith("dask")
        assert_allclose(np.asarray(result), getattr(expected, method)(X), atol=1e-9)
    assert hasattr(model, "feature_names_in_") == ("frame" in source)


def test_dask_fit_supports_weights_and_missing_values():
    incomplete, weights = np.where(X > 3, np.nan, X), np.arange(len(X)) % 3
    model = create_initialized_mixture().fit(
        dask.array.from_array(incomplete, chunks=(7000, 3)), sample_weight=weights
    )
    assert_same_fit(model, create_initialized_mixture().fit(incomplete, sample_weight=weights))


@pytest.mark.parametrize(
    "create_source",
    [list, lambda parts: dask.array.concatenate([dask.array.from_array(p) for p in parts])],
)
def test_initialization_samples_every_partition(create_source):
    blocks = [*make_two_blocks(0, 2, 40_000, gap=16), make_two_blocks(1, 2, 30)[0] - 50]
    assert_fits_each_block(gx.GaussianMixture(3, random_state=0).fit(create_source(blocks)), blocks)


def test_fit_rejects_invalid_chunks():
    chunk_iterator = iter([X] * 3)
    with pytest.raises(TypeError, match="partial_fit"):
        gx.GaussianMixture().fit(chunk for chunk in [X])
    with pytest.raises(ValueError, match="same rows"):
        gx.GaussianMixture().fit(type("OneShot", (), {"__iter__": lambda _: chunk_iterator})())
    with pytest.raises(ValueError, match="chunk 1 of X has 2 columns, not 3"):
        gx.GaussianMixture().fit([X, X[:, :2]])
    with pytest.raises(ValueError, match="infinity in row 30001"):
        gx.GaussianMixture().fit([X, np.array([[0, 0, 0], [0, np.inf, 0]])])
    with pytest.raises(ValueError, match="same order"):
        gx.GaussianMixture().fit([FRAME, FRAME[["b", "a", "c"]]])


@pytest.mark.skipif(sys.platform == "win32", reason="kills a process with a signal")
@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")
def test_distributed_fit_matches_in_memory_fit_after_worker_is_killed(monkeypatch):
    from distributed import Client, LocalCluster

    from gaussx._data.dask_source import DaskSource

    data, expected = dask.array.from_array(X, chunks=(5000, 3)), create_initialized_mixture().fit(X)
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        data = data.persist()
        assert_same_fit(create_initialized_mixture().fit(data), expected)

        worker_pid, calls, original_method = (
            min(client.run(os.getpid).values()),
            [],
            DaskSource.compute_moments,
        )

        def kill_worker_on_third_call(self, *args, **kwargs):
            calls.append(1)
            if len(calls) == 3:
                os.kill(worker_pid, signal.SIGKILL)
            return original_method(self, *args, **kwargs)

        monkeypatch.setattr(DaskSource, "compute_moments", kill_worker_on_third_call)
        model = create_initialized_mixture().fit(data)
        assert worker_pid not in client.run(os.getpid).values()
        assert_same_fit(model, expected)
        assert_array_equal(model.predict(data).compute(), expected.predict(X))


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_DATA spares mapped files only on Linux")
def test_fit_supports_file_larger_than_memory_limit(tmp_path):
    block = np.vstack(make_two_blocks(0, 8, 50_000))
    rows = np.lib.format.open_memmap(tmp_path / "rows.npy", "w+", float, (6_000_000, 8))
    rows.reshape(-1, *block.shape)[:] = block
    rows.flush()
    script = """
        import resource, sys
        resource.setrlimit(resource.RLIMIT_DATA, (300_000_000, 300_000_000))
        import numpy as np, gaussx as gx
        rows = np.load(sys.argv[1], mmap_mode="r")
        assert rows.nbytes > 300_000_000
        with gx.threads(2):
            print(*gx.GaussianMixture(2, random_state=0).fit(rows).means_[:, 0])
    """
    command = [sys.executable, "-c", textwrap.dedent(script), tmp_path / "rows.npy"]
    process = subprocess.run(
        command, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"}, capture_output=True, text=True
    )
    (tmp_path / "rows.npy").unlink()
    assert process.returncode == 0, process.stderr
    assert_allclose(
        np.array(process.stdout.split(), float), block.reshape(2, -1, 8)[:, :, 0].mean(axis=1)
    )
