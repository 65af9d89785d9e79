"""A short real run of each core scenario, asserting on how it fails and not only that it does."""

import ipaddress
import subprocess
import time

import psutil
import pytest

import cuda_like
from nanbench import load_results
from nanbench.bench.launcher import Launcher
from nanbench.bench.plan import Request, plan
from nanbench.report import ci, devices
from nanbench.results.comparison import Comparison
from nanbench.results.verdicts import studies
from support import NANBENCH, ROOT

pytestmark = pytest.mark.slow


def assert_root_cause(trial, fault):
    """It lies in the file that holds the scenario's answer key."""
    cause = trial.root_cause
    assert (cause.fault, "# THE FAULT" in (ROOT / "scenarios" / cause.file).read_text()) == (fault, True), cause


@pytest.mark.xdist_group("ppo")
def test_ppo_overflows_std_while_its_weights_are_finite(trial_of):
    failed = trial_of.first_failure("ppo_logstd", lambda trial: trial.fired_before("policy_output", "gradients"))
    assert failed.hazard_peak > 42
    assert failed.curves["hazard"][0][1] < 5
    assert failed.detections["hazard"] < failed.failed_at
    assert (failed.origin.op in ("pow", "exp", "mul"), failed.origin.phase, failed.origin.value) == (
        True,
        "forward",
        "inf",
    )
    assert "parameter loc" in failed.exception.message
    assert_root_cause(failed, "exponential")
    cured = trial_of("ppo_logstd", "tanh_head", failed.seed, budget=min(failed.failed_at, 240))
    assert (cured.status, cured.hazard_peak <= 1) == ("survived", True)


@pytest.mark.xdist_group("ppo")
def test_ppo_on_the_new_stack_hides_its_nan_gradients(trial_of):
    hidden = trial_of("ppo_logstd", "new_stack_unclipped", lr=0.01, entropy_coeff=10, budget=120)
    assert hidden.hazard_peak > 44.4
    assert hidden.bad_gradient_updates > 0
    assert hidden.exception is None


def test_sac_trains_on_in_silence_and_crashes_on_reload(trial_of, device):
    failed = trial_of.first_failure("sac_torchscript", lambda trial: "last_good_checkpoint" in trial.facts)
    assert (failed.origin.op, failed.origin.phase, "THE FAULT" in failed.origin.code) == ("log", "forward", True)
    assert_root_cause(failed, "logarithm")
    assert failed.hazard_peak > 8
    assert failed.facts["saves_were_exact"] is True
    assert failed.failed_at - 50 <= failed.facts["last_good_checkpoint"] < failed.failed_at
    if device == "cuda" and failed.exception:  # its fuser's clamp keeps NaN
        assert (failed.detections["crash"] <= failed.failed_at + 1, "reload" in failed.facts) == (True, False)
    else:
        assert (failed.exception, failed.detections["env_io"]) == (None, None)
        assert failed.updates == failed.failed_at + 400
        assert (failed.facts["nan_share"], failed.facts["reload"]) == (1, "crashed")
        assert failed.fired_before("checkpoint_audit", "reload")
        assert trial_of("sac_torchscript", "warm_up_after_load", failed.seed).facts["reload"] == "ran"


@pytest.mark.exhaustive
def test_a3c_is_poisoned_by_one_column_of_one_gradient_under_a_finite_loss(trial_of):
    failed = trial_of.first_failure("a3c_shared_adam", bars=40)
    assert (failed.origin.cause, failed.origin.phase, failed.origin.value) == ("entered", "data", "inf")
    assert failed.origin.element == [6]  # the change in volume
    assert_root_cause(failed, "data")
    assert [name for name, norm in failed.gradient_pattern.items() if norm == "nan"] == ["lstm.weight_ih"]
    assert failed.detections["env_io"] == failed.detections["weights"] == failed.failed_at
    assert failed.detections["loss"] == failed.failed_at + 4
    assert (failed.exception, failed.facts["share_of_nan_action_values"]) == (None, 1)
    guarded = trial_of("a3c_shared_adam", "error_if_nonfinite", failed.seed, bars=40)
    assert (guarded.failed_at, guarded.exception) == (failed.failed_at, None)
    assert "non-finite" in guarded.facts["swallowed"]


@pytest.mark.exhaustive
def test_a3c_shares_its_weights_with_spawned_workers_too(trial_of):
    """Spawning is what CUDA needs."""
    forked, spawned = (trial_of("a3c_shared_adam", budget=8, workers=2, spawn=spawn) for spawn in (False, True))
    assert forked.weights_digest == spawned.weights_digest != trial_of("a3c_shared_adam", budget=8, lr=0).weights_digest


def test_lstm_gets_nan_only_in_front_of_the_square_root_and_only_with_padding(trial_of):
    failed = trial_of("lstm_seq_len")
    assert (failed.origin.op, failed.origin.phase, "THE FAULT" in failed.origin.code) == ("sqrt", "backward", True)
    assert_root_cause(failed, "root")
    assert {name.split(".")[1] for name, norm in failed.gradient_pattern.items() if norm == "nan"} == {
        "linear1",
        "linear2",
    }
    assert (failed.failed_at, failed.fired_before("gradients", "loss")) == (1, True)
    for variant in ("max_seq_len_1", "eps_inside_sqrt"):
        assert trial_of("lstm_seq_len", variant, budget=16).status == "survived"
    hidden = trial_of("lstm_seq_len", "new_stack", budget=16)
    assert (hidden.status, hidden.bad_gradient_updates) == ("contained", hidden.updates)
    assert hidden.facts["moved"]["linear2"] < 0.6 < hidden.facts["moved"]["lstm"]


