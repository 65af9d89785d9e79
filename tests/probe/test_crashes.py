"""Which exceptions are numerical. Every library's error here is provoked for real, so the messages are its own."""

import concurrent.futures
import json
import math
import multiprocessing
import random
import sys
from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium.envs.classic_control import CartPoleEnv
from torch.distributions import Categorical, Normal

from nanbench.probe.introspect import crashes
from nanbench.probe.introspect.frames import Frames

pytestmark = [pytest.mark.xdist_group("torch"), pytest.mark.filterwarnings("ignore")]
NAN, INF = math.nan, math.inf


def unbounded(size):
    return gym.spaces.Box(-INF, INF, (size,))


def numpy_raising(compute):
    with np.errstate(all="raise"):
        compute()


def with_anomaly_detection():
    with torch.autograd.detect_anomaly():
        torch.tensor(-1.0, requires_grad=True).sqrt().backward()


def clip_a_nan():
    weight = torch.ones(1, requires_grad=True)
    weight.grad = torch.tensor([NAN])
    torch.nn.utils.clip_grad_norm_([weight], 1.0, error_if_nonfinite=True)


def raise_if_nonfinite(flags):
    if not flags:
        raise ValueError("no flags were given")
    if sources := [name for name, flag in flags.items() if flag]:
        raise ValueError(f"The {sources[0]} contained NaN or Inf values")


def sample(values):
    probabilities = torch.tensor(values)
    return torch.multinomial(probabilities, 1)


def sample_a_temporary(logits):
    return torch.multinomial((logits * 1e38).softmax(-1), 1)


def sample_a_literal():
    return torch.multinomial(torch.tensor([-1.0, 2]), 1)


def draw(std):
    return torch.normal(torch.zeros(1), std)


def cross_entropy(probability):
    return torch.nn.functional.binary_cross_entropy(probability, torch.ones(1))


def off_the_simplex_beside_a_mask(logits):
    return Categorical(probs=logits.exp() * torch.tensor([1.0, 1.0, -0.1]))


def mismatch_with_a_mask(mask):
    return mask @ torch.ones(3)


def step_cartpole(action):
    env = CartPoleEnv()
    env.reset(seed=0)
    env.step(action)


def check_spaces():
    from stable_baselines3.common.utils import check_for_correct_spaces

    check_for_correct_spaces(CartPoleEnv(), unbounded(3), gym.spaces.Discrete(2))


def sb3_model(**settings):
    from stable_baselines3 import PPO

    return PPO("MlpPolicy", "CartPole-v1", device="cpu", **settings)


def vec_check_nan(action):
    from stable_baselines3.common.vec_env import DummyVecEnv, VecCheckNan

    env = VecCheckNan(DummyVecEnv([lambda: gym.make("Pendulum-v1")]), raise_exception=True)
    env.reset()
    env.step(np.array([[action]]))


def sb3_check_env(observation):
    from stable_baselines3.common.env_checker import check_env

    class Env(CartPoleEnv):
        def reset(self, **_):
            return observation, {}

    check_env(Env())


def rllib_preprocess(observation):
    from ray.rllib.models.preprocessors import NoPreprocessor

    space = gym.spaces.Box(np.float32([-INF, -1]), np.float32([INF, 1]))
    NoPreprocessor(space).transform(np.float32(observation))


def rllib_gaussian(inputs):
    from ray.rllib.models.torch.torch_action_dist import TorchDiagGaussian

    TorchDiagGaussian(torch.tensor([inputs]), None)


def rllib_categorical_for_a_box():
    from ray.rllib.models.catalog import ModelCatalog

    ModelCatalog.get_action_dist(gym.spaces.Sequence(unbounded(2)), {}, framework="torch")


def rllib_wrapped(inner):
    from ray.exceptions import RayTaskError

    try:
        inner()
    except Exception as error:
        relayed = RayTaskError(
            "sample", f"{type(error).__name__}: {error}", type(error)(*error.args), "worker", 1, "::1"
        )
    raise relayed.as_instanceof_cause()


