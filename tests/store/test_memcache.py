"""memcache_hybrid's calls and return codes."""

import ctypes
import itertools
import os
import random
import signal
import time

import acl
import numpy as np
import pytest
import torch
from memcache_hybrid import AUTO, G2H, G2L, H2G, L2G, DistributedObjectStore, ReplicateConfig

from lowland._core import store as core
from lowland.store import Store
from lowland.store.daemon import connect

MIB = 1 << 20


@pytest.fixture
def mmc(serve, memcache):
    serve()
    assert memcache.init(0) == 0
    return memcache


class Memory:
    def __init__(self, content):
        self.buffer = (ctypes.c_char * len(content)).from_buffer_copy(content)
        self.at = ctypes.addressof(self.buffer)

    def __eq__(self, content):
        return self.buffer.raw == content


def test_calls_before_init(memcache):
    data = Memory(b"x")
    assert memcache.get_local_service_id() == 4294967295
    assert {memcache.put("k", b"x"), memcache.is_exist("k"), memcache.remove("k"), memcache.remove_all()} == {-3019}
    assert memcache.batch_get_into(["k"], [data.at], [1]) == memcache.batch_add_lease(["k"]) == [-3000]
    assert memcache.put_from_layers("k", [data.at], [1]) == memcache.get_into_layers("k", [data.at], [1]) == -3000
    assert memcache.batch_put_from_layers(["k"], [[data.at]], [[1]]) == memcache.batch_get_key_info(["k"]) == []
    assert (memcache.get("k"), memcache.init(384), memcache.close()) == (b"", -3000, 0)


def test_stores_share_one_client_and_values_outlive_it(mmc):
    other = DistributedObjectStore()
    assert (other.init(3), other.put("k", b"kept"), other.close()) == (0, 0, 0)
    assert mmc.is_exist("k") == -3019
    assert (mmc.init(0, init_bm=False), mmc.get("k"), mmc.get_local_service_id()) == (0, b"kept", 0)


def test_puts_gets_and_removes(mmc):
    assert (mmc.put("a", b"first"), mmc.put("a", b"second"), mmc.get("a"), mmc.get("none")) == (0, 0, b"first", b"")
    assert mmc.put_batch(["b", "c"], [bytearray(b"2"), np.array([3], np.int16)]) == 0
    assert mmc.get_batch(["c", "none", "b"]) == [b"\3\0", b"", b"2"]
    assert mmc.batch_is_exist(["a", "none"]) == [1, 0]
    assert (mmc.remove("a"), mmc.remove("a"), mmc.remove_batch(["b", "none"])) == (0, -3102, [0, -3102])
    assert (mmc.remove_all(), mmc.is_exist("c")) == (0, 0)


def test_pointer_calls(mmc):
    source, target = Memory(b"abcdefgh"), Memory(b"........")
    assert mmc.register_buffer(source.at, 8) == mmc.unregister_buffer(source.at, 8) == 0
    assert mmc.register_buffer(0, 8) == mmc.unregister_buffer(source.at, 0) == -3000
    assert mmc.put_from("one", source.at, 4) == 0
    assert mmc.batch_put_from(["two"], np.array([source.at + 4]), np.array([2]), direct=L2G) == [0]
    assert mmc.get_into("one", target.at, 3) == mmc.get_into("one", target.at, 5) == -1 and target == b"........"
    assert mmc.batch_get_into(["two", "none", "one"], [target.at, target.at + 2, target.at + 4], [2, 2, 4]) == [
        0,
        -3007,
        0,
    ]
    assert target == b"ef..abcd"
    assert mmc.put_from_layers("layers", [source.at + 6, source.at], [2, 6], AUTO) == 0
    assert mmc.get_into_layers("layers", [target.at + 5, target.at], [3, 5], G2L) == 0 and target == b"bcdefgha"


