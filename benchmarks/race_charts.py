"""The charts of docs/performance.md. Each function takes the race's results and gives a figure."""

import statistics

from matplotlib.figure import Figure
from race_engines import OURS, SETS
from race_tables import speedups

COLOURS = {"ndfuse.compile": "#1f5fa8", "ndfuse": "#8fbce6", "numpy": "#d9822b"}
BAR = 0.4


def _panels(count, height, **sharing):
    figure = Figure(figsize=(9, height), layout="constrained")
    panels = figure.subplots(1, count, squeeze=False, **sharing)[0]
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _add_legend(figure, panel):
    figure.legend(*panel.get_legend_handles_labels(), loc="outside upper center", ncols=len(COLOURS), frameon=False)


def race(results):
    figure, panels = _panels(len(SETS), height=5.2, sharex=True)
    for name, panel in zip(SETS, panels, strict=True):
        ratios = {engine: speedups(results, name, engine) for engine in reversed(OURS)}
        order = ratios["ndfuse"] | ratios["ndfuse.compile"]
        rows = sorted(order, key=order.get)
        for offset, (engine, by_row) in zip((BAR / 2, -BAR / 2), ratios.items(), strict=True):
            places, lengths = [rows.index(row) + offset for row in by_row], [ratio - 1 for ratio in by_row.values()]
            bars = panel.barh(places, lengths, BAR, left=1, color=COLOURS[engine], label=engine)
            panel.bar_label(bars, [f"{ratio:.2f}" for ratio in by_row.values()], padding=2, fontsize=7.5)
        means = [f"{x} {statistics.geometric_mean(found.values()):.2f}×" for x, found in ratios.items() if found]
        panel.set_title(f"{name.capitalize()} set, geometric mean\n{', '.join(means)}", fontsize=10)
        panel.set_yticks(range(len(rows)), rows)
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set_xscale("log", base=2)
        panel.xaxis.set_major_formatter("{x:g}×")
        panel.use_sticky_edges = False
        panel.margins(x=0.13, y=0.02)
    figure.supxlabel("Speedup over the fastest of NumPy, PyTorch, torch.compile and jax.jit in each row", fontsize=10)
    _add_legend(figure, panels[0])
    return figure


def sizes(results):
    figure, panels = _panels(len(results["sizes"]), height=3.4, sharey=True)
    for (row, powers), panel in zip(results["sizes"].items(), panels, strict=True):
        for engine, colour in COLOURS.items():
            cells = {10 ** int(power): x[engine] for power, x in powers.items() if "seconds" in x.get(engine, {})}
            rates = [size / cell["seconds"] for size, cell in cells.items()]
            panel.loglog(list(cells), rates, "o-", color=colour, label=engine, markersize=4)
        panel.set(title=row, xlabel="elements")
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("elements a second")
    _add_legend(figure, panels[0])
    return figure
