import torch
import torch.nn.functional as F
import torch_npu
from torch.testing import assert_close

TOKENS, KEY_HEADS, HEADS, DEPTH, VALUE_DEPTH = 7, 2, 4, 6, 20


def draw():
    torch.manual_seed(0)
    query, key = F.normalize(torch.randn(2, TOKENS, KEY_HEADS, DEPTH), dim=-1)
    value, beta, g = torch.randn(TOKENS, HEADS, VALUE_DEPTH), torch.rand(TOKENS, HEADS), -torch.rand(TOKENS, HEADS)
    return {"query": query, "key": key, "value": value, "beta": beta, "g": g}


def reference(state, tokens, query, key, value, beta, g, gk=None):
    """By the rule's other form, S = S (I - beta k k') + beta v k'. Gives each token's output and state."""
    outs, states = [], []
    for token in tokens:
        q, k = (each[token].repeat_interleave(HEADS // KEY_HEADS, 0)[..., None] for each in (query, key))
        decay, strength = (
            g[token, :, None, None] + (0 if gk is None else gk[token, :, None]),
            beta[token, :, None, None],
        )
        state = (
            state * decay.exp() @ (torch.eye(DEPTH) - strength * k @ k.mT) + strength * value[token, ..., None] @ k.mT
        )
        outs.append(0.5 * (state @ q)[..., 0])
        states.append(state)
    return torch.stack(outs), torch.stack(states)


def on_npu(tensors):
    return {name: each.npu() for name, each in tensors.items()}


def test_whole_sequences():
    tensors, initial = draw(), torch.randn(3, HEADS, VALUE_DEPTH, DEPTH)
    given = on_npu(tensors | {"initial_state": initial, "actual_seq_lengths": torch.tensor([5, 0, 2])})
    out, states = torch_npu.npu_chunk_gated_delta_rule(**given, scale=0.5)
    first, last = reference(initial[0], range(5), **tensors), reference(initial[2], range(5, 7), **tensors)
    assert_close(out.cpu(), torch.cat((first[0], last[0])))
    assert_close(states.cpu(), torch.stack((first[1][-1], initial[1], last[1][-1])))
    assert torch.equal(given["initial_state"].cpu(), initial)


def test_speculative_steps():
    tensors, state = draw() | {"gk": -torch.rand(TOKENS, HEADS, DEPTH)}, torch.randn(9, HEADS, VALUE_DEPTH, DEPTH)
    slots = torch.randperm(9)[:TOKENS]
    counts = {"actual_seq_lengths": torch.tensor([4, 3]), "num_accepted_tokens": torch.tensor([3, 1])}
    given = on_npu(tensors | counts | {"state": state, "ssm_state_indices": slots})
    out = torch_npu.npu_recurrent_gated_delta_rule(**given, scale=0.5)
    first, last = reference(state[slots[2]], range(4), **tensors), reference(state[slots[4]], range(4, 7), **tensors)
    state[slots] = torch.cat((first[1], last[1]))
    assert_close((out, given["state"]), (torch.cat((first[0], last[0])), state), check_device=False)
