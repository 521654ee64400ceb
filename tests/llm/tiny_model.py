"""A random Llama, with sizes that divide neither among ranks nor into tiles, and its tokenizer of words w0 to w100."""

import tokenizers
import torch
import transformers


def build(kv_heads):
    torch.manual_seed(0)
    heads = {"num_attention_heads": 3 * kv_heads, "num_key_value_heads": kv_heads, "head_dim": 8}
    sizes = {"hidden_size": 36, "intermediate_size": 53, "num_hidden_layers": 2, "vocab_size": 101}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**heads, **sizes, initializer_range=0.3))


def save(path, kv_heads):
    build(kv_heads).save_pretrained(path)
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{index}": index for index in range(101)}, "w0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(path)
    return path
