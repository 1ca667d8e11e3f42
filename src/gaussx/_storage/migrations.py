"""Bring the JSON of an earlier format up to date. Each format so far has only added fields."""

from typing import Any

Node = dict[str, Any]

_ADDED_FIELDS: dict[int, dict[str, Node]] = {
    2: {"Stream": {"weight_factor": 1.0}},
    3: {
        "Limits": {"shrinkage": None, "box": None, "support": None, "deconvolved": False},
        "Moments": {"background": None},
        "Buffer": {"history": None},
        "MixtureRegressor": {"target_names": None},
    },
    4: {
        "Moments": {"row_weights": None},
        "Shrinkage": {"limited": False},
        "MixtureClassifier": {"pooling": 0.0, "ridge": 0.0, "temperature": 1.0},
        "MixtureOutlierDetector": {"left_out_counts": None},
    },
    5: {
        "Limits": {"complete_fraction": 1.0},
        "MixtureImputer": {"output": {"type": "dict", "items": []}},
        **{
            f"{family}Mixture": {"used_labels": False}
            for family in ("Gaussian", "StudentT", "BayesianGaussian", "VonMises", "VonMisesFisher")
        },
    },
}
"""By format and type, the new fields, with the values that give the earlier behavior."""


def migrate_object(node: Node, version: int) -> None:
    """Add to `node`, and to the records in it, the fields that format `version` lacks."""
    is_unfitted = "params" in node and "distribution" not in node
    for new_version, fields_by_type in _ADDED_FIELDS.items():
        if new_version > version and not is_unfitted:
            node.update(fields_by_type.get(node["type"], {}))
    for child in node.values():
        if isinstance(child, dict):
            migrate_object(child, version)
