CARGO ?= cargo
CARGO_TARGET_DIR ?= target
SHARED ?= $(abspath ../shared)
export PATH := $(CURDIR)/.tools/bin:$(PATH)

SERVERS = etcd kube-apiserver kubectl

# `make test-NAME` installs the programs in NAME_TOOLS (see scripts/tools.txt), then runs the ignored tests of every
# module called NAME. To add a suite, add it to one of these lists and name its programs.
SUITES = bench demo deploy git monitoring tofu soak
tofu_TOOLS = tofu jq
# Not in CI: it needs govmomi's vcsim on the PATH, and the provider from its registry or from VSPHERE_PLUGIN_DIR.
vsphere_TOOLS = tofu jq
monitoring_TOOLS = prometheus promtool helm kustomize
deploy_TOOLS = helm kustomize
git_TOOLS = age-keygen gitea gpg gpgv kustomize sops ssh sshd
# These also read the upstream CRDs and cases in $(SHARED).
SHARED_SUITES = shared controllers

controllers_TOOLS = capi-core capi-bootstrap capi-control-plane ip
controllers_WRAPPER = scripts/isolated.sh

.PHONY: build test test-suites test-shared-suites test-upstream test-demo test-bench test-model lint demo bench
.PHONY: dashboards check-dashboards soak test-soak

build:
	$(CARGO) build --release --locked

test:
	@scripts/tools.sh $(SERVERS)
	$(CARGO) test --locked

# The upstream cases' compare.py needs PyYAML.
test-shared: export PYTHONPATH := $(CURDIR)/.tools/python
test-shared: .tools/python

.tools/python:
	python3 -m pip install --quiet --disable-pip-version-check --root-user-action ignore --target $@ PyYAML==6.0.2

# Only plumbline itself is optimised, so the dependencies of `make test` serve here too.
MODEL_PROFILE = --config profile.dev.package.plumbline.opt-level=1 --config profile.dev.package.plumbline.debug-assertions=false
test-model:
	$(CARGO) test --locked --lib $(MODEL_PROFILE) -- --ignored --show-output plan::tests::model::

test-suites: $(SUITES:%=test-%) test-model

test-shared-suites: $(SHARED_SUITES:%=test-%) test-upstream

suite = $(CARGO) test --locked --test it --test checks -- --ignored $(subst -,_,$*)::

test-%:
	@scripts/tools.sh $(SERVERS) $($*_TOOLS)
	@$(suite) --list | grep ': test$$' >/dev/null || { echo "no ignored tests in a module called $*" >&2; exit 1; }
	PLUMBLINE_SHARED=$(SHARED) $($*_WRAPPER) $(suite)

# The tests of `make test` again, on upstream's CRDs in place of the lab's.
UPSTREAM = $(SHARED)/crds
test-upstream:
	@scripts/tools.sh $(SERVERS)
	PLUMBLINE_TEST_CRDS=$(UPSTREAM)/cluster-api-eks-anywhere:$(UPSTREAM)/nutanix:$(UPSTREAM)/vsphere \
		$(CARGO) test --locked --test it --test checks

# $(call lab,PROFILE FOLDER) is the program that runs the demo and the benchmark.
lab = $(CARGO_TARGET_DIR)/$(1)/examples/lab --plumbline $(CARGO_TARGET_DIR)/$(1)/plumbline

demo:
	@scripts/tools.sh $(SERVERS)
	$(CARGO) build --locked --bins --example lab
	@$(call lab,debug) demo $(ARGS)

bench:
	@scripts/tools.sh $(SERVERS) kustomize
	$(CARGO) build --locked --bins --example lab --release
	$(call lab,release) bench $(ARGS)

soak:
	@scripts/tools.sh $(SERVERS)
	$(CARGO) build --locked --bins --example lab --release
	$(call lab,release) soak $(ARGS)

test-soak:
	@scripts/tools.sh $(SERVERS)
	$(CARGO) build --locked --bins --example lab
	$(call lab,debug) soak --clusters 10 --cap 2 --kills 12 --lease 5s --outages 1 --commits 400 $(ARGS)

test-demo:
	$(MAKE) demo ARGS=--keep=false

# Only to see that the benchmark works: the figures of a debug build mean nothing.
test-bench:
	@scripts/tools.sh $(SERVERS) kustomize
	$(CARGO) build --locked --bins --example lab
	$(call lab,debug) bench --sizes 5 --large-file 1 --history 100 --unrelated 2 --out $(CARGO_TARGET_DIR)/test-bench

lint:
	@scripts/tools.sh shellcheck actionlint
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --all-targets -- -D warnings
	git ls-files -z '*.sh' .ci/run | xargs -0 shellcheck
	actionlint docs/examples/plan-pull-request.yaml

dashboards:
	cd dashboards/generate && go run .

test-monitoring: check-dashboards

check-dashboards:
	cd dashboards/generate && ! gofmt -l . | grep . && go vet . && go test -count=1 .
