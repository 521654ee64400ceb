"""`triton.testing.perf_report`: a benchmark over a range of sizes, as a table and a plot."""

import csv
import html
import importlib
import importlib.util
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lowland.tables import format_table


@dataclass(eq=False)
class Benchmark:
    """A row for each of `x_vals` and a column for each of `line_vals`. A lone x value serves all of `x_names`."""

    x_names: Sequence[str]
    x_vals: Sequence[Any]
    line_arg: str
    line_vals: Sequence[Any]
    line_names: Sequence[str]
    plot_name: str
    args: dict[str, Any]
    xlabel: str = ""
    ylabel: str = ""
    x_log: bool = False
    y_log: bool = False
    styles: Sequence[tuple[str, str]] | None = None


@dataclass
class _Row:
    x: list[Any]
    lines: list[Sequence[Any]]  # each a value, and the two ends of its spread


def _plot(benchmark: Benchmark, rows: list[_Row], show: bool, folder: str) -> None:
    if not importlib.util.find_spec("matplotlib"):
        warnings.warn(f"{benchmark.plot_name} is not plotted; install matplotlib for that", stacklevel=4)
        return
    pyplot = importlib.import_module("matplotlib.pyplot")
    figure, axes = pyplot.subplots()
    x = [row.x[0] for row in rows]
    for column, name in enumerate(benchmark.line_names):
        values, lows, highs = zip(*(row.lines[column] for row in rows), strict=True)
        colour, dashes = benchmark.styles[column] if benchmark.styles else (None, None)
        (line,) = axes.plot(x, values, label=name, color=colour, linestyle=dashes)
        axes.fill_between(x, lows, highs, color=line.get_color(), alpha=0.2)
    axes.set(xlabel=benchmark.xlabel or benchmark.x_names[0], ylabel=benchmark.ylabel)
    axes.set(xscale="log" if benchmark.x_log else "linear", yscale="log" if benchmark.y_log else "linear")
    axes.legend()
    if folder:
        figure.savefig(Path(folder, f"{benchmark.plot_name}.png"))
    if show:
        pyplot.show()


def _spelt(table: list[list[Any]], digits: int) -> list[list[str]]:
    return [[f"{cell:.{digits}f}" if isinstance(cell, float) else str(cell) for cell in row] for row in table]


class Mark:
    def __init__(self, fn: Callable[..., Any], benchmarks: Benchmark | Sequence[Benchmark]) -> None:
        self.fn = fn
        self.benchmarks = benchmarks

    def _measure(self, benchmark: Benchmark, x: Any, extra: dict[str, Any]) -> _Row:
        values = list(x) if isinstance(x, list | tuple) else [x] * len(benchmark.x_names)
        if len(values) != len(benchmark.x_names):
            raise ValueError(f"expected a value for each of {benchmark.x_names}, got {x}")
        named = dict(zip(benchmark.x_names, values, strict=True), **benchmark.args, **extra)
        results = [self.fn(**named, **{benchmark.line_arg: line}) for line in benchmark.line_vals]
        return _Row(values, [result if isinstance(result, list | tuple) else [result] * 3 for result in results])

    def run(
        self,
        show_plots: bool = False,
        print_data: bool = False,
        save_path: str = "",
        return_df: bool = False,
        diff_col: bool = False,
        save_precision: int = 6,
        **kwargs: Any,
    ) -> Any:
        """Plots need matplotlib and `return_df` needs pandas; tables and CSV files need neither."""
        benchmarks = [self.benchmarks] if isinstance(self.benchmarks, Benchmark) else self.benchmarks
        if save_path:
            Path(save_path).mkdir(parents=True, exist_ok=True)
            pictures = "".join(f'<img src="{html.escape(each.plot_name)}.png">\n' for each in benchmarks)
            Path(save_path, "results.html").write_text(f"<!doctype html>\n{pictures}")
        frames = []
        for benchmark in benchmarks:
            rows = [self._measure(benchmark, x, kwargs) for x in benchmark.x_vals]
            headings = [*benchmark.x_names, *benchmark.line_names]
            table = [[*row.x, *(line[0] for line in row.lines)] for row in rows]
            if diff_col and len(benchmark.line_names) == 2:
                headings, table = [*headings, "Diff"], [[*cells, cells[-1] - cells[-2]] for cells in table]
            if print_data:
                print(f"{benchmark.plot_name}:\n{format_table([headings, *_spelt(table, 6)])}")
            if save_path:
                with Path(save_path, f"{benchmark.plot_name}.csv").open("w", newline="") as file:
                    csv.writer(file).writerows([headings, *_spelt(table, save_precision)])
            if rows and benchmark.plot_name and (show_plots or save_path):
                _plot(benchmark, rows, show_plots, save_path)
            if return_df:
                frames.append(importlib.import_module("pandas").DataFrame(table, columns=headings))
        if not return_df:
            return None
        return frames[0] if isinstance(self.benchmarks, Benchmark) else frames


def perf_report(benchmarks: Benchmark | Sequence[Benchmark]) -> Callable[[Callable[..., Any]], Mark]:
    """Decorate a function that returns a figure, or a figure and its spread; then call `.run()` on it."""
    return lambda fn: Mark(fn, benchmarks)