def test_npu_pointers_whatever_the_direction_says(mmc):
    assert acl.init() == acl.rt.set_device(0) == 0
    source = torch.randint(256, (3, 2, 4096), dtype=torch.uint8, device="npu")
    for number, (device, put, get) in enumerate([("npu", L2G, G2L), ("cpu", H2G, G2L), ("npu", AUTO, G2H)]):
        target, keys, sizes = (
            torch.zeros(3, 2, 4096, dtype=torch.uint8, device=device),
            [f"a{number}", f"b{number}"],
            [[4096] * 3] * 2,
        )
        pointers = [
            [[layer.data_ptr() for layer in tensor[:, slot]] for slot in range(2)] for tensor in (source, target)
        ]
        assert mmc.batch_put_from_layers(keys, pointers[0], sizes, put) == [0, 0]
        assert mmc.batch_get_into_layers(keys, pointers[1], sizes, get) == [0, 0]
        assert torch.equal(target.cpu(), source.cpu())


def test_acl_steers_the_npu_device():
    count, code = acl.rt.get_device_count()
    assert code == 0 and acl.rt.set_device(-1) != 0
    assert acl.rt.set_device(2 * count - 1) == 0
    assert (torch.empty(1, device="npu").device.index, 0) == acl.rt.get_device() == (count - 1, 0)
    assert acl.rt.set_device(0) == acl.rt.synchronize_device() == acl.rt.reset_device(0) == acl.finalize() == 0


def test_key_info(mmc):
    mmc.put("k", bytes(10))
    found, missing = mmc.batch_get_key_info(["k", "none"])
    assert (found.size(), found.loc_list(), found.type_list()) == (10, [0], [1]) and found.gva_list()[0] > 0
    assert str(found) == repr(mmc.get_key_info("k")) == f"loc:0, type:1, gva:{found.gva_list()[0]}, blobNum:1, size:10"
    assert str(missing) == "loc: type: gva: blobNum:0, size:0"
    assert (missing.size(), missing.loc_list(), missing.type_list(), missing.gva_list()) == (0, [], [], [])


def test_codes_for_bad_arguments(mmc):
    data = Memory(b"x")
    at, two = data.at, ["k", "l"]
    for key in ("", "k" * 257):
        assert {
            mmc.put(key, b"x"),
            mmc.put_from(key, at, 1),
            mmc.get_into(key, at, 1),
            mmc.is_exist(key),
            mmc.remove(key),
        } == {-3000}
        assert (
            mmc.batch_put_from(["k", key], [at] * 2, [1, 1])
            == mmc.batch_get_into(["k", key], [at] * 2, [1, 1])
            == [-3000, -3000]
        )
        assert mmc.batch_put_from_layers(["k", key], [[at]] * 2, [[1]] * 2) == [-3000, -3000]
        assert mmc.put_batch(["k", key], [b"x"] * 2) == -3000
        assert mmc.batch_is_exist(["k", key]) == [0, -3000]
        assert mmc.remove_batch([key, "k"]) == mmc.batch_add_lease([key, "k"]) == [-3000, -3102]
    assert mmc.put_from("k", at, 1, G2H) == mmc.get_into("k", at, 1, AUTO) == -1
    assert mmc.put_from_layers("k", [at], [1], G2L) == mmc.get_into_layers("k", [at], [1], H2G) == -3000
    assert mmc.batch_put_from(two, [at], [1, 1]) == mmc.batch_put_from(two, [at] * 2, [1, 1], AUTO) == [-3000, -3000]
    assert mmc.put_batch(two, [b"x"]) == -3000
    for pointers, sizes in (([at], [1, 1]), ([], []), ([at] * 8193, [1] * 8193), ([at, at], [0, 1])):
        assert mmc.batch_put_from_layers(two, [[at], pointers], [[1], sizes]) == [-3000, -3000]
    assert mmc.put("k", b"") == mmc.put_from("k", at, 0) == mmc.put_from_layers("k", [at] * 256, [1] * 256) == -3000
    assert mmc.batch_get_key_info([]) == mmc.batch_is_exist([]) == mmc.batch_put_from([], [], []) == []
    assert mmc.put_batch([], []) == 0
    assert mmc.batch_is_exist(two) == [0, 0] and mmc.put_from_layers("k", [at] * 255, [1] * 255) == 0
    assert mmc.batch_put_from_layers(["l"], [[at] * 8192], [[1] * 8192]) == [0]
    assert [info.size() for info in mmc.batch_get_key_info(["k", "", "l"])] == [255, 0, 8192]
    assert mmc.get_batch(["", "k"]) == [b"", b"x" * 255]
    for call in (
        lambda: mmc.put(1, b"x"),
        lambda: mmc.put("k", "x"),
        lambda: mmc.put_from("k", 1.5, 1),
        lambda: mmc.put_from("k", at, -1),
    ):
        with pytest.raises(TypeError):
            call()


