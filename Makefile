.PHONY: build test lint proto bench ci

# bin/broker and bin/client.
build:
	CGO_ENABLED=0 go build -o bin/ ./cmd/...

test:
	go test ./...

# go vet and golangci-lint, which is installed into bin/ on first use.
lint:
	.ci/run lint

# Format the .proto files and regenerate their Go code.
proto:
	.ci/run generate

# Pass flags in ARGS: make bench ARGS="-rounds 5".
bench:
	go -C bench run . $(ARGS)

# Everything that a change must pass.
ci:
	.ci/run
