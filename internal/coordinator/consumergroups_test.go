package coordinator

import (
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/coordinator/consumer"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/fakelog"
)

func TestTheConsumerProtocolWaitsForEveryBrokersUpgrade(t *testing.T) {
	f := newFixture(t)
	testkit.Must(t, f.node.Restore(fakelog.StateWith(t, f.node.Machine, &statepb.Broker{Id: 9, Disk: "other", FeatureLevel: 1}), nil))
	_, err := f.Groups.HeartbeatConsumer(f.ctx, "billing", consumer.Heartbeat{MemberID: "m", Topics: []string{"orders"}})
	fakelog.WantCode(t, "a join", err, errcode.Unavailable)
	_, err = f.Groups.DescribeConsumers(f.ctx, "billing")
	fakelog.WantCode(t, "a description", err, errcode.UnknownGroup)
}

func TestAConsumerGroupExpiresOnlyWithoutMembersAndOffsets(t *testing.T) {
	f := newFixture(t)
	machine := f.logs[coordstate.Of("billing", len(f.logs))].Machine().(*coordstate.Machine)
	beat := func(epoch int32) {
		_, err := f.Groups.HeartbeatConsumer(f.ctx, "billing", consumer.Heartbeat{MemberID: "m", Epoch: epoch, Topics: []string{"orders"}})
		testkit.Must(t, err)
	}
	expect := func(when string, want int) {
		if groups, _ := machine.Expired(time.Now().Add(time.Hour).UnixMilli()); len(groups) != want {
			t.Errorf("%s, these would expire in an hour: %q", when, groups)
		}
	}
	beat(consumer.JoinEpoch)
	expect("with a member", 0)
	beat(consumer.LeaveEpoch)
	expect("with nothing", 1)
	f.commit(5)
	expect("with an offset", 0)
}
