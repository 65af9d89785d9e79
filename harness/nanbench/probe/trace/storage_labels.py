"""A label for each non-finite element, kept per storage so that views and in-place writes need no care."""

from __future__ import annotations

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import torch

from nanbench.probe.follow.labels import Label


class LabelTable:
    """Numbers labels from 1, so that tensors can hold them. 0 stands for no label."""

    def __init__(self) -> None:
        self._labels: list[Label] = []
        self._codes: dict[Label, int] = {}

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, code: int) -> Label:
        return self._labels[code - 1]

    def code(self, label: Label) -> int:
        if label not in self._codes:
            self._labels.append(label)
            self._codes[label] = len(self._labels)
        return self._codes[label]

    def adopt(self, codes: torch.Tensor, source: LabelTable) -> torch.Tensor:
        """Renumber `codes` from another table into this one."""
        table = torch.zeros(len(source) + 1, dtype=torch.int32, device=codes.device)
        for code in codes_in(codes):
            table[code] = self.code(source[code])
        return table[codes.long()]


def codes_in(codes: torch.Tensor) -> list[int]:
    counts = torch.bincount(codes.flatten().cpu(), minlength=1)
    return [code for code in counts.nonzero().flatten().tolist() if code]


@dataclass
class _Labels:
    codes: torch.Tensor
    label_table: LabelTable
    element_size: int
    tidy_at: int = 64


class StorageLabels:
    """Holds a label for each element of each storage.

    One counts only while its element is not finite, so finite writes cost nothing.
    """

    def __init__(self) -> None:
        self._storage_labels: WeakKeyDictionary[torch.UntypedStorage, _Labels] = WeakKeyDictionary()

    def __contains__(self, tensor: torch.Tensor) -> bool:
        return self._find(tensor) is not None

    def read(self, tensor: torch.Tensor, nonfinite: torch.Tensor, label_table: LabelTable) -> torch.Tensor:
        stored = self._find(tensor)
        if stored is None:
            return torch.zeros_like(nonfinite, dtype=torch.int32)
        return label_table.adopt(_window(stored, tensor) * nonfinite, stored.label_table)

    def write(self, tensor: torch.Tensor, codes: torch.Tensor, label_table: LabelTable) -> None:
        stored = self._find(tensor)
        if stored is None:
            blank = torch.zeros(_capacity(tensor), dtype=torch.int32, device=tensor.device)
            stored = _Labels(blank, LabelTable(), tensor.element_size())
            self._storage_labels[tensor.untyped_storage()] = stored
        window, adopted = _window(stored, tensor), stored.label_table.adopt(codes, label_table)
        for dim, (size, stride) in enumerate(zip(tensor.shape, tensor.stride(), strict=True)):
            if size > 1 and stride == 0:  # an expanded tensor holds each element once
                window, adopted = window.narrow(dim, 0, 1), adopted.narrow(dim, 0, 1)
        window.copy_(adopted)
        if len(stored.label_table) > stored.tidy_at:
            in_use = LabelTable()
            stored.codes, stored.label_table = in_use.adopt(stored.codes, stored.label_table), in_use
            stored.tidy_at = 2 * len(in_use) + 64

    def forget(self, tensor: torch.Tensor) -> None:
        if stored := self._find(tensor):
            _window(stored, tensor).zero_()

    def _find(self, tensor: torch.Tensor) -> _Labels | None:
        stored = self._storage_labels.get(tensor.untyped_storage())
        if stored and stored.element_size == tensor.element_size() and len(stored.codes) == _capacity(tensor):
            return stored
        return None


def _capacity(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().nbytes() // tensor.element_size()


def _window(stored: _Labels, tensor: torch.Tensor) -> torch.Tensor:
    return stored.codes.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
