"""Fit two Gaussians to eruptions of the Old Faithful geyser, print the model and draw it.

Compare Bishop's Figure 2.21.
"""

import matplotlib.pyplot as plt
from figure_output import save_figure

import gaussx as gx

X = gx.datasets.faithful()
model = gx.GaussianMixture(2, random_state=0).fit(X)
print(model.summary(), end="\n\n")

figure, (left, right) = plt.subplots(1, 2, figsize=(8.4, 3.4), layout="constrained")
gx.plot.ellipses(model, X, ax=left)
left.set(xlabel="eruption (minutes)", ylabel="wait for the next (minutes)")
gx.plot.histogram(model, X, column=1, ax=right)
right.set(xlabel="wait for the next (minutes)")
figure.suptitle("Old Faithful: a mixture of two Gaussians")
save_figure(figure, "faithful")
