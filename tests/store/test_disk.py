"""The disk tier."""

import os
import random
import resource
import shutil
import signal
import struct
import subprocess
from pathlib import Path

import pytest

from lowland.store import Store
from lowland.store.daemon import PROGRAM, connect

KIB = 1 << 10
VALUES = {f"key{number}": random.Random(number).randbytes(60 * KIB + number) for number in range(20)}
KEYS = list(VALUES)


@pytest.fixture
def files(tmp_path):
    return lambda: sorted((tmp_path / "disk" / "lowland-values").iterdir())


def fill(store):
    for key, value in VALUES.items():
        assert store.put(key, value)


def test_evicted_values_come_back(serve):
    serve("256KiB", disk="2MiB")
    with Store() as store:
        fill(store)
        assert store.status()["disk_keys"] == 16 and store.longest_prefix(KEYS) == 20
        assert store.get_many(KEYS * 2) == list(VALUES.values()) * 2
        assert store.status()["disk_writes"] == 20  # each only once


def test_the_disk_keeps_to_its_size_and_drops_the_coldest(serve, files):
    daemon = serve("256KiB", disk="320KiB")
    with Store() as store:
        fill(store)
        assert store.get_many(KEYS[:11]) == [None] * 11 and store.exists(KEYS[11:]) == [True] * 9
        assert sum(file.stat().st_size for file in files()) <= 320 * KIB
        daemon.options += ["--disk-size", "128KiB"]
        daemon.restart()
        assert [key for key in KEYS if key in store] == KEYS[14:16] and len(files()) == 2


@pytest.mark.parametrize(("number", "survivors"), [(signal.SIGTERM, 20), (signal.SIGKILL, 16)])
def test_values_survive_a_restart_and_removed_keys_stay_removed(serve, number, survivors):
    daemon = serve("256KiB", disk="2MiB")
    with Store() as store:
        fill(store)
        store.remove_many(KEYS[:2])
        store.put(KEYS[1], b"again")
        daemon.restart(number)
        assert store.get_many(KEYS[:2]) == [None, b"again" if number == signal.SIGTERM else None]
        assert store.get_many(KEYS[2:]) == [*list(VALUES.values())[2:survivors], *[None] * (20 - survivors)]
        store.clear()
        store.put("later", bytes(200 * KIB)), store.put("pushes it out", bytes(200 * KIB))
        daemon.restart(signal.SIGKILL)
        assert (store.status()["keys"], store.status()["epoch"], store.get("later")) == (1, 3, bytes(200 * KIB))


def flip(offset):
    def damage(file, other):
        data = bytearray(file.read_bytes())
        data[offset] ^= 1
        file.write_bytes(data)

    return damage


DAMAGE = [
    *map(flip, [0, 8, 12, 16, 24, 32, 40, 44, 48, 30000, -1]),
    lambda file, other: os.truncate(file, 20),
    lambda file, other: os.truncate(file, file.stat().st_size + 1),
    lambda file, other: file.unlink(),
    lambda file, other: shutil.copy(other, file),
]


@pytest.mark.parametrize("restart", [False, True])
def test_a_damaged_file_is_a_miss_and_harms_no_other(serve, files, restart):
    daemon = serve("256KiB", disk="2MiB")
    with Store() as store:
        fill(store)
        *victims, spared = files()
        for damage, file in zip(DAMAGE, victims, strict=True):
            damage(file, spared)
        if restart:
            daemon.restart(signal.SIGTERM)
        assert store.get_many(KEYS) == [None] * 15 + list(VALUES.values())[15:]
        assert store.put(KEYS[0], b"anew") and store.status()["disk_damaged"] >= 14


def test_a_disk_that_takes_no_writes_only_loses_the_evicted(serve):
    daemon = serve("256KiB", disk="2MiB")
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (KIB, KIB))
    with Store() as store:
        fill(store)
        assert store.get_many(KEYS) == [None] * 16 + list(VALUES.values())[16:]
        assert (store.status()["disk_failed_writes"], store.status()["disk_used_bytes"]) == (16, 0)


def test_version_1_of_the_format_is_read(serve, tmp_path, files):
    shutil.copytree(Path(__file__).parent / "disk-v1", tmp_path / "disk")
    serve("64KiB", disk="1MiB")
    with Store() as store:
        assert store.get_many(["first", "键", "empty"]) == [b"written in epoch 1", bytes(range(256)), b""]
        store.put("new", b"x")
        connect().spill(["new"])
    stamps = [struct.unpack_from("<QQ", file.read_bytes(), 16) for file in files()]
    assert stamps == [(1, 1), (2, 2), (2, 3), (3, 4)]


def test_a_newer_format_and_a_second_daemon_are_refused(serve, tmp_path, files):
    command = [PROGRAM, "--socket", tmp_path / "second", "--disk", tmp_path / "disk", "--disk-size", "1M"]
    daemon = serve("256KiB", disk="2MiB")
    assert b"another store is using" in subprocess.run(command, capture_output=True, timeout=30).stderr
    with Store() as store:
        fill(store)
        daemon.end()
        (tmp_path / "disk" / "lowland-format").write_text("lowland store version 2\nepoch 1\n")
        assert b"version 2 of the disk format" in subprocess.run(command, capture_output=True, timeout=30).stderr
        (tmp_path / "disk" / "lowland-format").write_text("damaged")
        daemon.start()
        assert (store.status()["keys"], store.status()["epoch"]) == (16, 2)


def test_a_value_outlasts_a_read_that_fails_for_want_of_descriptors(serve):
    daemon = serve("256KiB", disk="2MiB")
    with Store() as store:
        fill(store)
        limits = resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE, (0, limits[1]))
        store.remove_many(KEYS[16:])  # so that the reads have room
        assert store.get_many(KEYS[:3] * 2) == [None] * 6
        resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE, limits)
        assert store.get_many(KEYS[:16]) == list(VALUES.values())[:16]
        assert (store.status()["disk_damaged"], store.status()["held_bytes"]) == (0, 0)


def test_a_stop_that_cannot_save_says_so(serve):
    daemon = serve("1MiB", disk="8MiB")
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (1000, 1000))
    with Store() as store:
        store.put_many(["small", "large", "larger"], [b"x", bytes(2000), bytes(3000)])
    with pytest.raises(RuntimeError, match="could not save 2 of its values.*too large"):
        connect().stop()
    assert daemon.process.wait() == 1
