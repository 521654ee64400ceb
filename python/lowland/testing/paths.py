"""How Ascend's tests make and remove their scratch folders."""

import os
import shutil
from pathlib import Path


class PathManager:
    @staticmethod
    def make_dir_safety(path: str) -> None:
        os.makedirs(path, 0o750, exist_ok=True)

    @staticmethod
    def create_file_safety(path: str) -> None:
        Path(path).touch(0o640)

    @staticmethod
    def remove_path_safety(path: str) -> None:
        if os.path.exists(path):
            shutil.rmtree(path)

    @staticmethod
    def remove_file_safety(file: str) -> None:
        Path(file).unlink(missing_ok=True)