def test_a_batch_may_be_longer_than_one_of_the_stores(mmc):
    count = 2 * 16384 + 5
    keys, sizes = [f"key{number}" for number in range(count)], [4] * count
    source, target = np.arange(count, dtype=np.int32), np.zeros(count, np.int32)
    sources, targets = (array.ctypes.data + 4 * np.arange(count) for array in (source, target))
    assert mmc.batch_put_from(keys[1:], sources[1:], sizes[1:]) == [0] * (count - 1)
    assert mmc.batch_is_exist([*keys, ""]) == [0] + [1] * (count - 1) + [-3000]
    assert mmc.batch_get_into(keys, targets, sizes) == [-3007] + [0] * (count - 1) and (target == source).all()
    assert mmc.batch_get_into(keys, targets[1:], sizes) == [-3000] * count
    assert mmc.remove_batch(keys) == [-3102] + [0] * (count - 1)

    target[:] = 0
    addresses = mmc.batch_alloc(keys, sizes)
    assert mmc.batch_copy(addresses, sources, sizes, H2G) == 0
    assert mmc.batch_write_finish(keys, [0] * count) == mmc.batch_add_lease(keys) == [0] * count
    assert [info.gva_list()[0] for info in mmc.batch_get_key_info(keys)] == addresses
    assert mmc.batch_copy(addresses, targets, sizes) == mmc.batch_remove_lease(keys) == 0 and (target == source).all()
    assert b"".join(mmc.get_batch(keys)) == source.tobytes()


def test_a_wild_pointer_is_a_code_with_a_reason(mmc, caplog):
    mmc.put("k", b"x")
    assert mmc.put_from("new", 0, 1) == mmc.get_into("k", 4096, 1) == mmc.put_from("new", 4096, 2**41) == -3000
    assert "0x1000 are not all writable memory" in caplog.text and mmc.is_exist("new") == 0


def test_every_failure_but_a_miss_has_a_reason(mmc, caplog):
    data = Memory(b"xy")
    assert mmc.put("key", b"x") == 0 and mmc.get_into("absent", data.at, 2) == -1 and not caplog.messages
    assert mmc.get_into("key", data.at, 2) == -1 and "not that of its value" in caplog.messages[-1]
    assert mmc.batch_alloc(["large"], [9 * MIB]) == [0] and "no room" in caplog.messages[-1]
    assert mmc.batch_copy([4096], [data.at], [2]) == -3102 and "neither allocated nor leased" in caplog.messages[-1]


def test_a_full_pool_evicts_and_an_oversized_value_fails_alone(mmc):
    data = Memory(bytes(9 * MIB))
    assert [mmc.put_from(str(number), data.at, 3 * MIB) for number in range(5)] == [0] * 5
    assert mmc.batch_put_from(["huge", "small"], [data.at] * 2, [9 * MIB, 1]) == [-1, 0]


def test_replicas(mmc):
    def config(replicas, ranks=()):
        made = ReplicateConfig()
        made.replicaNum, made.preferredLocalServiceIDs = replicas, list(ranks)
        return made

    data = Memory(b"x")
    for replicas in (0, 9):
        assert (
            mmc.put("k", b"x", config(replicas))
            == mmc.put_from_layers("k", [data.at], [1], H2G, config(replicas))
            == -1
        )
        assert mmc.put_batch(["k"], [b"x"], replicateConfig=config(replicas)) == -3000
        assert mmc.batch_put_from_layers(["k"], [[data.at]], [[1]], H2G, config(replicas)) == [-3000]
    assert {mmc.put("k", b"x", made) for made in (config(2), config(1, [5]), config(2, [0, 0]), config(1, [0, 1]))} == {
        -1
    }
    assert mmc.put("k", b"x", config(1, [0])) == mmc.put_batch(["l"], [b"x"], config(1, [5])) == 0
    with Store():
        assert (mmc.put("m", b"x", config(2)), mmc.put("n", b"x", config(2, [0]))) == (0, -1)