@pytest.mark.exhaustive
def test_gcn_fails_at_the_same_update_without_the_overflow(trial_of):
    failed = trial_of.first_failure(
        "gcn_advantage", lambda trial: trial.fired_before("numpy_warning", "weights") and trial.detections["weights"]
    )
    assert "overflow" in failed.messages["numpy_warning"]
    assert "rllib/utils/sgd.py" in failed.messages["numpy_warning"]
    assert (failed.hazard_peak > 1e19, failed.facts["spectral_radius"] > 3) == (True, True)
    assert ("norm" in failed.origin.op, failed.origin.phase, failed.bad_gradient_updates) == (True, "optimizer", 0)
    assert_root_cause(failed, "feedback")
    assert failed.detections["headroom"] < failed.failed_at
    without = trial_of("gcn_advantage", "float64_standardize", failed.seed)
    assert (without.failed_at, without.detections["numpy_warning"]) == (failed.failed_at, None)


@pytest.mark.cuda_like
@pytest.mark.exhaustive
def test_gcn_repeats_where_sums_come_in_any_order(monkeypatch):
    for name, value in cuda_like.variables().items():
        monkeypatch.setenv(name, value)
    (experiment,), _ = plan(Request(["gcn_advantage"], assignments=["budget=32"]))
    with Launcher(experiment.plugin.source) as launcher:
        first, second = (launcher.run(experiment.job()) for _ in range(2))
    assert (first.updates, first.weights_digest) == (32, second.weights_digest)
    assert first.weights_digest


@pytest.mark.exhaustive
def test_a_sac_run_that_is_not_silent_says_what_happened_and_is_no_regression(cli, tmp_path):
    """A CPU run with no fuser stands in for CUDA's, beside the reference's own CPU trials."""
    options = ["--variants", "baseline", "--seeds", "3", "--set", "executor=unfused", "--device", "cpu"]
    assert cli("reproduce", "sac_torchscript", *options, "--out", "live")[0] == 0
    live, reference = load_results(tmp_path / "live"), load_results(ROOT / "reports" / "reference")
    silence = live.scenarios[0].findings["cpu"].claims[1]
    assert (silence.result, "the live process crashed instead" in silence.evidence) == ("refuted", True)
    (sac,) = (scenario for scenario in reference.scenarios if scenario.name == "sac_torchscript")
    both = sac.model_copy(update={"findings": {**sac.findings, "cuda": live.scenarios[0].findings["cpu"]}})
    trials = [trial for trial in reference.trials if trial.scenario == sac.name]
    trials += [trial.model_copy(update={"device": "cuda"}) for trial in live.trials]
    tonight = reference.model_copy(update={"scenarios": [both], "trials": trials})
    for old in (reference, tonight):
        comparison = Comparison(old, tonight)
        assert (comparison.exit_code, "<failure" in ci.junit(comparison)) == (0, False)
    assert "holds on CPU and not on CUDA" in ci.job_summary(comparison, 0)
    assert "the live process crashed instead" in devices.comparison(*studies(tonight))


def watched_run(arguments, folder):
    """Returns the names of the processes that a run started, and every address that they connected to."""
    names, addresses = set(), set()
    with subprocess.Popen(
        [*NANBENCH, "reproduce", *arguments, "--device", "cpu", "--seeds", "1", "--out", folder]
    ) as run:
        while run.poll() is None:
            try:
                for process in psutil.Process(run.pid).children(recursive=True):
                    names.add(process.name())
                    addresses |= {c.raddr.ip.removeprefix("::ffff:") for c in process.net_connections() if c.raddr}
            except psutil.Error:
                continue
            time.sleep(0.5)
    return names, addresses


@pytest.mark.exhaustive
def test_gcn_with_two_remote_env_runners_stays_on_loopback(tmp_path):
    settings = ["--set", "env_runners=2", "--set", "budget=48"]
    names, addresses = watched_run(["gcn_advantage", "--variants", "baseline", *settings], tmp_path)
    (trial,) = load_results(tmp_path).trials
    assert (trial.status, trial.env_steps) == ("survived", 3 * 512), trial.reason
    # Only embeddings that went back into the remote environments can grow like this.
    assert trial.hazard_peak > 20
    assert "raylet" in names
    assert sum(name.startswith("ray::Rollout") for name in names) > 0
    assert addresses
    assert all(ipaddress.ip_address(address).is_loopback for address in addresses)


def test_no_cluster_is_started_for_a_trial_that_needs_none(tmp_path):
    names, addresses = watched_run(["ppo_logstd", "--variants", "new_stack", "--set", "budget=24"], tmp_path)
    assert [trial.status for trial in load_results(tmp_path).trials] == ["survived"] * 2
    assert (any("ray" in name or "gcs" in name for name in names), addresses) == (False, set())
