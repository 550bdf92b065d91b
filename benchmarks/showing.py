"""The benchmarks' results as Markdown tables and SVG plots."""

from collections import defaultdict

from matplotlib import rcParams, ticker
from matplotlib.figure import Figure

AXES = {
    "recall": ("Recall at k = 200", "Queries a second"),
    "time": ("Samples in the bank", "Milliseconds a query"),
    "memory": ("Samples in the bank", "Gigabytes"),
    "stages": ("Milliseconds an image", ""),
}


def show(parts, folder):
    comparisons, figures, points = (
        [row for part in parts for row in part[kind]]
        for kind in ("comparisons", "figures", "points")
    )
    print("| | raykb | Peer | | Times as fast |\n|---|---|---|---|---|")
    for what, ours, peer, theirs, unit in comparisons:
        print(
            f"| {what} | {ours:.3g} {unit} | {theirs:.3g} {unit} | {peer} | {theirs / ours:.2f} |"
        )
    print("\n| | |\n|---|---|")
    for what, value in figures:
        print(f"| {what} | {value} |")
    plots = defaultdict(lambda: defaultdict(list))
    for plot, series, x, y in points:
        plots[plot][series].append((x, y))
    for name, curves in plots.items():
        plotted(name, curves).savefig(file := folder / f"speed-{name}.svg", metadata={"Date": None})
        print(f"\nWrote {file}", end="")
    print()


def plotted(name, curves):
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "raykb", "font.size": 9})
    axes = Figure((4.8, 3.4), layout="constrained").subplots()
    axes.set(xlabel=AXES[name][0], ylabel=AXES[name][1])
    axes.spines[["top", "right"]].set_visible(False)
    for series, points in curves.items():
        if name == "stages":
            bars = axes.barh(*zip(*points, strict=True), color="#2457d6")
            axes.bar_label(bars, fmt="%.3g", padding=3)
            axes.invert_yaxis()
        else:
            axes.plot(*zip(*sorted(points), strict=True), "o-", markersize=4, label=series)
    if name != "stages":
        axes.set(yscale="log", xscale="linear" if name == "recall" else "log")
        axes.yaxis.set_major_formatter(ticker.StrMethodFormatter("{x:,g}"))
        axes.yaxis.set_minor_formatter("{x:,g}" if name == "recall" else "")
        axes.grid(alpha=0.25)
        axes.figure.legend(frameon=False, loc="outside lower center", ncols=2, fontsize=8)
    return axes.figure
