PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Where torch's CPU build comes from, on Linux with no NVIDIA GPU. If this is empty, the ordinary build is installed.
TORCH_CPU_INDEX ?= https://download.pytorch.org/whl/cpu

.PHONY: run test test-oldest lint bench bench-commands bench-versions gpu-check reproduce reproduce-paper reproduce-classics reproduce-meta

# Train and certify on Fashion-MNIST. ARGS adds overrides: make run ARGS="architecture=cnn4".
run: $(VENV)/.installed
	@if sh scripts/get_fmnist.sh $(BIN)/pbb $(BIN)/python; then dataset=fmnist; else \
		echo "Fashion-MNIST is out of reach, so this run uses the bundled digits instead." >&2; dataset=digits; \
	fi; \
	$(BIN)/pbb train dataset=$$dataset $(ARGS)

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(ARGS)

# The tests on the oldest Python, with each "name>=version" of pyproject.toml held at exactly that version.
OLDEST = .venv-oldest
test-oldest:
	@mkdir -p $(OLDEST)
	grep -oE '"[[:alnum:]_.-]+>=[0-9.]+' pyproject.toml | sed 's/"//; s/>=/==/' > $(OLDEST)/minimums.txt
	$(MAKE) test PYTHON=python3.11 VENV=$(OLDEST) PINS='--constraint $(OLDEST)/minimums.txt'

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers 2
	$(BIN)/lint-imports --no-cache

bench: $(VENV)/.installed
	$(BIN)/python -m benchmarks $(ARGS)

# Every command beside a plain script, and whole runs beside the last release's. ARGS picks rows: ARGS=assess.
bench-commands: $(VENV)/.installed
	$(BIN)/python -m benchmarks.commands $(ARGS)

RELEASE = cf1fec4
bench-versions: $(VENV)/.installed
	$(BIN)/python -m benchmarks.versions --against $(RELEASE) $(ARGS)

# The GPU path, from end to end. It installs nothing, so it needs no network: it uses the environment of `make test`
# if there is one, and otherwise $(PYTHON). `make gpu-check device=cpu` rehearses it.
device = cuda
gpu-check:
	PYTHONPATH=src$${PYTHONPATH:+:$$PYTHONPATH} $(if $(wildcard $(VENV)/.installed-dev),$(BIN)/python,$(PYTHON)) \
		-m scripts.gpu_check --device $(device) $(ARGS)

# The 16 runs of the Fashion-MNIST study. QUICK=1 runs them on a small slice.
reproduce: $(VENV)/.installed
	@$(BIN)/python -m scripts.reproduce $(if $(filter-out 0,$(QUICK)),--quick) $(ARGS)

# Table 1 of Pérez-Ortiz et al., on MNIST, beside their figures. TABLE=4 and TABLE=5 need a GPU.
TABLE = 1
reproduce-paper: $(VENV)/.installed
	@$(BIN)/python -m scripts.paper --table $(TABLE) $(ARGS)

# The classic learners beside their published figures. ARGS picks some: make reproduce-classics ARGS=svm.
reproduce-classics: $(VENV)/.installed
	@$(BIN)/python -m scripts.classics $(ARGS)

reproduce-meta: $(VENV)/.installed
	@$(BIN)/python -m scripts.meta $(ARGS)

$(VENV)/.installed: pyproject.toml
	@sh scripts/install.sh '$(PYTHON)' $(VENV) joblib,tune '$(TORCH_CPU_INDEX)' $(PINS)
	@touch $@

$(VENV)/.installed-dev: pyproject.toml
	@sh scripts/install.sh '$(PYTHON)' $(VENV) dev,joblib,lora,mlflow,onnx,pretrained,slurm,tensorboard,text,tune '$(TORCH_CPU_INDEX)' $(PINS)
	@touch $@ $(VENV)/.installed
