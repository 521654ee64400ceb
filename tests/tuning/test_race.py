"""The race, on a clock that only the entrants move."""

from collections import Counter

import pytest

from lowland.jit.host import timing
from lowland.tuning import race


class Track:
    def __init__(self):
        self.now = 0.0
        self.launches = Counter()

    def monotonic(self):
        return self.now

    perf_counter = monotonic

    def prepare(self, milliseconds):
        def launch():
            self.launches[milliseconds] += 1
            self.now += milliseconds / 1e3

        return launch if milliseconds else None


@pytest.fixture
def track(monkeypatch):
    track = Track()
    monkeypatch.setattr(race, "time", track)
    monkeypatch.setattr(timing, "time", track)
    return track


def test_close_entrants_are_timed_again_and_slow_ones_are_not(track):
    times = race.race([50, 3, 3.1, 0], track.prepare, on_gpu=False)
    assert list(times) == [50, 3, 3.1]
    assert track.launches[50] == 1
    assert track.launches[3] == track.launches[3.1] > 3


def test_long_launches_run_once(track):
    race.race([500, 510, 490], track.prepare, on_gpu=False)
    assert set(track.launches.values()) == {1}


def test_the_budget_ends_the_race(track, monkeypatch):
    monkeypatch.setenv("LOWLAND_AUTOTUNE_SECONDS", "1")
    assert list(race.race([600, 700, 5], track.prepare, on_gpu=False)) == [600, 700]


def test_with_no_budget_the_first_that_can_run_wins(track, monkeypatch):
    monkeypatch.setenv("LOWLAND_AUTOTUNE_SECONDS", "0")
    assert list(race.race([0, 9, 1], track.prepare, on_gpu=False)) == [9]


@pytest.mark.parametrize("text", ["soon", "-1", "nan"])
def test_a_bad_budget_is_named(text, monkeypatch):
    monkeypatch.setenv("LOWLAND_AUTOTUNE_SECONDS", text)
    with pytest.raises(ValueError, match="LOWLAND_AUTOTUNE_SECONDS"):
        race.budget_seconds()
