"""Runs the tests that mount file systems, in a mount namespace of their own. That takes root, as CI is."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("unshare"), reason="mounting needs root, and unshare")
def test_full_disks_read_only_homes_and_shared_homes():
    folder = Path(__file__).parent
    command = ["unshare", "-m", sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", folder / "mounted.py"]
    done = subprocess.run(command, cwd=folder.parents[1], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
