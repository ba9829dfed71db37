PYTHON ?= python3
BIN := .venv/bin
LOWEST := build/lowest
# Tests compare with these. Their own dependencies would clash with ours.
REFERENCES := rtmlib==0.0.16 diffsynth==2.1.12

.PHONY: install demo ui lint quick test lowest installs gpu bench nano ablation

install: .venv/.installed

.venv/.installed: setup.cfg pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	$(BIN)/python -m pip install --quiet --no-deps $(REFERENCES)
	touch $@

demo: install
	$(BIN)/codance demo

ui: install
	$(BIN)/codance ui

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The tests' tensors are tiny. On a busy machine, threads that wait for each other make them many times slower.
quick test lowest: export OMP_NUM_THREADS = 1

quick: install
	$(BIN)/pytest -n 2 --dist worksteal -m 'not slow'

test: lint
	$(BIN)/pytest -n 2 --dist worksteal

# The quick tests, with every dependency at its lower bound. The tests' own tools may be any that fit.
lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/pip install --quiet uv
	$(LOWEST)/bin/uv pip compile --quiet --resolution lowest-direct --extra ui setup.cfg > $(LOWEST)/pins.txt
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) --constraint $(LOWEST)/pins.txt --editable '.[dev]'
	$(LOWEST)/bin/pytest -n 2 --dist worksteal -m 'not slow'

installs:
	.ci/installs

gpu bench nano ablation: export PATH := $(abspath $(BIN)):$(PATH)

# The tests that need a GPU, and then the GPU's figures in docs/results.md.
gpu: install
	python -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "make gpu needs a CUDA device")'
	pytest -m gpu -n 4
	python benchmarks/speed.py --rounds 1
	rm -rf runs/gpu/run
	python benchmarks/whole_run.py runs/gpu/run
	python benchmarks/whole_video.py runs/gpu/video
	python benchmarks/approximations.py

bench: runs/bench/cases
	benchmarks/codancebench.sh $< runs/bench

# Five groups of each size from 2 to 5. The smaller ones have a bystander.
runs/bench/cases: | install
	rm -rf $@.drawing
	for n in 2 3 4 5; do \
	    codance synth --out $@.drawing/$$n --count 5 --subjects $$n --bystanders $$((n < 4)) --frames 17 --seed 50$$n \
	        --height 176 --width 288 || exit; \
	done
	mv $@.drawing $@

# On a CPU at this size, the plain attention kernel has the quicker backward pass, and fresh pages from the system
# cost more than the arithmetic done in them.
nano ablation: export DIFFUSERS_ATTN_BACKEND = _native_math
nano ablation: export MALLOC_MMAP_MAX_ = 0
nano ablation: export MALLOC_TRIM_THRESHOLD_ = 4000000000
nano: export OMP_NUM_THREADS = 1
nano: export GLOO_SOCKET_IFNAME = lo
TWO_RANKS := torchrun --nproc-per-node 2 --master-addr 127.0.0.1

nano: install
	mkdir -p runs/nano
	python train/nano/vae.py runs/nano
	python train/nano/scenes.py runs/nano
	$(TWO_RANKS) train/nano/backbone.py runs/nano
	python train/nano/export.py runs/nano
	python train/nano/clips.py runs/nano
	codance prepare runs/nano/cases/animation --min-frames 5 --out runs/nano/animation
	codance prepare runs/nano/cases/text --min-frames 5 --task text --out runs/nano/text
	$(TWO_RANKS) -m codance.train train/nano/adapter.yaml init=runs/nano/start \
	    data.animation=runs/nano/animation data.text=runs/nano/text output=runs/nano/run

ablation: install
	benchmarks/ablation_data.sh runs/ablation/data
	python benchmarks/ablation.py runs/ablation/data runs/ablation
