"""Draw the README's chart of the default fit's speed-up and held-out log-likelihood."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.harness import CaseResult
from benchmarks.report import format_duration, format_number


def draw_chart(results: list[CaseResult], path: Path) -> None:
    """Draw the results that have a `chart_label`, if there are any."""
    plotted = [result for result in results if result.chart_label]
    if not plotted:
        return
    ratios, gains = [r.ratio for r in plotted], [r.compute_gain("held out") for r in plotted]
    categories = list(dict.fromkeys(result.category for result in plotted))
    colors = [f"C{categories.index(result.category)}" for result in plotted]
    figure = Figure(figsize=(9, 1.2 + 0.27 * len(plotted)), layout="constrained")
    figure.suptitle("The default fit on real data: gaussx against scikit-learn")
    speed_ax, quality_ax = figure.subplots(ncols=2, sharey=True, width_ratios=(3, 2))
    labels = [result.chart_label for result in plotted]
    # Bars start at parity (ratio 1, gain 0), so a slower or worse fit points left.
    speed_ax.barh(labels, [ratio - 1 for ratio in ratios], left=1, height=0.65, color=colors)
    quality_ax.barh(labels, gains, height=0.65, color=colors)
    for row, (result, ratio, gain) in enumerate(zip(plotted, ratios, gains, strict=True)):
        ratio_text = f" {format_number(float(f'{ratio:.2g}'))}\N{MULTIPLICATION SIGN}"
        label = f"{ratio_text} ({format_duration(result.seconds)})"
        speed_ax.text(max(ratio, 1), row, label, va="center", fontsize=9)
        quality_ax.text(max(gain, 0), row, f" {gain:+.2f}", va="center", fontsize=9)
    speed_ax.set(
        xscale="log",
        xlim=(min(1, 0.8 * min(ratios)), 2 * max(*ratios, 2) ** 1.35),
        ylim=(len(plotted) - 0.5, -0.5),
        xlabel="Times faster (log scale)",
    )
    speed_ax.xaxis.set_major_formatter("{x:g}")
    quality_ax.set(
        xlim=(1.1 * min(*gains, 0), 1.3 * max(*gains, 0.1)),
        xlabel="Gain in held-out log-likelihood per row",
    )
    for ax, parity in (speed_ax, 1), (quality_ax, 0):
        ax.axvline(parity, color="black", linewidth=0.8)
        ax.minorticks_off()
        ax.tick_params(axis="y", length=0, labelsize=9)
        ax.spines[["top", "right", "left"]].set_visible(False)
    figure.savefig(path, dpi=110)
