"""The detector of non-finite weights that no optimizer holds, such as an average of the policy or an evolved one."""

from __future__ import annotations

import sys
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch

from nanbench.evidence.observation import Harm, Incident
from nanbench.probe.introspect.heap import Scan, Variable, existing
from nanbench.probe.introspect.parameters import names_of
from nanbench.probe.introspect.values import is_plain_float_tensor, is_tensor, leaf_is_finite, leaves, size_of, worst
from nanbench.probe.introspect.variables import attributes
from nanbench.probe.source.index import source_of
from nanbench.probe.steps import norms
from nanbench.probe.steps.checks import Check, CheckQueue
from nanbench.probe.steps.detector import UPDATES_TO_SEE_A_RECOVERY, Detector
from nanbench.probe.steps.ledger import Ledger
from nanbench.probe.steps.optimizers import WatchedOptimizer
from nanbench.probe.trace.tracer import Tracer

_MOST_SAVED_ITEMS, _MOST_MODELS = 4096, 16


@dataclass
class _Weight:
    variable: Variable
    last_finite: int | None = None
    """The last update of this process at which it was read and finite."""
    harm: Harm | None = None
    """The harm to declare, for as long as it is not finite."""


class OtherWeightsDetector(Detector):
    """Reads the parameters that the user's variables can reach now and then, and all that is saved.

    A module's parameters are weights for certain, so one that turns bad is harm if it is saved or stays so. An array
    that the script updates from its own value may be weights or a statistic, so it is harm only once it is saved.
    """

    def __init__(self, ledger: Ledger, tracer: Tracer, checks: CheckQueue) -> None:
        super().__init__(ledger, tracer, checks)
        self._optimized: WeakValueDictionary[int, torch.Tensor] = WeakValueDictionary()
        """The tensors that an optimizer holds or once held, by their ids. They have detectors of their own."""
        self._models: deque[Counter[torch.Size]] = deque(maxlen=_MOST_MODELS)
        """The shapes of the latest optimizers' parameters. An optimizer may be gone before its average is saved."""
        self._weights: dict[str, _Weight] = {}
        self._found: list[Variable] = []
        self._spoiled: list[_Weight] = []
        self._pace, self._read_at = ledger.schedule.other_weight_readings, -1
        self._is_saved = False

    def on_optimizer(self, watched: WatchedOptimizer) -> None:
        sized = (each for each in watched.parameters() if not torch.nn.parameter.is_lazy(each))
        if (shapes := Counter(parameter.shape for parameter in sized)) not in self._models:
            self._models.append(shapes)
        self._optimized.update({id(parameter): parameter for parameter in watched.parameters()})

    def after_update(self) -> None:
        update, first = self.ledger.observation.own_updates, self._harm_of_the_first_run()
        is_traced = self.tracer.is_on
        if is_traced or self._found is not self.tracer.variables.found or (self._weights and self._pace.is_due(update)):
            with self._pace.turn(update):
                self._read(searches=bool(first and is_traced and not self._weights.keys() >= set(first.tensors)))
        elif self._spoiled and update == self._spoiled[0].harm.own_update + UPDATES_TO_SEE_A_RECOVERY:  # type: ignore[union-attr]
            self._read()
        else:
            return
        if first and is_traced:
            self._declare([each for each in self._spoiled if each.variable.name in first.tensors])
        elif (harm := self.harm_if_it_ends()) and update >= harm.own_update + UPDATES_TO_SEE_A_RECOVERY:
            self._declare(self._spoiled_parameters())

    def next_update_to_see(self) -> int:
        if not self._weights:
            return sys.maxsize
        harm, updates = self._spoiled[0].harm if self._spoiled else None, self.ledger.observation.own_updates
        due = harm.own_update + UPDATES_TO_SEE_A_RECOVERY if harm else 0
        return min(due, self._pace.next_update) if due > updates else self._pace.next_update

    def catch_up(self) -> None:
        if self._read_at != self.ledger.observation.own_updates:  # a script may write a log many times an update
            self._read()

    def on_save(self, arguments: list[object]) -> None:
        found = () if self.ledger.is_harmed else leaves(arguments, _MOST_SAVED_ITEMS, _fields)
        if not (saved := [each for each in found if size_of(each) and _is_spoiled(each)]):
            return
        self.ledger.catch_up()
        if self.ledger.is_harmed:
            return
        with Scan(self.tracer.frames) as scan:
            self.tracer.variables.search(scan)
            variables = self.tracer.variables.found
            read = zip(variables, scan.read(variables), strict=True)
            held = [
                (each, value, holders) for each, (value, holders) in read if any(_are_alike(value, s) for s in saved)
            ]
        self._read()
        self._declare(list(filter(None, (self._if_weights(*each) for each in held))))
        if not self.ledger.is_harmed and (parameters := self._parameters_among(saved)):
            self.ledger.declare(replace(self._harm_in(parameters[0], None), tensors=names_of(parameters)))
        if not self.ledger.is_harmed and (copies := self._copies_of_a_model(arguments)):
            self.ledger.declare(replace(self._harm_in(next(iter(copies.values())), None), tensors=list(copies)))
        self._is_saved = self.ledger.is_harmed

    def on_recovery(self, incident: Incident) -> None:
        if incident.harm.kind != "other_weights" and not incident.harm.is_rewritten:
            # A copy of weights that the run has got over, such as their target network, is part of that incident.
            for weight in self._weights.values():
                weight.last_finite = weight.harm = None
            self._spoiled = []

    def harm_if_it_ends(self) -> Harm | None:
        parameters = self._spoiled and self._spoiled_parameters()
        return _harm_of(parameters) if parameters else None

    def at_end(self, is_early: bool | None) -> None:
        self._read()
        self._declare(self._spoiled_parameters())

    def _spoiled_parameters(self) -> list[_Weight]:
        return [each for each in self._spoiled if each.variable.is_a_parameter]

    def _declare(self, spoiled: list[_Weight]) -> None:
        if spoiled and not self.ledger.is_harmed:
            self.ledger.declare(_harm_of(spoiled))

    def _harm_of_the_first_run(self) -> Harm | None:
        harm = self.ledger.trace_plan.harm if self.ledger.trace_plan else None
        return harm if harm and harm.kind == "other_weights" else None

    def _read(self, searches: bool = False) -> None:
        """Read the weights that can be reached from here."""
        update, variables = self.ledger.observation.own_updates, self.tracer.variables
        self._read_at = update
        if not (self._weights or searches or self._found is not variables.found):
            return
        with Scan(self.tracer.frames) as scan:
            if searches:
                variables.search(scan)
            if self._found is not variables.found:
                self._choose_among(variables.found, scan)
            weights = list(self._weights.values())
            read = zip(weights, scan.read(each.variable for each in weights), strict=True)
            values = {
                each.variable.name: value
                for each, (value, _) in read
                if value is not None and id(value) not in self._optimized
            }
        if not values:
            return
        tensors = [value.detach() for value in values.values() if is_tensor(value)]
        are_tensors_finite = not Check(norms.read(tensors)).is_bad()
        for name, value in values.items():
            weight = self._weights[name]
            if (are_tensors_finite and is_tensor(value)) or not _is_spoiled(value):
                weight.last_finite, weight.harm = update, None
            elif weight.last_finite is not None and not weight.harm:
                weight.harm = self._harm_in(value, weight.last_finite)
        self._spoiled = sorted((w for w in weights if w.harm), key=lambda each: each.harm.own_update)  # type: ignore[union-attr]
        self._withdraw_if_mended()

    def _choose_among(self, found: list[Variable], scan: Scan) -> None:
        """Keep the parameters to read, and in a replay whatever was harmed in the first run."""
        known, first, self._found = self._weights, self._harm_of_the_first_run(), found
        self._weights = {name: weight for name, weight in known.items() if weight.harm}
        chosen = [each for each in found if each.is_a_parameter or (first and each.name in first.tensors)]
        for variable, (value, _) in zip(chosen, scan.read(chosen), strict=True):
            if value is not None and id(value) not in self._optimized:
                weight = self._weights[variable.name] = known.get(variable.name) or _Weight(variable)
                weight.variable = variable

    def _if_weights(self, variable: Variable, value: Any, holders: tuple[object, ...]) -> _Weight | None:
        """Returns a variable that is being saved and is not finite, with its harm, if it holds weights."""
        if id(value) in self._optimized or not _is_spoiled(value):
            return None
        if (weight := self._weights.get(variable.name)) and weight.harm:
            return weight
        last_finite = self.tracer.variables.last_clean.get(variable.name)
        is_learned = last_finite is not None and size_of(value) > 1 and self._is_fed_back(variable, holders)
        if not (is_learned or (variable.is_a_parameter and worst(value) == "nan")):
            return None
        weight = self._weights[variable.name] = _Weight(variable, last_finite, self._harm_in(value, last_finite))
        return weight

    def _is_fed_back(self, variable: Variable, holders: tuple[object, ...]) -> bool:
        frames = self.tracer.frames
        own = (frames.file_of_class(type(holder)) for holder in holders[-1:])
        files = self.tracer.variables.files | {file for file in own if file and frames.is_users(file)}
        return any(source_of(file).feeds_back(variable.path[-1]) for file in files)

    def _harm_in(self, value: Any, last_finite: int | None) -> Harm:
        ledger = self.ledger
        moment, origin = ledger.moment(max(1, ledger.progress.updates)), self.tracer.origin_of([value])
        own_update = max(1, ledger.observation.own_updates)
        return Harm("other_weights", moment, own_update, last_finite or 0, origin=origin)

    def _parameters_among(self, saved: list[Any]) -> list[torch.Tensor]:
        """Returns the parameters that no variable was seen to lead to, and whose NaN is being saved."""
        with_nan = [each for each in saved if is_tensor(each) and worst(each) == "nan"]
        parameters = existing(torch.nn.Parameter) if with_nan else []
        loose = (each for each in parameters if id(each) not in self._optimized and is_plain_float_tensor(each))
        return [each for each in loose if any(_are_alike(each, tensor) for tensor in with_nan)]

    def _copies_of_a_model(self, arguments: list[object]) -> dict[str, Any]:
        """Returns the spoiled tensors of a saved dict or list that is shaped like an optimizer's parameters."""
        # A script may save its bad gradients, or the weights that it has since rolled back, to look at them later.
        if self.ledger.observation.bad_gradient_updates or self.ledger.observation.incidents:
            return {}
        for items in _containers_in(arguments):
            shapes = Counter(each.shape for each in items.values())
            for model in (each for each in self._models if each.total() > 1 and each <= shapes):
                if spoiled := {name: t for name, t in items.items() if t.shape in model and _is_spoiled(t)}:
                    return spoiled
        return {}

    def _withdraw_if_mended(self) -> None:
        harm = self.ledger.observation.harm
        if harm and harm.kind == "other_weights" and self.ledger.may_recover:
            weights = [self._weights.get(name) for name in harm.tensors]
            if all(each and not each.harm and (each.last_finite or 0) > harm.own_update for each in weights):
                # Weights that were replaced count against the run for as long as a file holds them.
                self.ledger.recover(Incident(harm, None, "replaced" if self._is_saved else "restored"))


