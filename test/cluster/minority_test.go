package cluster_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/testkit"
	millpondv1 "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/test/cluster"
)

// probeTimeout is how long a broker that must not answer gets to do so.
const probeTimeout = time.Second

func (f *fixture) endOffsetOn(ctx context.Context, id int) (int64, error) {
	response, err := f.API(id).ListOffsets(ctx, &millpondv1.ListOffsetsRequest{Topic: topic})
	if err != nil {
		return 0, err
	}
	p := response.GetPartitions()[0]
	if p.GetError() != nil {
		return 0, errors.New(p.GetError().String())
	}
	return p.GetEndOffset(), nil
}

// epoch is the partition's leader epoch as one broker knows it.
func (f *fixture) epoch(id int) uint64 {
	f.t.Helper()
	metadata, err := f.API(id).Metadata(f.ctx, &millpondv1.MetadataRequest{Topics: []string{topic}})
	testkit.Must(f.t, err)
	return metadata.GetTopics()[0].GetPartitions()[0].GetLeaderEpoch()
}

// wantNoEndOffsetOn is for a broker without a majority, which cannot know the end.
func (f *fixture) wantNoEndOffsetOn(id int) {
	ctx, cancel := context.WithTimeout(f.ctx, probeTimeout)
	defer cancel()
	if end, err := f.endOffsetOn(ctx, id); err == nil {
		f.t.Errorf("without a majority, broker %d reported the end offset %d; the log ends at %d", id, end, f.end())
	}
}

// wantDeposed asks a leader that has been replaced, and is cut off, all that it must not answer.
func (f *fixture) wantDeposed(id int) {
	ctx, cancel := context.WithTimeout(f.ctx, probeTimeout)
	defer cancel()
	var probes sync.WaitGroup
	probes.Go(func() { f.wantNoEndOffsetOn(id) })
	probes.Go(func() {
		response, err := f.API(id).Fetch(ctx, &millpondv1.FetchRequest{Topic: topic, Offset: f.end()})
		if err == nil || !retriable(errorCode(err)) {
			f.t.Errorf("a fetch at the true end got {%v}, %v from the deposed leader; want a retriable error", response, err)
		}
	})
	probes.Go(func() {
		response, err := f.API(id).Fetch(ctx, &millpondv1.FetchRequest{Topic: topic, Offset: 0})
		if err == nil && response.GetEndOffset() < f.end() {
			f.t.Errorf("the deposed leader's fetch reported the end offset %d; the log ends at %d", response.GetEndOffset(), f.end())
		}
	})
	probes.Go(func() {
		if response, err := f.API(id).Produce(ctx, sequenced(7, 0, value(f.end()))); err == nil || !retriable(errorCode(err)) {
			f.t.Errorf("a write got {%v}, %v from the deposed leader; want a retriable error", response, err)
		}
	})
	probes.Wait()
	// That write may yet be passed on, so settle it as a client would: by retrying at the real leader.
	f.appendSequenced(7, 0)
}

func TestLeaderInAMinorityAcknowledgesNothingAndLosesItsTail(t *testing.T) {
	t.Parallel()
	f := newFixture(t, cluster.Config{}, nil)
	f.append(3)
	old := f.leader()
	f.Isolate(old)
	const tail = "never committed"
	answer := make(chan error, 1)
	ctx, giveUp := context.WithCancel(f.ctx)
	defer giveUp()
	go func() {
		_, err := f.API(old).Produce(ctx, sequenced(42, 0, tail))
		answer <- err
	}()
	f.awaitOnDisk(old, tail, true)

	f.leader(old)
	f.append(3)
	f.wantDeposed(old)
	giveUp()
	// The record is on a disk, so "not written" would be a lie.
	err := <-answer
	if code := errorCode(err); err == nil || code != millpondv1.ErrorCode_ERROR_CODE_UNSPECIFIED && code != millpondv1.ErrorCode_ERROR_CODE_OUTCOME_UNKNOWN {
		t.Fatalf("the write to the minority returned %v, want an unknown outcome", err)
	}

	f.HealAll()
	testkit.Must(t, f.WaitHealthy(f.ctx))
	f.awaitOnDisk(old, tail, false)
	f.wantLogOn(old)
}

func TestPausedLeaderIsReplacedAndDoesNotAnswerWhenItWakes(t *testing.T) {
	t.Parallel()
	f := newFixture(t, cluster.Config{}, nil)
	old := f.leader()
	f.streamThrough(func() { f.Pause(old) })

	// It wakes believing that it leads, and hears nothing to the contrary.
	f.Isolate(old)
	f.Resume(old)
	f.wantDeposed(old)

	f.HealAll()
	testkit.Must(t, f.WaitHealthy(f.ctx))
	f.append(3)
	f.wantLogOn(old)
}

func TestStreamSurvivesACutAroundTheLeader(t *testing.T) {
	t.Parallel()
	for name, cut := range map[string]func(f *fixture, leader, follower int){
		"both ways":      func(f *fixture, leader, follower int) { f.Cut(leader, follower) },
		"it is unheard":  func(f *fixture, leader, follower int) { f.CutOneWay(leader, follower) },
		"it cannot hear": func(f *fixture, leader, follower int) { f.CutOneWay(follower, leader) },
		"it cannot call": func(f *fixture, leader, follower int) { f.CutCalls(leader, follower) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, cluster.Config{}, nil)
			leader := f.leader()
			f.streamThrough(func() {
				for _, follower := range f.IDs(leader) {
					cut(f, leader, follower)
				}
			})
			f.HealAll()
			testkit.Must(t, f.WaitHealthy(f.ctx))
			f.wantLog()
		})
	}
}
