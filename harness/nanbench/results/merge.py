"""Several runs as one."""

from collections.abc import Mapping
from itertools import count

from nanbench.errors import InputError
from nanbench.results.records import Results, ScenarioRecord, TrialKey, TrialRecord


def merge(runs: Mapping[str, Results]) -> tuple[Results, list[str]]:
    """Merge runs, which are named for messages. Returns the results, and notes on what was left out.

    Libraries may differ between them, as a CUDA build of torch does, but source and config may not. A verdict is kept
    only if no other run has added to the trials that it rests on.
    """
    scenarios: dict[str, ScenarioRecord] = {}
    trials: dict[TrialKey, TrialRecord] = {}
    notes = []
    for name, run in runs.items():
        for scenario in run.scenarios:
            known = scenarios.get(scenario.name)
            scenarios[scenario.name] = _joined(known, scenario, name) if known else scenario
        repeats = sum(trial.key in trials and trials[trial.key] != trial for trial in run.trials)
        if repeats:
            notes.append(
                f"{repeats} trials in {name} repeat an earlier run's seeds. The first usable one of each is kept."
            )
        for trial in run.trials:
            if trial.key not in trials or (trial.usable and not trials[trial.key].usable):
                trials[trial.key] = trial
    merged = Results(
        started=min((run.started for run in runs.values() if run.started), default=None),
        environment=next(iter(runs.values())).environment,
        machines={key: machine for run in runs.values() for key, machine in run.machines.items()},
        commands=list(dict.fromkeys(command for run in runs.values() for command in run.commands)),
        unavailable={k: why for run in runs.values() for k, why in run.unavailable.items() if k not in scenarios},
        scenarios=list(scenarios.values()),
        trials=sorted(trials.values(), key=lambda trial: trial.key),
    )
    kept = (each for run in runs.values() for each in run.with_trials(merged.trials).verdicts)
    verdicts = {(each.scenario, each.variant, each.device): each for each in kept}
    return merged.model_copy(update={"verdicts": list(verdicts.values())}).with_measured_budgets(), notes


def _joined(first: ScenarioRecord, second: ScenarioRecord, run: str) -> ScenarioRecord:
    differences = first.differences_from(second.model_copy(update={"libraries": first.libraries}))
    known = {variant.name: variant for variant in first.variants}
    differences += [f"its variant {v.name}" for v in second.variants if not v.acts_like(known.get(v.name, v))]
    if differences:
        raise InputError(
            f"cannot merge {run}: its {first.name} differs ({'; '.join(differences)}). Use nanbench compare instead"
        )
    findings = dict(first.findings)
    for device, found in second.findings.items():
        if device not in findings or found.trials > findings[device].trials:
            findings[device] = found
    # Where the machines disagree, no one version holds, and no later run may take these trials for its own.
    libraries = {
        name: " / ".join(
            dict.fromkeys(v for s in (first, second) for v in s.libraries.get(name, "absent").split(" / "))
        )
        for name in {**first.libraries, **second.libraries}
    }
    random_score = second.random_score if first.random_score is None else first.random_score
    variants = [*first.variants, *(variant for variant in second.variants if variant.name not in known)]
    changes = {"findings": findings, "libraries": libraries, "random_score": random_score, "variants": variants}
    return first.model_copy(update=changes)


def with_scenario(results: Results, scenario: ScenarioRecord) -> Results:
    """Returns the results with this scenario, or with its variants if they have it, since `verify` may be given others.

    The trials of a variant that has since been changed are kept under a new name, such as `fix.1`.
    """
    stored = next((each for each in results.scenarios if each.name == scenario.name), None)
    if stored is None:
        return results.model_copy(update={"scenarios": [*results.scenarios, scenario]})
    variants, trials = {variant.name: variant for variant in scenario.variants}, results.trials
    taken = variants.keys() | {variant.name for variant in stored.variants}
    for old in stored.variants:
        own = {trial.key for trial in trials if (trial.scenario, trial.variant) == (stored.name, old.name)}
        if own and not variants.setdefault(old.name, old).acts_like(old):
            name = next(name for number in count(1) if (name := f"{old.name}.{number}") not in taken)
            changes = {"name": name, "summary": f"{old.summary}, in an earlier version", "options": None}
            variants[name] = old.model_copy(update=changes)
            trials = [each.model_copy(update={"variant": name}) if each.key in own else each for each in trials]
    updated = stored.model_copy(update={"variants": list(variants.values())})
    scenarios = [updated if each is stored else each for each in results.scenarios]
    return results.with_trials(trials).model_copy(update={"scenarios": scenarios})
