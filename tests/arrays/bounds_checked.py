"""With NUMBA_BOUNDSCHECK=1, as in `make bounds`, each way to reach past an array's end fails."""

import re
from pathlib import Path

import numpy as np
import pytest

import tokenmill
from tokenmill.arrays import sha256
from tokenmill.arrays.intrinsics import least_of_sixteen, load_eight, sixteen_within, store_eight
from tokenmill.arrays.kernels import bare_kernel, helper, inlined, kernel, unsigned
from tokenmill.imports import load


@helper
def _helped(array, at):
    return array[unsigned(at)]


@inlined
def _inlined(array, at):
    return array[at]


@pytest.mark.parametrize(
    ("function", "dtype", "last"),
    [
        (kernel(lambda array, at: _inlined(array, at)), np.uint8, 31),
        (bare_kernel(lambda array, at: _helped(array, at)), np.uint8, 31),
        (bare_kernel(lambda array, at: load_eight(array, at)), np.uint8, 24),
        (bare_kernel(lambda array, at: store_eight(array, at, 0)), np.uint32, 30),
        (bare_kernel(lambda array, at: sixteen_within(array, at, 0, 9)), np.uint8, 16),
        (bare_kernel(lambda array, at: least_of_sixteen(array, at)), np.int32, 16),
    ],
    ids=["inlined", "helper", "load_eight", "store_eight", "sixteen_within", "least_of_sixteen"],
)
def test_the_last_place_passes_and_the_next_fails(function, dtype, last):
    array = np.zeros(64, dtype)[:32]
    function(array, last)
    with pytest.raises(IndexError):
        function(array, last + 1)


def test_the_tests_before_this_one_ran_every_kernel():
    """A new kernel needs a test in the Makefile's KERNEL_TESTS."""
    root, kernels = Path(tokenmill.__file__).parent, {}
    for path in root.glob("*/**/*.py"):
        module = ".".join(["tokenmill", *path.relative_to(root).with_suffix("").parts])
        for name in re.findall(r"^@(?:bare_)?kernel\ndef (\w+)", path.read_text(), re.MULTILINE):
            kernels[f"{module}.{name}"] = load(f"{module}:{name}")
    assert len(kernels) > 30
    unused = [name for name, compiled in kernels.items() if not compiled.signatures]
    assert [name for name in unused if sha256.IS_SUPPORTED or not name.startswith(sha256.__name__)] == []
