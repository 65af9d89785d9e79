"""Following non-finite values through torch, one operator call at a time."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from nanbench.evidence.origin import Cause, Phase
from nanbench.probe.follow.labels import Birth, Label, Occurrence, most_to_blame
from nanbench.probe.follow.python_tracer import PythonTracer
from nanbench.probe.hooks import torch_private
from nanbench.probe.hooks.devices import is_capturing
from nanbench.probe.hooks.patching import hear, intercept
from nanbench.probe.hooks.torch_events import distributed_rank
from nanbench.probe.hooks.versions import compiler_has_stances
from nanbench.probe.introspect.frames import Location
from nanbench.probe.introspect.heap import existing
from nanbench.probe.introspect.parameters import nodes_of
from nanbench.probe.introspect.values import is_plain_float_tensor, leaf_is_finite
from nanbench.probe.trace.assertions import refuse_bad_inputs
from nanbench.probe.trace.locator import Locator
from nanbench.probe.trace.operators import Movement, Operator, operator
from nanbench.probe.trace.propagation import (
    Input,
    OperatorCall,
    birth_in,
    by_value,
    copies,
    float_tensors,
    inherited_codes,
    operands,
    outputs_of,
)
from nanbench.probe.trace.storage_labels import LabelTable, StorageLabels, codes_in

_DATA_FAMILIES = frozenset({"_to_copy", "copy", "index_put", "_index_put_impl"})
# Arguments that set how an operator works. An infinity there is not a value.
_SETTINGS = frozenset({"ord", "p", "min", "max", "threshold", "nan", "posinf", "neginf", "out"})


class TorchTracer(torch_private.TorchDispatchMode):  # type: ignore[misc]
    """The half of the tracer that follows tensors, as a dispatch mode on one thread.

    It runs each operator unchanged and then looks at the outputs. A non-finite element inherits the label of the
    input element that it came from, or else is recorded as a birth.
    """

    def __init__(self, locator: Locator, python: PythonTracer, on_fault: Callable[[Exception], None]) -> None:
        super().__init__()
        self._locator, self._python, self._on_fault = locator, python, on_fault
        self._storage_labels = StorageLabels()
        self._paused = False
        self._reciprocal: tuple[torch.Tensor, torch.Tensor] | None = None
        self._scalars: dict[tuple[Location, str], Label] = {}
        self._in_loss: list[Label] = []
        self.in_gradients: Label | None = None
        """What the latest backward() has given to the parameters. A wrapper may take it away, or to other ranks."""
        self._leaf_hooks = ExitStack()
        self._has_exchanged = False
        self.refused: Label | None = None
        """The label among the inputs of the latest operator call, if that call raised."""

    def install(self, undo: ExitStack) -> None:
        undo.enter_context(self)
        undo.enter_context(self._leaf_hooks)
        # A GPU's backward pass would run on a thread that has neither the user's frames nor the Python tracer.
        undo.enter_context(torch.autograd.set_multithreading_enabled(False))
        if not compiler_has_stances():
            torch_private.stop_compiling(undo)
        for name in ("numpy", "tolist", "item", "__float__"):
            # Inside the one patch on the method, so that others can begin and end to hear it meanwhile.
            intercept(undo, hear(undo, torch.Tensor, name, lambda *_: None), "method", self._export)

    @contextmanager
    def paused(self) -> Iterator[None]:
        was_paused, self._paused = self._paused, True
        try:
            with torch.no_grad():
                yield
        finally:
            self._paused = was_paused

    def label_of(self, tensor: torch.Tensor) -> Label | None:
        return most_to_blame(self._labels_of(tensor))

    def before_backward(self, losses: list[torch.Tensor]) -> None:
        self.in_gradients, self._has_exchanged = None, False
        self._in_loss = [label for loss in losses for label in self._labels_of(loss) if not label.birth.is_mask]
        self._leaf_hooks.close()
        if distributed_rank() is not None:
            for node in (each for each in nodes_of(losses) if hasattr(each, "variable")):
                self._leaf_hooks.callback(node.register_prehook(self._note_gradients).remove)

    def _note_gradients(self, gradients: tuple[torch.Tensor | None, ...]) -> None:
        label = most_to_blame(map(self.label_of, float_tensors(gradients)))
        if label and not self.in_gradients:
            self.in_gradients = label
            self._python.on_export(label)

    def _labels_of(self, tensor: torch.Tensor) -> list[Label]:
        with self.paused():
            if is_capturing() or not is_plain_float_tensor(tensor) or leaf_is_finite(tensor):
                return []
            label_table = LabelTable()
            return [label_table[code] for code in codes_in(self._codes(tensor, tensor, label_table))]

    def _forward_failure(self, operation: Occurrence) -> Label | None:
        """Returns the label that this operation gave the loss, if its derivative is now failing too."""
        same = (label for label in self._in_loss if label.birth.operation[:2] == (operation.op, operation.location))
        return next(same, None) if operation.phase == "backward" else None

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._paused or is_capturing():
            return func(*args, **kwargs)
        op = operator(func)
        # As a whole, `to` or `reshape` would pass for a view even when it copies.
        if op.decomposition and not any(map(_has_kernels_of_its_own, torch_private.tree_leaves((args, kwargs)))):
            with self:
                return op.decomposition(*args, **kwargs)
        self._locator.remember_forward(op.name)
        if op.rule is Movement.VIEW:
            return func(*args, **kwargs)
        arguments = dict(zip(op.arguments, args, strict=False), **kwargs)
        before = {id(t): t.clone() for name in op.written for t in float_tensors(arguments.get(name))}
        self.refused, self._paused = None, True
        try:
            try:
                refuse_bad_inputs(op, arguments)
                result = func(*args, **kwargs)
            except Exception:
                tensors = [tensor for value in arguments.values() for tensor in float_tensors(value)]
                self.refused = most_to_blame(map(self.label_of, tensors))
                raise
            try:
                self._follow(OperatorCall(func, op, arguments, len(args)), before, result)
            except Exception as fault:  # a fault of ours must not change the run
                self._on_fault(fault)
        finally:
            self._paused = False
        return result

    def _follow(self, call: OperatorCall, before: dict[int, torch.Tensor], result: Any) -> None:
        op = call.op
        if op.rule is Movement.COLLECTIVE:
            self._has_exchanged = True
            if "gather" in op.name or "scatter" in op.name:  # what the buffer held before says nothing
                for buffer in float_tensors(next(iter(call.arguments.values()))):
                    self._storage_labels.forget(buffer)
            return
        if call.arguments.get("non_blocking"):  # a copy from the GPU has yet to land
            for source in (tensor for tensor in float_tensors(list(call.arguments.values())) if tensor.is_cuda):
                torch.cuda.synchronize(source.device)
        outputs = outputs_of(op, call.arguments, result)
        reciprocal, self._reciprocal = self._reciprocal, None
        if op.divisor:
            self._note_divisor(call.arguments.get(op.divisor))
            if op.name == "reciprocal" and outputs:
                self._reciprocal = (outputs[0], call.arguments["self"])
        if all(map(leaf_is_finite, outputs)):
            return
        if op.rule is Movement.ENTRY:
            self._codes(outputs[0], outputs[0], LabelTable(), entering=True)
            return
        if op.rule is not Movement.FILL:
            call.inputs = list(self._inputs(call, before, reciprocal))
        operation, detail = self._locator.operation(op.name, self._phase(call, outputs))
        for index, (output, codes) in enumerate(zip(outputs, inherited_codes(call, outputs), strict=True)):
            if not leaf_is_finite(output):
                self._label_output(call, index, output, codes, operation, detail)

    def _inputs(
        self,
        call: OperatorCall,
        before: dict[int, torch.Tensor],
        reciprocal: tuple[torch.Tensor, torch.Tensor] | None,
    ) -> Iterator[Input]:
        for name, argument in call.arguments.items():
            listed = isinstance(argument, (list, tuple))
            for position, given in enumerate(argument if listed else [argument]):
                item = Input(name, position if listed else None, 0.0)
                if isinstance(given, torch.Tensor) and is_plain_float_tensor(given):
                    if name == "out" and call.op.rule is not Movement.MOVE:
                        continue
                    item.values = before.get(id(given), given)
                    if reciprocal and given is reciprocal[0] and call.op.name == "mul":
                        # `number / tensor` runs as reciprocal then mul, which would hide an infinite divisor.
                        item.codes = self._codes_if_any(reciprocal[1], reciprocal[1], call.label_table)
                    if item.codes is None:
                        item.codes = self._codes_if_any(given, item.values, call.label_table)
                    yield item
                elif name not in _SETTINGS and self._is_operand(call.op, name, given):
                    item.values = float(given)
                    if not math.isfinite(given):
                        label = self._scalar_label(call.op, given)
                        item.codes = torch.tensor(call.label_table.code(label), dtype=torch.int32)
                    yield item

    @staticmethod
    def _is_operand(op: Operator, name: str, given: object) -> bool:
        if type(given) is int:
            return name == "value" or (name in ("other", "exponent") and op.rule is Movement.POINTWISE)
        return isinstance(given, float)

    def _label_output(
        self,
        call: OperatorCall,
        index: int,
        output: torch.Tensor,
        codes: torch.Tensor,
        operation: Occurrence,
        detail: str,
    ) -> None:
        label_table, result = call.label_table, torch.zeros_like(codes)
        for code in [0, *codes_in(codes)]:
            for value, where in by_value(output, codes == code):
                source = label_table[code] if code else None
                if source is None or source.birth.is_mask:
                    source = self._forward_failure(operation) or source
                if source is None and call.op.rule is Movement.FILL and not call.op.is_uninitialised:
                    number = float(output.flatten()[0])
                    source = self._fill_label(call, number)
                if source is None or (source.birth.is_mask and value == "nan"):
                    label = Label.of(self._birth(call, index, output, where, value, operation, detail, source))
                else:
                    label = source.through(operation, value)
                result.masked_fill_(where, label_table.code(label))
        self._storage_labels.write(output, result, label_table)

    def _birth(
        self,
        call: OperatorCall,
        index: int,
        output: torch.Tensor,
        where: torch.Tensor,
        value: str,
        operation: Occurrence,
        detail: str,
        mask: Label | None,
    ) -> Birth:
        cause: Cause = "found" if self._locator.forward_is_unknown() else "computed"
        birth = birth_in(operation, "constant" if call.op.is_uninitialised else cause, value, output, where)
        by_element = call.op.rule is Movement.POINTWISE or call.op.family in ("_to_copy", "copy")
        birth.inputs = operands(call.inputs_of(index), output, birth.element if by_element else None)
        birth.detail = "uninitialised memory" if call.op.is_uninitialised else detail
        birth.derivative_op = call.op.name if operation.phase == "backward" else ""
        birth.mask = mask.birth if mask else None
        birth.is_mask = value == "-inf" and call.op.family == "log" and _is_indicator(call)
        birth.values = {} if birth.is_mask else copies(call, index)
        return birth

    def _fill_label(self, call: OperatorCall, number: float) -> Label | None:
        """Returns the label of a constant that was written, or None if a finite one overflowed the tensor's type."""
        if any(isinstance(value, float) and not math.isfinite(value) for value in call.arguments.values()):
            return self._scalar_label(call.op, number)
        return None

    def _scalar_label(self, op: Operator, number: float) -> Label:
        """Returns the label of a Python number.

        Autograd saves one as it is, so in backward it keeps its forward label.
        """
        value = str(float(number))
        operation, _ = self._locator.operation(op.name, "data")
        if operation.phase != "backward" or (operation.location, value) not in self._scalars:
            self._scalars[operation.location, value] = self._explain_scalar(op, value, operation)
        return self._scalars[operation.location, value]

    def _explain_scalar(self, op: Operator, value: str, operation: Occurrence) -> Label:
        frame = sys._getframe()
        # An infinity may be a named mask, but nobody passes NaN as an argument without spelling it.
        unexplained_nan = value == "nan" and not self._python.writes_constant(frame)
        if traced := self._python.source_of(frame, value, (), operation, visible_only=not unexplained_nan):
            return traced
        if traced := self._python.held_by_library(frame, value):
            return traced.through(operation, value, inferred=True)
        if unexplained_nan or (self._python.reads_untraced_value(frame) and op.rule is Movement.POINTWISE):
            return Label.of(Birth(operation._replace(op="input"), "entered", value))
        return Label.of(Birth(operation, "constant", value, is_mask=value != "nan"))

    def _codes_if_any(self, tensor: torch.Tensor, values: Any, label_table: LabelTable) -> torch.Tensor | None:
        return None if leaf_is_finite(values) else self._codes(tensor, values, label_table)

    def _codes(
        self, tensor: torch.Tensor, values: torch.Tensor, label_table: LabelTable, entering: bool = False
    ) -> torch.Tensor:
        """Returns the labels of `tensor` while it held `values`, with a new one for any element that has none."""
        nonfinite = ~values.isfinite()
        codes = self._storage_labels.read(tensor, nonfinite, label_table)
        unlabelled = nonfinite & (codes == 0)
        if unlabelled.any():
            for value, where in by_value(values, unlabelled):
                label = self._outsider(tensor, value, where, entering)
                codes = codes.masked_fill(where, label_table.code(label))
            self._storage_labels.write(tensor, codes, label_table)
        return codes

    def _outsider(self, tensor: torch.Tensor, value: str, where: torch.Tensor, entering: bool) -> Label:
        operation, _ = self._locator.operation("input", "data")
        operation = operation._replace(phase="env" if operation.phase == "env" else "data")
        frame = sys._getframe()
        traced = self._python.tags.of_memory(tensor)
        if traced:
            return traced.through(operation, value)
        if self.in_gradients and self._has_exchanged and not entering:
            return self.in_gradients.through(operation, value, inferred=True)
        if not entering:
            return Label.of(birth_in(operation, "found", value, tensor, where))
        traced = self._python.source_of(frame, value, tuple(tensor.shape), operation)
        if traced:
            return traced
        written = self._python.writes_constant(frame)
        birth = birth_in(operation, "constant" if written else "entered", value, tensor, where)
        birth.is_mask = written and value != "nan"
        return Label.of(birth)

    def _note_divisor(self, divisor: object) -> None:
        for tensor in float_tensors(divisor):
            if tensor in self._storage_labels and (label := self.label_of(tensor)):
                label.birth.used_as_divisor = True

    def _export(self, original: Callable[..., Any], tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        result = original(tensor, *args, **kwargs)
        if not self._paused and is_plain_float_tensor(tensor) and tensor in self._storage_labels:
            label = self.label_of(tensor)
            if label:
                self._python.receive(sys._getframe(), label, result)
        return result

    @staticmethod
    def _phase(call: OperatorCall, outputs: list[torch.Tensor]) -> Phase:
        prepares_data = call.op.rule is Movement.FILL or call.op.family in _DATA_FAMILIES
        learnable = any(isinstance(i.values, torch.Tensor) and i.values.requires_grad for i in call.inputs)
        if call.op.written and isinstance(outputs[0], torch.nn.Parameter):
            return "optimizer"
        return "data" if prepares_data and not learnable else "forward"


def _has_kernels_of_its_own(value: object) -> bool:
    """Whether the value is a kind of tensor that may run a composite operator in another way than a dense one does."""
    if not isinstance(value, torch.Tensor):
        return False
    is_a_subclass = type(value).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    return is_a_subclass or value.is_nested or value.is_quantized or value.layout is not torch.strided


def _is_indicator(call: OperatorCall) -> bool:
    """Whether this is the log of zeros and ones, which is a common way to write a mask."""
    given = call.arguments["self"]
    values = call.inputs[0].values if call.inputs else given
    binary = bool(((values == 0) | (values == 1)).all() and (values == 1).any())  # type: ignore[union-attr]
    return binary and not given.requires_grad


def unoptimise(undo: ExitStack, has_run_optimised: bool) -> None:
    """Switch off TorchScript's optimiser until `undo` closes.

    A fused kernel hides its operators, and a differentiated graph hides which line a gradient is of.
    """
    if not hasattr(torch.jit, "optimized_execution"):
        return
    undo.enter_context(torch.jit.optimized_execution(False))
    if has_run_optimised:
        for compiled in existing(torch.jit.ScriptModule, torch_private.ScriptFunction):
            torch_private.forget_optimised_plans(compiled)
