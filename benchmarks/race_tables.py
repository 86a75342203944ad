"""The tables of docs/performance.md. Each function takes the race's results and gives Markdown."""

import statistics

from race_engines import OURS, PEERS, SETS


def figure(value):
    """Three significant digits, without an exponent."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:#.3g}".rstrip(".") if abs(value) >= 1 else f"{value:.3g}"


def _value(cell, key="seconds"):
    return cell.get(key) if cell else None


def _shown(cell, key="seconds", scale=1e3):
    return "–" if cell is None else "failed" if "failure" in cell else figure(cell[key] * scale)


def _ratio(numerator, denominator):
    return f"{numerator / denominator:.2f}×" if numerator and denominator else "–"


def _table(header, lines, text_columns=1):
    rule = ["---" if column < text_columns else "--:" for column in range(len(header))]
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, rule, *lines))


def _rows_of(results, name):
    return {row: results["rows"][row] for row in SETS[name].WORKLOADS if row in results["rows"]}


def fastest_peer(cells):
    return min((peer for peer in PEERS if _value(cells.get(peer))), key=lambda x: cells[x]["seconds"], default=None)


def speedups(results, name, engine):
    """By row of the set `name`: the fastest peer's time divided by the engine's."""
    return {
        row: cells[peer]["seconds"] / cells[engine]["seconds"]
        for row, cells in _rows_of(results, name).items()
        if (peer := fastest_peer(cells)) and _value(cells.get(engine))
    }


def _summarised(results, ratios):
    worst = min(ratios, key=ratios.get)
    timed = sum(bool(_value(results["rows"][row].get(peer))) for row in ratios for peer in PEERS)
    mean = statistics.geometric_mean(ratios.values())
    return [
        f"{mean:.2f}×",
        f"`{worst}`, {ratios[worst]:.2f}×",
        str(len(ratios)),
        f"{timed} of {len(ratios) * len(PEERS)}",
    ]


def summary(results):
    lines = []
    for name, module in SETS.items():
        cases = {f"`{engine}`": speedups(results, name, engine) for engine in reversed(OURS)}
        large = {row: ratio for row, ratio in cases["`ndfuse`"].items() if row != module.SMALL}
        cases[f"`ndfuse`, without `{module.SMALL}`"] = large
        lines += [[name, case, *_summarised(results, ratios)] for case, ratios in cases.items() if ratios]
    return _table(["set", "engine", "geometric mean", "worst row", "rows", "peers' times"], lines, text_columns=2)


def times(results, name):
    lines = []
    for row, cells in _rows_of(results, name).items():
        best = _value(cells.get(fastest_peer(cells)))
        ratios = [_ratio(best, _value(cells.get(engine))) for engine in OURS]
        lines.append([f"`{row}`", *(_shown(cells.get(engine)) for engine in OURS + PEERS), *ratios])
    return _table(["ms", *OURS, *PEERS, "speedup", "speedup, compiled"], lines)


def variants(results):
    lines, ratios = [], []
    for row, cells in results["variants"].items():
        ours, peer = cells.get("ndfuse.compile"), fastest_peer(cells)
        times = _value(cells.get(peer)), _value(ours)
        lines.append([row, f"`{peer}`", _shown(cells.get(peer)), _shown(ours), _ratio(*times)])
        ratios += [times[0] / times[1]] if all(times) else []
    if ratios:
        lines.append(["**geometric mean**", "", "", "", f"**{statistics.geometric_mean(ratios):.2f}×**"])
    return _table(["program, and its first input", "fastest peer", "ms", "ndfuse.compile", "speedup"], lines, 2)


def losses(results):
    lost = sorted(
        (ratio, row, engine)
        for name in SETS
        for engine in OURS
        for row, ratio in speedups(results, name, engine).items()
        if ratio < 1
    )
    lines = [
        [f"`{row}`", f"`{engine}`", f"`{fastest_peer(results['rows'][row])}`", f"{ratio:.2f}×"]
        for ratio, row, engine in lost
    ]
    failures = [
        f"\n- `{engine}` failed on `{row}`: `{cell['failure']}`"
        for row, cells in results["rows"].items()
        for engine, cell in cells.items()
        if "failure" in cell
    ]
    table = _table(["row", "engine", "loses to", "speedup"], lines, text_columns=3)
    return f"{table if lines else 'No measured row is slower than a peer.'}\n{''.join(failures)}".rstrip()


def streams(results):
    return _table(["loop", "GB/s"], [[name, _shown(cell, "rate", 1e-9)] for name, cell in results["bandwidth"].items()])


def shares(results):
    ceiling = max(cell["rate"] for cell in results["bandwidth"].values() if "rate" in cell)

    def share(cell):
        if not _value(cell):
            return _shown(cell)
        rate = cell["bytes"] / cell["seconds"]
        return f"{rate / 1e9:.1f} ({rate / ceiling:.0%})"

    lines = [
        [f"`{row}`", *(share(cells.get(engine)) for engine in (*OURS, fastest_peer(cells)))]
        for name, module in SETS.items()
        for row, cells in _rows_of(results, name).items()
        if row in module.MEMORY_BOUND
    ]
    return _table([f"GB/s (share of {ceiling / 1e9:.1f})", *OURS, "fastest peer"], lines)


def threads(results):
    counts = sorted({count for cells in results["threads"].values() for count in cells}, key=int)
    lines = [
        [
            f"`{row}`",
            _shown(results.get("rows", {}).get(row, {}).get("numpy")),
            *(_shown(cells.get(count)) for count in counts),
            _ratio(_value(cells.get(counts[0])), _value(cells.get(counts[-1]))),
        ]
        for row, cells in results["threads"].items()
    ]
    return _table(["ms", "numpy", *(f"{n} thread{'s' * (n != '1')}" for n in counts), "gain from threads"], lines)


def sizes(results):
    engines = ("numpy", *OURS)
    lines = [
        [
            f"`{row}`",
            f"10<sup>{power}</sup>",
            *(_shown(cells.get(engine), scale=1e6) for engine in engines),
            *(_ratio(_value(cells.get("numpy")), _value(cells.get(engine))) for engine in OURS),
        ]
        for row, powers in results["sizes"].items()
        for power, cells in powers.items()
    ]
    return _table(["µs", "elements", *engines, "speedup", "speedup, compiled"], lines)


def memory(results):
    def mebibytes(cell):
        return f"{cell['bytes'] / 2**20:.1f}" if cell and "bytes" in cell else _shown(cell)

    engines = ("numpy", "ndfuse")
    lines = [[f"`{row}`", *(mebibytes(cells.get(x)) for x in engines)] for row, cells in results["memory"].items()]
    return _table(["MiB", *engines], lines)


def first_calls(results):
    def extra(name, engine):
        cells = [row[engine] for row in _rows_of(results, name).values() if _value(row.get(engine))]
        waits = [(cell["first"] - cell["seconds"]) * 1e3 for cell in cells]
        return [figure(statistics.median(waits)), figure(max(waits))] if waits else ["–", "–"]

    lines = [[f"`{engine}`", *(text for name in SETS for text in extra(name, engine))] for engine in OURS + PEERS]
    return _table(["ms", *(f"{name} set, {kind}" for name in SETS for kind in ("median", "most"))], lines)


def costs(results):
    measured = results["costs"]["ndfuse"]
    if "failure" in measured:
        return f"The measurement failed: `{measured['failure']}`"
    lines = [[description, f"{figure(seconds * 1e6)} µs"] for description, seconds in measured["calls"].items()]
    return _table(
        ["", "time"], [*lines, ["`import ndfuse` minus `import numpy`", f"{measured['import'] * 1e3:.0f} ms"]]
    )


def machine(results):
    return _table(["", ""], results["machine"].items(), text_columns=2)
