package cluster_test

import (
	"errors"
	"testing"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/test/cluster"
)

var smallSegments = map[string]string{"segment.bytes": "4096"}

// fillSegments appends enough, in separate batches, to fill n small segments.
func (f *fixture) fillSegments(n int) {
	f.t.Helper()
	for range 2 * n {
		f.append(20)
	}
}

func (f *fixture) trim(before int64) {
	f.t.Helper()
	start, err := f.client.TrimPartition(f.ctx, topic, 0, before)
	if err != nil || start != before {
		f.t.Fatalf("the trim before %d returned %d, %v", before, start, err)
	}
	f.start = start
}

// limitBytes applies retention.bytes once, and lifts it so that the log start holds still.
func (f *fixture) limitBytes(limit string, mustRemove int64) {
	f.t.Helper()
	setLimit := func(limit string) {
		_, err := f.client.AlterTopic(f.ctx, client.TopicChange{Name: topic, Config: map[string]string{"retention.bytes": limit}})
		testkit.Must(f.t, err)
	}
	setLimit(limit)
	f.awaitOnDisk(f.leader(), value(mustRemove), false)
	setLimit("")
	offsets, err := f.client.ListOffsets(f.ctx, client.OffsetQuery{Topic: topic})
	testkit.Must(f.t, err)
	f.start = offsets[0].StartOffset
}

func TestFollowerBehindTheLogStartGetsAllThatIsRetained(t *testing.T) {
	t.Parallel()
	for name, remove := range map[string]func(f *fixture, missed int64){
		"trim":            func(f *fixture, _ int64) { f.trim(f.end() / 2) },
		"retention.bytes": func(f *fixture, missed int64) { f.limitBytes("40000", missed) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, cluster.Config{}, smallSegments)
			f.append(3)
			behind := f.IDs(f.leader())[0]
			f.Kill(behind)
			quiet := f.appendSequenced(42, 0)
			f.fillSegments(20)
			missed := quiet + 100
			remove(f, missed)
			for _, id := range f.IDs(behind) {
				f.awaitOnDisk(id, value(missed), false)
			}
			if retained := f.end() - f.start; retained < 200 {
				t.Fatalf("only %d records are retained", retained)
			}

			f.restart(behind)
			f.restart(behind) // What it was sent must also survive a crash.
			f.wantLogOn(behind)
			f.wantRecognised(42, 0, quiet)
		})
	}
}

func TestRetryIsRecognisedAfterRetentionRemovedItsRecord(t *testing.T) {
	t.Parallel()
	f := newFixture(t, cluster.Config{}, smallSegments)
	quiet := f.appendSequenced(42, 0)
	f.fillSegments(5)
	f.trim(f.end())
	for _, id := range f.IDs() {
		f.awaitOnDisk(id, value(quiet), false)
	}
	f.wantRecognised(42, 0, quiet)

	f.restart(f.IDs()...)
	f.wantRecognised(42, 0, quiet)
	f.appendSequenced(42, 1)
	f.append(3)
	f.wantLog()
}

func TestGroupBelowTheLogStartIsToldHowMuchIsGone(t *testing.T) {
	t.Parallel()
	f := newFixture(t, cluster.Config{}, nil)
	f.append(100)
	testkit.Must(t, f.client.CommitOffsets(f.ctx, group, client.GroupOffset{Topic: topic, Offset: 10}))
	f.trim(70)
	f.Kill(f.leader()) // The trim must have reached its successor.

	var err error
	for _, err = range f.client.Read(f.ctx, client.ReadConfig{Topic: topic, Group: group, StopAtEnd: true}) {
		break
	}
	if outOfRange, ok := errors.AsType[*client.OutOfRangeError](err); !ok || outOfRange.Lost() != 60 {
		t.Errorf("the read began with %v, want an error for 60 lost records", err)
	}
	f.wantLog()
}
