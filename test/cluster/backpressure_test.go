package cluster_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/test/cluster"
)

func (f *fixture) boundsOf(name string) client.PartitionOffsets {
	f.t.Helper()
	offsets, err := f.client.ListOffsets(f.ctx, client.OffsetQuery{Topic: name})
	testkit.Must(f.t, err)
	return offsets[0]
}

func TestAProducerThatIsHeldBackRidesOutFailovers(t *testing.T) {
	t.Parallel()
	const maxLag, batchRecords, total = 40, 10, 400
	f := newFixture(t, cluster.Config{}, map[string]string{"protect.groups": group, "protect.max.lag": fmt.Sprint(maxLag)})
	records := f.enqueue(total)
	for committed := int64(0); committed < total; committed += maxLag / 2 {
		testkit.Must(t, f.client.CommitOffsets(f.ctx, group, client.GroupOffset{Topic: topic, Offset: committed}))
		victim := 0
		switch committed {
		case total / 4:
			victim = f.leader()
		case total / 2:
			victim = int(f.describeGroup(group).GetCoordinator())
		}
		if victim != 0 {
			f.Kill(victim)
		}
		eventually(t, "the producer to reach the limit", func() error {
			end := f.boundsOf(topic).EndOffset
			if end-committed >= maxLag+batchRecords {
				t.Fatalf("the lag is %d", end-committed)
			} else if end < min(committed+maxLag, total) {
				return fmt.Errorf("the log ends at %d, with the group at %d", end, committed)
			}
			return nil
		})
		if victim != 0 {
			f.restart(victim)
		}
	}
	f.wantAcks(records)
	f.wantLog()
}

func TestNothingIsRemovedOrLetInWhileAProtectedGroupsOffsetsCannotBeLearned(t *testing.T) {
	t.Parallel()
	const guarded, witness = "guarded", "witness"
	f := newFixture(t, cluster.Config{Brokers: 5}, nil)
	for name, groups := range map[string]string{guarded: group, witness: ""} {
		_, err := f.client.CreateTopic(f.ctx, client.TopicSpec{Name: name, ReplicationFactor: 5, Config: map[string]string{"protect.groups": groups}})
		testkit.Must(t, err)
	}
	alter := func(name, key, value string) {
		_, err := f.client.AlterTopic(f.ctx, client.TopicChange{Name: name, Config: map[string]string{key: value}})
		testkit.Must(t, err)
	}
	awaitStart := func(name string, want int64) {
		eventually(t, "retention in "+name, func() error {
			if start := f.boundsOf(name).StartOffset; start != want {
				return fmt.Errorf("the log starts at %d, want %d", start, want)
			}
			return nil
		})
	}
	send := func(name string) {
		_, err := f.producer.Send(f.ctx, client.Record{Topic: name})
		testkit.Must(t, err)
	}
	send(guarded)
	send(guarded)
	testkit.Must(t, f.client.CommitOffsets(f.ctx, group, client.GroupOffset{Topic: guarded, Offset: 1}))
	alter(guarded, "protect.max.lag", "1")
	testkit.Must(t, f.WaitHealthy(f.ctx))

	// The coordinator loses its majority. The topics and the metadata keep theirs.
	var dead []int
	for len(dead) < 2 {
		if id := int(f.describeGroup(group).GetCoordinator()); id != 0 && (len(dead) == 0 || id != dead[0]) {
			f.Kill(id)
			dead = append(dead, id)
		}
	}
	alter(guarded, "retention.ms", "0")
	alter(witness, "retention.ms", "0")
	for want := range int64(2) {
		send(witness)
		awaitStart(witness, want+1)
	}
	_, err := f.newProducer(client.ProducerConfig{DeliveryTimeout: 2 * time.Second}).Send(f.ctx, client.Record{Topic: guarded})
	if !errors.Is(err, client.ErrGroupBehind) || !strings.Contains(err.Error(), "its coordinator does not answer") {
		t.Errorf("the write got %v", err)
	}
	if start := f.boundsOf(guarded).StartOffset; start != 0 {
		t.Fatalf("the log starts at %d", start)
	}
	f.restart(dead...)
	awaitStart(guarded, 1)
}
