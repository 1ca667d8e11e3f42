"""One Gaussian puts its peak where Old Faithful has few eruptions; two fit both clusters.

After Bishop's Figure 2.21.
"""

import matplotlib.pyplot as plt
from figure_output import save_figure

import gaussx as gx

X = gx.datasets.faithful()

figure, axes = plt.subplots(1, 2, figsize=(9, 4), sharex=True, sharey=True, layout="constrained")
for ax, n_components in zip(axes, (1, 2), strict=True):
    model = gx.GaussianMixture(n_components, random_state=0).fit(X)
    gx.plot.contours(model, X, ax=ax)
    ax.set_title(f"K = {n_components}: BIC {model.bic(X):.0f}")
    ax.set(xlabel="eruption (minutes)", ylabel="wait for the next (minutes)")
    ax.label_outer()
save_figure(figure, "old_faithful")
