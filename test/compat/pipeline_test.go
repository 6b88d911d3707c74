package compat_test

import (
	"errors"
	"path/filepath"
	"testing"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/stream"
)

// 0.1.0 forgot each window as it closed. Counting a late record from zero would pass for a revision.
func TestAWindowThatTheFirstReleaseClosedIsNotRevised(t *testing.T) {
	t.Parallel()
	c := start(t, openedAt, nodeDirs(unpack(t, filepath.Join("testdata", "0.1.0", nodesFile)))...)
	c.send(client.NoCompression, client.Record{Topic: "clicks", Value: []byte(`"home"`), EventTime: writtenAt.Add(-10 * time.Minute)})
	p := stream.New(stream.Config{Name: "counter", StopAtEnd: true, Logger: testkit.Logger(t)})
	stream.Aggregate(stream.From(p, stream.DecodeJSON[string], "clicks"), "count", time.Minute,
		func(page string) string { return page },
		func(count int, _ string) int { return count + 1 }).To("counts", stream.EncodeJSON)
	if err := p.Run(c.Ctx, c.Client); !errors.Is(err, stream.ErrLateRecords) {
		t.Fatalf("got %v, want the record to be late", err)
	}
	if counts, late := c.read("counts", client.ReadCommitted), c.read("__late.counter", client.ReadCommitted); len(counts) != 1 || len(late) != 1 {
		t.Errorf("there are %d results and %d late records, want one of each", len(counts), len(late))
	}
}
