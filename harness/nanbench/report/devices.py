"""How one scenario's trials on CUDA differ from those on the CPU."""

from __future__ import annotations

from collections.abc import Iterator

from nanbench.plugin.terms import FEWEST_TRIALS
from nanbench.report import wording
from nanbench.results import stats
from nanbench.results.detections import first_to_fire
from nanbench.results.rules import SIGNIFICANCE
from nanbench.results.verdicts import Arm, Study


def are_comparable(cpu: Study, cuda: Study) -> bool:
    return min(len(cpu.baseline.trials), len(cuda.baseline.trials)) >= FEWEST_TRIALS


def comparison(cpu: Study, cuda: Study) -> str:
    if not are_comparable(cpu, cuda):
        return (
            f"The devices cannot be compared, which takes {FEWEST_TRIALS} usable trials of the baseline on each. "
            f"CPU has {len(cpu.baseline.trials)} and CUDA has {len(cuda.baseline.trials)}."
        )
    if found := differences(cpu, cuda):
        return " ".join(["CPU and CUDA differ.", *found])
    judged = wording.plural(len(_judged_on_both(cpu, cuda)), "variant")
    verdicts = f", and the verdict is the same for {judged} judged on both" if _judged_on_both(cpu, cuda) else ""
    return f"CPU and CUDA do not differ beyond what seeds explain. The baseline fails as often and as soon{verdicts}."


def differences(cpu: Study, cuda: Study) -> list[str]:
    found = []
    p = min(stats.p_greater(a.baseline.times, b.baseline.times) for a, b in ((cpu, cuda), (cuda, cpu)))
    if 2 * p <= SIGNIFICANCE or cpu.baseline.mostly_fails != cuda.baseline.mostly_fails:
        found.append(f"On CUDA the baseline {_failures(cuda.baseline)}. On CPU it {_failures(cpu.baseline)}.")
    for on_cpu, on_cuda in _judged_on_both(cpu, cuda):
        if on_cpu.verdict != on_cuda.verdict:
            verdicts = [str(arm.verdict).replace("_", " ") for arm in (on_cpu, on_cuda)]
            found.append(
                '{} is judged "{}" on CPU and "{}" on CUDA.'.format(wording.variant(on_cpu.variant), *verdicts)
            )
    lines = {
        "The line to change": (cpu.commonest_root_cause, cuda.commonest_root_cause),
        "The value's origin": (cpu.commonest_origin, cuda.commonest_origin),
    }
    for label, (one, other) in lines.items():
        if not (one and other) or (one.file, one.line) == (other.file, other.line):
            continue
        # By their text, since the two machines may have different releases of a library.
        if (one.file, one.code or one.line) != (other.file, other.code or other.line):
            found.append(f"{label} is {one.file}:{one.line} on CPU and {other.file}:{other.line} on CUDA.")
    if (first := first_to_fire(cpu)) and (on_a_gpu := first_to_fire(cuda)) and first.name != on_a_gpu.name:
        found.append(f"The first check to fire is {first.name} on CPU and {on_a_gpu.name} on CUDA.")
    return [*found, *_claims_that_differ(cpu)]


def _claims_that_differ(study: Study) -> Iterator[str]:
    findings = study.scenario.findings
    on_cpu = {claim.statement: claim.result for claim in findings["cpu"].claims} if "cpu" in findings else {}
    on_cuda = findings["cuda"].claims if "cuda" in findings else []
    differing = [claim for claim in on_cuda if {claim.result, on_cpu.get(claim.statement)} == {"confirmed", "refuted"}]
    for claim in differing:
        where = "on CUDA and not on CPU" if claim.result == "confirmed" else "on CPU and not on CUDA"
        # The others' evidence often says the same, and is under the claims.
        evidence = f" On CUDA: {claim.evidence}" if claim is differing[0] else ""
        yield f'The claim "{claim.statement.rstrip(".")}" holds {where}.{evidence}'


def _judged_on_both(cpu: Study, cuda: Study) -> list[tuple[Arm, Arm]]:
    pairs = [(arm, cuda.arms[name]) for name, arm in cpu.arms.items() if name in cuda.arms]
    return [pair for pair in pairs if all(arm.verdict not in (None, "inconclusive") for arm in pair)]


def _failures(arm: Arm) -> str:
    when = "" if arm.median_time is None else f", at a median of update {wording.number(arm.median_time)}"
    return f"failed on {wording.share(len(arm.failed), len(arm.trials), 'seed')}{when}"
