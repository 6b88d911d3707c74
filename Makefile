.PHONY: build dist baseline fixture test sim soak upgrade lint proto interop bench ci

VERSION = 0.1.0

# bin/broker and bin/client.
build:
	CGO_ENABLED=0 go build -o bin/ ./cmd/...

# The release archives and SHA256SUMS, in dist/. For fewer: make dist PLATFORMS=linux/amd64.
dist:
	go run ./internal/tools/dist -version '$(VERSION)' $(if $(PLATFORMS),-platforms '$(PLATFORMS)')

# Record the Go API, the protos and the command lines that later versions must keep.
baseline:
	.ci/run baseline

# Write the data directories and the backup of this version, which later ones must open.
fixture:
	go test -C test/compat -count=1 -run '^TestReleases$$' -write '$(VERSION)'

test:
	go test ./...

# The soak's traffic and more faults on virtual time, in JOBS processes: make sim COUNT=2000 SEED=1.
sim:
	test/cluster/sim/run $(or $(SEED),$(shell date +%s)) $(or $(COUNT),100) $(or $(JOBS),$(shell getconf _NPROCESSORS_ONLN)) $(ARGS)

# Traffic under random faults, checked: make soak DURATION=1h, or COUNT=200 SEED=1 PARALLEL=4.
# Without SEED it starts from the time, so that each run tries new schedules.
soak:
	go test -C test/cluster -run '^TestSoak$$' -timeout 0 -soak.seed $(or $(SEED),$(shell date +%s)) -soak.count $(or $(COUNT),20) \
		-soak.duration $(or $(DURATION),0) -soak.parallel $(or $(PARALLEL),4) -soak.length $(or $(LENGTH),5s) $(ARGS)

# Upgrade a cluster of the last release to this tree, a broker at a time, under checked traffic.
upgrade:
	.ci/run upgrade

# go vet and golangci-lint, which is installed into bin/ on first use.
lint:
	.ci/run lint

# Format the .proto files and regenerate their Go code.
proto:
	.ci/run generate

# Kafka's clients and Spark against a cluster, and backups and tiered storage against SeaweedFS.
# Pass flags in ARGS: make interop ARGS="-run Kcat -v".
interop:
	test/interop/setup
	go test -count=1 -timeout 30m -tags interop ./test/interop ./internal/storage/objectstore $(ARGS)

# Millpond against Kafka, JetStream and the disk. Pass flags in ARGS: make bench ARGS="-rounds 5".
bench:
	go -C bench build -o ../bin/bench .
	bin/bench $(ARGS)

# Everything that a change must pass.
ci:
	.ci/run