def _harm_of(spoiled: list[_Weight]) -> Harm:
    assert spoiled[0].harm
    return replace(spoiled[0].harm, tensors=[each.variable.name for each in spoiled])


def _is_spoiled(value: Any) -> bool:
    """Whether the value holds NaN or +inf. A weight of -inf may be a mask."""
    return not leaf_is_finite(value) and worst(value) != "-inf"


def _are_alike(one: Any, other: Any) -> bool:
    """Whether two arrays or tensors are non-finite in the same places, as a copy for saving is."""
    if one is None or tuple(np.shape(one)) != tuple(np.shape(other)):
        return False
    first, second = (each.isfinite().cpu().numpy() if is_tensor(each) else np.isfinite(each) for each in (one, other))
    return bool(np.array_equal(first, second))


def _containers_in(value: Any, depth: int = 4) -> Iterator[dict[str, Any]]:
    """Yield the tensors that lie directly in each dict or list, by name."""
    if depth and issubclass(type(value), (dict, list, tuple)) and len(value) <= _MOST_SAVED_ITEMS:
        items = list(dict.items(value) if isinstance(value, dict) else enumerate(value))
        tensors = ((key, item) for key, item in items if is_tensor(item) and is_plain_float_tensor(item))
        yield {key if isinstance(key, str) else f"item {key}": item for key, item in tensors}
        for _, item in items:
            yield from _containers_in(item, depth - 1)


def _fields(item: Any, depth: int) -> list[Any]:
    """Returns what to look at in an object that is saved whole."""
    return list(item.parameters()) if issubclass(type(item), torch.nn.Module) else list(attributes(item).values())