def test_writing_and_reading_by_address(mmc):
    source, target = Memory(b"abcdef"), Memory(b"......")
    first, second = mmc.batch_alloc(["a", "b"], [6, 6])
    assert mmc.batch_is_exist(["a"]) == [0] and mmc.get("a") == b"" and mmc.get_key_info("a", 1).size() == 0
    assert (
        mmc.batch_add_lease(["a", "none"]) == [-3101, -3102] and mmc.batch_copy([first], [target.at], [6], G2H) == -3101
    )
    assert mmc.batch_alloc(["a"], [6]) == [first] and mmc.batch_alloc(["a"], [7]) == [0]
    assert mmc.batch_copy([first + 4, second], [source.at + 4, source.at], [2, 6], L2G) == 0
    assert mmc.batch_copy_layers([first], [[source.at, source.at + 1]], [[1, 3]], H2G) == 0
    assert mmc.batch_write_finish(["a", "b", "none"], [0, 1, 0]) == [0, 0, -3000]
    assert mmc.batch_write_finish(["a"], [0]) == [0] and mmc.get_batch(["a", "b"]) == [b"abcdef", b""]

    assert mmc.batch_get_key_info(["a"], flag=1)[0].gva_list() == mmc.batch_alloc(["a"], [6]) == [first]
    assert mmc.batch_copy([first], [target.at], [6], L2G) == 0 and mmc.batch_write_finish(["a"], [0]) == [0]
    assert mmc.batch_add_lease(["a"], 300000) == [0] and mmc.batch_copy([first + 2], [target.at], [4]) == 0
    assert target == b"cdef.."
    for address, size in ((first + 2, 5), (first - 1, 1), (second, 1), (0, 1), (2**64 - 1, 2)):
        assert mmc.batch_copy([address], [target.at], [size]) == -3102
    assert mmc.batch_copy([first], [target.at], [1], AUTO) == mmc.batch_copy([first], [], []) == -1
    assert (mmc.batch_copy([], [], []), mmc.batch_write_finish(["a", "b"], [0])) == (0, [-1, -1])
    assert [mmc.batch_remove_lease(keys) for keys in (["a"], ["a"], [])] == [0, -3106, -3000]


@pytest.mark.parametrize("loss", [lambda mmc: mmc.put("large", bytes(8 * MIB)), lambda mmc: mmc.remove("old")])
def test_a_skipped_write_whose_key_has_gone_is_no_success(mmc, caplog, loss):
    keys = ["old", "new", "kept"]
    mmc.put_batch(["old", "kept"], [b"x", b"y"])
    (address,), data = mmc.batch_alloc(["old"], [1]), Memory(b"x")
    assert loss(mmc) == mmc.put("kept", b"y") == 0
    addresses = [address, *mmc.batch_alloc(keys[1:], [1, 1])]
    assert mmc.batch_copy(addresses, [data.at] * 3, [1] * 3, H2G) == 0
    assert mmc.batch_write_finish(keys, [0] * 3) == [-3102, 0, 0] and "that value has gone" in caplog.text
    assert mmc.get_batch(keys) == [b"", b"x", b"y"]


def test_numbers_that_mean_nothing_are_refused(mmc, caplog):
    assert mmc.put("k", b"x") == 0 and mmc.put_batch([], [b"x"]) == -3000
    assert mmc.batch_alloc(["new"], [1], media=7) == [0] and "media is 7" in caplog.messages[-1]
    assert mmc.batch_add_lease(["k"], -1) == [-3000] and "negative" in caplog.messages[-1]
    assert mmc.batch_add_lease(["k"], 2**40) == [0]


def test_unwritten_bytes_never_show_the_last_owner(mmc):
    mmc.put("secret", b"\xff" * 8 * MIB)
    (address,), data = mmc.batch_alloc(["k"], [MIB]), Memory(b"written")
    assert mmc.batch_copy([address + 100], [data.at], [7], H2G) == 0 and mmc.batch_write_finish(["k"], [0]) == [0]
    assert mmc.get("k") == (bytes(100) + b"written").ljust(MIB, b"\0")


