"""One test for each private name of torch's that we use, so that a failure after an upgrade names what changed."""

import ast
import contextlib
import traceback
import weakref

import pytest
import torch

from nanbench.probe.hooks import torch_private
from support import ROOT

pytestmark = pytest.mark.xdist_group("torch")


@pytest.mark.parametrize("name", torch_private.PATHS, ids=torch_private.PATHS.values())
def test_torch_still_has(name):
    assert getattr(torch_private, name) is not None


def functions_running():
    return [entry.name for entry in traceback.extract_stack()]


def test_a_modules_forward_runs_under_call_impl():
    module = type("Module", (torch.nn.Module,), {"forward": lambda self: functions_running()})()
    assert torch_private.MODULE_CALL in module()


def test_backward_runs_under_engine_run_backward():
    running, loss = [], torch.ones((), requires_grad=True) * 2
    loss.register_hook(lambda _: running.extend(functions_running()))
    loss.backward()
    assert torch_private.BACKWARD_CALL in running


@pytest.mark.parametrize(
    ("registry", "member"),
    [(torch_private.BUFFERS, "running_var"), (torch_private.PARAMETERS, "weight"), (torch_private.SUBMODULES, "inner")],
)
def test_a_module_keeps_its_members_in(registry, member):
    module = torch.nn.BatchNorm1d(1)
    module.inner = torch.nn.ReLU()
    assert member in vars(module)[registry]


def test_has_compatible_shallow_copy_type_exists():
    assert callable(getattr(torch, torch_private.DEVICE_COMPARISON))


def test_grad_scaler_sets_found_inf_on_a_fused_optimizer():
    weight, flags = torch.ones(2, requires_grad=True), []
    optimizer, scaler = torch.optim.SGD([weight], fused=True), torch.amp.GradScaler("cpu")
    optimizer.register_step_pre_hook(lambda *_: flags.append(bool(getattr(optimizer, torch_private.SCALER_FLAG))))
    scaler.scale((weight / 0).sum()).backward()
    scaler.step(optimizer)
    assert flags == [True]


def test_version_counts_changes_in_place():
    tensor = torch.ones(2)
    assert torch_private.version_of(tensor) < torch_private.version_of(tensor.add_(1))


def test_local_tensor_is_a_dtensors_shard():
    from torch.distributed.tensor import DTensor

    assert "_local_tensor" in DTensor.__slots__


def test_is_zerotensor_tells_a_zero_that_has_no_memory():
    assert list(map(torch_private.is_implicit_zero, (torch._efficientzerotensor(2), torch.zeros(2)))) == [True, False]


def test_schema_names_an_operator_and_its_arguments():
    schema = torch_private.schema_of(torch.ops.aten.div.Tensor)
    assert (schema.name, [argument.name for argument in schema.arguments]) == ("aten::div", ["self", "other"])


def test_sequence_nr_of_a_node_is_the_last_that_was_given_out():
    node = (torch.ones(2, requires_grad=True) * 2).grad_fn
    assert torch_private.sequence_number_of(node) == torch_private.next_sequence_number() - 1


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("is_module", [False, True])
def test_debug_flush_compilation_cache_drops_a_torchscript_plan(is_module):
    compiled = torch.jit.script(torch.nn.Softsign() if is_module else torch.nn.functional.softsign)
    for _ in range(3):
        compiled(torch.ones(2))
    compiled.get_debug_state()
    torch_private.forget_optimised_plans(compiled)
    with pytest.raises(RuntimeError):  # there is no plan to describe
        compiled.get_debug_state()


def test_skip_dirs_keeps_a_file_from_being_compiled(monkeypatch):
    # torch.compile turns validation off for the whole process, and later tests rely on it.
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", True)
    graphs, names = [], {}
    exec(compile("def double(x): return 2 * x", "/nowhere/skipped.py", "exec"), names)
    torch_private.never_compile(["/nowhere/skipped.py"])
    torch.compile(lambda x: names["double"](x), backend=lambda graph, _: graphs.append(graph) or graph)(torch.ones(2))
    assert graphs == []


def test_config_disable_stops_compiling_for_a_while(monkeypatch):
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", True)
    graphs = []
    triple = torch.compile(lambda x: 3 * x, backend=lambda graph, _: graphs.append(graph) or graph)
    with contextlib.ExitStack() as undo:
        torch_private.stop_compiling(undo)
        triple(torch.ones(2))
    assert (graphs, torch_private.dynamo.config.disable) == ([], False)


