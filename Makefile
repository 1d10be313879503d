# Runs only the set-up, which installs the version of Python in .python-version.
PYTHON ?= python3
DATA ?= practice
PROTOCOL ?= patient
PROFILE ?= quick
# For `make book`: the one chapter to execute, such as maqsood. The default is all.
CHAPTER ?=
# The repository's address, https://github.com/OWNER/NAME. With it come Colab buttons.
# Without it, the source link and the install command use a GitHub remote, if any.
REPOSITORY ?=
# The course's directory, and its seed. Without a seed, a random one is generated.
COURSE ?= course
SEED ?=
# For `make bench`: a file for the ratios, and the name of one benchmark.
JSON ?=
ONLY ?=

# A shared data directory beside the checkout is used unless another is named.
BRAINMRI_DATA ?= $(wildcard ../shared/data)
# Notebooks run in other directories, so they need its absolute path.
override BRAINMRI_DATA := $(if $(filter /% ~%,$(firstword $(BRAINMRI_DATA))),,$(if $(BRAINMRI_DATA),$(CURDIR)/))$(BRAINMRI_DATA)
export BRAINMRI_DATA

BIN := .venv/bin
READY := .venv/ready

.PHONY: book lab course test bench lint setup constraints clean
.PHONY: check-book check-course check-wheel check-colab check-release

book: $(READY)
	$(BIN)/python tools/build_book.py --data $(DATA) --protocol $(PROTOCOL) --profile $(PROFILE) \
		--repository "$(REPOSITORY)" $(if $(CHAPTER),--chapter "$(CHAPTER)")

lab: $(READY)
	$(BIN)/brainmri notebooks --data $(DATA)
	$(BIN)/python -m jupyterlab notebooks

course: $(READY)
	$(BIN)/python tools/build_course.py --data $(DATA) --out "$(COURSE)" \
		--repository "$(REPOSITORY)" $(if $(SEED),--seed $(SEED))

test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist worksteal

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

check-book: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist worksteal \
		tests/built/test_book.py tests/built/test_site.py tests/built/test_slides.py

check-course: $(READY)
	COURSE="$(COURSE)" $(BIN)/python -m pytest tests/built/test_course.py

check-wheel: $(READY)
	$(BIN)/python -m pytest tests/built/test_wheel.py

check-colab: $(READY)
	$(BIN)/python -m pytest tests/built/test_colab.py

# The checks that are too slow for CI, which builds the book on real data if it has any.
check-release: $(READY)
	$(MAKE) check-wheel
	$(MAKE) check-colab
	$(MAKE) book DATA=practice BRAINMRI_DATA=
	$(MAKE) check-book
	$(BIN)/python -m pytest tests/built/test_download.py
	$(MAKE) course DATA=practice BRAINMRI_DATA= COURSE=_build/course SEED=4711
	$(MAKE) check-course BRAINMRI_DATA= COURSE=_build/course

# Without their dependencies: mealpy asks for an old NumPy, but runs on a new one.
bench: $(READY)
	.uv/bin/uv pip install --python .venv --quiet --no-deps "mealpy>=3.0.3" "monai>=1.6.2"
	$(BIN)/python -m benchmarks $(if $(JSON),--json "$(JSON)") $(if $(ONLY),--only "$(ONLY)")

# Pins the latest release of every dependency for CI. torch chooses its CUDA libraries.
constraints: $(READY)
	echo "# The versions that CI installs. Regenerate with: make constraints" > .ci/constraints.txt
	.uv/bin/uv pip compile pyproject.toml --all-extras --python .venv --only-binary :all: \
		--no-header --no-annotate | grep -Ev '^(nvidia-|cuda-|triton)' >> .ci/constraints.txt

setup: $(READY)

$(READY): pyproject.toml .python-version
	$(PYTHON) tools/set_up.py
	touch $@

clean:
	rm -rf _build
