export GOTOOLCHAIN := go1.27.3
export CGO_ENABLED := 0

# Root's tests also run as an ordinary user, who must be able to reach the tools.
export GLASSROOM_TOOLS ?= $(if $(filter 0,$(shell id -u)),/opt/glassroom-tools,$(CURDIR)/.tools)

PREFIX ?= $(HOME)/.local
LINT_VERSION := v2.15.0
LINT := $(GLASSROOM_TOOLS)/golangci-lint-$(LINT_VERSION)/golangci-lint

.PHONY: build install image demo tools test integration lint bench clean

build:
	go build -ldflags='-s -w' -o bin/glassroom ./cmd/glassroom

# An OCI image of both programs, made with no container engine. A sandbox sees BASE, which needs bash.
IMAGE ?= glassroom:latest
BASE ?= python:3.13-slim
ARCH ?= $(shell go env GOARCH)

image:
	GOARCH=$(ARCH) go build -ldflags='-s -w' -o bin/$(ARCH)/ ./cmd/glassroom ./cmd/glassroom-kube
	go run ./deploy/image -base '$(BASE)' -name '$(IMAGE)' -arch $(ARCH) $(if $(PUSH),-push) -o bin/image.tar \
		bin/$(ARCH)/glassroom bin/$(ARCH)/glassroom-kube

install: build
	install -D bin/glassroom $(PREFIX)/bin/glassroom

demo: build
	examples/hijacked-agent/run.sh $(CURDIR)/bin/glassroom

test:
	go test -count=1 -timeout 20m ./...

tools:
	.ci/tools .ci/needs/*.txt >/dev/null

# Runs the tests in files that have the integration tag, and no others.
integration:
	path=$$(.ci/tools .ci/needs/*.txt) && PATH=$$path .ci/integration

lint: $(LINT)
	$(LINT) run ./...
	go vet -tags integration ./...

$(LINT):
	GOBIN=$(dir $(LINT)) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

# Each program prints its table, and fails if it misses a target.
bench: build
	path=$$(.ci/tools bench/bench.txt) && export PATH=$$path && status=0 && \
	for program in bench/*/; do go run ./$$program || status=1; echo; done && exit $$status

clean:
	rm -rf bin
