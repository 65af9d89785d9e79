"""A script's own guard against non-finite values must not make a ruined run look healthy, nor a sound one ruined."""

import math
import runpy
import sys
import textwrap
import warnings

import pytest
import torch

import nanbench
from support import line_of

pytestmark = [
    pytest.mark.xdist_group("torch"),
    pytest.mark.filterwarnings("ignore:invalid value", "ignore:Converting a tensor", "ignore::nanbench.WatchWarning"),
]
LOOP = """
import math
import numpy as np
import torch

net = torch.nn.Linear(2, 3)
optimizer = torch.optim.SGD(net.parameters(), lr=0.01)

def learn(loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

def is_sound(number):
    return number == number

def train():
    for step in range(100):
        output = net(torch.rand(4, 2)) * torch.tensor(-1.0 if {is_bad} else 1.0).sqrt()
        loss = output.square().mean()
{body}
"""
SKIPPING = {
    "isfinite": "if not torch.isfinite(loss):\n    continue\nlearn(loss)",
    "on one line": "if loss.isnan() or loss.isinf(): continue\nlearn(loss)",
    "around the update": "if math.isfinite(loss):\n    learn(loss)",
    "with an else": "if np.isnan(loss.item()):\n    pass\nelse:\n    learn(loss)",
    "a number": "value = loss.item()\nif math.isnan(value):\n    continue\nlearn(loss)",
    "a threshold": "if loss < 1e4:\n    learn(loss)",
    "a count of rows": "ok = output.isfinite()\nif ok.sum() == 0:\n    continue\nlearn(output[ok].square().mean())",
    "a loss of zero": "if loss.isnan():\n    loss = torch.zeros((), requires_grad=True)\nlearn(loss)",
    "an array": "if np.isnan(output.detach().numpy()).any():\n    continue\nlearn(loss)",
    "a helper": "if not is_sound(float(loss)):\n    continue\nlearn(loss)",
    "a flag": "ok = bool(output.isfinite().all())\nprint(end='')\nif not ok:\n    continue\nlearn(loss)",
    "a comprehension": "if any(each.isnan().any() for each in (output, loss)):\n    continue\nlearn(loss)",
    "only backward": "optimizer.zero_grad()\nif loss.isfinite():\n    loss.backward()\noptimizer.step()",
    "under with": "with torch.enable_grad():\n    if loss != loss:\n        continue\nlearn(loss)",
    "an assertion": "try:\n    assert loss.isfinite()\n    learn(loss)\nexcept AssertionError:\n    pass",
    "a distribution": "try:\n    torch.distributions.Normal(output, 1)\nexcept ValueError:\n    continue\nlearn(loss)",
    "a sampler": "try:\n    output.softmax(1).multinomial(1)\n    learn(loss)\nexcept Exception:\n    pass",
}


def watched(tmp_path, source, then="train()"):
    """Returns the harm that watch() raised, if any, and what it saw."""
    (file := tmp_path / "loop.py").write_text(f"{source}\n{then}")
    try:
        with nanbench.watch() as seen:
            runpy.run_path(str(file))
    except nanbench.NonFiniteError as error:
        return error.harm, seen
    return None, seen


def loop(body, is_bad="step >= 20"):
    return LOOP.format(is_bad=is_bad, body=textwrap.indent(body, " " * 8))


@pytest.mark.parametrize("style", SKIPPING)
def test_a_guard_that_holds_back_every_later_update_fails_the_run(tmp_path, style):
    harm, seen = watched(tmp_path, loop(SKIPPING[style]))
    missed = style == "a count of rows"  # its first hold only starts the following
    assert (harm.kind, harm.moment.update, list(seen.held_back.values())) == ("skipped", 21, [80 - missed])
    assert "the guard at" in str(harm) and not seen.notes


@pytest.mark.parametrize("style", [style for style in SKIPPING if style != "a count of rows"])
def test_a_guard_that_holds_back_a_few_updates_is_only_counted(tmp_path, style):
    harm, seen = watched(tmp_path, loop(SKIPPING[style], "step % 30 == 20"))
    assert (harm, list(seen.held_back.values()), seen.own_updates) == (None, [3], 100)


def test_a_guard_is_seen_on_any_device(tmp_path, any_device):
    harm, _ = watched(tmp_path, loop(SKIPPING["a number"]))
    assert (harm.kind, harm.moment.update) == ("skipped", 21)


