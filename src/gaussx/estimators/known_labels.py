"""Open X together with the components that some of its rows are known to belong to."""

from typing import Any

from gaussx._core.checks import check_integer
from gaussx._data.source_factory import align_row_arguments, open_source
from gaussx._data.sources import ArraySource, Source
from gaussx.estimators.arguments import read_labels


def open_labeled_source(
    X: Any, sample_weight: Any, errors: Any, labels: Any, n_components: int
) -> Source:
    """Open X as a source whose rows have `labels`, if those are not None."""
    if labels is None:
        return open_source(X, sample_weight, errors)
    X, sample_weight, labels = align_row_arguments(X, sample_weight=sample_weight, labels=labels)
    source = open_source(X, sample_weight, errors)
    if not isinstance(source, ArraySource):
        raise TypeError("labels need X to be one array or data frame, not chunks.")
    n_components = check_integer(n_components, "n_components", minimum=1)
    known_labels = read_labels(labels, source.rows.n_rows, n_components)
    return ArraySource(source.rows.replace(labels=known_labels), source.names)
