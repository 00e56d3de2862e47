WASM_TARGET := wasm32-wasip1
MODULES := target/module/$(WASM_TARGET)/module
BUILD_MODULE = $(OUTSIDE_MAKE) cargo build --locked --profile module --target $(WASM_TARGET) --target-dir target/module
PROGRAMS := $(or $(CARGO_TARGET_DIR),target)/debug
# Built together, the two packages share one build of k8s-openapi, which is the slowest dependency.
TOOLS := --locked --package xtask --package policy-preview
BENCH := --locked --package policy-bench
# The benchmark links wasmtime, which takes minutes to build.
TESTED := --locked --workspace --exclude policy-bench
# Each choice of packages builds the dependencies again, with other features. CI needs every package, so it makes one choice.
ifdef ONE_BUILD
TESTED := --locked --workspace
TOOLS := $(TESTED) --bins --tests
BENCH := $(TOOLS)
endif
XTASK ?= cargo build --quiet $(TOOLS) --bin xtask && $(PROGRAMS)/xtask
# Some tests run make. With the variables that Cargo gives a test, Cargo would build ring and all that uses it again.
unexport OUT_DIR CARGO_MANIFEST_DIR $(filter CARGO_PKG_%,$(.VARIABLES))
# Under `make -j2`, Cargo would limit itself to two jobs if it saw make's flags.
OUTSIDE_MAKE := MAKEFLAGS= MFLAGS=
# With XTASK set, a test that runs make does not build the programs that other tests are running.
CLUSTER_TEST := XTASK=$(PROGRAMS)/xtask scripts/with-tools cargo test $(TESTED) --features e2e-tests/cluster
# Each test has a control plane of its own, and waits for it most of the time.
TEST_THREADS ?= 4
SCRIPTS := .ci/run $(wildcard scripts/*)
FUZZ_SECONDS ?= 300
PLUGINS := e2e-tests/policy-plugins
# The versions of Kubernetes whose admission plugins the tests run: 1.36, 1.37 or both.
PLUGIN_VERSIONS ?= 1.37
MACHINE := $(subst arm64,aarch64,$(shell uname -m))
STATIC_TARGET := $(MACHINE)-unknown-linux-musl
CONTROLLER_PROFILE ?= static
CONTROLLER := target/static/$(STATIC_TARGET)/$(patsubst dev,debug,$(CONTROLLER_PROFILE))/kubectl-placement
# Each is ARCHITECTURE=PATH. A release adds the program that another machine has built.
CONTROLLERS = $(subst x86_64,amd64,$(subst aarch64,arm64,$(MACHINE)))=$(CONTROLLER) $(MORE_CONTROLLERS)

.PHONY: FORCE generate fmt lint lint-go plugins test test-programs tools e2e-programs e2e-tests cluster-tests kubelet-tests demo picture bench budgets bench-cluster bench-engines bench-controller bench-command bench-capacity baselines fuzz push controller push-controller artifacthub clean wasm-target need-image

# Cargo knows what is stale, so it is always asked; the copy is made only if the module has changed.
policy.wasm: wasm-target
	$(BUILD_MODULE) --package taints-and-tolerations-policy
	@cmp -s $(MODULES)/taints_and_tolerations_policy.wasm $@ || cp $(MODULES)/taints_and_tolerations_policy.wasm $@

annotated-policy.wasm: policy.wasm metadata.yml
	$(XTASK) annotate metadata.yml policy.wasm $@

generate:
	$(XTASK) generate

wasm-target:
	@test -d "$$($(OUTSIDE_MAKE) rustc --print target-libdir --target $(WASM_TARGET))" || rustup target add $(WASM_TARGET)

fmt:
	cargo fmt --all
	cargo fmt --manifest-path fuzz/Cargo.toml

lint: wasm-target
	cargo fmt --all --check
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	cargo clippy --locked --workspace --all-targets --all-features -- -D warnings
	cargo clippy --locked --target $(WASM_TARGET) --package taints-and-tolerations-policy --package 'baseline-*' -- -D warnings
	@if command -v shellcheck >/dev/null; then shellcheck $(SCRIPTS); else echo "SKIPPED: shellcheck is not installed"; fi

# Much of the module's build uses one core, so the other programs are built at the same time.
test:
	$(MAKE) -j2 policy.wasm test-programs
	$(MAKE) annotated-policy.wasm XTASK=$(PROGRAMS)/xtask
	cargo test $(TESTED)

test-programs:
	$(OUTSIDE_MAKE) cargo build $(TESTED) --bins --tests

tools:
	$(OUTSIDE_MAKE) cargo build $(TOOLS)

# Go knows what is stale. Its own go.mod is for the newest Kubernetes, and each older one has a file beside that.
target/plugins-%: FORCE
	cd $(PLUGINS) && go build $(addprefix -modfile=,$(notdir $(wildcard $(PLUGINS)/$*.mod))) -o $(CURDIR)/$@ .

plugins: $(PLUGIN_VERSIONS:%=target/plugins-%)

lint-go:
	unformatted=$$(gofmt -l $(PLUGINS)) && { test -z "$$unformatted" || { echo "run gofmt on $$unformatted" >&2; exit 1; }; }
	cd $(PLUGINS) && go vet .

# CONTRIBUTING.md lists the variables that name Kubewarden's and Kyverno's own binaries.
e2e-tests: cluster-tests kubelet-tests
	$(CLUSTER_TEST) --test module kwctl

e2e-programs: annotated-policy.wasm
	$(MAKE) tools controller CONTROLLER_PROFILE=dev
	$(CLUSTER_TEST) --test cluster --test kubelets --no-run

# The control planes are thrown away, so they need not save memory or wait for the disk.
cluster-tests: export GOGC := 400
cluster-tests: export ETCD_UNSAFE_NO_FSYNC := true
cluster-tests: export POLICY_PLUGINS = $(subst $() ,:,$(PLUGIN_VERSIONS:%=$(CURDIR)/target/plugins-%))
cluster-tests: e2e-programs plugins
	$(CLUSTER_TEST) --test cluster -- --test-threads $(TEST_THREADS)

# These share one cluster, so they take turns.
kubelet-tests: e2e-programs
	$(CLUSTER_TEST) --test kubelets -- --test-threads 1

demo:
	$(MAKE) -j2 policy.wasm tools
	$(MAKE) annotated-policy.wasm
	@scripts/demo

picture: tools
	scripts/with-tools scripts/picture docs/fix-a-pending-pod.svg

baselines: wasm-target
	$(BUILD_MODULE) --package 'baseline-*'

bench: annotated-policy.wasm baselines
	cargo run --locked --release --package policy-bench -- module

# Counts do not depend on how the meter is built, and unoptimised it builds minutes sooner.
budgets: annotated-policy.wasm
	cargo build $(BENCH)
	$(PROGRAMS)/policy-bench budgets

bench-cluster: annotated-policy.wasm baselines
	scripts/with-tools cargo run --locked --release --package policy-bench -- cluster

bench-engines: annotated-policy.wasm
	scripts/with-tools cargo run --locked --release --package policy-bench -- engines

# NODE_READINESS_CONTROLLER names that project's program, and NODE_READINESS_CRD its CustomResourceDefinition.
bench-controller:
	cargo build --locked --release --package policy-preview
	scripts/with-tools cargo run --locked --release --package policy-bench -- controller
	scripts/with-tools cargo run --locked --release --package policy-bench -- readiness-controller

# BASELINE names an older kubectl-placement to compare with, SEED repeats an earlier run, and NODES runs one size.
bench-command:
	cargo build --locked --release --package policy-preview
	cargo run --locked --release --package policy-bench -- command

# CLUSTER_CAPACITY names that project's program.
bench-capacity:
	cargo build --locked --release --package policy-preview
	scripts/with-tools cargo run --locked --release --package policy-bench -- cluster-capacity

# Needs cargo-fuzz. Without a sanitizer, it runs on stable Rust.
fuzz:
	scripts/fuzz $(FUZZ_SECONDS)

# Make expands nothing in the reference: it reaches the shell as a variable.
export IMAGE
need-image:
	@test -n "$$IMAGE" || { echo "name the artifact: make $(MAKECMDGOALS) IMAGE=REGISTRY/NAME:TAG" >&2; exit 2; }

push: need-image annotated-policy.wasm
	$(XTASK) oci-annotations metadata.yml >target/oci-annotations.json
	printf '{}' >target/oci-config.json
	oras push $(ORAS_FLAGS) --annotation-file target/oci-annotations.json \
		--config target/oci-config.json:application/vnd.wasm.config.v1+json \
		-- "$${IMAGE#registry://}" annotated-policy.wasm:application/vnd.wasm.content.layer.v1+wasm

# ring has a little C, which needs no C library, so the machine's own compiler will do.
controller:
	@test -d "$$(rustc --print target-libdir --target $(STATIC_TARGET))" || rustup target add $(STATIC_TARGET)
	TARGET_CC=$${TARGET_CC:-cc} TARGET_CFLAGS=-U_FORTIFY_SOURCE cargo build --locked --profile $(CONTROLLER_PROFILE) \
		--target $(STATIC_TARGET) --target-dir target/static --package policy-preview --bin kubectl-placement

push-controller: need-image controller
	layout=$$(mktemp -d) && trap 'rm -r "$$layout"' EXIT && $(XTASK) image "$$layout" $(CONTROLLERS) && \
		oras cp $(subst --plain-http,--to-plain-http,$(ORAS_FLAGS)) --from-oci-layout -- "$$layout:controller" "$$IMAGE"

artifacthub: need-image
	$(XTASK) artifacthub artifacthub-pkg.yml -- "$${IMAGE#registry://}" >target/artifacthub-pkg.yml
	cp target/artifacthub-pkg.yml artifacthub-pkg.yml

clean:
	cargo clean
	rm -rf policy.wasm annotated-policy.wasm fuzz/target
