"""vLLM's log-probabilities against transformers': lowland run -m tests.serving.agree MODEL [OPTIONS]

OPTIONS are vLLM's own, as JSON. The truth is transformers in float32, on the CPU. vLLM may be twice as far from it as
transformers in bfloat16 is, with the inputs of a quantised model's layers rounded to int8.
"""

import json
import sys
from pathlib import Path

import torch
import transformers

from .models import INPUT_OFFSET, INPUT_STEP, VOCABULARY

NEW_TOKENS, BEST = 12, 5
# The longest prompt takes two steps, in the second of which the others decode.
SMALL = {"max_model_len": 256, "max_num_batched_tokens": 192, "max_num_seqs": 4, "skip_tokenizer_init": True}
SMALL |= {"kv_cache_memory_bytes": 64 << 20, "disable_log_stats": False}


def round_inputs(model):
    def static(module, inputs):
        return ((inputs[0] / INPUT_STEP).round().clamp(-128 - INPUT_OFFSET, 127 - INPUT_OFFSET) * INPUT_STEP,)

    def dynamic(module, inputs):
        steps = inputs[0].float().abs().amax(-1, keepdim=True) / 127
        return (((inputs[0] / steps).round() * steps).to(inputs[0].dtype), *inputs[1:])

    for name, module in model.named_modules():
        if name.endswith(("_proj", "experts")):
            module.register_forward_pre_hook(static if "self_attn" in name else dynamic)


@torch.inference_mode()
def compare(answers, model, is_quantised=False):
    """An answer is its prompt, its tokens, and for each of those the log-probabilities of the likeliest.

    One token of an answer may be far off, since rounding can change a token's experts.
    """
    exact, rough = (
        transformers.AutoModelForCausalLM.from_pretrained(model, dtype=dtype)
        for dtype in (torch.float32, torch.bfloat16)
    )
    if is_quantised:
        round_inputs(rough)
    for prompt, chosen, steps in answers:
        tokens, best = torch.tensor([[*prompt, *chosen][:-1]]), [list(step.items())[:BEST] for step in steps]
        ids, found = (torch.tensor([[pair[side] for pair in step] for step in best]) for side in (0, 1))
        truth, peer = (
            each(tokens).logits[0, -NEW_TOKENS:].float().log_softmax(-1).gather(1, ids) for each in (exact, rough)
        )
        ours, theirs = ((each - truth).abs().mean(1) for each in (found, peer))
        print(f"error: median {ours.median():.4f}, most {ours.max():.4f}; {theirs.median():.4f}, {theirs.max():.4f}")
        assert ours.median() <= 2 * theirs.median() and ours.sort().values[-2] <= 4 * theirs.max()


def answer_of(result):
    (answer,) = result.outputs
    steps = [{token: each.logprob for token, each in step.items()} for step in answer.logprobs]
    return result.prompt_token_ids, answer.token_ids, steps


def main(model, options):
    from vllm import LLM, SamplingParams  # here, since it takes long and the server's test does without
    from vllm.lora.request import LoRARequest

    torch.manual_seed(0)
    prompts = [torch.randint(3, VOCABULARY, (length,)).tolist() for length in (4, 37, 170)]
    prompts[0] = [*range(3, 33)] * 2 if "speculative_config" in options else prompts[0]
    sampling = SamplingParams(temperature=0, max_tokens=NEW_TOKENS, ignore_eos=True, logprobs=BEST, detokenize=False)
    llm = LLM(model, **SMALL | options)
    if options.get("enable_sleep_mode"):
        llm.sleep()
        llm.wake_up()
    inputs, folder = [{"prompt_token_ids": each} for each in prompts], Path(model)
    if options.get("enable_lora"):
        adapter = LoRARequest("adapter", 1, str(folder / "adapter"))
        first, plain, last = map(answer_of, llm.generate(inputs, sampling, lora_request=[adapter, None, adapter]))
        compare([plain], model)
        compare([first, last], folder / "plain")
    else:
        is_quantised = (folder / "quant_model_description.json").exists()
        compare(
            map(answer_of, llm.generate(inputs, sampling)), folder / "plain" if is_quantised else model, is_quantised
        )
    if "speculative_config" in options:
        counts = {each.name: getattr(each, "value", None) for each in llm.get_metrics()}
        drafted, accepted = (counts[f"vllm:spec_decode_num_{kind}_tokens"] for kind in ("draft", "accepted"))
        print(f"{accepted} of {drafted} drafted tokens were accepted")
        assert 0 < accepted < drafted


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]) if sys.argv[2:] else {})
