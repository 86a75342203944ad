"""Write the race's results into docs/performance.md, between its markers, and draw the charts beside it."""

import argparse
import json
import re
from functools import partial
from pathlib import Path

import matplotlib
import race_charts as charts
import race_tables as tables
from race import RESULTS

# By marker: the function that fills it, and the parts of the race that it needs.
TABLES = {
    "summary": (tables.summary, "rows"),
    "main": (partial(tables.times, name="main"), "rows"),
    "second": (partial(tables.times, name="second"), "rows"),
    "variants": (tables.variants, "variants"),
    "losses": (tables.losses, "rows"),
    "streams": (tables.streams, "bandwidth"),
    "shares": (tables.shares, "rows", "bandwidth"),
    "threads": (tables.threads, "threads"),
    "sizes": (tables.sizes, "sizes"),
    "memory": (tables.memory, "memory"),
    "first-calls": (tables.first_calls, "rows"),
    "costs": (tables.costs, "costs"),
    "machine": (tables.machine,),
}
CHARTS = {"race-chart": (charts.race, "rows"), "sizes-chart": (charts.sizes, "sizes")}
MARKED = re.compile(r"(<!-- begin (\S+) -->\n).*?(<!-- end \2 -->)", re.DOTALL)


def content(marker, results, folder):
    make, *parts = (TABLES | CHARTS)[marker]
    if missing := [part for part in parts if part not in results]:
        return f"Not measured: run `make race ARGS='--parts {','.join(missing)}'`."
    if marker in TABLES:
        return make(results)
    with matplotlib.rc_context({"svg.hashsalt": marker}):  # with no date either, equal results give an equal file
        make(results).savefig(folder / f"{marker}.svg", metadata={"Date": None})
    return f"![A chart of the figures in this page's tables]({marker}.svg)"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=RESULTS, help="the JSON file that race.py wrote")
    parser.add_argument("--page", type=Path, default=RESULTS.with_suffix(".md"), help="the page to rewrite")
    options = parser.parse_args()
    if not options.results.exists():
        parser.error(f"{options.results} does not exist; benchmarks/race.py writes it")
    results = json.loads(options.results.read_text())

    def filled(match):
        return f"{match[1]}\n{content(match[2], results, options.page.parent)}\n\n{match[3]}"

    options.page.write_text(MARKED.sub(filled, options.page.read_text(encoding="utf-8")), encoding="utf-8")
    if "rows" in results:
        print(tables.summary(results), tables.losses(results), sep="\n\n")


if __name__ == "__main__":
    main()
