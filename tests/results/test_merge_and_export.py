import csv
import io

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nanbench import load_results, load_trials
from nanbench.results.table import as_csv
from support import results, saved, trials


def run_on(device, first_seed=0, **changes):
    groups = trials("baseline", [5, 6], device, first_seed), trials("cure", ["survived"] * 2, device, first_seed)
    return results(*groups, **changes)


def test_runs_from_several_machines_merge_side_by_side(cli, tmp_path):
    runs = {"a": run_on("cpu"), "b": run_on("cpu", 2), "c": run_on("cuda", libraries={"torch": "2.13.0+cu130"})}
    assert cli("report", *(saved(tmp_path / name, run) for name, run in runs.items()), "--out", "all")[0] == 0
    merged = load_results(tmp_path / "all")
    assert len(merged.trials) == 12
    assert [(v.device, v.verdict) for v in merged.verdicts] == [("cpu", "cures"), ("cuda", "inconclusive")]
    assert "CUDA was run" in (tmp_path / "all" / "index.html").read_text()
    assert cli("report", "a", "b", "c", "--out", "all")[0] == 0


def test_a_repeated_seed_counts_once_and_a_usable_trial_beats_an_error(cli, tmp_path):
    saved(tmp_path / "a", results(trials("baseline", [5, "error"])))
    saved(tmp_path / "b", results(trials("baseline", [7, 8])))
    assert "2 trials in b repeat" in cli("report", "a", "b", "--out", "all")[2]
    assert [trial.failed_at for trial in load_results(tmp_path / "all").trials] == [5, 8]


def test_merging_never_mixes_configs_or_loses_trials(cli, tmp_path):
    for name, run in {"a": run_on("cpu"), "b": run_on("cuda", config={"lr": "1"}), "c": run_on("cuda")}.items():
        saved(tmp_path / name, run)
    assert "lr 0.1 -> 1" in cli("report", "a", "b", "--out", "all")[2]
    assert "holds trials that these runs do not" in cli("report", "a", "--out", "c")[2]
    assert load_results(tmp_path / "c") == run_on("cuda")


def test_rendering_in_place_leaves_the_records_untouched(cli, tmp_path):
    stored = (saved(tmp_path / "a", run_on("cpu")) / "results.json").read_bytes()
    assert cli("report", "a", "--csv", "trials.csv")[0] == 0
    assert (tmp_path / "a" / "results.json").read_bytes() == stored
    assert pd.read_csv(tmp_path / "trials.csv", encoding="utf-8-sig")["nan_updates"].dropna().tolist() == [5, 6]


def test_trials_load_as_a_data_frame(tmp_path):
    table = load_trials(saved(tmp_path, results(trials("baseline", [5, 6, 7]), trials("cure", ["survived"] * 3))))
    assert table.groupby("variant")["nan_updates"].count().to_dict() == {"baseline": 3, "cure": 0}
    assert table.loc[0, ["origin_op", "origin_line", "detected_gradients"]].tolist() == ["exp", 7, 5]
    assert table.loc[3, "verdict"] == "cures"


def exported(reason, **fields):
    text = as_csv(results(trials("baseline", ["error"], reason=reason, **fields)))
    return next(csv.DictReader(io.StringIO(text, newline="")))


@pytest.mark.parametrize("text", ["=1+1", "+SUM(A1)", "-2", "@cmd", " =A1", "\t=1", "1e-5", "007", "3/4", "TRUE"])
def test_text_that_a_spreadsheet_would_interpret_is_marked_as_text(text):
    row = exported(text, score=-3.5)
    assert (row["reason"], row["score"]) == (f"'{text}", "-3.5")


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1))
def test_any_text_survives_the_export_and_never_starts_a_formula(text):
    cell = exported(text)["reason"]
    assert cell.removeprefix("'") == text
    assert not cell.lstrip().startswith(("=", "+", "-", "@"))


def test_a_renamed_file_is_not_rendered_over_the_page_beside_it(cli, tmp_path):
    site = saved(tmp_path / "site", run_on("cpu"))
    (site / "results.json").rename(site / "gpu.json")
    (site / "index.html").write_text("My home page")
    assert (cli("report", site / "gpu.json")[0], (site / "index.html").read_text()) == (2, "My home page")


def test_the_file_of_a_history_is_not_called_damaged(cli, tmp_path):
    cli("history", saved(tmp_path / "run", run_on("cpu")), "--out", "history")
    assert "is a history" in cli("report", "history/history.json")[2]


def test_a_cure_on_hundreds_of_seeds_is_rendered(cli, tmp_path):
    run = results(trials("baseline", [5] * 600), trials("cure", ["survived"] * 600))
    assert cli("report", saved(tmp_path / "run", run))[0] == 0
