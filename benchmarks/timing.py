"""Timing helpers, and the table that every benchmark reports into."""

import csv
import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

COLUMNS = ["name", "device", "ours_s", "baseline_s", "ratio", "peak_gb"]


@dataclass(frozen=True)
class Row:
    name: str
    device: str
    ours_s: float
    baseline_s: float | None
    peak_gb: float  # of our side: memory on the GPU, or the process's resident memory

    def cells(self) -> dict[str, str]:
        compared = (
            [f"{self.baseline_s:.2f}", f"{self.baseline_s / self.ours_s:.2f}"]
            if self.baseline_s
            else ["", ""]
        )
        return dict(
            zip(
                COLUMNS,
                [self.name, self.device, f"{self.ours_s:.2f}", *compared, f"{self.peak_gb:.2f}"],
                strict=True,
            )
        )


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The median time of `work`, which must wait for its device before it returns."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def isolated(function: Callable[..., Any], *args: Any) -> tuple[Any, float]:
    """The result and peak resident GB of a call in a fresh process, so that sides share no state."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak, function, *args).result()


def _with_peak(function: Callable[..., Any], *args: Any) -> tuple[Any, float]:
    result = function(*args)
    status = Path("/proc/self/status")
    if status.exists():  # on Linux, getrusage would count the parent's peak too
        return result, int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9
    return result, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def report(rows: Iterable[Row], path: Path) -> None:
    """Print each row as it comes, and put it in the CSV file in place of an earlier one."""
    table = {}
    if path.exists():
        table = {(row["name"], row["device"]): row for row in csv.DictReader(path.read_text().splitlines())}
    path.parent.mkdir(parents=True, exist_ok=True)
    for row in rows:
        table[row.name, row.device] = row.cells()
        print(
            *(f"{column}={cell}" for column, cell in row.cells().items() if cell), file=sys.stderr, flush=True
        )
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
            writer.writeheader()
            writer.writerows(table.values())
