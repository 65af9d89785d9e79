import copy
from math import inf, nan
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from nanbench.checkpoints import inspect_checkpoint

CAUSAL = torch.full((4, 4), -inf).triu(1)


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("attn.mask", CAUSAL, "note"),
        ("attn.bias", CAUSAL[None, None], "note"),
        ("illegal_moves", [0, -inf, 0], "note"),
        ("attn.future", CAUSAL.nan_to_num(), "note"),
        ("alibi", CAUSAL - torch.arange(4) / 3, "note"),
        ("action_high", [inf, inf], "note"),
        ("best_return", -inf, "note"),
        ("attn.mask", [0, -inf, nan], "poisoned"),
        ("attn.mask", [0, inf], "poisoned"),
        ("mask_head.weight", [0.3, -inf], "poisoned"),
        ("mask_token", [0.3, -inf], "poisoned"),
        ("2.bias", [0, -inf], "poisoned"),
        ("2.weight", CAUSAL, "poisoned"),
        ("log_std", [0, -inf], "poisoned"),
        ("reward_head.weight", [nan], "poisoned"),
        ("1.running_var", [1, inf], "poisoned"),
        ("unfamiliar", [0.3, -inf], "poisoned"),
        ("2.weight", [1e30], "large"),
        ("log_std", [45], "large"),
        ("2.weight", [45], None),
        ("1.running_var", [1e7], None),
        ("obs_rms.count", 1e9, None),
    ],
)
def test_tensors_in_a_state_dict(name, values, kind, model, saved, kinds):
    path = saved(model.state_dict() | {name: torch.as_tensor(values, dtype=torch.float32)})
    assert kinds(path) == ({name: kind} if kind else {})
    assert inspect_checkpoint(path).poisoned == (kind == "poisoned")


@pytest.mark.parametrize(
    ("extra", "kind"),
    [
        ({"best_return": -inf}, "note"),
        ({"mean_reward": np.float64(nan)}, "note"),
        ({"policy_loss": torch.tensor(nan, requires_grad=True)}, "note"),
        ({"curve": [1, 2.0, nan]}, "note"),
        ({"replay": {"weights": torch.full((9,), nan)}}, "note"),
        ({"buffer": {"next_obs": np.full((9, 3), nan)}}, "note"),
        ({"config": {"max_grad_norm": inf}}, None),
        ({"obs_rms": SimpleNamespace(var=np.array([inf]))}, "poisoned"),
        ({"ret_rms": {"var": np.float64(inf)}}, "poisoned"),
        ({"obs_mean": np.array([nan])}, "poisoned"),
        ({"log_alpha": torch.tensor(-inf)}, "poisoned"),
        ({"reward_model": [np.array([nan])]}, "poisoned"),
    ],
)
def test_values_beside_the_model(extra, kind, model, saved, kinds):
    assert list(kinds(saved({"model": model.state_dict(), **extra})).values()) == ([kind] if kind else [])


def test_a_state_dict_is_a_model_whatever_its_names(saved, kinds):
    table = nn.ParameterDict({"returns": torch.tensor([0.5, nan])})
    assert kinds(saved(table.state_dict())) == {"returns": "poisoned"}


def test_a_pickled_module_says_which_tensors_are_parameters(model, saved, kinds):
    model.register_parameter("mask", nn.Parameter(torch.tensor([0, -inf])))
    model.register_buffer("log_prior", torch.tensor([-0.7, -inf]))
    assert kinds(saved(model)) == {"mask": "poisoned", "log_prior": "note"}


@pytest.mark.parametrize(
    ("state", "value", "kind", "poisoned"),
    [
        ("exp_avg_sq", inf, "frozen", True),
        ("exp_avg_sq", 1e35, "frozen", False),
        ("exp_avg_sq", 1e14, "large", False),
        ("exp_avg_sq", nan, "poisoned", True),
        ("exp_avg", -inf, "poisoned", True),
    ],
)
def test_optimizer_state_is_named_after_its_weight(state, value, kind, poisoned, model, optimizer, saved):
    optimizer.state[model[2].weight][state][0, 0] = value
    checkpoint = inspect_checkpoint(saved({"opt": optimizer.state_dict(), "model": model.state_dict()}))
    (finding,) = checkpoint.findings
    assert (finding.kind, finding.name, finding.parameter) == (kind, f"opt.state[4].{state}", "2.weight")
    assert checkpoint.poisoned == poisoned


def test_a_weight_called_frozen_does_not_move(model, optimizer, saved, kinds):
    weight = model[2].weight
    optimizer.state[weight]["exp_avg_sq"].fill_(1.01e20)
    assert list(kinds(saved(optimizer.state_dict())).values()) == ["frozen"]
    before = weight.detach().clone()
    weight.grad = torch.ones_like(weight)
    optimizer.step()
    assert torch.equal(weight, before)


def test_where_the_name_of_optimizer_state_comes_from(model, optimizer, saved):
    def parameter(value):
        (finding,) = inspect_checkpoint(saved(value)).findings
        return finding.parameter

    optimizer.state[model[1].bias]["exp_avg"][0] = nan
    state = optimizer.state_dict()
    assert parameter(state) is None
    assert parameter({"optimizer": optimizer, "model": model}) == "1.bias"
    twins = nn.ModuleDict({"actor": model, "critic": copy.deepcopy(model)}).state_dict()
    assert parameter({"model": twins, "critic_optimizer": state}) == "critic.1.bias"
    assert parameter({"model": twins, "optimizer": state}) is None
    state["param_groups"][0]["param_names"] = list("abcdef")
    assert parameter(state) == "d"


def test_a_nan_learning_rate_is_poison(optimizer, saved, kinds):
    optimizer.param_groups[0]["lr"] = nan
    assert kinds(saved(optimizer.state_dict())) == {"param_groups[0].lr": "poisoned"}


def test_a_trainers_bookkeeping_is_not_the_model_but_weights_that_a_callback_keeps_are(tmp_path):
    def verdict(averaged):
        callbacks = {
            "ModelCheckpoint{'monitor': None}": {"kth_value": torch.tensor(torch.inf), "best_k_models": {}},
            "EarlyStopping": {"previous": torch.tensor(torch.nan)},
            "EMA": {"shadow": [torch.full((2,), averaged)]},
        }
        torch.save({"state_dict": torch.nn.Linear(2, 1).state_dict(), "callbacks": callbacks}, tmp_path / "last.ckpt")
        return inspect_checkpoint(tmp_path / "last.ckpt").verdict

    assert (verdict(1.0), verdict(torch.nan)) == ("clean", "poisoned")