@pytest.mark.parametrize(
    ("body", "then"),
    [
        ("if not torch.isfinite(loss):\n    break\nlearn(loss)", "train()"),
        ("if loss.isnan():\n    return\nlearn(loss)", "train()"),
        ("if loss.isnan():\n    raise SystemExit\nlearn(loss)", "try:\n    train()\nexcept SystemExit:\n    pass"),
        ("torch.distributions.Normal(output, 1)\nlearn(loss)", "try:\n    train()\nexcept Exception:\n    pass"),
        ("learn(net(torch.ones(2)).sum())\nif math.isnan(loss.item()):\n    break", "train()"),
    ],
    ids=["break", "return", "exit", "caught outside", "after the update"],
)
def test_a_run_that_gives_up_at_its_guard_has_failed(tmp_path, body, then):
    harm, seen = watched(tmp_path, loop(body), then)
    assert (harm.kind, harm.moment.update) == ("stopped", seen.own_updates + 1)


def test_a_guard_that_holds_back_the_very_first_update_is_seen(tmp_path):
    body = "if not loss.isfinite():\n    continue\nloss.backward()\noptimizer.step()"
    harm, _ = watched(tmp_path, loop(body, "True"))
    assert (harm.kind, harm.moment.update) == ("skipped", 1)


def test_a_silent_guard_in_numpy_is_found_once_the_updates_stop_coming(tmp_path):
    body = "array = array_of(output)\nif np.isnan(array).any():\n    continue\nlearn(loss)"
    harm, _ = watched(tmp_path, loop(body) + "def array_of(tensor):\n    return tensor.detach().numpy()")
    assert (harm.kind, harm.moment.update) == ("skipped", 21)


@pytest.mark.parametrize(
    "calls", ["apply(critic, sound)\napply(optimizer, loss)", "for pair in pairs:\n    apply(*pair)"]
)
def test_one_optimizer_that_is_held_back_fails_the_run_while_another_trains_on(tmp_path, calls):
    body = f"sound = weight.square()\npairs = [(critic, sound), (optimizer, loss)]\n{calls}"
    helper = """
weight = torch.ones((), requires_grad=True)
critic = torch.optim.SGD([weight], lr=0.01)

def apply(optimizer, loss):
    if loss.isfinite():
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
"""
    harm, seen = watched(tmp_path, loop(body) + helper)
    assert (harm.kind, harm.moment.update, list(seen.held_back.values())) == ("skipped", 42, [80])


@pytest.mark.parametrize(
    "body",
    [
        "if loss.isnan():\n    loss = net(torch.ones(2)).sum()\nlearn(loss)",
        "if output.isnan().any():\n    output = torch.zeros(1)\nif step < 40:\n    learn(net(torch.ones(2)).sum())",
        "mask = torch.tensor([0, -math.inf])\nif mask.isinf().all():\n    continue\nlearn(net(torch.ones(2)).sum())",
        "try:\n    {}[step > 30]\n    break\nexcept KeyError:\n    learn(net(torch.ones(2)).sum())",
        "for value in output[0]:\n    if value.isnan():\n        break\nlearn(net(torch.ones(2)).sum())",
    ],
    ids=["replaced", "training is over", "a mask", "another error", "an inner loop"],
)
def test_a_check_that_keeps_nothing_from_an_update_is_no_skip(tmp_path, body):
    harm, seen = watched(tmp_path, loop(body))
    assert (harm, seen.skipped_updates, seen.notes) == (None, 0, [])


@pytest.mark.parametrize("handler", ["KeyboardInterrupt", "Exception"])
def test_a_loop_whose_last_update_is_held_back_has_not_given_up(tmp_path, handler):
    harm, seen = watched(
        tmp_path, loop(SKIPPING["isfinite"], "step == 99"), f"try:\n    train()\nexcept {handler}:\n    pass"
    )
    assert (harm, list(seen.held_back.values())) == (None, [1])


@pytest.mark.parametrize("context", ["torch.no_grad()", "torch.enable_grad()"])
def test_a_guard_in_a_validation_pass_holds_no_update_back(tmp_path, context):
    body = "if not loss.isfinite():\n    continue\nif learns:\n    learn(loss)"
    then = f"learns = True\ntrain()\nlearns = False\nwith {context}:\n    train()"
    harm, seen = watched(tmp_path, loop(body, "not learns and step % 2 == 0"), then)
    assert (harm, seen.held_back, seen.own_updates) == (None, {}, 100)


def test_an_optimizer_that_is_held_back_from_its_start_fails_the_run(tmp_path):
    critic = "weight = torch.ones((), requires_grad=True)\ncritic = torch.optim.SGD([weight], lr=0.01)\ntrain()"
    harm, _ = watched(
        tmp_path, loop(f"weight.square().backward()\ncritic.step()\n{SKIPPING['isfinite']}", "True"), critic
    )
    assert (harm.kind, harm.moment.update) == ("skipped", 2)