def test_del_library_is_what_removes_operators_at_exit():
    before = set(weakref.finalize._registry)
    library = torch.library.Library("nanbench_test", "DEF")
    (finalizer,) = set(weakref.finalize._registry) - before
    assert finalizer.atexit
    torch_private.keep_operators_at_exit()
    assert (finalizer.atexit, finalizer.peek()[0]) == (False, library)


def private_names(tree):
    """Private names that are imported from torch, or read from anything but the code's own object."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom | ast.Import):
            paths = (f"{getattr(node, 'module', None) or ''}.{alias.name}".strip(".") for alias in node.names)
            yield from (path for path in paths if path.startswith("torch") and "._" in path)
        elif isinstance(node, ast.Attribute) and node.attr.startswith("_") and not node.attr.startswith("__"):
            yield from [] if ast.unparse(node.value) == "self" else [node.attr]


def test_no_other_file_uses_a_private_name():
    not_torchs = {"_getframe", "_replace", "_exit", "_inst", "_current_frames", "_bit_generator", "_counts", "_map"}
    files = [file for part in ("probe", "bench") for file in (ROOT / "harness/nanbench" / part).rglob("*.py")]
    used = {file.name: set(private_names(ast.parse(file.read_text()))) - not_torchs for file in files}
    assert [name for name, private in used.items() if private] == ["torch_private.py"]


def test_only_a_composite_operator_has_a_decomposition_and_it_gives_the_same_result():
    aten, values = torch.ops.aten, torch.arange(6.0).view(2, 3).T
    assert torch_private.decomposition_of(aten.reshape.default)(values, [6]).equal(values.reshape(6))
    assert [torch_private.decomposition_of(op) for op in (aten.exp.default, torch.ops.prim.device.default)] == [
        None
    ] * 2


def test_a_hook_can_be_moved_to_the_front():
    order, optimizer = [], torch.optim.SGD([torch.ones(1)])
    handles = [optimizer.register_step_pre_hook(lambda *_, n=n: order.append(n)) for n in range(2)]
    torch_private.run_first(handles[1])
    optimizer.step()
    assert order == [1, 0]


def test_a_subclass_says_which_tensors_it_keeps_its_values_in():
    jagged = torch.nested.nested_tensor([torch.ones(2), torch.ones(1)], layout=torch.jagged)
    parts = torch_private.plain_parts(jagged)
    assert ({type(part) for part in parts}, parts[0].tolist()) == ({torch.Tensor}, [1, 1, 1])


def test_a_kernel_hears_every_spelling_of_its_operator_and_changes_no_result():
    heard, values = [], torch.tensor([1.0, torch.nan])
    remove = torch_private.add_kernel("nan_to_num.out", heard.append)
    results = [torch.nan_to_num(values, 2.0), values.nan_to_num(2.0), values.clone().nan_to_num_(2.0)]
    remove()
    values.nan_to_num()
    assert (len(heard), [each.tolist() for each in results]) == (3, [[1, 2]] * 3)


def test_a_distribution_describes_itself_only_to_refuse_a_value(monkeypatch):
    callers = []
    monkeypatch.setattr(torch.distributions.Normal, "__repr__", lambda _: callers.append(functions_running()[-3]) or "")
    normal = torch.distributions.Normal(0, 1, validate_args=True)
    normal.log_prob(torch.ones(()))
    for refused in (lambda: type(normal)(0, -1, validate_args=True), lambda: normal.log_prob(torch.tensor(torch.nan))):
        with pytest.raises(ValueError):
            refused()
    assert tuple(callers) == torch_private.DISTRIBUTION_CHECKS


def test_a_view_that_has_gone_stale_is_known_to_be_computed():
    weight = torch.ones(2, requires_grad=True)
    view, _ = weight.split(1)
    with torch.no_grad():
        weight += 1
    assert [torch_private.is_computed(each) for each in (view, weight * 2, weight)] == [True, True, False]


def test_fsdp_marks_its_flat_parameters():
    from torch.distributed.fsdp import FlatParameter

    assert [torch_private.is_a_shard(kind(torch.ones(2))) for kind in (FlatParameter, torch.nn.Parameter)] == [
        True,
        False,
    ]


def test_anomaly_mode_keeps_the_same_places_when_its_tracebacks_are_shortened(monkeypatch):
    monkeypatch.setattr("torch.fx.traceback.format_stack", torch.fx.traceback.format_stack)
    kept = []
    for prepare in (lambda: None, torch_private.shorten_forward_tracebacks):
        prepare()
        with torch.autograd.set_detect_anomaly(True):
            kept.append((torch.ones(1, requires_grad=True) * 2).grad_fn.metadata["traceback_"])
    whole, short = kept
    assert short == [entry.partition(", in ")[0] + "\n" for entry in whole]
