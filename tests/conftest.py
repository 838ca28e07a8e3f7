"""Fixtures for all tests. Each file in tests/fixtures is a plugin."""

import atexit
import gc
import os
import shutil
import tempfile
from pathlib import Path

pytest_plugins = [f"tests.fixtures.{path.stem}" for path in sorted((Path(__file__).parent / "fixtures").glob("*.py"))]

gc.set_threshold(50_000)  # as the command line does

for _name in [name for name in os.environ if name.startswith(("TOKENMILL_", "TOKENIZER_", "KAGGLE_", "PREFECT_API"))]:
    del os.environ[_name]
os.environ |= {"DO_NOT_TRACK": "1", "PREFECT_HOME": tempfile.mkdtemp(prefix="prefect-")}
atexit.register(shutil.rmtree, os.environ["PREFECT_HOME"], ignore_errors=True)
