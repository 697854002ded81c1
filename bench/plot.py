"""The benchmark's plots."""

from pathlib import Path

from matplotlib.figure import Figure

from bench.methods import METHODS
from bench.results import TARGETS, Comparison, SetResult

MIN_RECALL = 0.7


def draw(machine: str, results: list[SetResult], path: Path) -> None:
    """Recall against queries a second, in a panel for each data set and kind of query."""
    panels = [(result, kind) for result in results for kind in result.searches]
    columns = min(len(panels), 2)
    rows = -(-len(panels) // columns)
    figure = Figure((7 * columns, 4.5 * rows), layout="constrained")
    figure.supxlabel(machine, fontsize="small")
    for place, (result, kind) in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, place)
        searches = result.searches[kind]
        for name in result.builds:
            curve = searches.curve(name)
            recalls, rates = [point.recall for point in curve], [1000 / point.ms for point in curve]
            axes.plot(recalls, rates, "o-", ms=4, label=METHODS[name].label)
        for target in TARGETS:
            axes.axvline(target, color="grey", linestyle=":")
        axes.set(title=f"{result.title}; {kind} queries", yscale="log")
        axes.set(xlabel="recall of the 10 nearest", ylabel="queries a second, one client")
        if max(point.recall for point in searches.points) > MIN_RECALL:
            axes.set_xlim(max(MIN_RECALL, axes.get_xlim()[0]), 1.002)
        axes.grid(which="both", alpha=0.25)
        axes.legend()
    figure.savefig(path, dpi=120)


def draw_ratios(machine: str, comparisons: list[Comparison], path: Path) -> None:
    ratios = {
        f"{each.label}; k = {each.k}, recall {each.recall:.2f}": each.their_ms / each.ms
        for each in sorted(comparisons, key=lambda each: each.ms / each.their_ms)
    }
    figure = Figure((10, 1.5 + 0.17 * len(ratios)), layout="constrained")
    figure.supxlabel(machine, fontsize="small")
    axes = figure.add_subplot()
    axes.bar_label(
        axes.barh(list(ratios), list(ratios.values())), fmt="%.1f", fontsize=7, padding=2
    )
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xlabel="times faster than pgvector's HNSW", ymargin=0.005)
    axes.tick_params("y", labelsize=7)
    figure.savefig(path, dpi=100)