def guard(loss):
    if not math.isfinite(loss) or loss > 100:
        raise RuntimeError("diverged")


def guard_by_flag(loss):
    is_bad = loss != loss
    if is_bad or loss > 100:
        fail("The loss is NaN or too large")


def check_for_missing(rewards, message):
    if pd.Series(rewards).isnull().any():
        raise RuntimeError(message)


def fail(message):
    raise RuntimeError(message)


def guard_of_a_gradient(weight):
    weight.grad = torch.tensor([INF])
    if not weight.grad.isfinite().all():
        sys.exit("giving up")


def exit_on_reaching(losses):
    if not np.isnan(np.mean(losses)) and np.mean(losses) < 1:
        sys.exit("solved")


def unsupported_norm():
    _best, _padded = torch.tensor(INF), np.full(2, NAN)
    raise NotImplementedError("norm type inf is not supported")


def range_check(value):
    assert 0 <= value <= 1


def shape_check(padded):
    if padded.shape != (3,) or len(padded) != 3:
        raise ValueError(f"bad shape: {padded}")


def unknown_mode(mode, padded):
    raise ValueError(f"unknown mode {mode!r}")


def reraised(inner):
    try:
        inner()
    except Exception as error:
        raise KeyError("in the learner") from error


def in_another_process(value):
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        pool.submit(exec, f"import runpy; runpy.run_path({__file__!r})['guard'](float('{value}'))").result()


ERRORS = []


def case(is_numerical, name, provoke, message, reason, slow=False):
    """Each case is a statement of its own, because the rules read the statement that an error came through."""
    name = f"{'' if is_numerical else 'not '}numerical: {name}"
    ERRORS.append(pytest.param(provoke, is_numerical, message, reason, id=name, marks=[pytest.mark.slow] * slow))


numerical, other = partial(case, True), partial(case, False)

numerical("python int", lambda: int(NAN), "cannot convert float NaN", "that Python gives only")
numerical("python choices", lambda: random.choices([0, 1], [INF, 1]), "must be finite", "that Python gives only")
numerical("python json", lambda: json.dumps(NAN, allow_nan=False), "not JSON compliant", "that Python gives only")
numerical(
    "numpy overflow", lambda: numpy_raising(lambda: np.exp(10000.0)), "overflow encountered", "FloatingPointError"
)
numerical("numpy choice", lambda: np.random.choice(2, p=[NAN, 1]), "contain NaN", "numpy or scipy")
numerical("numpy histogram", lambda: np.histogram([NAN, 1]), "is not finite", "finite")
numerical("torch loc", lambda: Normal(torch.tensor([NAN]), 1), "Expected parameter loc", "that torch gives only")
numerical("torch elided", lambda: Normal(torch.arange(4000.0).sub(2000.0).abs().log() * 0, 1), "...", "value holds NaN")
numerical("torch logits", lambda: Categorical(logits=torch.full((2,), -INF)), "parameter logits", "torch gives only")
numerical("torch multinomial", lambda: sample([NAN, 1]), "or element < 0", "probabilities holds NaN")
numerical("torch temporary", lambda: sample_a_temporary(torch.full((2,), 9.0)), "or element < 0", "could not be read")
numerical("torch normal", lambda: draw(torch.tensor([NAN])), "std >= 0", "std holds NaN")
numerical("torch bce", lambda: cross_entropy(torch.tensor([NAN])), "between 0 and 1", "probability holds NaN")
numerical("torch anomaly", with_anomaly_detection, "returned nan values", "that torch gives only")
numerical("torch clip", clip_a_nan, "is non-finite", "non-finite value")
numerical("torch svd", lambda: torch.linalg.svd(torch.full((2, 2), NAN)), "non-finite", "that torch gives only")
numerical("gymnasium action", lambda: step_cartpole(NAN), "nan (<class 'float'>) invalid", "action holds NaN")
numerical("sb3 VecCheckNan", lambda: vec_check_nan(INF), "found inf in actions", "Stable-Baselines3", slow=True)
numerical(
    "sb3 predict", lambda: sb3_model().predict(np.full(4, NAN)), "parameter logits", "torch gives only", slow=True
)
numerical("sb3 check_env", lambda: sb3_check_env(np.full(4, NAN, np.float32)), "does not match", "holds NaN", slow=True)
numerical("rllib observation", lambda: rllib_preprocess([NAN, 0]), "outside given space", "holds NaN", slow=True)
numerical("rllib gaussian", lambda: rllib_gaussian([NAN, 0.0]), "parameter loc", "that torch gives only", slow=True)
numerical(
    "ray relays",
    lambda: rllib_wrapped(lambda: rllib_gaussian([NAN, 0.0])),
    "parameter loc",
    "torch gives only",
    slow=True,
)
numerical("own guard", lambda: guard(INF), "diverged", "not math.isfinite(loss) or loss > 100")
numerical("own flag", lambda: guard_by_flag(NAN), "is NaN or too large", "loss holds NaN")
numerical("own missing", lambda: check_for_missing([NAN], "NaNs in the buffer"), "NaNs", "check for missing values")
numerical("own exit", lambda: guard_of_a_gradient(torch.ones(1)), "giving up", "weight.grad.isfinite()")
numerical("own flags", lambda: raise_if_nonfinite({"rewards": True}), "contained NaN", "raise_if_nonfinite()")
numerical("own range", lambda: range_check(NAN), "", "value holds NaN")
numerical("chained", lambda: reraised(lambda: int(INF)), "infinity", "that Python gives only")
numerical("another process", lambda: in_another_process(NAN), "diverged", "in another process", slow=True)

