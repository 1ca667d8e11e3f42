"""Robbins-Monro finds the root of a function that is observed only with large noise.

After Bishop's Figure 2.10.
"""

import matplotlib.pyplot as plt
import numpy as np
from figure_output import save_figure

import gaussx as gx

rng = np.random.default_rng(0)


def compute_mean_response(point):
    return np.tanh(point - 2)


def observe(point):
    return compute_mean_response(point) + rng.normal(0, 0.7, np.shape(point))


result = gx.robbins_monro(observe, start=-1.0, n_steps=10_000, trace=True)
print(f"The root is {result.root:.3f} with a standard error of {result.standard_error:.3f}.")

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
points = np.linspace(-2, 6, 300)
left.plot(points, observe(points), ".", color="0.68")
left.plot(points, compute_mean_response(points), color="0.15")
left.axhline(0, color="0.5", linewidth=0.8)
left.set(title="what can be observed", xlabel="point", ylabel="observation")
gx.plot.convergence(result, ax=right)
right.set_title("the steps, and their average")
save_figure(figure, "robbins_monro")
