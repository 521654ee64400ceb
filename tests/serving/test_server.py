"""`lowland run vllm serve` with a real model, asked over HTTP."""

import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import transformers

from .agree import BEST, NEW_TOKENS, compare

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = "The capital of France is", "def add(a, b):", "Rain falls, and the river rises. " * 20


@pytest.fixture(params=["eager", "graphs"])
def client(request):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = (
        f"--host 127.0.0.1 --port {port} --max-model-len 256 --max-num-batched-tokens 128 --max-num-seqs 4".split()
    )
    options += ["--enforce-eager"] * (request.param == "eager")
    command = [sys.executable, "-m", "lowland", "run", "vllm", "serve", MODEL, *options]
    with subprocess.Popen(command, env=os.environ | {"LOWLAND_DEVICE_GIB": "0.5"}, process_group=0) as server:
        try:
            client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none", max_retries=0)
            while not answers(client):
                assert server.poll() is None, "the server ended as it started"
                time.sleep(0.5)
            yield client
        finally:
            if server.poll() is None:
                os.killpg(server.pid, signal.SIGTERM)


def answers(client):
    try:
        return bool(client.models.list().data)
    except openai.APIConnectionError:
        return False


@pytest.mark.timeout(900)
def test_completions(client):
    def complete(text):
        prompt, by_number = tokenizer.encode(text), {"return_tokens_as_token_ids": True, "ignore_eos": True}
        options = {"max_tokens": NEW_TOKENS, "temperature": 0, "logprobs": BEST, "extra_body": by_number}
        found = client.completions.create(model=MODEL, prompt=prompt, **options).choices[0].logprobs
        steps = [{number(token): value for token, value in step.items()} for step in found.top_logprobs]
        return prompt, list(map(number, found.tokens)), steps

    def number(token):
        return int(token.removeprefix("token_id:"))

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    with ThreadPoolExecutor() as threads:
        compare(list(threads.map(complete, PROMPTS)), MODEL)

    question = [{"role": "user", "content": "What is the capital of France?"}]
    sampled = {"temperature": 0.1, "top_p": 0.5, "seed": 0, "frequency_penalty": 0.1, "max_tokens": 20}
    parts = client.chat.completions.create(model=MODEL, messages=question, stream=True, **sampled)
    assert "Paris" in "".join(part.choices[0].delta.content or "" for part in parts)
