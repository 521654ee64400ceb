"""What holds for all the operators."""

import ast
import ctypes
import inspect
import re
import textwrap
from pathlib import Path

import pytest
import torch
import torch_npu
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map_only

from lowland.device import backend
from lowland.ops.declaration import DECLARED

from .samples import CALLS, SAMPLES, Flat, sample

MANUAL = "".join(
    (Path(__file__).parents[2] / "docs/reference" / f"{page}.md").read_text()
    for page in ("operators", "attention", "collectives", "training-operators")
)


def test_each_has_a_sample_and_is_in_the_manual():
    for name, declaration in DECLARED.items():
        assert name in CALLS or declaration.schema is None or name == "get_npu_format"
        assert f"`{name}`" in MANUAL or f"`{name}(" in MANUAL or name.endswith("_workspace")


def test_the_manual_lists_the_arguments_that_nothing_reads():
    unread = set()
    for declaration in DECLARED.values():
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(declaration.function))).body
        read = {node.id for node in ast.walk(definition) if isinstance(node, ast.Name)}
        unread |= {each.arg for each in (*definition.args.args, *definition.args.kwonlyargs)} - read
    section = MANUAL.partition("## Arguments without effect")[2].partition("\n## ")[0]
    assert unread and not unread - set(re.findall(r"`(\w+)`", section))


@pytest.mark.parametrize(
    "name", [name for name, declaration in DECLARED.items() if declaration.unbuilt and name in CALLS]
)
def test_an_argument_that_is_not_built_is_named(name, lone_rank):
    one, arguments = torch.ones(1, device="npu"), sample(name)
    first = [arguments.pop("x1")] if "x1" in (DECLARED[name].schema or {}) else []  # its schema says `self`
    for keyword, kind in DECLARED[name].unbuilt.items():
        value = {"Tensor?": one, "Tensor[]?": [one], "int?": 1, "int[]?": [1]}[kind]
        for function in (getattr(torch_npu, name), getattr(torch.ops.npu, name)):
            with pytest.raises(NotImplementedError, match=f"^{name}: {keyword} is not"):
                function(*first, **arguments, **{keyword: value})


def padded(tensor):
    """The same values at an offset, with gaps between the rows."""
    whole = tensor.new_zeros([length + 1 for length in tensor.shape])
    return whole[(slice(1, None),) * tensor.dim()].copy_(tensor)


def negated(tensor):
    """The same values, of which memory holds the opposites."""
    return torch._neg_view(-tensor) if tensor.dtype.is_signed else tensor


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("spelling, view", [(torch.ops.npu, padded), (torch_npu, negated)], ids=["padded", "negated"])
def test_either_spelling_and_other_views_give_the_same(name, spelling, view):
    plain, viewed = sample(name), tree_map_only(torch.Tensor, view, sample(name))
    expected, found = getattr(torch_npu, name)(**plain), getattr(spelling, name)(**viewed)
    # The arguments are compared too, for the operators that write to them.
    assert_close(
        *(
            [each for each in tree_leaves(both) if torch.is_tensor(each)]
            for both in ((found, viewed), (expected, plain))
        )
    )


def test_a_negated_view_that_is_changed_in_place_is_the_result():
    arguments = tree_map_only(torch.Tensor, negated, sample("npu_apply_rotary_pos_emb"))
    query, key = torch_npu.npu_apply_rotary_pos_emb(*arguments.values())
    assert query is arguments["query"] and key is arguments["key"]


WRITTEN = [(name, each) for name in SAMPLES for each in DECLARED[name].written]


@pytest.mark.parametrize("name, argument", WRITTEN)
def test_writing_to_a_broadcast_tensor_is_refused(name, argument):
    arguments = sample(name)
    arguments[argument] = arguments[argument][:1].expand_as(arguments[argument])
    with pytest.raises(RuntimeError, match="single memory location"):
        getattr(torch_npu, name)(**arguments)


@pytest.mark.parametrize("name, argument", WRITTEN)
def test_a_backward_pass_refuses_what_was_overwritten(name, argument):
    arguments = sample(name)
    product = torch.ones((), device="npu", requires_grad=True) * arguments[argument]
    getattr(torch_npu, name)(**arguments)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


@pytest.mark.skipif(backend() != "cpu", reason="CUDA's allocator pools its memory")
@pytest.mark.parametrize("call", CALLS)
def test_a_result_has_room_for_a_kernel_to_overrun(call, lone_rank):
    flat = Flat(call)
    for storage in [each.untyped_storage() for each in flat(*flat.tensors) if each.numel()]:
        assert ctypes.CDLL(None).malloc_usable_size(ctypes.c_void_p(storage.data_ptr())) >= storage.nbytes() + 4096
