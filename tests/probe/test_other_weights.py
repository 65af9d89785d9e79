"""Weights that are updated by hand beside an optimizer."""

import copy
import io
import pickle
import zipfile

import numpy as np
import pytest
import torch
from torch import nn

import nanbench

pytestmark = [
    pytest.mark.xdist_group("torch"),
    pytest.mark.filterwarnings("ignore:invalid value", "ignore:The run rec"),
]


def train(after_each, steps=40):
    net = nn.Linear(2, 2)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
    for step in range(steps):
        optimizer.zero_grad()
        net(torch.ones(2)).square().sum().backward()
        optimizer.step()
        after_each(net, torch.tensor(19.5 - step).sqrt() * 0)


def harm_of(run):
    try:
        with nanbench.watch() as seen:
            run()
    except nanbench.NonFiniteError as error:
        return error.harm
    assert not seen.notes
    return None


def averaging(average):
    @torch.no_grad()
    def update(net, drift):
        for mine, theirs in zip(average.parameters(), net.parameters(), strict=True):
            mine.lerp_(theirs, 0.1 + drift)

    return update


@pytest.mark.parametrize(
    "saved", [nn.Module.state_dict, copy.deepcopy, lambda net: {"net": [p.detach().clone() for p in net.parameters()]}]
)
def test_an_average_that_is_saved_with_nan_fails_and_the_save_is_not_lost(any_device, saved):
    file = io.BytesIO()

    def run():
        average = nn.Linear(2, 2)
        train(averaging(average))
        torch.save(saved(average), file)

    harm = harm_of(run)
    assert (harm.kind, harm.tensors, zipfile.is_zipfile(file)) == (
        "other_weights",
        ["average.weight", "average.bias"],
        True,
    )


def test_one_that_is_never_saved_fails_once_it_has_lasted():
    def run():
        average = nn.Linear(2, 2)
        train(averaging(average), steps=500)

    harm = harm_of(run)
    assert harm.kind == "other_weights" and harm.rollout_start <= 21 <= harm.own_update < 100


def test_a_model_that_is_too_large_to_be_sampled_is_read_when_it_is_saved():
    def run():
        evolved = nn.Linear(2100, 2100, bias=False)
        train(lambda net, drift: evolved.weight.data.add_(drift))
        torch.save(evolved.state_dict(), io.BytesIO())

    assert harm_of(run).tensors == ["weight"]


@pytest.mark.parametrize("is_saved", [True, False])
def test_an_array_that_is_updated_from_itself_counts_only_when_it_is_saved(is_saved):
    def run():
        table = np.zeros(4)

        def learn(net, drift):
            table[0] += drift.item()

        train(learn)
        np.save(io.BytesIO(), table if is_saved else np.zeros(4))

    harm = harm_of(run)
    assert (harm and harm.tensors) == (["table"] if is_saved else None)


@pytest.mark.parametrize(("library", "save"), [(torch, "save"), (pickle, "dump")])
def test_an_average_that_is_a_plain_dict_is_known_by_its_shapes(library, save):
    shadow = {}

    def remember(net, drift):
        shadow.update({name: tensor + drift for name, tensor in net.state_dict().items()})

    def run():
        train(remember)
        getattr(library, save)({"ema": shadow}, io.BytesIO())

    assert harm_of(run).tensors == ["weight", "bias"]


def test_masks_placeholders_and_statistics_may_be_saved():
    def run():
        model, history = nn.Linear(2, 2), np.zeros(4)
        model.transitions = nn.Parameter(torch.tensor([0, -torch.inf]), requires_grad=False)
        model.register_buffer("last_score", torch.tensor(torch.nan))
        train(lambda net, drift: history.fill(drift.item()))
        torch.save({"model": model.state_dict(), "history": history, "best": torch.tensor(torch.inf)}, io.BytesIO())

    assert harm_of(run) is None


def test_a_member_that_is_soon_replaced_is_no_harm():
    def run():
        member = nn.Linear(2, 2)
        train(averaging(member))
        member.reset_parameters()
        train(lambda net, drift: None, steps=200)

    assert harm_of(run) is None


@pytest.mark.parametrize("register", ["register_hook", "register_post_accumulate_grad_hook"])
def test_gradients_that_a_hook_mends_in_place_are_seen(any_device, register):
    def mend(given):
        (given if register == "register_hook" else given.grad).nan_to_num_()

    weight = torch.ones(2, requires_grad=True)
    with pytest.warns(nanbench.DivergenceWarning, match="At update 4, .* rewrote the gradients"), nanbench.watch():
        getattr(weight, register)(mend)
        optimizer = torch.optim.SGD([weight], lr=0.01)
        for step in range(8):
            optimizer.zero_grad()
            (weight * (step != 3)).sqrt().sum().backward()
            optimizer.step()


def test_an_array_may_be_saved_under_any_name():
    with nanbench.watch():
        np.savez(file := io.BytesIO(), original=np.ones(2))
    assert list(np.load(io.BytesIO(file.getvalue()))) == ["original"]
