"""The Stable-Baselines3 adapter, on algorithms that no built-in scenario uses."""

import pytest

from nanbench import load_results
from support import nanbench

pytestmark = pytest.mark.slow
PLUGIN = """
import dataclasses
import stable_baselines3
from nanbench import Scenario, Variant
from nanbench.adapters.sb3 import train_model

@dataclasses.dataclass(frozen=True)
class Config:
    budget: int = 60
    algorithm: str = "A2C"

def train(config, trial):
    kind = getattr(stable_baselines3, config.algorithm)
    env = "Pendulum-v1" if config.algorithm == "TD3" else "CartPole-v1"
    model = kind("MlpPolicy", env, policy_kwargs={"net_arch": [8]}, seed=trial.seed, device=trial.device)
    train_model(model, trial, grad_clip=1.0, skip_bad_updates=True)

variants = [Variant(name, "control", name, {"algorithm": name}) for name in ("DQN", "TD3")]
SCENARIO = Scenario(title="", symptom="", config=Config(), train=train, variants=variants, learned_score=0)
"""


def test_any_stable_baselines3_algorithm_is_counted_scored_and_stopped(tmp_path):
    (tmp_path / "any").mkdir()
    (tmp_path / "any" / "__init__.py").write_text(PLUGIN)
    nanbench("reproduce", "any", "--scenario-path", ".", "--seeds", 1, "--device", "cpu", "--out", "out", cwd=tmp_path)
    found = {
        t.variant: (t.status, t.updates, t.env_steps, t.score is None) for t in load_results(tmp_path / "out").trials
    }
    # A2C updates every 5 steps. After 100, DQN does every 4, and TD3's actor every 2. One more step ends each run.
    expected = {"baseline": 5 * 60 + 1, "DQN": 100 + 4 * 60 + 1, "TD3": 100 + 2 * 60 + 1}
    assert found == {name: ("survived", 60, steps, False) for name, steps in expected.items()}
