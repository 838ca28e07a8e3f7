# `make demo` and `make test` install what they need into .venv first.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/pip install --quiet --no-compile --disable-pip-version-check
UV := $(BIN)/uv pip install --quiet --python $(BIN)/python
# A strict editable install is a tree of links, which mypy can follow. It must be made again when a file is added.
EDITABLE := --config-settings editable_mode=strict
# The trainers' own readers for the export tests, and trl for its chat templates. Their pins would downgrade our dependencies.
READERS := megatron-core==0.16.1 ai2-olmo-core==3.0.0 cached-path==1.8.10 trl==1.20.0
SOURCES := $(shell find core cli flows storage tasks -type f -not -path '*/__pycache__/*' | sort)
LINKED := $(VENV)/linked-$(firstword $(shell echo $(SOURCES) | cksum))
SELECT := -m "not slow"
SUITE = $(BIN)/pytest -n 2 --dist loadfile $(SELECT)
LOWEST := $(VENV)/lowest
NEWEST := $(VENV)/newest
# Together these run every kernel, which the last one checks.
KERNEL_TESTS := $(addprefix tests/, actions/test_train_bpe.py chat/test_kernels.py cleaning/test_matching.py \
	cleaning/test_near_kernels.py cleaning/test_quality_counts.py \
	compare/test_usage.py corpus/test_fields.py corpus/test_plain_text.py dataset/test_kernels.py \
	sampling/test_passages.py tokenizer/test_kernels.py tokenizer/test_pipelines.py \
	tokenizer/test_split.py training/test_bpe.py training/test_counts.py training/test_unigram.py \
	training/test_words.py arrays/bounds_checked.py)

# Modules are compiled when first imported, which is quicker than compiling all of every library.
unexport PYTHONDONTWRITEBYTECODE
# uv then trusts the certificates that the system does, as a proxy needs.
export UV_SYSTEM_CERTS := true

.PHONY: demo install test test-all suite checked-suite lint bounds lowest newest

demo: install
	$(BIN)/tokenmill demo

install: $(LINKED)

# Compiling the kernels takes minutes, so the suite runs on those that `bounds` has compiled, checks and all.
test: $(VENV)/test-tools $(LINKED)
	$(MAKE) --jobs 2 --output-sync=target --no-print-directory bounds lint lowest checked-suite newest

test-all: $(VENV)/test-tools $(LINKED)
	$(MAKE) --jobs 2 --output-sync=target --no-print-directory suite lint bounds lowest newest SELECT=

suite: $(VENV)/test-tools $(LINKED)
	$(SUITE)

checked-suite: bounds
	NUMBA_BOUNDSCHECK=1 $(SUITE) $(addprefix --ignore=, $(KERNEL_TESTS))

# Numba checks no index unless it is asked to.
bounds: $(VENV)/test-tools $(LINKED)
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest --quiet $(KERNEL_TESTS)

# The lower bounds in pyproject.toml, in an environment of their own. torch is left out for its size.
lowest: $(VENV)/test-tools $(LINKED)
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct -e '.[hf,postgres,dask,s3,language]'
	LOWEST_VENV=$(LOWEST) $(BIN)/pytest --quiet $(SELECT) tests/package/lowest_versions.py

# tokenizers 1.0, in a folder of its own, since transformers needs an older release.
newest: bounds
	$(UV) --target $(NEWEST) --no-deps tokenizers==1.0.0
	NUMBA_BOUNDSCHECK=1 PYTHONPATH=$(NEWEST) $(BIN)/pytest --quiet tests/tokenizer/newest_library.py

lint: $(VENV)/test-tools $(LINKED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p tokenmill

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(LINKED): pyproject.toml | $(BIN)/pip
	$(PIP) -e . $(EDITABLE)
	@rm -f $(VENV)/linked-*
	@touch $@

# On Linux, PyPI's torch brings gigabytes of CUDA, which no test needs. It comes first and from pip, so that a CPU build
# of this version is taken if pip's settings offer one, as PIP_EXTRA_INDEX_URL=https://download.pytorch.org/whl/cpu does.
# boto3 is held to the botocore that s3fs needs, which would be searched for over many minutes. uv installs the rest
# far faster than pip.
$(VENV)/test-tools: pyproject.toml | $(BIN)/pip
	$(PIP) torch==2.13.0 uv
	$(UV) s3fs
	$(UV) -e '.[test]' $(EDITABLE) boto3==$$($(BIN)/python -c 'import botocore; print(botocore.__version__)')
	$(UV) --no-deps $(READERS)
	@rm -f $(VENV)/linked-*
	@touch $@ $(LINKED)
