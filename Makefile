# Every target sets up what it needs in .venv. Only Python 3.11 or later is assumed.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
PROTOS := $(shell find protos -name '*.proto' | sort)
PROTOC := $(BIN)/python -m grpc_tools.protoc -I protos \
	--plugin=$(BIN)/protoc-gen-mypy --plugin=$(BIN)/protoc-gen-mypy_grpc

.PHONY: demo test simulate soak bench mcp-servers lint protos examples constraints

# Opens a chat on the simulated model.
demo: .venv/installed
	@$(BIN)/turnkeeper demo

# Tests that need a program which is not installed are skipped, and listed at the end.
test: .venv/installed-dev
	$(BIN)/python -m pytest -n 2 --dist loadfile -ra $(ARGS)

# Checks the promises over 5 million simulated steps. For one seed: ARGS='--seed 7 --steps 1'
simulate: .venv/installed-dev
	$(BIN)/python -m tests.simulation $(ARGS)

# Kills and freezes real services under load, then audits them. For its options: ARGS=--help
soak: .venv/installed-dev
	$(BIN)/python -m tests.soak $(ARGS)

# The MCP project's reference servers, for the tests that use them. Needs Node.js.
mcp-servers:
	npm install --prefix tests/tools/reference_servers --ignore-scripts --no-audit --no-fund

# Measures Turnkeeper beside its peers. For a part of it: make bench ARGS='-s turnkeeper -m chat'
bench: .venv/installed-dev benchmarks/peers/.venv/installed
	$(BIN)/python -m benchmarks $(ARGS)

# Measures Turnkeeper alone, at large sizes and under pressure. For a part: make scenarios ARGS=paths
scenarios: .venv/installed-dev
	$(BIN)/python -m benchmarks.scenarios $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Regenerates the committed stubs.
protos: .venv/installed-dev
	find turnkeeper -name '*_pb2*.py*' -delete
	$(PROTOC) --python_out=. --mypy_out=quiet:. $(PROTOS)
	$(PROTOC) --grpc_python_out=. --mypy_grpc_out=quiet:. $$(grep -l '^service ' $(PROTOS))

# Builds the clients in other languages. Needs buf, Go, Node.js, a JDK and Maven.
examples:
	cd examples/go && go generate && go build
	cd examples/typescript && npm install --no-audit --no-fund && npm run build
	cd examples/java && mvn --quiet --batch-mode compile

# Moves every pin to the newest version that pyproject.toml allows.
constraints: $(BIN)/python
	$(INSTALL) --upgrade --upgrade-strategy eager --editable '.[dev]'
	$(BIN)/python -m pip list --format freeze --exclude-editable --exclude pip > constraints.txt

# Secrets for docker-compose.yml.
.env:
	@umask 077; $(PYTHON) -c 'from secrets import token_hex as new; \
		print(f"POSTGRES_PASSWORD={new()}\nTURNKEEPER_SECRET={new()}\nTURNKEEPER_TOKENS=default:{new()}")' \
		> $@ || { rm $@; exit 1; }
	@echo "Wrote .env. Clients use what follows 'default:' as TURNKEEPER_TOKEN."

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"Turnkeeper needs Python 3.11 or later: name one with make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing Turnkeeper into .venv ..."
	@$(INSTALL) --constraint constraints.txt --editable .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing Turnkeeper and its development tools into .venv ..."
	@$(INSTALL) --constraint constraints.txt --editable '.[dev]'
	@touch $@ .venv/installed

benchmarks/peers/.venv/installed: benchmarks/peers/requirements.txt
	@echo "Installing the peers into $(@D) ..."
	@$(PYTHON) -m venv $(@D)
	@$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@
