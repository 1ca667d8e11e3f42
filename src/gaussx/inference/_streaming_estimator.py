"""The base class of the streaming estimators."""

from typing import Any

from gaussx._core.checks import check_integer
from gaussx._data.tables import Names
from gaussx.distributions.base import State
from gaussx.inference._layout import Layout
from gaussx.inference._serialization import Resumable


class StreamingEstimator(Resumable):
    """An estimator that is updated in place. Its first batch determines the layout."""

    def __init__(self, n_columns: int | None) -> None:
        self._declared_columns = (
            None if n_columns is None else check_integer(n_columns, "n_columns", minimum=1)
        )
        self._layout: Layout | None = None

    @property
    def names(self) -> Names:
        """The column names, if the stream began with a data frame."""
        return self._layout.names if self._layout else None

    def _infer_layout(self, data: Any) -> Layout:
        return Layout.from_first_batch(data, self._declared_columns)

    def _create_no_data_error(self) -> ValueError:
        return ValueError(f"This {type(self).__name__} has no data yet. Call update first.")

    def _get_state(self) -> State:
        layout = tuple(self._layout) if self._layout else None
        return {"n_columns": self._declared_columns, "layout": layout}
