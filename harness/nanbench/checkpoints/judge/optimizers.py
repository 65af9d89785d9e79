"""Working out which weight each piece of optimizer state belongs to.

A state dict numbers its parameters, normally in the order of the model's own state dict without the buffers.
So the shapes of the state, in order, are looked for among the shapes of each model in the checkpoint.
"""

from collections import defaultdict
from collections.abc import Sequence

from nanbench.checkpoints.read.contents import Contents, Entry, ParameterState, words

_MOST_COMPARISONS = 5_000_000
_BUFFERS = ("running_mean", "running_var")
_UNINFORMATIVE = frozenset({"state", "dict", "pth", "pkl", "default", "model", "net", "weights"})

_Model = tuple[frozenset[str], list[Entry]]


def name_optimizer_state(contents: Contents) -> None:
    """Fills in `ParameterState.parameter`, and marks the tensors that an optimizer is known to train."""
    names = {entry.array: entry.name_in_group for entry in reversed(contents.entries) if entry.declared}
    groups = [(optimizer, slots) for optimizer in contents.optimizers for slots in optimizer.groups]
    if not groups or len(groups) * len(contents.entries) > _MOST_COMPARISONS:
        return
    models = _models(contents)
    for optimizer, slots in groups:
        for slot in slots:
            if slot.tensor:
                slot.parameter = names.get(slot.tensor)
        if any(slot.shape is not None for slot in slots) and not any(slot.parameter for slot in slots):
            _name_by_shape(slots, frozenset(words(optimizer.path)) - _UNINFORMATIVE, models)


def _models(contents: Contents) -> list[_Model]:
    """Returns each group of tensors and its top-level submodules, since an optimizer may train only the critic."""
    models: list[_Model] = []
    for group in dict.fromkeys(entry.group for entry in contents.entries if not entry.slot):
        trainable = [
            entry
            for entry in group.entries
            if entry.array.dtype.floating and entry.declared != "buffer" and entry.leaf not in _BUFFERS
        ]
        group_words = frozenset(words(group.path)) - _UNINFORMATIVE
        models.append((group_words, trainable))
        submodules = defaultdict(list)
        for entry in trainable:
            submodules[entry.name_in_group.partition(".")[0]].append(entry)
        models += [(group_words | set(words((name,))), entries) for name, entries in submodules.items()]
    return models


def _name_by_shape(slots: list[ParameterState], optimizer_words: frozenset[str], models: list[_Model]) -> None:
    matches = []
    for model_words, entries in models:
        if len(entries) < len(slots):
            continue
        earliest, latest = _align(slots, entries), _align(slots[::-1], entries[::-1])
        if earliest and latest:
            certain = [one if one is other else None for one, other in zip(earliest, latest[::-1], strict=True)]
            matches.append((len(model_words & optimizer_words), model_words, certain))
    most_shared = max((shared for shared, _, _ in matches), default=0)
    best = [(model_words, certain) for shared, model_words, certain in matches if shared == most_shared]
    # A copy has the name of its original and more: critic_target, ema_model.
    shortest = min((model_words for model_words, _ in best), key=len, default=frozenset())
    originals = [certain for model_words, certain in best if not model_words > shortest]
    for slot, *candidates in zip(slots, *originals, strict=True):
        if len({entry and entry.name_in_group for entry in candidates}) == 1 and candidates[0]:
            slot.parameter = candidates[0].name_in_group
            if len(candidates) == 1 and slot.shape is not None:
                candidates[0].declared = "parameter"


def _align(slots: Sequence[ParameterState], entries: Sequence[Entry]) -> list[Entry] | None:
    """Returns the first entries, in order, that have the slots' shapes."""
    remaining = iter(entries)
    aligned = []
    for slot in slots:
        entry = next((entry for entry in remaining if slot.shape in (None, entry.array.shape)), None)
        if entry is None:
            return None
        aligned.append(entry)
    return aligned
