import pickle

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close


def test_generators_are_independent_of_the_cpu_and_each_other():
    torch.manual_seed(3)
    cpu_state, state = torch.get_rng_state(), torch.npu.get_rng_state()

    def draw(device):
        return torch.cat([torch.randn(4, device=device), F.dropout(torch.ones(40, device=device))]).tolist()

    first = draw("npu")
    assert first == draw("npu:1") != draw("npu")
    assert torch.equal(torch.get_rng_state(), cpu_state) and torch.npu.initial_seed() == 3
    torch.npu.set_rng_state(state)
    assert draw("npu") == first


def test_explicit_generators():
    generator = torch.Generator("npu").manual_seed(5)
    twins = [generator.clone_state(), pickle.loads(pickle.dumps(generator))]
    want = torch.rand(4, device="npu", generator=generator)
    for twin in twins:
        assert_close(torch.rand(4, device="npu", generator=twin), want)
    with pytest.raises(RuntimeError, match="Expected a 'npu' device type for generator"):
        torch.rand(4, device="npu", generator=torch.Generator())
    with pytest.raises(RuntimeError, match="Expected a 'cpu' device type for generator"):
        torch.rand(4, generator=generator)


def test_a_generator_can_be_a_seed_and_an_offset():
    generator, default = torch.Generator("npu"), torch.npu.get_rng_state()
    generator.set_state(torch.tensor([5, 0]).view(torch.uint8))
    draws = [torch.rand(64, device="npu", generator=generator) for _ in range(3)]
    assert torch.cat(draws).unique().numel() == 192 and torch.equal(torch.npu.get_rng_state(), default)
    state = generator.get_state()
    seed, offset = state.view(torch.int64)  # as kernel libraries do, to seed `tl.rand`
    assert (seed, offset) == (5, generator.get_offset()) and offset > 0
    offset -= offset // 3
    generator.manual_seed(6).set_state(state)
    for twin in (generator.clone_state(), pickle.loads(pickle.dumps(generator)), generator):
        assert torch.equal(torch.rand(64, device="npu", generator=twin), draws[2]) and twin.initial_seed() == 5
    offset += 1
    for wrong in (state, state[:15], state.view(torch.int8)):
        with pytest.raises((RuntimeError, TypeError)):
            generator.set_state(wrong)


def ones():
    return torch.ones(99, device="npu")


DRAWS = {
    "rand": lambda: torch.rand(99, device="npu"),
    "randn": lambda: torch.randn(3, device="npu", dtype=torch.float64),
    "randint": lambda: torch.randint(1000, (99,), device="npu"),
    "randint_like": lambda: torch.randint_like(ones(), 1000),
    "rand out": lambda: torch.rand(99, out=ones()),
    "randperm": lambda: torch.randperm(99, device="npu"),
    "normal": lambda: torch.normal(ones(), 2),
    "normal of a size": lambda: torch.normal(0, 1, (9,), device="npu"),
    "bernoulli": lambda: torch.bernoulli(ones() / 2),
    "multinomial": lambda: torch.multinomial(ones(), 20),
    "poisson": lambda: torch.poisson(ones() * 9),
    "exponential": lambda: ones().exponential_(),
    "gamma": lambda: torch._standard_gamma(ones()),
    "dropout": lambda: F.dropout(ones()),
    "dropout in place": lambda: F.dropout(ones(), inplace=True),
    "alpha dropout": lambda: F.alpha_dropout(ones(), training=True),
    "rrelu": lambda: F.rrelu(-ones(), training=True),
}


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_every_draw_advances_the_offset_and_rewinds_with_it(draw, backing):
    torch.manual_seed(7)
    generator = torch.npu.default_generators[0]
    other = torch.default_generator if backing.type == "cpu" else torch.cuda.default_generators[backing.index]
    other_state, first = other.get_state(), draw()
    offset, second = generator.get_offset(), draw()
    assert 0 < offset < generator.get_offset() and not torch.equal(first, second)
    generator.set_offset(offset)
    assert torch.equal(draw(), second) and torch.equal(other.get_state(), other_state)
    assert torch.npu.get_rng_state().view(torch.int64).tolist() == [7, generator.get_offset()]


def test_neighbouring_seeds_and_offsets_are_unrelated():
    generator, rows = torch.Generator("npu"), []
    for seed in (0, 1, 2, 1 << 32, 1 << 63):
        for offset in (0, 4000, 8000, 1 << 40):
            generator.manual_seed(seed).set_offset(offset)
            rows.append(torch.rand(4000, device="npu", generator=generator).cpu())
    values = torch.stack(rows)
    assert (values.corrcoef() - torch.eye(len(rows))).abs().max() < 0.07
    assert abs(values.mean() - 0.5) < 0.005 and abs(values.var() - 1 / 12) < 0.002


def test_a_state_from_a_checkpoint_of_the_first_release_opens():
    """It was the state of a CPU generator."""
    twister, generator, offsets = torch.Generator().manual_seed(6), torch.Generator("npu"), []
    for count in (5, 0, 5):
        torch.rand(count, generator=twister)
        generator.set_state(twister.get_state())
        offsets.append(generator.get_offset())
    assert generator.initial_seed() == 6 and offsets[0] == offsets[1] != offsets[2]