REFUSED = "out of range, and none was found that was not finite"
other("python overflow", lambda: math.exp(1000), "math range error", REFUSED)
other("python path", lambda: open("/nowhere/inf/nan.txt"), "nan.txt", "not a kind of error")  # noqa: PTH123, SIM115
other("python literal", lambda: int("nan"), "invalid literal", 'holds "nan", but')
other("numpy underflow", lambda: numpy_raising(lambda: np.exp(-10000.0)), "underflow", "is finite")
other("numpy choice", lambda: np.random.choice(2, p=[0.5, 0.6]), "do not sum to 1", REFUSED)
other("torch scale", lambda: Normal(0.0, torch.tensor([-1.0])), "found invalid values", REFUSED)
other("torch simplex", lambda: off_the_simplex_beside_a_mask(torch.tensor([0, -INF, 0])), "Simplex", REFUSED)
other("torch multinomial", lambda: sample([-1.0, 2]), "`inf`, `nan` or element < 0", REFUSED)
other("torch literal", sample_a_literal, "element < 0", REFUSED)
other("torch normal", lambda: draw(torch.tensor([-1.0])), "std >= 0", REFUSED)
other("torch shapes", lambda: mismatch_with_a_mask(torch.full((2,), -INF)), "size", "none was found")
other("torch norm", lambda: torch.linalg.matrix_norm(torch.eye(2), "inf"), "inf not supported", 'holds "inf", but')
other("gymnasium action", lambda: step_cartpole(7), "invalid", "none was found")
other("gymnasium bounds", lambda: gym.spaces.Box(np.float32([-INF, 2]), np.float32([INF, 1])), "-inf", "but no such")
other(
    "gymnasium wrapper", lambda: gym.vector.SyncVectorEnv([CartPoleEnv, lambda: gym.make("Acrobot-v1")]), "inf", "but"
)
other("sb3 spaces", check_spaces, "Box(-inf, inf", "but no such value", slow=True)
other("sb3 batch", lambda: sb3_model(batch_size=1), "batch_size", "none was found", slow=True)
other("sb3 predict", lambda: sb3_model().predict(np.zeros(5)), "Unexpected observation shape", "none was", slow=True)
other("sb3 check_env", lambda: sb3_check_env(np.full(4, 9, np.float32)), "does not match", "found", slow=True)
other("rllib observation", lambda: rllib_preprocess([0, 2]), "outside given space", "but no such value", slow=True)
other("rllib space", rllib_categorical_for_a_box, "Box(-inf, inf", "but no such value", slow=True)
other("ray relays", lambda: rllib_wrapped(lambda: rllib_preprocess([0, 2])), "-inf", "but no such value", slow=True)
other("own guard", lambda: guard(101.0), "diverged", "none was found")
other("own flag", lambda: guard_by_flag(101.0), "is NaN or too large", 'holds "NaN", but')
other("own flags", lambda: raise_if_nonfinite({}), "no flags", "none was found")
other("own missing", lambda: check_for_missing([None], "no name"), "no name", "none was found")
other("own exit", lambda: exit_on_reaching([0.5]), "solved", "none was found")
other("own word", unsupported_norm, "type inf", 'holds "inf", but')
other("own shape", lambda: shape_check(np.full(2, NAN)), "[nan nan]", 'holds "nan", but')
other("own mode", lambda: unknown_mode("nan", np.full(2, NAN)), "'nan'", 'holds "nan", but')


