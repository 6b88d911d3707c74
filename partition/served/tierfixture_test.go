package served_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/storage/tier"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	"github.com/millpond-log/millpond/internal/testkit/memstore"
)

const (
	storePace = 100 * time.Millisecond
	storeDay  = 8640 * storePace
	tiered    = "remote.storage.enable=true"
	// small makes an object of about 16 records.
	small       = "segment.bytes=4096"
	keepNothing = "local.retention.ms=0"
)

var errStoreDown = errors.New("the store is down")

type tieredCluster struct {
	*cluster
	store *memstore.Store
}

func using(store *memstore.Store) embedded.Option {
	return embedded.In(broker.Environment{Store: store, StorePace: storePace})
}

// startTiered is start with an object store.
func startTiered(t *testing.T, size int, store *memstore.Store, settings ...string) tieredCluster {
	c := tieredCluster{&cluster{embedded.NewCluster(t, size, embedded.Kafka, embedded.HTTP, using(store))}, store}
	c.Ctx = testkit.ContextFor(t, 10*time.Minute)
	c.Create(topic, 1, settings...)
	return c
}

// send writes the records with the numbers from up to to, each in its own batch.
func (c tieredCluster) send(from, to int64) {
	c.T.Helper()
	var records []client.Record
	for number := from; number < to; number++ {
		records = append(records, record(number))
	}
	c.Send(records...)
}

func (c tieredCluster) offsets() client.PartitionOffsets { return c.Offsets(topic)[0] }

func (c tieredCluster) awaitAllRemote() {
	c.T.Helper()
	c.Eventually("the brokers have dropped every record", func() bool { return c.offsets().LocalStartOffset == c.offsets().EndOffset })
}

// objects lists those of partitions, oldest first.
func (c tieredCluster) objects() (names []tier.Name) {
	for _, object := range slices.Sorted(maps.Keys(c.store.Objects())) {
		if name, ours := tier.ParseName(object); ours {
			names = append(names, name)
		}
	}
	return names
}

func (c tieredCluster) expectNumbers(got []string, from, to int64) {
	c.T.Helper()
	var want []string
	for number := from; number < to; number++ {
		want = append(want, string(value(number)))
	}
	if !slices.Equal(got, want) {
		c.T.Fatalf("got %d records, and not the numbers from %d to %d in order", len(got), from, to)
	}
}

func (c tieredCluster) values() (values []string) {
	c.T.Helper()
	for _, r := range c.Records(topic) {
		values = append(values, string(r.Value))
	}
	return values
}

func (c tieredCluster) kafkaValues(count int) (values []string) {
	c.T.Helper()
	k := c.kafka(kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	defer k.Close()
	for len(values) < count {
		fetches := k.PollFetches(c.Ctx)
		testkit.Must(c.T, fetches.Err())
		for _, r := range fetches.Records() {
			values = append(values, string(r.Value))
		}
	}
	return values
}

func (c tieredCluster) awaitProblem(parts ...string) {
	c.T.Helper()
	testkit.Retry(c.T, "the status to have the problem", func() error {
		status, err := c.ClusterStatus(c.Ctx)
		problems := strings.Join(status.Problems, "\n")
		if slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(problems, part) }) {
			return errors.Join(err, fmt.Errorf("the problems are %q, want %q", problems, parts))
		}
		return nil
	})
}

// awaitSweeps returns once any broker that might delete has had the chance.
func (c tieredCluster) awaitSweeps() {
	c.T.Helper()
	const witness = "witness"
	before := len(c.objects())
	c.Create(witness, 1, tiered, keepNothing)
	c.Send(client.Record{Topic: witness})
	c.Eventually("the witness has an object", func() bool { return c.Offsets(witness)[0].LocalStartOffset == 1 })
	testkit.Must(c.T, c.DeleteTopic(c.Ctx, witness))
	c.Eventually("the witness's object has gone", func() bool { return len(c.objects()) <= before })
}

// stall has the store answer nothing until resume is called.
func (c tieredCluster) stall() (resume func()) {
	resumed := make(chan struct{})
	c.store.Intercept(func(ctx context.Context, _ memstore.Op, _ string, do func() error) error {
		select {
		case <-resumed:
			return do()
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	return func() { close(resumed) }
}