def test_a_read_under_another_processs_lease(mmc, fork):
    """vllm-ascend's scheduler may take the leases for its workers."""

    def worker():
        target = Memory(b"......")
        assert mmc.batch_copy([first], [target.at], [2]) == -3102
        assert (
            mmc.batch_copy([second + 1, first + 4, first], [target.at, target.at + 2, target.at + 4], [2] * 3, G2L, 1)
            == 0
        )
        assert target == b"yzefab"
        for address, size in ((first + 4, 3), (first - 1, 1), (unleased, 1), (0, 1), (2**64 - 1, 2)):
            assert mmc.batch_copy([address], [target.at], [size], G2L, 1) == -3102
        assert mmc.batch_copy([first] * 20000, [target.at] * 20000, [1] * 20000, G2L, 1) == 0 and target == b"azefab"

    mmc.put_batch(["a", "b", "c"], [b"abcdef", b"xyz", b"!"])
    first, second, unleased = (info.gva_list()[0] for info in mmc.batch_get_key_info(["a", "b", "c"]))
    assert mmc.batch_add_lease(["a", "b"], 300000) == [0, 0] and mmc.remove("b") == 0
    assert fork(worker).wait() == 0
    assert (
        mmc.batch_remove_lease(["a"]) == 0
        and mmc.batch_copy([first], [(target := Memory(b".")).at], [1], G2L, 1) == -3102
    )
    assert target == b"."


class Rank:
    """A client of its own that has allocated the key."""

    def __init__(self, key, size):
        self.key, self.client = key, connect()
        self.address = self.client.reserve([key], [size], 0)[0][2]

    def write(self, offset, content):
        data = Memory(content)
        assert self.client.write([self.address + offset], [data.at], [len(content)], 0) == bytes([core.DONE])

    def finish(self):
        return self.client.publish([self.key])[0]


