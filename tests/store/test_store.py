"""lowland.store.Store."""

import array
import os
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch_npu  # noqa: F401
from torch._subclasses.fake_tensor import FakeTensorMode

from lowland.store import Store, StoreFullError

MIB = 1 << 20
DEVICES = ["cpu", "npu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]


def test_a_value_is_kept_until_removed(store):
    assert store.put("key", b"first")
    assert not store.put("key", b"the second")
    assert (store.get("key"), store.size("key"), "key" in store) == (b"first", 5, True)
    assert store.remove("key") and not store.remove("key")
    for call in (store.get, store.size, lambda key: store.get_into(key, bytearray(5))):
        with pytest.raises(KeyError):
            call("key")
    assert store.put("key", b"") and store.get("key") == b""


def test_batches_answer_for_each_key(store):
    assert store.put_many(["a", "b", "a"], [b"1", b"22", b"333"]) == [True, True, False]
    assert store.get_many(["b", "none", "a", "b"]) == [b"22", None, b"1", b"22"]
    targets = [bytearray(b"?"), bytearray(b"?")]
    assert store.get_many_into(["none", "a"], targets) == [False, True] and targets == [b"?", b"1"]
    assert store.exists(["a", "none"]) == store.remove_many(["a", "a"]) == [True, False]
    assert store.put_many([], []) == store.get_many([]) == []
    store.clear()
    assert store.status()["keys"] == store.status()["used_bytes"] == 0


def test_longest_prefix_stops_at_the_first_gap(store):
    store.put_many(list("abd"), [b"x"] * 3)
    assert [store.longest_prefix(list(keys)) for keys in ("", "c", "ab", "abcd", "dbad")] == [0, 0, 2, 2, 4]


def test_keys_are_any_bytes(store):
    keys = ["\0", "\0\0", "键" * 85, b"\xff" * 256, " ", "a/../b"]
    store.put_many(keys, [bytes([index]) for index in range(6)])
    assert store.get_many(keys) == [bytes([index]) for index in range(6)]
    assert store.get("键".encode() * 85) == b"\2"


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.complex64])
def test_tensors_of_any_layout_go_in_and_out(store, device, dtype):
    value = (torch.rand(33, 17) * 200).to(dtype)
    store.put("key", value.to(device).t())
    assert store.get("key") == value.t().contiguous().view(torch.uint8).numpy().tobytes()
    assert torch.equal(store.get_into("key", torch.empty(17, 33, dtype=dtype, device=device)).cpu(), value.t())
    wider = torch.zeros(33, 34, dtype=dtype, device=device)
    store.get_into("key", wider[:, ::2].t())
    assert torch.equal(wider.cpu()[:, ::2], value) and not wider.cpu()[:, 1::2].any()


@pytest.mark.parametrize("device", DEVICES)
def test_pieces_may_be_cut_anywhere(serve, device):
    serve("80MiB")
    draw = random.Random(1)

    def cut(tensor, offset):
        edges = sorted(draw.randrange(len(tensor) + 1) & -draw.choice([1, 16]) for _ in range(draw.randrange(20)))
        moved = torch.cat([torch.zeros(offset, dtype=torch.uint8), tensor]).to(device)[offset:]
        return moved, list(moved.tensor_split(edges))

    with Store(threads=2) as store:
        for number in range(24):
            value = torch.randint(
                256, (draw.randrange(1 << draw.randrange(4, 24)) if number else 33 * MIB,), dtype=torch.uint8
            )
            store.put(str(number), cut(value, draw.choice([0, 0, 3]))[1])
            found, pieces = cut(torch.zeros_like(value), draw.choice([0, 0, 8]))
            store.get_into(str(number), pieces)
            assert torch.equal(found.cpu(), value) and store.get(str(number)) == value.numpy().tobytes()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_a_put_waits_for_the_kernels_that_make_its_value(store):
    busy = torch.randn(4096, 4096, device="cuda")
    for number, stream in enumerate([torch.cuda.default_stream(), torch.cuda.Stream()] * 2):
        with torch.cuda.stream(stream):
            value = torch.zeros(MIB, dtype=torch.uint8, device="cuda")
            for _ in range(10):
                busy @ busy
            store.put(str(number), [value.fill_(number + 1), b"host"])
        assert store.get(str(number)) == bytes([number + 1]) * MIB + b"host"


