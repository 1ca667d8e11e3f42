"""Plots of distributions and fitted models. matplotlib is required, and imported on first use.

Each function draws on `ax`, or else on a new figure, and returns the axes.
"""

from gaussx.plot._clusters import merging, uncertainty
from gaussx.plot._densities import contours, ellipses, histogram, pairs
from gaussx.plot._diagnostics import convergence, selection
from gaussx.plot._intervals import intervals
from gaussx.plot._posteriors import prior_posterior
from gaussx.plot._profiles import profiles
from gaussx.plot._quantiles import qq
from gaussx.plot._rose import rose
from gaussx.plot._sphere import sphere

__all__ = [
    "contours",
    "convergence",
    "ellipses",
    "histogram",
    "intervals",
    "merging",
    "pairs",
    "prior_posterior",
    "profiles",
    "qq",
    "rose",
    "selection",
    "sphere",
    "uncertainty",
]
