export GOTOOLCHAIN := go1.27.3
export CGO_ENABLED := 0

# Root's tests also run as an ordinary user, who must be able to reach the tools.
export GLASSROOM_TOOLS ?= $(if $(filter 0,$(shell id -u)),/opt/glassroom-tools,$(CURDIR)/.tools)

PREFIX ?= $(HOME)/.local
LINT_VERSION := v2.15.0
LINT := $(GLASSROOM_TOOLS)/golangci-lint-$(LINT_VERSION)/golangci-lint

.PHONY: build install image dist demo tools quick test race cover integration slow lint vuln bench clean

build:
	packaging/build bin/glassroom

# An OCI image of both programs, made with no container engine. A sandbox sees BASE, which needs bash.
IMAGE ?= glassroom:latest
BASE ?= python:3.13-slim
ARCH ?= $(shell go env GOARCH)

image:
	GOARCH=$(ARCH) packaging/build bin/$(ARCH)/glassroom
	GOARCH=$(ARCH) go build -ldflags='-s -w' -o bin/$(ARCH)/ ./cmd/glassroom-kube
	go run ./deploy/image -base '$(BASE)' -name '$(IMAGE)' -arch $(ARCH) $(if $(PUSH),-push) -o bin/image.tar \
		bin/$(ARCH)/glassroom bin/$(ARCH)/glassroom-kube

install: build
	install -D bin/glassroom $(PREFIX)/bin/glassroom

dist:
	packaging/dist dist amd64 arm64

demo: build
	examples/hijacked-agent/run.sh $(CURDIR)/bin/glassroom

test:
	go test -count=1 -timeout 20m ./...

# The unit tests, less the packages that take over a few seconds, and then a few tests of real sandboxes.
NOT_QUICK := e2e|conformance|fleet|guest/(daemon|interpreter.*)|fileserver|sharefs|limits|workspace
QUICK_SANDBOX := ExitStatus|Terminal|NoPrivileges|OnlyGrantedFilesExist|DeniedSyscalls|Forward|FilesAndProcessesAreRecorded

quick:
	go test -vet=off $$(go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' ./... | grep -vE '/($(NOT_QUICK))$$')
	go test -vet=off -count=1 -run '^Test($(QUICK_SANDBOX))$$' ./internal/isolation/conformance

# The packages with concurrency. Never add -cover here: its counters order goroutines, and so hide races.
# Not filewire, whose ends meet in shared memory that the detector cannot see, nor limits, which measures its own memory.
RACE := . $(addprefix ./internal/,gateway/... record/... store/... wire/control wire/wall jailed/fileserver jailed/sharefs \
	front/e2b/... front/kube/... front/web guest/interpreter/... supervisor)

# fleet runs images, which takes static helpers. The last line tests a filter that only cgo needs, and that gVisor widens for the detector.
race:
	CGO_ENABLED=1 go test -race -count=1 -timeout 20m $$(go list $(RACE) | grep -v /fleet$$)
	embed=$$(packaging/build -) && CGO_ENABLED=1 go test -race -count=1 -timeout 20m $$embed ./internal/front/e2b/fleet
	CGO_ENABLED=1 go test -count=1 ./internal/jailed/gofer

cover:
	.ci/coverage

tools:
	.ci/tools .ci/needs/*.txt >/dev/null

# Runs the tests in files that have the integration tag, and no others.
integration:
	path=$$(.ci/tools .ci/needs/*.txt) && PATH=$$path .ci/integration

# What CI has no time for: the whole of each suite in emulated machines, the arm64 build, a longer soak, and a build from a clone.
slow:
	path=$$(.ci/tools .ci/needs/*.txt e2e/vm/arm64.txt) && PATH=$$path GLASSROOM_TEST_ALL=1 go test -count=1 -tags integration,slow -timeout 3h \
		-run 'MicroVM|Debian|Systemd|VirtioFS|OnArm64|Soak|Clone' ./e2e ./e2e/install ./e2e/vm ./internal/isolation/conformance

# Needs a network.
vuln:
	go run golang.org/x/vuln/cmd/govulncheck@v1.11.0 ./cmd/...

lint: $(LINT)
	$(LINT) run ./...
	go vet -tags integration,slow ./...

$(LINT):
	GOBIN=$(dir $(LINT)) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

# Each program prints its table, and fails if it misses a target. The tables then go to docs/performance.md.
# `make bench BENCHMARKS=crowd` runs and publishes one alone.
BENCHMARKS := start serve crowd work gateway docker review image microvm kube scale
FIGURES := $(CURDIR)/bin/figures.jsonl

bench: build
	path=$$(.ci/tools bench/bench.txt) && export PATH=$$path && status=0 && rm -f '$(FIGURES)' && \
	for name in $(BENCHMARKS); do go run ./bench/$$name -figures '$(FIGURES)' || status=1; echo; done && \
	go run ./bench/publish -figures '$(FIGURES)' $(BENCHMARKS) && exit $$status

clean:
	rm -rf bin dist