class Wrapper(torch.Tensor):
    @classmethod
    def __torch_dispatch__(cls, function, types, arguments, keywords=None):
        return NotImplemented


def without_memory(kind, device, view):
    if kind == "fake":
        with FakeTensorMode():
            return view(torch.ones(1 << 20, device=device))
    whole = torch.ones(1 << 20, device=device)
    tensor = view(whole)
    if kind == "wrapper":
        return torch.Tensor._make_wrapper_subclass(Wrapper, tensor.shape, tensor.stride(), tensor.storage_offset())
    whole.untyped_storage().resize_(0 if kind == "freed" else 4 * 999)
    return tensor


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", ["freed", "shrunk", "fake", "wrapper"])
def test_a_tensor_without_its_memory_raises(store, memcache, device, kind):
    memcache.init(0)
    for view in (
        lambda x: x,
        lambda x: x[990:1000],
        lambda x: x[1:1000:2],
        lambda x: x.view(-1, 4).t(),
        lambda x: x[999],
    ):
        tensor = without_memory(kind, device, view)
        store.put("stored", bytes(tensor.numel() * 4))
        for call in (store.put, store.get_into, memcache.put, lambda key, value: store.put(key, [b"x", value])):
            with pytest.raises(TypeError, match="no memory for them"):
                call("stored", tensor)
        store.clear()


def test_lazy_conjugates_are_stored_as_their_values(store):
    store.put("key", torch.tensor([1 + 2j]).conj())
    assert store.get_into("key", torch.zeros(1, dtype=torch.complex64)).item() == 1 - 2j


def test_autograd_notices_a_get(store):
    store.put("key", torch.ones(2))
    factor = torch.zeros(2)
    product = (torch.ones(2, requires_grad=True) * factor).sum()
    store.get_into("key", factor)
    with pytest.raises(RuntimeError, match="inplace"):
        product.backward()


def test_arrays_and_buffers(store):
    value = np.arange(12, dtype=np.int32).reshape(3, 4)
    store.put("key", [np.asfortranarray(value)[:2], memoryview(array.array("i", [8, 0, 9, 0, 10, 0, 11]))[::2]])
    assert store.get("key") == value.tobytes()
    assert np.array_equal(store.get_into("key", np.zeros((4, 3), np.int32).T), value)


def test_a_wrong_size_leaves_the_target_alone(store):
    store.put("key", b"1234")
    for target in (bytearray(3), bytearray(5)):
        with pytest.raises(ValueError, match=f"'key' has 4 bytes, but its target has {len(target)}"):
            store.get_into("key", target)
        assert not any(target)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda store: store.put("", b"x"), ValueError, "expected 1 to 256"),
        (lambda store: store.get("k" * 257), ValueError, "257 bytes"),
        (lambda store: store.exists(["k"] * 16385), ValueError, "at most 16384"),
        (lambda store: store.exists("keys"), TypeError, "list of keys"),
        (lambda store: store.put(7, b"x"), TypeError, "not int"),
        (lambda store: store.put("k", "text"), TypeError, "not str"),
        (lambda store: store.put("k", np.array([None])), TypeError, "Python objects"),
        (lambda store: store.put("k", torch.empty(2, device="meta")), TypeError, "dense tensor"),
        (lambda store: store.put_many(["a", "b"], [b"x"]), ValueError, "expected 2"),
        (lambda store: store.get_into("k", b"read-only"), TypeError, "read-only"),
        (lambda store: Store(timeout=0), ValueError, "timeout"),
        (lambda store: Store(threads=65), ValueError, "at most 64"),
    ],
)
def test_bad_arguments_are_named_and_store_nothing(store, call, error, message):
    with pytest.raises(error, match=message):
        call(store)
    assert store.status()["used_bytes"] == 0


