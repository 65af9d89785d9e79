"""A short real run of each scenario whose cause was confirmed upstream, asserting on how it fails."""

import http.server
import threading

import pytest

from nanbench.bench.answer_key import read_answer_key
from nanbench.plugin.registry import Registry

pytestmark = pytest.mark.slow


def assert_answer_key_is_traced(trial, fault):
    cause, (marked,) = trial.root_cause, read_answer_key(Registry().get(trial.scenario).source).faults
    assert (cause.fault, marked.holds(cause.file, cause.line)) == (fault, True), cause


def test_a_lone_sample_spoils_every_weight_and_the_error_shows_a_full_minibatch(trial_of):
    failed = trial_of("sb3_lone_sample")
    assert (failed.failed_at, failed.origin.op, failed.facts["share_of_nan_weights"]) == (9, "std", 1)
    assert "shape (128, 2)" in failed.exception.message
    assert_answer_key_is_traced(failed, "variance")
    skipping = trial_of("sb3_lone_sample", "skip_bad_updates", budget=72)
    assert (skipping.status, skipping.bad_gradient_updates) == ("contained", 8)
    guarded = trial_of("sb3_lone_sample", "length_guard", budget=72)
    assert (guarded.status, guarded.detections["hazard"], guarded.env_steps >= 1025) == ("survived", None, True)


def test_sacs_temperature_runs_away_until_adams_state_overflows_and_clipping_only_spares_the_state(trial_of):
    failed = trial_of.first_failure("sac_high_lr", budget=200)
    assert failed.detections["hazard"] < failed.detections["optimizer_state"] == failed.failed_at
    assert (failed.detections["weights"], failed.updates) == (None, 200)
    assert_answer_key_is_traced(failed, "coefficient")
    assert "Lower the learning rate" in failed.root_cause.edit
    clipped = trial_of("sac_high_lr", "grad_clip_1", failed.seed, budget=failed.failed_at + 10)
    assert clipped.status == "survived"


@pytest.mark.parametrize("device", ["cpu"])  # the scenario skips a GPU
def test_masking_refuses_probabilities_that_are_only_rounded(trial_of):
    failed = trial_of.first_failure("maskable_simplex")
    assert (failed.refused, failed.origin, 1e-6 < failed.hazard_peak < 1e-5) == (True, None, True)
    assert set(failed.detection_order) - {"gradient_spike"} == {"hazard", "crash"}
    assert_answer_key_is_traced(failed, "refused")
    assert "left on the object" in failed.root_cause.explanation


def test_a_std_goes_negative_once_the_agent_has_learned_and_a_std_of_0_makes_nan_instead(trial_of):
    failed = trial_of.first_failure("rsl_negative_std")
    assert (failed.refused, failed.origin, failed.hazard_peak > 0, failed.score > 0.5) == (True, None, True, True)
    assert_answer_key_is_traced(failed, "refused")
    at_zero = trial_of("rsl_negative_std", "floor_0", failed.seed)
    assert (at_zero.status, at_zero.refused) == ("failed", False)


def test_the_physics_nan_leaves_through_the_reward_and_zeroing_it_leaves_the_physics_as_it_was(trial_of):
    failed = trial_of.first_failure("sim_blowup")
    assert (failed.refused, failed.origin.phase, failed.origin.file) == (False, "env", "sim_blowup/env.py")
    assert failed.fired_before("mujoco_warning", "env_io") and failed.fired_before("env_io", "loss")
    assert_answer_key_is_traced(failed, "simulator")
    budget = failed.failed_at + 19
    zeroed = trial_of("sim_blowup", "zero_reward", failed.seed, budget=budget)
    assert (zeroed.status, zeroed.passed_hazard_limit) == ("survived", True)
    checked = trial_of("sim_blowup", "check_for_nan", failed.seed, budget=budget)
    assert (checked.failed_at, checked.detections["weights"]) == (failed.failed_at, None)


@pytest.fixture
def hub_requests(monkeypatch):
    """What a stand-in for the Hugging Face Hub is asked, with nothing in the environment that forbids asking."""
    paths = []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            paths.append(self.path)
            self.send_error(404)

        do_GET = do_POST = do_HEAD

    for name in ("CI", "DISABLE_TELEMETRY", "DO_NOT_TRACK", "HF_HUB_DISABLE_TELEMETRY", "HF_HUB_OFFLINE"):
        monkeypatch.delenv(name, raising=False)
    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield paths
        server.shutdown()


def test_float16_adam_spoils_the_weights_from_finite_gradients_and_nothing_is_sent_to_the_hub(hub_requests, trial_of):
    failed = trial_of("grpo_float16")
    assert (failed.failed_at, failed.bad_gradient_updates, failed.origin.phase) == (1, 0, "optimizer")
    assert_answer_key_is_traced(failed, "low_precision")
    cured = trial_of("grpo_float16", "float32", budget=20)
    assert (cured.status, cured.hazard_peak) == ("survived", 0)
    assert hub_requests == []
