"""`nanbench history`: keeping a summary of each run, and rendering them all as one page."""

from __future__ import annotations

import gc
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from nanbench.errors import InputError
from nanbench.files import (
    DIAGNOSIS_FILE,
    HISTORY_FILE,
    REPORT_FILE,
    RESULTS_FILE,
    claimed,
    refuse_to_overwrite,
    write_atomically,
)
from nanbench.report.history_page import ASPECTS, HistoryPage
from nanbench.report.html import render
from nanbench.results import store
from nanbench.results.history import HistoryRecord, Night

_FEWEST_FOR_PROCESSES, _MOST_PROCESSES = 40, 4


def publish_history(sources: Sequence[Path], out: Path) -> HistoryPage:
    """Adds the runs, or the nights of other histories, to the history in `out`, and writes its page."""
    if not (nights := _read_all(sources)):
        raise InputError(f"{sources[0]} holds no run")
    with claimed(out):
        refuse_to_overwrite(out, (RESULTS_FILE, DIAGNOSIS_FILE), "a history")
        if (out / HISTORY_FILE).exists():
            history = store.load_history(out / HISTORY_FILE)
        else:
            refuse_to_overwrite(out, (REPORT_FILE,), "a history")
            history = HistoryRecord(nights=[])
        history = history.with_nights(nights)
        write_atomically(out / HISTORY_FILE, history.as_json())
        page = HistoryPage(history)
        write_atomically(out / REPORT_FILE, render("history.html", page=page, aspects=ASPECTS))
    return page


def _read_all(sources: Sequence[Path]) -> list[Night]:
    if len(sources) < _FEWEST_FOR_PROCESSES:
        return [night for source in sources for night in _read(source)]
    pool = ProcessPoolExecutor(_MOST_PROCESSES, initializer=gc.freeze)
    try:
        return [night for nights in pool.map(_read_then_collect, sources) for night in nights]
    finally:
        pool.shutdown(cancel_futures=True)


def _read_then_collect(source: Path) -> list[Night]:
    """Reads a source in a worker, which collects garbage only afterwards, since parsing makes objects but no cycles."""
    gc.disable()
    nights = _read(source)
    gc.collect()
    return nights


def _read(source: Path) -> list[Night]:
    if file := store.find_history(source):
        return store.load_history(file).nights
    path = source.resolve()
    return [Night.of(store.load_results(source), path.parent.name if path.name == RESULTS_FILE else path.name)]
