# Every target sets up what it needs. Python 3.15 or later and make are enough, except that
# `docs` and `readme` also need Quarto, or micromamba to fetch it, and `layout` needs Chromium.
PYTHON ?= python3
QUARTO_ENV ?= $(CURDIR)/.tools/quarto
BIN := .venv/bin
METADATA := settings.ini setup.py pyproject.toml
# nbdev imports tools/pages.py while it prepares the pages.
NBDEV := PYTHONPATH="$(CURDIR)"

ifeq ($(shell command -v quarto),)
NBDEV += micromamba run -p "$(QUARTO_ENV)"
endif

.PHONY: help demo dev test lint export notebooks docs layout readme quarto

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "make %-10s %s\n", $$1, $$2 }' Makefile

demo: .venv/.installed ## Fit the 1984 House votes; the edges, model and picture land in demo/
	$(BIN)/penising fit penising_nb/data/house_votes_1984.csv --drop party --method monte-carlo --no-exact --out demo

dev: .venv/.installed-dev ## Install the package and the development tools in .venv/

test: dev ## Run every notebook's checks and the tests in tests/
	$(BIN)/pytest -n 2 --dist worksteal

lint: dev ## Check style and types
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

export: dev ## Write penising_nb/ from the notebooks
	$(BIN)/nbdev-export

notebooks: export ## Rerun each notebook in a fresh kernel and store its outputs
	find nbs -name '*.ipynb' ! -path '*/.*' | sort | while read -r notebook; do \
		$(BIN)/nbdev-test "$$notebook" --save --timing </dev/null || exit 1; \
	done
	$(BIN)/nbdev-clean
	find nbs -name '*.ipynb' ! -path '*/.*' -exec $(BIN)/python tools/pictures.py {} +

docs: dev quarto ## Build the site in _docs/ and check its links
	rm -rf _proc
	$(BIN)/python -m tools.pages
	$(NBDEV) $(BIN)/nbdev-docs
	$(BIN)/python tools/check_site.py _docs
	@echo "To browse the site: $(BIN)/python -m http.server --bind 127.0.0.1 --directory _docs"

layout: docs ## Check the site in Chromium, at the width of a phone and of a laptop
	$(BIN)/python tools/check_layout.py _docs

readme: dev quarto ## Write README.md from nbs/index.ipynb
	rm -rf _proc index_files
	$(NBDEV) $(BIN)/nbdev-readme

quarto:
	@if command -v quarto >/dev/null; then :; \
	elif ! command -v micromamba >/dev/null; then \
		echo "The site needs Quarto. Install it (https://quarto.org), or install micromamba and make will fetch it." >&2; \
		exit 1; \
	elif [ ! -x "$(QUARTO_ENV)/bin/quarto" ]; then \
		micromamba create --yes --quiet -p "$(QUARTO_ENV)" --override-channels -c conda-forge quarto=1.9; \
	fi

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 15) or sys.exit("Python 3.15 or later is needed: make PYTHON=python3.15 ...")'
	$(PYTHON) -m venv .venv

.venv/.installed: $(METADATA) | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/.installed-dev: $(METADATA) | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@ .venv/.installed