def test_a_closed_store_says_so(store):
    store.close()
    store.close()
    with pytest.raises(ValueError, match="closed"):
        store.get("key")


def test_a_full_pool_evicts_the_least_recently_used(store):
    for key in "abcdefgh":
        store.put(key, bytes(MIB))
    store.get("a"), store.exists(["b"]), store.size("c")
    store.put_many(["i", "j"], [bytes(MIB)] * 2)
    assert [key for key in "abcdefghij" if key not in store] == ["c", "d"]


def test_a_prefix_loses_its_tail_first(store):
    store.put_many(list("abcdefgh"), [bytes(MIB)] * 8)
    store.put("other", bytes(3 * MIB))
    assert store.longest_prefix(list("abcdefgh")) == 5


def test_a_batch_larger_than_the_pool_succeeds(store):
    assert store.put_many([str(number) for number in range(20)], [bytes(MIB)] * 20) == [True] * 20
    assert store.status()["keys"] == 8


def test_a_value_that_cannot_fit_evicts_nothing(store):
    store.put("old", b"kept")
    with pytest.raises(StoreFullError, match="'huge'") as caught:
        store.put_many(["huge", "small"], [bytes(8 * MIB + 1), b"x"])
    assert pickle.loads(pickle.dumps(caught.value)).keys == ["huge"]
    assert store.get_many(["old", "small"]) == [b"kept", b"x"]


def test_pinned_values_are_never_evicted(store):
    store.put("pinned", bytes(6 * MIB))
    with store.pinned(["pinned", "none"]) as found:
        with store.pinned(["pinned"]):
            assert found == [True, False]
        for number in range(10):
            store.put(str(number), bytes(MIB))
        with pytest.raises(StoreFullError):
            store.put("large", bytes(3 * MIB))
        assert "pinned" in store
    assert store.put("large", bytes(8 * MIB)) and "pinned" not in store


def test_pins_go_to_the_clients_own_store_after_the_environment_has_changed(store, serve):
    store.put("key", b"value")
    serve()
    with store.pinned(["key"]) as found:
        assert found == [True] and store.status()["held_bytes"] == 64


def test_space_is_free_as_soon_as_a_pin_ends(store):
    store.put("0", bytes(5 * MIB))
    for number in range(30):
        with store.pinned([str(number)]) as found:
            assert found == [True]
        assert store.put(str(number + 1), bytes(5 * MIB))


def test_small_holes_serve_a_large_value(store):
    keys = [str(number) for number in range(8192)]
    store.put_many(keys, [key.encode().ljust(1024) for key in keys])
    store.remove_many(keys[::2])
    value = os.urandom(3 * MIB + 1)
    store.put("large", value)
    assert store.get("large") == value and store.status()["evictions"] == 0
    assert store.get_many(keys[1::2]) == [key.encode().ljust(1024) for key in keys[1::2]]
    assert store.get_many_into(["large"] * 400, [bytearray(len(value))] * 400) == [True] * 400  # too long for one reply


def test_threads_share_a_store_whose_pool_they_overfill(store):
    def work(number):
        value = bytes([number]) * (3 * MIB)
        for step in range(20):
            assert store.put(f"{number}/{step}", value)
            assert store.get_many([f"{number}/{step}"])[0] in (value, None)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))
    assert store.status()["clients"] == 1


def test_closing_under_a_running_call_is_safe(store, eventually):
    store.put("key", bytes(4 * MIB))

    def work():
        while True:
            store.get("key")

    with ThreadPoolExecutor(2) as threads:
        futures = [threads.submit(work) for _ in range(2)]
        eventually(lambda: store.status()["hits"] > 5)
        store.close()
    assert all("closed" in str(future.exception()) for future in futures)
