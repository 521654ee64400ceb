"""A build has the store's libraries, or stops and names them, or was told to leave them out."""

import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.needs("cmake", "ninja")


def configure(folder, *options):
    """CMake looks for headers only under a folder that has none."""
    hide = [f"-DCMAKE_FIND_ROOT_PATH={folder}", "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY"]
    hide.append("-DCMAKE_FIND_ROOT_PATH_MODE_PACKAGE=ONLY")
    command = ["cmake", "-S", ROOT, "-B", folder, "-G", "Ninja", "-DLOWLAND_PYTHON=OFF", *hide, *options]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_message_names_every_package_and_options_that_work(tmp_path):
    refused = configure(tmp_path)
    assert refused.returncode != 0
    assert "apt install libmicrohttpd-dev libcurl4-openssl-dev libssl-dev libjansson-dev\n" in refused.stderr
    http, cluster = re.findall(r"-D\w+=OFF", refused.stderr)

    refused = configure(tmp_path, cluster)
    assert refused.returncode != 0 and "apt install libmicrohttpd-dev\n" in refused.stderr

    accepted = configure(tmp_path, cluster, http)
    assert accepted.returncode == 0, accepted.stderr
