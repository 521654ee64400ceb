"""Runs a function of plain tensors on each rank's part of its DTensors.

A rule names the axes of the arguments and results with a letter each, as `einsum` does. Along each axis of the mesh,
one letter may stay sharded. An argument without it is replicated, and a result without it is a sum over the ranks.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard
from torch.utils._pytree import tree_leaves, tree_map_only

WHOLE = "."  # an axis that is never sharded, and a result that every rank has all of


class Rule(NamedTuple):
    arguments: Mapping[str, str] = {}  # the letters of the last axes; "." and axes before them are never sharded
    results: Sequence[str] = ()  # of all the axes; a result that is not listed is the same on every rank
    counts: Mapping[str, str] = {}  # integer arguments that are the length of a letter


def _letters(rule: Rule, name: str, tensor: Tensor) -> str:
    """An axis of length one may broadcast, so it has no letter."""
    letters = rule.arguments.get(name, "").rjust(tensor.dim(), WHOLE)
    letters = letters[len(letters) - tensor.dim() :]
    return "".join(WHOLE if length == 1 else letter for letter, length in zip(letters, tensor.shape, strict=True))


def _sharded_letters(mesh: Any, tensors: list[tuple[Tensor, str]]) -> list[str]:
    """For each axis of the mesh, the first letter that is sharded there already and that divides evenly everywhere."""
    chosen: list[str] = []
    for axis in range(mesh.ndim):
        placed = [(each.placements[axis], letters) for each, letters in tensors if isinstance(each, DTensor)]
        for letter in [letters[place.dim] for place, letters in placed if type(place) is Shard]:
            parts = mesh.size(axis) * math.prod(mesh.size(at) for at, each in enumerate(chosen) if each == letter)
            lengths = [each.shape[letters.index(letter)] for each, letters in tensors if letter in letters]
            if letter != WHOLE and not any(length % parts for length in lengths):
                chosen.append(letter)
                break
        else:
            chosen.append(WHOLE)
    return chosen


def _placements(chosen: list[str], letters: str, otherwise: Placement) -> list[Placement]:
    return [
        Replicate() if letter == WHOLE else Shard(letters.index(letter)) if letter in letters else otherwise
        for letter in chosen
    ]


def run(function: Callable[..., Any], given: Mapping[str, Any], rule: Rule, written: Sequence[str] = ()) -> Any:
    """A plain tensor among the arguments counts as replicated."""
    tensors = [
        (each, _letters(rule, name, each))
        for name, value in given.items()
        for each in tree_leaves(value)
        if isinstance(each, Tensor)
    ]
    mesh, *others = {each.device_mesh for each, _ in tensors if isinstance(each, DTensor)}
    if others:
        raise NotImplementedError("DTensors on different meshes are not supported")
    chosen = _sharded_letters(mesh, tensors)

    def own_part(name: str, tensor: Tensor) -> Tensor:
        letters = _letters(rule, name, tensor)
        tensor = tensor if torch.is_grad_enabled() else tensor.detach()  # or PyTorch 2.10 cannot redistribute it
        whole = tensor if isinstance(tensor, DTensor) else DTensor.from_local(tensor, mesh, [Replicate()] * mesh.ndim)
        placed = whole.redistribute(mesh, _placements(chosen, letters, Replicate()))
        part = placed.to_local(grad_placements=_placements(chosen, letters, Partial()))
        return part.clone() if name in written else part

    local = {name: tree_map_only(Tensor, functools.partial(own_part, name), each) for name, each in given.items()}
    for name, letter in rule.counts.items():
        local[name] //= math.prod(mesh.size(axis) for axis, each in enumerate(chosen) if each == letter)
    results = function(**local)

    originals = {}
    for name in written:
        for target, part in zip(tree_leaves(given[name]), tree_leaves(local[name]), strict=True):
            found = DTensor.from_local(part, mesh, _placements(chosen, _letters(rule, name, target), Replicate()))
            is_plain = not isinstance(target, DTensor)
            target.copy_(found.full_tensor() if is_plain else found.redistribute(mesh, target.placements))
            originals[id(part)] = target
    listed = iter(rule.results)

    def distributed(part: Tensor) -> Tensor:
        letters = next(listed, WHOLE)
        if id(part) in originals:
            return originals[id(part)]
        is_whole = letters == WHOLE or part.shape == (0,)
        placements = [Replicate()] * mesh.ndim if is_whole else _placements(chosen, letters, Partial())
        return DTensor.from_local(part, mesh, placements)

    return tree_map_only(Tensor, distributed, results)
