"""The parts of the check."""

import json
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.gpu_check.running import OutOfTime, Request, Result
from benchmarks.known_answers import KnownAnswer, known_answers
from benchmarks.measuring import NANBENCH, ROOT, WORKLOADS, ratio
from nanbench import InputError, load_results
from nanbench.bench import plan
from nanbench.bench.environment import available_cores
from nanbench.report.wording import trial_outcome
from nanbench.results.merge import merge
from nanbench.results.records import Results, TrialRecord
from nanbench.results.verdicts import Study, studies

CASES = ("where_leaks_gradient", "early_micro_batch", "custom_backward", "frozen_adam")
"""They make every tensor on the default device. `early_micro_batch` has a GRU, which cuDNN runs."""
REFERENCE = ROOT / "reports" / "reference"
_PAIRS = 3


def tests(request: Request) -> Result:
    """Run the tests that need a GPU, or on the CPU, those in the CUDA-like mode."""
    marker, workers = "cuda" if request.device == "cuda" else "cuda_like", max(1, min(4, available_cores() // 3))
    code, output = request.run("tests", sys.executable, "-m", "pytest", "-v", "-m", marker, "-n", workers, "--tb=short")
    lines = output.strip().splitlines()
    failures = [line for line in lines if line.startswith("FAILED")]
    has_passed = code == 0 and " passed" in lines[-1]  # with every test skipped, the code is 0 too
    return Result("passed" if has_passed else "failed", [*failures, lines[-1].strip("= ")])


def scenarios(request: Request) -> Result:
    """Run each scenario's baseline and its own fix into the results folder. The same command again resumes."""
    experiments, _ = plan.plan(plan.Request(request.scenarios))
    fixes = {each.plugin.name: each.record.own_fix.name for each in experiments if each.record.own_fix}
    jobs = max(2, available_cores() * 3 // 4)
    options = ["--device", request.device, "--seeds", request.seeds, "--jobs", jobs, "--trials-per-gpu", jobs]
    command = [*NANBENCH, "reproduce", *request.scenarios, "--variants", ",".join(fixes.values()), *options]
    try:
        code, output = request.run("scenarios", *command, "--out", request.out)
    except OutOfTime:
        return Result("ran out of time", ["The trials that ended are kept. Run this part again to go on."])
    if code not in (0, 1) and not (request.out / "results.json").exists():
        return Result("failed", output.strip().splitlines()[-1:])
    results = load_results(request.out)
    judged = [_judge(study, fixes[study.scenario.name]) for study in studies(results) if study.scenario.name in fixes]
    lines = [line for _, sentences in judged for line in sentences]
    lines += output.strip().splitlines()[-1:] if code not in (0, 1) else []
    lines += [f"{name} was left out: {why}" for name, why in results.unavailable.items()]
    has_passed = code == 0 and all(is_good for is_good, _ in judged)
    return Result("passed" if has_passed else "failed", [*lines, _how_to_merge(results, request.out)])


def _judge(study: Study, fix: str) -> tuple[bool, list[str]]:
    """A scenario is good if its baseline mostly fails, each NaN has an origin, and its fix never fails."""
    baseline, cure, name = study.baseline, study.arms[fix], study.scenario.name
    if all(trial.status == "skipped" for trial in baseline.all_trials):
        return True, [f"{name}: {trial_outcome(trial)}" for trial in baseline.all_trials[:1]]
    origins = Counter(str(trial.origin) if trial.origin else _without_origin(trial) for trial in baseline.failed)
    unusable = [trial for arm in (baseline, cure) for trial in arm.all_trials if not trial.usable]
    lines = [f"{name}: baseline: {baseline.describe()}. {fix}: {cure.describe()}."]
    lines += [f"{name}: {count} of {len(baseline.failed)} failures: {origin}." for origin, count in origins.items()]
    lines += [f"{name}: {trial.variant}, seed {trial.seed}: {trial_outcome(trial)}" for trial in unusable]
    return baseline.mostly_fails and not (cure.failed or unusable or "no origin" in origins), lines


def _without_origin(trial: TrialRecord) -> str:
    return "a refused value" if trial.refused else "no origin"


def _how_to_merge(results: Results, folder: Path) -> str:
    try:
        merge({"the reference": load_results(REFERENCE), "this run": results})
    except InputError as error:
        return f"The reference has to be made anew before this run can join it: {error}."
    command = f"nanbench report reports/reference {os.path.relpath(folder)} --out reports/reference"
    return f"To add it to the reference: {command}"


def diagnose(request: Request) -> Result:
    """Diagnose scripts with known answers, with the device as torch's default."""
    answers = [_diagnose(request, known) for known in known_answers("cases") if known.script.stem in CASES]
    return Result("passed" if all(is_right for is_right, _ in answers) else "failed", [line for _, line in answers])


def _diagnose(request: Request, known: KnownAnswer) -> tuple[bool, str]:
    script, name = [WORKLOADS / "on_device.py", request.device, known.script], known.script.stem
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        request.run("diagnose", *NANBENCH, "diagnose", "--out", "out", "--", sys.executable, *script, folder=folder)
        if not (file := folder / "out" / "diagnosis.json").exists():
            return False, f"{name}: no diagnosis was written."
        diagnosis = json.loads(file.read_text())
    origin, expected = diagnosis["origin"], known.origin and known.origin["line"]
    if not origin:
        return False, f"{name}: {diagnosis['verdict']}, with no origin. {diagnosis['summary']}"
    is_right = origin["line"] == expected and known.is_named_by(diagnosis["root_cause"])
    found = f"{origin['op']} on line {origin['line']}, found by {diagnosis['found_by']}"
    if is_right and diagnosis["found_by"] != "redo":  # a second run would hide that the fence had broken the device
        return False, f"{name}: the search behind the fence did NOT find the origin ({found})."
    return is_right, f"{name}: {'right' if is_right else 'WRONG'} origin and line to change ({found})."


def contained(request: Request) -> Result:
    """Run one trial of `verify`, which has to train on the device although a write outside its copy is refused."""
    known = next(known for known in known_answers("cases") if known.script.stem == CASES[0])
    with tempfile.TemporaryDirectory() as scratch:
        outside, folder = Path(scratch, "outside"), Path(scratch, "work")
        folder.mkdir()
        script = [sys.executable, WORKLOADS / "on_device.py", request.device, known.script]
        command = ["--trial", "baseline:0", "--out", "out", "--", "sh", "-c", 'touch "$0"; exec "$@"', outside, *script]
        code, output = request.run("contained", *NANBENCH, "verify", *command, folder=folder)
        if code:
            return Result("failed", output.strip().splitlines()[-1:])
        (trial,), is_contained = load_results(folder / "out").trials, not outside.exists()
    has_origin = bool(trial.origin and known.origin and trial.origin.line == known.origin["line"])
    lines = [
        f"On {trial.device}, the trial {trial_outcome(trial)}, with {'its' if has_origin else 'NO right'} origin.",
        f"The write outside its copy was {'refused' if is_contained else 'MADE'}.",
    ]
    return Result("passed" if is_contained and has_origin and trial.device == request.device else "failed", lines)


def cost(request: Request) -> Result:
    """Time a loop plainly and under `diagnose`, in turn. It has no target, but must end with the same weights."""
    script, pairs = [sys.executable, WORKLOADS / "timed_updates.py", request.device], []
    for _ in range(_PAIRS):
        with tempfile.TemporaryDirectory() as scratch:
            commands = (script, [*NANBENCH, "diagnose", "--", *script])
            runs = [request.run("cost", *command, folder=Path(scratch)) for command in commands]
        if failures := [output for code, output in runs if code]:
            return Result("failed", failures[0].strip().splitlines()[-3:])
        pairs.append([json.loads(output.partition("timed: ")[2].splitlines()[0]) for _, output in runs])
    lines, is_same = [], True
    for size in pairs[0][0]:
        is_same &= len({run[size]["weights"] for pair in pairs for run in pair}) == 1
        slowdown = ratio([watched[size]["seconds"] / bare[size]["seconds"] for bare, watched in pairs])
        lines.append(f"{size}: under diagnose, the loop takes {slowdown} the wall time, over {_PAIRS} pairs.")
    return Result("passed" if is_same else "failed", [*lines, f"The weights {'match' if is_same else 'DIFFER'}."])
