"""Running one case of a fuzzer, under caps on its time and memory.

A fuzzer is a class. It makes its valid files once, in the folder that it is given. Its `run(rng, folder)` writes a
damaged copy into an empty folder and reads it. That returns if the copy is accepted, and asserts what must then hold.
"""

import random
import resource
import shutil
import signal
import warnings
from contextlib import contextmanager

import psutil

from tokenmill.errors import TokenmillError
from tokenmill.imports import load

FUZZERS = {
    "json-lines": "tests.fuzzing.json_lines:JsonLines",
    "safetensors": "tests.fuzzing.tensor_files:TensorFiles",
    "bundles": "tests.fuzzing.bundles:Bundles",
    "tokenizers": "tests.fuzzing.tokenizer_files:TokenizerFiles",
}
CPU_SECONDS = 60  # a case may have to compile kernels
MEMORY_BYTES = 1 << 30


def open_fuzzer(name, folder):
    (folder / "valid").mkdir()
    return load(FUZZERS[name])(folder / "valid")


def run_case(fuzzer, number, folder):
    """Return "accepted" or "refused". Any other end is a fault, and leaves the case's files in `folder / "case"`."""
    case = folder / "case"
    shutil.rmtree(case, ignore_errors=True)
    case.mkdir()
    try:
        with _capped(), warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            fuzzer.run(random.Random(number), case)
    except TokenmillError as error:
        if str(case) not in str(error):
            raise AssertionError(f"The refusal names no file: {error}") from error
        return "refused"
    return "accepted"


@contextmanager
def _capped():
    """Past the time, the process is ended by SIGPROF, which also stops a loop in a kernel or a library."""
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + MEMORY_BYTES, limits[1]))
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        resource.setrlimit(resource.RLIMIT_DATA, limits)
