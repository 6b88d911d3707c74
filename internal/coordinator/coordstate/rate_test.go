package coordstate

import (
	"math"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

var paced = metadata.PartitionID{TopicID: "orders", Partition: 0}

func (r *rig) wantRate(want float64) {
	r.t.Helper()
	if got := Rate(r.group().GetPaces()[0], r.nowMs); math.Abs(got-want) > want/40 {
		r.t.Fatalf("the rate is %v, want %v", got, want)
	}
}

// consume commits a step of records each second.
func (r *rig) consume(seconds int, step int64, with *statepb.CommitOffsets) {
	for range seconds {
		r.nowMs += 1000
		r.commitWith(with, r.machine.Committed(testGroup, paced.TopicID, paced.Partition)+step)
	}
}

func (r *rig) commitWith(c *statepb.CommitOffsets, offset int64) {
	c.Group, c.Offsets = testGroup, []*statepb.Offset{offsetAt(paced, offset, 0)}
	r.must(&statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Commit{Commit: c}})
}

// The rig restores a twin before each command, so this covers a failover too.
func TestTheRateFollowsTheLastMinuteAndLeavesOutJumps(t *testing.T) {
	r, plain := newRig(t), new(statepb.CommitOffsets)
	r.commitWith(plain, 1_000_000)
	r.wantRate(0)
	r.consume(3, 100, plain)
	r.wantRate(100)
	r.consume(70, 10, plain)
	r.wantRate(10)

	r.want(ok, r.seek(offsetAt(paced, 5_000_000, 0)))
	r.wantRate(10)
	r.want(ok, r.seek(offsetAt(paced, 0, 0)))
	r.commitWith(&statepb.CommitOffsets{Skip: true}, 9000)
	r.commitWith(&statepb.CommitOffsets{Caller: &statepb.ClassicCaller{Generation: -1}}, 99_000)
	r.consume(2, 10, plain)
	r.wantRate(10)

	r.nowMs += 30_000
	r.wantRate(10 * 26.0 / 55) // the commits of seconds 50 to 75, at second 105
	r.nowMs += 30_000
	r.wantRate(0)
}

func TestTransactionsAndKafkaConsumersOutsideAGroupHaveARate(t *testing.T) {
	r, outside := newRig(t), &statepb.CommitOffsets{Caller: &statepb.ClassicCaller{Generation: -1}}
	r.commitWith(outside, 0)
	r.consume(4, 50, outside)
	r.wantRate(50)

	next := r.init("relay", 1).GetCurrent()
	for _, commit := range []bool{false, true} {
		r.want(ok, r.add(next, paced))
		r.want(ok, r.commit(next, offsetAt(paced, 400, 0)))
		r.wantRate(50)
		state := r.decide(next, commit)
		r.finish(state.GetLast())
		next = state.GetCurrent()
	}
	r.wantRate(100)
}

func TestNoOffsetsAreDroppedOnTheWordOfMetadataFromBeforeAProtection(t *testing.T) {
	for name, command := range map[string]*statepb.CoordinatorCommand{
		"delete": {RequestId: 1, Kind: &statepb.CoordinatorCommand_DeleteGroup{DeleteGroup: testGroup}},
		"expire": {Kind: &statepb.CoordinatorCommand_Expire{Expire: &statepb.Expire{Groups: []string{testGroup}}}},
		"delete offsets": {Kind: &statepb.CoordinatorCommand_DeleteOffsets{
			DeleteOffsets: &statepb.DeleteOffsets{Group: testGroup, Partitions: []*statepb.PartitionRef{paced.Ref()}},
		}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.want(ok, r.commit(nil, offsetAt(paced, 5, 0)))
			r.must(joining("a", "", time.Hour))
			r.leave("a")
			if d := command.GetDeleteOffsets(); d != nil {
				d.Version = r.group().GetVersion()
			}
			r.nowMs += day.Milliseconds()
			r.must(&statepb.CoordinatorCommand{MetadataIndex: 8, Kind: &statepb.CoordinatorCommand_Protect{Protect: &statepb.Protect{}}})

			command.MetadataIndex = 7
			if _, err := r.apply(command); command.GetExpire() == nil {
				r.want(errcode.Unavailable, err)
			}
			r.wantOffset(paced, 5)
			command.MetadataIndex = 8
			r.must(command)
			r.wantOffset(paced, -1)
		})
	}
}
