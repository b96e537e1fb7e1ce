CARGO ?= cargo
SHARED ?= $(abspath ../shared)
export PATH := $(CURDIR)/.tools/bin:$(PATH)

SERVERS = etcd kube-apiserver kubectl

# `make test-NAME` installs the programs in NAME_TOOLS (see scripts/tools.txt), then runs the ignored tests of every
# module called NAME. To add a suite, add it to one of these lists and name its programs.
SUITES = monitoring
monitoring_TOOLS = prometheus promtool
# These also read the upstream CRDs and cases in $(SHARED).
SHARED_SUITES = shared

.PHONY: build test test-suites test-shared-suites test-upstream lint demo bench dashboards check-dashboards

build:
	$(CARGO) build --release --locked

test:
	@scripts/tools.sh $(SERVERS)
	$(CARGO) test --locked

test-suites: $(SUITES:%=test-%)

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
