package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/test/cluster"
)

// streamThrough keeps batches in flight, and a reader at the end of the log,
// while fault strikes. Both must carry on as if it had not.
func (f *fixture) streamThrough(fault func()) {
	f.t.Helper()
	const bursts, burstRecords = 40, 250
	from := f.end()
	type outcome struct {
		values []string
		err    error
	}
	read := make(chan outcome, 1)
	go func() {
		var o outcome
		for r, err := range f.client.Read(f.ctx, client.ReadConfig{Topic: topic, From: client.AtOffset(from)}) {
			o.values, o.err = append(o.values, string(r.Value)), err
			if len(o.values) == bursts*burstRecords {
				break
			}
		}
		read <- o
	}()

	var inFlight []pending
	for burst := range bursts {
		inFlight = append(inFlight, f.enqueue(burstRecords)...)
		if burst == bursts/2 {
			fault()
		}
		if len(inFlight) > 4*burstRecords {
			f.wantAcks(inFlight[:burstRecords])
			inFlight = inFlight[burstRecords:]
		}
	}
	f.wantAcks(inFlight)
	o := <-read
	testkit.Must(f.t, o.err)
	testkit.WantEqual(f.t, "what the live reader saw", o.values, f.want[from:]...)
}

func TestLeaderDeathMidStreamLosesAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	f := newFixture(t, cluster.Config{}, nil)
	for range 3 {
		leader := f.leader()
		f.streamThrough(func() { f.Kill(leader) })
		f.restart(leader)
	}
	f.wantLog()
}

func TestClientCutOffFromTheLeaderCarriesOnAfterHealing(t *testing.T) {
	t.Parallel()
	f := newFixture(t, cluster.Config{}, nil)
	f.append(3)
	leader := f.leader()
	f.Cut(cluster.Clients, leader)
	records := f.enqueue(1)
	ctx, cancel := context.WithTimeout(f.ctx, 200*time.Millisecond)
	defer cancel()
	if _, err := records[0].ack.Wait(ctx); !errors.Is(err, client.ErrOutcomeUnknown) {
		t.Fatalf("giving up on a send across the cut returned %v, want an unknown outcome", err)
	}
	f.Heal(cluster.Clients, leader)
	f.wantAcks(records)
	f.wantLog()
}

func TestLostAcknowledgementThenLeaderDeathReturnsTheOriginalOffset(t *testing.T) {
	t.Parallel()
	f := newFixture(t, cluster.Config{}, nil)
	f.append(3)
	leader := f.leader()
	f.DropReplies(leader)
	unanswered := f.enqueue(1)
	eventually(t, "the record to commit", func() error {
		end, err := f.endOffsetOn(f.ctx, leader)
		if err == nil && end != f.end() {
			err = fmt.Errorf("the end offset is %d", end)
		}
		return err
	})
	// Another producer's record, so that only memory can supply the original offset.
	f.appendSequenced(42, 0)
	select {
	case <-unanswered[0].ack.Done():
		t.Fatal("the acknowledgement was not lost")
	default:
	}

	f.Kill(leader)
	f.wantAcks(unanswered)
	f.append(3)
	f.wantLog()
}

func TestWriteWithoutAMajorityIsUnknownAndThenResolved(t *testing.T) {
	t.Parallel()
	f := newFixture(t, cluster.Config{}, nil)
	f.append(3)
	leader := f.leader()
	followers := f.IDs(leader)
	// The cut hides the followers' death for a moment, in which the leader takes the record.
	f.Isolate(leader)
	unresolved := f.enqueue(1)
	f.Kill(followers...)
	f.awaitOnDisk(leader, value(unresolved[0].offset), true)
	f.HealAll()

	ctx, cancel := context.WithTimeout(f.ctx, time.Second)
	defer cancel()
	if position, err := unresolved[0].ack.Wait(ctx); !errors.Is(err, client.ErrOutcomeUnknown) {
		t.Fatalf("with one broker of three, the send returned %+v, %v; want an unknown outcome", position, err)
	}
	f.wantNoEndOffsetOn(leader)

	testkit.Must(t, f.Restart(f.ctx, followers[0]))
	f.wantAcks(unresolved)
	f.append(3)
	f.wantLog()
}

func TestSIGTERMHandsLeadershipOverFirst(t *testing.T) {
	t.Parallel()
	f := newFixture(t, cluster.Config{}, nil)
	leader := f.leader()
	// Cut off from each other, the followers cannot hold an election once the
	// leader is gone. Only a hand-over, with its vote, can begin a new epoch.
	followers := f.IDs(leader)
	f.append(3)
	before := f.epoch(leader)
	f.Cut(followers[0], followers[1])
	testkit.Must(t, f.Stop(f.ctx, leader))
	if !slices.ContainsFunc(followers, func(id int) bool { return f.epoch(id) > before }) {
		t.Fatalf("no follower had begun an epoch after %d when the leader exited", before)
	}
	f.HealAll()
	f.append(3)
	f.wantLog()
}

func TestRollingRestartIsInvisibleToClients(t *testing.T) {
	t.Parallel()
	f := newFixture(t, cluster.Config{}, nil)
	for _, id := range f.IDs() {
		f.streamThrough(func() { testkit.Must(t, f.Stop(f.ctx, id)) })
		f.restart(id)
	}
	f.wantLog()
}
