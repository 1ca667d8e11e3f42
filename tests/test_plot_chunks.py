"""A plot of chunks or of a Dask array equals the plot of the same rows in one table."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import gaussx as gx

MIXTURE = gx.Mixture([0.3, 0.7], [gx.Gaussian([0, 0], std=1), gx.Gaussian([4, 3], std=1)])
X = MIXTURE.sample(100, rng=0)
MODELS = dict.fromkeys(["ellipses", "contours", "histogram", "pairs", "qq", "uncertainty"], MIXTURE)
MODELS |= {"rose": gx.VonMises(1, 2), "sphere": gx.VonMisesFisher([0, 0, 1], 5)}


class Reader:
    name = "rows.csv"

    def __init__(self, table):
        self.table = table

    def __iter__(self):
        return iter(np.array_split(self.table, 3))


pytestmark = pytest.mark.usefixtures("headless_backend")


def render_figure(axes):
    canvas = np.ravel(axes)[0].figure.canvas
    canvas.draw()
    return np.array(canvas.buffer_rgba())


@pytest.mark.parametrize("name", MODELS)
def test_plot_is_independent_of_container(name):
    draw_plot, model = getattr(gx.plot, name), MODELS[name]
    table = model.sample(100, rng=0).reshape(100, -1)
    expected = render_figure(draw_plot(model, table))
    for container in (np.array_split(table, 3), Reader(table), da.from_array(table, (40, -1))):
        assert_array_equal(render_figure(draw_plot(model, container)), expected)


@pytest.mark.parametrize(
    ("name", "argument", "values"),
    [("histogram", "sample_weight", np.arange(100) % 3), ("ellipses", "errors", np.abs(X) / 9)],
)
def test_chunks_take_whole_or_chunked_row_arguments(name, argument, values):
    draw_plot = getattr(gx.plot, name)
    expected = render_figure(draw_plot(MIXTURE, X, **{argument: values}))
    for container in (values, np.array_split(values, 3)):
        actual = render_figure(draw_plot(MIXTURE, Reader(X), **{argument: container}))
        assert_array_equal(actual, expected)


def test_chunk_columns_label_axes_and_must_match_model():
    frame = pd.DataFrame(X, columns=["a", "b"])
    chunks = [frame[:30], frame[30:]]
    ax = gx.plot.ellipses(MIXTURE, chunks)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("a", "b")
    with pytest.raises(ValueError, match="'b', 'a'"):
        gx.plot.ellipses(gx.Gaussian.fit(frame[["b", "a"]]), chunks)
    with pytest.raises(ValueError, match=r"shape \(N, 2\).* not \(100, 1\)"):
        gx.plot.ellipses(MIXTURE, Reader(X[:, :1]))
    with pytest.raises(TypeError, match="X is an iterator"):
        gx.plot.ellipses(MIXTURE, iter(chunks))
