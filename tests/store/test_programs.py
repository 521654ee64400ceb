"""The examples and the benchmark, run as a user runs them."""

import json
import random
import subprocess
import sys
from pathlib import Path

import pytest

from tools.store.bench import trace

EXAMPLES = Path(__file__).parents[2] / "examples"


def lowland(*arguments):
    command = [sys.executable, "-m", "lowland", *map(str, arguments)]
    return subprocess.run(command, cwd=EXAMPLES.parent, capture_output=True, text=True)


def test_the_prefix_example():
    assert lowland("run", EXAMPLES / "store_prefix.py").stdout == "reused 0 of 8 blocks\nreused 6 of 9 blocks\n"


def test_the_rate_benchmark():
    result = lowland(
        "run",
        "-m",
        "tools.store.bench",
        "--memory",
        "1MiB",
        "--batch",
        2,
        "--laps",
        1,
        "--processes",
        2,
        "--valkey",
        "",
    )
    assert result.returncode == 0 and result.stdout.count("plain copy") == 2, result.stderr


def test_the_index_stays_within_200_bytes_a_key():
    result = lowland("run", "-m", "tools.store.bench", "--index", 200_000)
    assert result.returncode == 0 and int(result.stdout.split()[-1]) <= 200, result.stdout + result.stderr


def test_the_policy_beats_lru_where_one_off_requests_flush_conversations(tmp_path):
    draw, path = random.Random(1), tmp_path / "trace.jsonl"
    blocks = [[f"{draw.randrange(60) if number % 2 else 1000 + number}"] * 10 for number in range(3000)]
    path.write_text(
        "".join(
            json.dumps({"hash_ids": [f"{name}/{place}" for place, name in enumerate(row)]}) + "\n" for row in blocks
        )
    )
    requests = trace.read(path)
    assert trace.store_hits(requests, 700) > 1.2 * trace.lru_hits(requests, 700) > 0


def test_a_trace_as_other_programs_write_it(tmp_path):
    (tmp_path / "trace").write_bytes(b'\xef\xbb\xbf{"hash_ids": [7, 12]}\r{"hash_ids": [7.0, "%s"]}' % (b"f" * 300))
    assert trace.read(tmp_path / "trace") == [["0", "1"], ["0", "2"]]


@pytest.mark.parametrize("line", ["not JSON", "{}", '{"hash_ids": 5}', '{"hash_ids": "1,2"}', '{"hash_ids": [[1]]}'])
def test_a_bad_trace_names_its_line(tmp_path, line):
    (tmp_path / "trace").write_text('{"hash_ids": [1]}\n\n' + line)
    with pytest.raises(ValueError, match="trace:3: "):
        trace.read(tmp_path / "trace")
