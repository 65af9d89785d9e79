"""What the public report said, each with its test, and the story of each failed run."""

from collections.abc import Callable, Sequence

from nanbench import Claim, Evidence, Exhibit, Finding, NotTestable, TrialRecord


def _saving_is_harmless(evidence: Evidence) -> Finding:
    audited = [trial for trial in evidence.failures() if "saves_were_exact" in trial.facts]
    if not audited:
        raise NotTestable("No failed run wrote a checkpoint.")
    exact = sum(trial.facts["saves_were_exact"] is True for trial in audited)
    return Finding(
        exact == len(audited),
        f"Every checkpoint read back bit for bit as the live networks in {exact} of {len(audited)} failures.",
    )


def _ran_on(trial: TrialRecord) -> bool:
    return trial.detections.get("crash") is None and trial.detections.get("checkpoint_audit") is not None


def _only_reload_crashed(trial: TrialRecord) -> bool:
    return _ran_on(trial) and trial.facts.get("reload") == "crashed"


def _what_happened_instead(evidence: Evidence) -> str:
    """Describes the failures that were not silent. A fuser whose clamp keeps NaN has no others."""
    failures = evidence.failures()
    crashed = [(trial, trial.exception) for trial in failures if trial.exception]
    if not crashed:
        return ""
    saved = sum("poisoned_checkpoints" in trial.facts for trial, _ in crashed)
    message = crashed[0][1].message.strip().partition("\n")[0]
    return (
        f'In {len(crashed)} of {len(failures)} the live process crashed instead, with "{message}". '
        f"It had saved a poisoned checkpoint in {saved} of those."
    )


def _silence(holds: Callable[[TrialRecord], bool], what: str) -> Callable[[Evidence], Finding]:
    def test(evidence: Evidence) -> Finding:
        is_confirmed, sentence = evidence.in_most_failures(holds, what)
        return Finding(is_confirmed, f"{sentence} {_what_happened_instead(evidence)}".strip())

    return test


def _warm_up_hides_the_crash(evidence: Evidence) -> Finding:
    if not any(map(_only_reload_crashed, evidence.failures())):
        raise NotTestable(f"No baseline run crashed on reload. {_what_happened_instead(evidence)}".strip())
    return evidence.in_most_failures(
        lambda trial: _ran_on(trial) and trial.facts.get("reload") == "ran",
        "The poisoned checkpoint loaded and acted without an error",
        "warm_up_after_load",
    )


def _live_outcome(trial: TrialRecord) -> str:
    if trial.exception:
        return f"crashed at update {trial.detections.get('crash') or trial.updates + 1}: {trial.exception.message}"
    return f"silent for {trial.updates - (trial.failed_at or 0)} more updates, until stopped"


def _timelines(evidence: Evidence) -> Sequence[Sequence[object]]:
    return [
        (
            trial.seed,
            trial.failed_at,
            _live_outcome(trial),
            trial.facts.get("last_good_checkpoint", "none"),
            trial.facts.get("poisoned_checkpoints", 0),
            trial.messages.get("reload", trial.facts.get("reload", "not reached")),
        )
        for trial in evidence.failures()
    ]


def _controls(evidence: Evidence) -> Sequence[Sequence[object]]:
    names = ("baseline", "warm_up_after_load", "unfused", "eager", "check_before_saving")
    return [
        (
            name,
            len(failed),
            sum(trial.exception is not None for trial in failed),
            sum("poisoned_checkpoints" in trial.facts for trial in failed),
            sum(trial.facts.get("reload") == "crashed" for trial in failed),
        )
        for name in names
        if evidence.has(name) and (failed := evidence[name].failed)
    ]


def _why_only_the_reload(evidence: Evidence) -> str:
    is_fusion, sentence = _warm_up_hides_the_crash(evidence)
    if is_fusion:
        return f"Because a new process runs its first call unfused, and only fused calls hide the NaN. {sentence}"
    return f"Not because its first call is unfused: discarding that call does not stop the crash. {sentence}"


CLAIMS = (
    Claim("torch.save does not corrupt anything.", _saving_is_harmless),
    Claim(
        "The live networks keep running while full of NaN.",
        _silence(_ran_on, "Training saved NaN weights and raised nothing"),
    ),
    Claim(
        "Only the reloaded process crashes.",
        _silence(_only_reload_crashed, "The live process ran on and a new one crashed on its checkpoint"),
    ),
    Claim("The reload crashes because its first call is unfused (our explanation).", _warm_up_hides_the_crash),
    Claim("Changing the learning rate does not prevent it.", lambda evidence: evidence.does_not_prevent("lr_1e-3")),
    Claim("Normalisation layers do not prevent it.", lambda evidence: evidence.does_not_prevent("layer_norm")),
)

EXHIBITS = (
    Exhibit(
        "After the NaN",
        "Each baseline run goes on past its first NaN, saving as usual. A new process then loads its last checkpoint.",
        (
            "Seed",
            "NaN at update",
            "The live process",
            "Last good checkpoint",
            "Poisoned checkpoints",
            "On reload",
        ),
        _timelines,
    ),
    Exhibit(
        "Why does only the reload crash?",
        "Counts of failed runs. TorchScript runs a function unfused the first time. If fusion is what hides the NaN, "
        "one discarded call after loading removes the reload's crash, and a run without fusion crashes live.",
        ("Variant", "Failed", "Stopped live", "Saved NaN", "Crashed on reload"),
        _controls,
        _why_only_the_reload,
    ),
)
