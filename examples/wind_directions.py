"""Simulated winds that straddle north: a Gaussian points the wrong way, a von Mises does not.

Compare Bishop's Figure 2.19.
"""

import matplotlib.pyplot as plt
import numpy as np
from figure_output import save_figure

import gaussx as gx

winds = gx.Mixture(
    [0.75, 0.25], [gx.VonMises(355, 6, period=360), gx.VonMises(110, 12, period=360)]
)
degrees = winds.sample(500, rng=0) % 360

single = gx.VonMises.fit(degrees, period=360)
mixture = gx.VonMisesMixture(2, period=360, random_state=0).fit(degrees[:, None])
print(mixture.summary(), end="\n\n")

figure, (left, right) = plt.subplots(
    1, 2, figsize=(9, 5.4), subplot_kw={"projection": "polar"}, layout="constrained"
)
gx.plot.rose(single, degrees, orientation="compass", ax=left)
left.set_title("one von Mises")
means = {"circular mean": single.mean, "Gaussian mean": gx.Gaussian.fit(degrees).mean}
for color, (label, mean) in zip(("C2", "C3"), means.items(), strict=True):
    left.axvline(np.radians(mean), color=color, linestyle="--", label=f"{label}, {mean:.0f}°")
gx.plot.rose(mixture, degrees, orientation="compass", ax=right)
right.set_title("a mixture of two")
figure.legend(loc="outside lower center", ncols=2, frameon=False)
save_figure(figure, "wind_directions")
