"""How the manual's commands are made small, what they need, and what they must print.

A command that no rule matches runs as it is written, and must exit with 0.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from . import needs


@dataclass
class Rule:
    pattern: str  # searched for in the command; every rule that matches applies
    swaps: dict[str, str] = field(
        default_factory=dict
    )  # patterns of sizes, addresses and placeholders; {name} is a port
    more: str = ""  # options that make it smaller
    needs: Sequence[Callable] = ()
    prints: str = ""
    status: int = 0
    then: str = ""  # a command that uses what this one made


ONE_CORE = min(os.sched_getaffinity(0))
ETCD = needs.installed("etcd", "--etcd")
METRICS = needs.installed("--metrics")

RULES = [
    # Installing, and the C API
    Rule(
        r"^pip install",
        needs=[needs.importable("scikit_build_core"), needs.sources, needs.own_pytorch, needs.own_programs],
        then="ls own/lib/*/site-packages/lowland/bin/lowland-store && own/bin/lowland run program.py",
    ),
    Rule(r"^pytest --lowland", needs=[needs.own_programs], prints="(?s)provides the Ascend import names.* 1 passed"),
    Rule(r"^cmake -S", needs=[needs.installed("cmake", "make", "pkg-config"), needs.sources]),
    Rule(r"\./kernel$", prints=r"^0 3 \.\.\. 2997$"),
    # The reader's own programs
    Rule(r" (program|script|train|for_gpu)\.py", needs=[needs.own_programs], prints="filled"),
    Rule(r"-m pytest \S*(tests/|test_file\.py)$", needs=[needs.own_programs], prints="1 passed"),
    Rule(r"^lowland check.* (program\.py|script\.py|tests/)$", prints="0 errors and 0 warnings in 1 kernel"),
    Rule(r" faulty_kernels\.py", needs=[needs.faulty_kernels], prints=r"\[out-of-bounds\]", status=1),
    Rule(r"^lowland explain", prints="contiguous store"),
    Rule(r"^lowland info", prints="^C compiler"),
    Rule(r"bench\.compile", more="--only npu bert", needs=[needs.importable("transformers")], prints="^bert +npu"),
    Rule(r"--master-port 29500", {"29500": "{listen}"}),
    # The examples
    Rule(r"quant_all_reduce\.py", prints=r"Ran 1 test.*\n\nOK$"),
    Rule(r"data_parallel\.py", prints="2 ranks match one process"),
    Rule(r"llm/generate\.py", needs=[needs.language_model]),
    Rule(r"generate\.py", prints=r"tokens reused: \d"),
    Rule(r"generate\.py.* --check", prints="all 64 tokens"),
    Rule(
        r"tools\.soak",
        # With more cores, lowland's own threads start whenever the machine is first busy, which may be late in the run.
        {"lowland": f"taskset -c {ONE_CORE} lowland", "--minutes 60": "--minutes 0.01", "--load 0.1": "--load 2"},
        needs=[needs.importable("transformers")],
        prints="^no growth$",
    ),
    Rule(r"memcache/benchmark\.py", more="--batch 2 --calls 2", prints=r"(?s)(every byte verified.*){2}"),
    Rule(r"run_mutil_process\.py", {"4 16 1048576 20": "2 2 1048576 2"}, needs=[needs.memcache_driver]),
    Rule(r"run_mutil_process\.py write", prints=r"(?s)(write finish.*){2}"),
    Rule(r"run_mutil_process\.py read", prints=r"(?s)(every byte verified.*){2}"),
    # Benchmarks
    Rule(r"bench kernels", more="softmax --rounds 1 --no-compile", prints="geometric mean"),
    Rule(r"bench check", more="softmax --rounds 1", prints="geometric mean"),
    Rule(r"bench device", more="--rounds 1", prints="autocast"),
    Rule(r"bench collectives", more="--ranks 2 --sizes 4K --quant-shape 2 128 --seconds 0.001", prints="^quant_all"),
    Rule(r"store\.bench$", more="--memory 1MiB --batch 2 --laps 1", prints="Every byte of every value was verified"),
    Rule(r"store\.bench --index", more="3000", prints="existence check"),
    Rule(r"store\.bench --trace", {"FILE": "trace"}, needs=[needs.request_trace], prints="LRU"),
    Rule(
        r"store\.bench --remote",
        more="--workload block --memory 1MiB --batch 2 --laps 1",
        needs=[ETCD, needs.network_namespaces],
        prints="lowland, TLS",
    ),
    Rule(r"store\.bench --hosts", {"3,16,64": "2"}, needs=[ETCD], prints=r"^entries moved by a join +3[1-5]"),
    Rule(r"bench\.training", more="--width 128 --layers 1 --vocabulary 256 --length 32 --steps 3", prints="^torch_npu"),
    Rule(r"bench\.patterns", more="--rounds 1 --only 'rows sum 8'", prints="geometric mean"),
    Rule(
        r"bench\.outside_kernels",
        more="--rounds 1 --only muls_add softmax",
        needs=[needs.outside_suites],
        prints=r"^muls_add .*\nsoftmax .*\ngeometric mean",
    ),
    Rule(
        r"bench\.chart",
        {"docs/reference/": ""},
        more="--rounds 1 softmax --no-compile",
        needs=[needs.importable("matplotlib")],
        then="grep -q '>matmul<' limits.svg",
    ),
    # Outside suites
    Rule(r"tools\.conformance", needs=[needs.outside_suites], prints=r"^[1-9]\d* passed"),
    Rule(r"conformance FOLDER", {"FOLDER.*": "op-plugin/test/test_custom_ops test_npu_rms_norm.py --json report"}),
    # Longer runs of our own tests
    Rule(r"^LOWLAND_TEST_SEED", needs=[needs.our_tests], prints=r"\d passed"),
    Rule(r"test_random_\*", {"1000:2000": "1000:1001"}, more="-k 1000"),
    Rule(r"test_mutants\.py", more="-k scale_in_place"),
    Rule(r"test_cluster_faults\.py", {"ROUNDS=3": "ROUNDS=1"}, needs=[ETCD, needs.network_namespaces]),
    # The store
    Rule(r"--memory 64GiB", {"64GiB": "9MiB"}),
    Rule(r"--disk /var/cache/kv", {"/var/cache/kv": "kv", "1TiB": "9MiB", "9090": "{metrics}"}, needs=[METRICS]),
    Rule(r"serve --commit", more="--memory 9MiB"),
    Rule(r"store meta-service", needs=[needs.memcache_files]),
    Rule(r"--memcache-config", {"FILE": "local.conf"}, needs=[needs.memcache_files, needs.plain_etcd]),
    Rule(
        r"--etcd https",
        {"10.0.0.1:2379": "127.0.0.1:{etcd}", "10.0.0.7:7000": "127.0.0.1:{listen}"},
        needs=[needs.etcd_with_tls],
    ),
    Rule(
        r"--etcd URL",
        {r"URL\S*": "http://127.0.0.1:{etcd}", "HOST:PORT ...": "127.0.0.1:{listen} --memory 9MiB"},
        needs=[needs.plain_etcd],
    ),
    Rule(r"store serve.* --(etcd|memcache-config)", then="lowland store status | grep '1 hosts'"),
    Rule(r"store status$", prints=r"^keys +\d stored"),
    Rule(r"store status --json", prints='"keys": ?0'),
    Rule(r"store\.demo", needs=[ETCD], prints=r"(?s)(read all 32 blocks.*){3}"),
    Rule(r"^openssl", needs=[needs.installed("openssl")]),
    Rule(r"^openssl.* -CA ", then="openssl verify -CAfile ca.pem -verify_ip 10.0.0.7 host.pem"),
]

# A test cannot run the scripts that build and run the tests, so .ci/run does. These are its lines.
SERVING_STEP = 'scripts/test-serving -k "completions and graphs"'
SERVING = (
    "scripts/test-serving [PYTEST ARGUMENTS]",
    "lowland install vllm-ascend==0.35.0rc1",
    "lowland run vllm serve HuggingFaceTB/SmolLM2-135M-Instruct --host 127.0.0.1",
)
IN_CI = {
    "scripts/quickstart": "scripts/quickstart",
    "scripts/setup": "scripts/setup test,dev",
    "scripts/setup dev": "scripts/setup test,dev",
    "scripts/setup [EXTRAS]": "scripts/setup test,dev",
    "scripts/lint": "scripts/lint",
    "scripts/test": "scripts/test",
    "scripts/test [PYTEST ARGUMENTS]": "scripts/test",
    **dict.fromkeys(SERVING, SERVING_STEP),
    "scripts/test-c [SANITIZERS]": "scripts/test-c thread",
}

NEVER_RUN = {
    ".ci/run": "it is what runs this test",
    "scripts/release": "it takes conda-forge's compiler and four Pythons",
    "scripts/matrix --tests --folder my_programs 'pytest --lowland' 'lowland run train.py'": "it takes four PyTorches",
    "lowland install sglang": "it would install into the tests' own environment",
    "lowland run deepspeed --num_gpus 2 train.py --deepspeed zero2.json": "it takes DeepSpeed",
    "lowland run llamafactory-cli train lora.yaml": "it takes LLaMA-Factory",
    "lowland run swift sft --model MODEL --tuner_type lora --dataset DATA": "it takes ms-swift",
    "lowland run -m tools.bench.serving": "it takes vLLM and a real model",
    **dict.fromkeys(
        (
            "python -m tools.conformance triton/python/tutorials --smallest 8",
            "python -m tools.conformance Liger-Kernel/test --smallest 2"
            " --rules tools/conformance/rules/liger_kernel_on_cuda.toml",
            "python -m tools.conformance helion/test",
            "python -m tools.conformance ao/test --smallest 2",
        ),
        "it takes a checkout with packages of its own",
    ),
    "python -m tools.conformance vllm-ascend/tests/e2e/nightly/single_node/ops/singlecard_ops/triton": "it takes vLLM",
}