@pytest.mark.exhaustive
def test_a_training_step_that_gives_lightning_no_loss_is_a_guard(tmp_path):
    source = """
import lightning, torch

class Agent(lightning.LightningModule):
    def training_step(self, batch, number):
        loss = self.weight * torch.tensor(19.5 - number).sqrt()
        if not loss.isfinite():  # here
            return None
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())

agent = Agent()
agent.weight = torch.nn.Parameter(torch.ones(()))
trainer = lightning.Trainer(max_epochs=1, barebones=True, accelerator="cpu")
"""
    harm, _ = watched(tmp_path, source, "trainer.fit(agent, torch.utils.data.DataLoader(torch.ones(60)))")
    assert (harm.kind, harm.moment.update, harm.guard) == ("skipped", 21, f"{tmp_path}/loop.py:{line_of(source)}")


def test_an_error_that_is_caught_raised_again_and_caught_holds_back_one_update(tmp_path):
    helper = """
def attempt(output, loss):
    try:
        torch.distributions.Normal(output, 1)
        learn(loss)
    except Exception as error:
        return error

def attempt_or_raise(output, loss):
    if error := attempt(output, loss):
        raise RuntimeError("in a tower") from error
"""
    body = "try:\n    attempt_or_raise(output, loss)\nexcept RuntimeError:\n    pass"
    _, seen = watched(tmp_path, loop(body, "step % 30 == 20") + helper)
    assert (sum(seen.held_back.values()), seen.own_updates) == (3, 100)


def test_bad_gradients_behind_a_guard_are_counted_once(tmp_path):
    body = "optimizer.zero_grad()\nloss.backward()\nif not loss.isfinite():\n    continue\noptimizer.step()"
    harm, seen = watched(tmp_path, loop(body, "step % 30 == 20"))
    assert (harm, seen.skipped_updates, seen.held_back, seen.own_updates) == (None, 3, {}, 100)


def test_a_guard_that_cannot_be_followed_leaves_the_run_unwatched(tmp_path):
    before = sys.gettrace()
    sys.settrace(lambda *_: None)
    try:
        _, seen = watched(tmp_path, loop(SKIPPING["isfinite"]))
    finally:
        sys.settrace(before)
    assert "could not be followed under a debugger" in seen.unwatched


def test_backward_passes_whose_gradients_vanish_with_no_step_leave_the_run_unwatched(tmp_path):
    body = "if step < 20:\n    learn(loss)\nelse:\n    loss.backward()"
    thief = (
        "for each in net.parameters():\n    each.register_post_accumulate_grad_hook(lambda p: setattr(p, 'grad', None))"
    )
    _, seen = watched(tmp_path, loop(body, "False"), f"{thief}\ntrain()")
    assert "out of nanbench's sight" in seen.unwatched


def test_hearing_a_guard_changes_no_method_and_no_warning_and_leaves_nothing_behind():
    weight, methods = torch.ones((), requires_grad=True), dict(vars(torch.Tensor))
    with nanbench.watch():
        torch.optim.SGD([weight])
        if weight.isfinite():
            weight.square().backward()
        assert "item" in vars(torch.Tensor) and torch.Tensor.item is torch._C.TensorBase.item
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.jit.trace(lambda x: x * float(math.isnan(x.item())), torch.ones(()))
        assert {each.filename for each in caught if each.category is torch.jit.TracerWarning} == {__file__}
    assert vars(torch.Tensor).keys() == methods.keys() and sys.gettrace() is None


def test_code_that_compiles_whole_still_does(monkeypatch):
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", True)  # compiling switches that off

    def choose(logits):
        return torch.nan_to_num(logits).argmax(-1) + logits.max(-1).indices + logits.sum().item()

    weight, logits = torch.ones((), requires_grad=True), torch.rand(2, 3)
    with nanbench.watch() as seen, torch._dynamo.config.patch(capture_scalar_outputs=True):
        torch.optim.SGD([weight])
        if weight.isfinite():
            weight.square().backward()
        for compiled in (torch.compile(choose, backend="aot_eager", fullgraph=True), torch.jit.script(choose)):
            assert torch.equal(compiled(logits), choose(logits))
    assert not seen.notes


def test_a_script_whose_checks_can_hold_nothing_back_is_not_listened_to(tmp_path):
    (file := tmp_path / "loop.py").write_text(loop("learn(loss)\nassert 'item' not in vars(torch.Tensor)", "False"))
    with nanbench.watch() as seen:
        runpy.run_path(str(file))["train"]()
    assert seen.own_updates == 100