@pytest.mark.parametrize(("provoke", "is_numerical", "message", "reason"), ERRORS)
def test_an_error_is_numerical_only_on_evidence_and_the_reason_is_given(provoke, is_numerical, message, reason):
    with pytest.raises(BaseException) as raised:
        provoke()
    crash = crashes.describe(raised.value, Frames())
    assert (crash.numerical, message in crash.message, reason in crash.reason) == (is_numerical, True, True), crash
    assert crash.is_refusal == (reason == REFUSED)


def index_from(value):
    position = torch.tensor([value]).clamp(0, 3)
    index = position.long()
    return torch.zeros(4)[index + 9 * (value == 1)]


def unrelated_index(padding):
    count = int(np.nansum(padding))
    position = 7
    return [count][position]


@pytest.mark.parametrize(
    ("provoke", "is_numerical"),
    [(lambda: index_from(NAN), True), (lambda: index_from(1.0), False), (lambda: unrelated_index([NAN, 1.0]), False)],
)
def test_a_bad_index_is_numerical_only_if_it_was_cast_from_nan(provoke, is_numerical):
    with pytest.raises(IndexError) as raised:
        provoke()
    assert crashes.describe(raised.value, Frames()).numerical == is_numerical


def nearest(distances):
    least, axis = np.inf, None
    for distance in distances:
        if distance < least:
            least, axis = distance, 1.0
    return 2 * axis


@pytest.mark.parametrize(("distances", "is_numerical"), [([NAN], True), ([INF], False), ([], False)])
def test_a_variable_that_is_still_none_is_numerical_only_if_nan_kept_it_so(distances, is_numerical):
    with pytest.raises(TypeError) as raised:
        nearest(distances)
    assert crashes.describe(raised.value, Frames()).numerical == is_numerical


def test_a_message_that_only_mentions_a_distribution_is_no_refusal():
    with pytest.raises(ValueError) as raised:
        raise ValueError("Unknown name of the distribution in config.yaml: 'gausian'")
    assert not crashes.describe(raised.value, Frames()).is_harm


def test_a_long_traceback_is_not_cut_within_a_line():
    error = RuntimeError("token=Made7Upp " * 2000 + "\nThe config is invalid")
    assert crashes.describe(error, Frames()).whole_traceback == "The config is invalid\n"


def test_a_check_of_range_is_numerical_whatever_its_variable_is_called():
    with pytest.raises(AssertionError) as raised:
        positive(NAN)
    assert crashes.describe(raised.value, Frames()).numerical


def positive(size):
    if not size > 0:
        raise AssertionError