@pytest.mark.parametrize("seed", range(4))
def test_ranks_may_each_write_a_part_of_one_value(mmc, seed):
    """As those of vllm-ascend do under decode context parallelism. The pool is first cut into small holes."""
    generator = random.Random(seed)
    mmc.put_batch([str(number) for number in range(128)], [b"\xff" * (MIB // 16)] * 128)
    mmc.remove_batch([str(number) for number in range(0, 128, 2)])
    wanted = bytearray(300000)
    ranks = [Rank("shared", len(wanted)) for _ in range(generator.randint(2, 5))]
    cuts = sorted(generator.sample(range(len(wanted)), 20))
    for start, end in itertools.pairwise(cuts):
        wanted[start:end] = generator.randbytes(end - start)
        generator.choice(ranks).write(start, wanted[start:end])
    for rank in generator.sample(ranks, len(ranks)):
        assert mmc.is_exist("shared") == 0 and rank.finish() == core.DONE
    assert mmc.get("shared") == wanted
    with Store() as store:
        assert store.status()["held_bytes"] == 0


@pytest.mark.parametrize("how", ["discards", "leaves"])
def test_a_value_that_lacks_a_ranks_part_is_dropped(mmc, how):
    early, quitter, late = (Rank("shared", 3) for _ in range(3))
    early.write(0, b"a"), late.write(2, b"c")
    assert early.finish() == core.DONE
    quitter.client.discard(["shared"]) if how == "discards" else quitter.client.close()
    assert late.finish() == core.MISSING and mmc.is_exist("shared") == 0
    with Store() as store:
        assert store.status()["used_bytes"] == 0


def test_a_whole_value_waits_for_no_other_writer_and_takes_none_of_its_bytes(mmc):
    whole, partial = Rank("shared", 2), Rank("shared", 2)
    whole.write(0, b"ab"), partial.write(0, b"x")
    assert whole.finish() == core.DONE and mmc.get("shared") == b"ab"
    assert partial.finish() == core.DUPLICATE and mmc.get("shared") == b"ab"


def test_an_address_dies_with_its_value(mmc):
    mmc.put("k", b"old")
    (address,), target = mmc.get_key_info("k").gva_list(), Memory(b"...")
    mmc.remove("k"), mmc.put("k", b"new")
    assert mmc.batch_add_lease(["k"]) == [0] and mmc.batch_copy([address], [target.at], [3]) == -3102


def test_a_lease_outlasts_eviction_and_removal(mmc):
    value, target = os.urandom(4 * MIB), Memory(bytes(4 * MIB))
    mmc.put("k", value)
    address = mmc.get_key_info("k").gva_list()
    assert mmc.batch_add_lease(["k"], 300000) == [0]
    assert [mmc.put(str(number), bytes(4 * MIB)) for number in range(3)] == [0] * 3 and mmc.is_exist("k") == 1
    assert (mmc.remove("k"), mmc.is_exist("k"), mmc.put("k", bytes(4 * MIB)), mmc.put("all", bytes(8 * MIB))) == (
        0,
        0,
        0,
        -1,
    )
    assert mmc.batch_copy(address, [target.at], [4 * MIB]) == 0 and target == value
    assert mmc.batch_remove_lease(["k"]) == mmc.put("all", bytes(8 * MIB)) == 0


def test_a_lease_runs_out_unless_renewed(serve, memcache, eventually):
    serve("8MiB", "--lease-ms", 20)
    memcache.init(0)
    memcache.put_batch(["brief", "renewed"], [bytes(64)] * 2)
    assert memcache.batch_add_lease(["brief", "renewed"]) == [0, 0] and memcache.batch_add_lease(
        ["renewed"], 300000
    ) == [0]
    with Store() as store:
        eventually(lambda: store.status()["held_bytes"] == 64)
    target = Memory(b".")
    codes = [
        memcache.batch_copy(memcache.get_key_info(key).gva_list(), [target.at], [1]) for key in ("brief", "renewed")
    ]
    assert codes == [-3106, 0]


def test_a_reservation_is_never_taken_back_on_a_timer(mmc):
    (address,), data = mmc.batch_alloc(["k"], [8 * MIB], 1, 1), Memory(b"late")
    time.sleep(0.05)
    assert mmc.put("other", b"x") == -1
    assert mmc.batch_copy([address], [data.at], [4], H2G) == 0 and mmc.batch_write_finish(["k"], [0]) == [0]
    assert mmc.get("k")[:4] == b"late"


def test_removing_a_reserved_key_cancels_it(mmc):
    (first,) = mmc.batch_alloc(["k"], [4])
    assert (mmc.remove("k"), mmc.is_exist("k")) == (0, 0)
    (second,), data = mmc.batch_alloc(["k"], [4]), Memory(b"kept")
    assert mmc.batch_copy([first], [data.at], [4], H2G) == -3102 and mmc.batch_copy([second], [data.at], [4], H2G) == 0
    assert mmc.batch_write_finish(["k"], [0]) == [0] and mmc.get("k") == b"kept"


def test_evict_and_prefetch(serve, memcache):
    serve()
    assert (memcache.init(0), memcache.put("k", b"value"), memcache.evict(["k", "none"])) == (0, 0, 0)
    assert (memcache.is_exist("k"), memcache.evict([]), memcache.close()) == (0, -3000, 0)
    serve(disk="8MiB")
    assert (memcache.init(0), memcache.put("k", b"value"), memcache.evict(["k"])) == (0, 0, 0)
    assert memcache.get_key_info("k", flag=0).type_list() == [2]
    assert (memcache.prefetch(["k"], 1, 2), memcache.prefetch(["none"]), memcache.prefetch(["k"])) == (-3000, 0, 0)
    assert memcache.get_key_info("k", flag=0).type_list() == [1] and memcache.evict(["k"]) == 0
    assert memcache.get_key_info("k").type_list() == [1] and memcache.get("k") == b"value"


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_leased_value_is_read_to_its_end_though_the_daemon_dies(serve, memcache, number):
    """vllm-ascend reads a block a layer at a time, in the middle of a forward pass."""
    daemon, target = serve(), Memory(b"....")
    assert memcache.init(0) == memcache.put("k", b"abcd") == 0 and memcache.batch_add_lease(["k"], 300000) == [0]
    (address,) = memcache.get_key_info("k").gva_list()
    daemon.restart(number)
    assert memcache.put("other", b"wxyz") == memcache.batch_copy([address], [target.at], [4]) == 0 and target == b"abcd"


def test_codes_while_the_daemon_is_away(serve, memcache):
    daemon = serve()
    memcache.init(0)
    (address,), data = memcache.batch_alloc(["k"], [1]), Memory(b"x")
    daemon.end()
    assert (
        memcache.is_exist("k")
        == memcache.put("k", b"x")
        == memcache.batch_copy([address], [data.at], [1], H2G)
        == -3017
    )
    daemon.start()
    assert memcache.batch_write_finish(["k"], [0]) == [-3017] and memcache.is_exist("k") == 0
    assert memcache.batch_alloc(["k"], [1]) not in ([0], [address])
