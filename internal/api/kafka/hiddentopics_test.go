package kafka_test

import (
	"encoding/base64"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/certstest"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

func TestAGroupTellsAMemberNothingOfTopicsThatItMayNotSee(t *testing.T) {
	n := startSecured(t, certstest.New(t), broker.Config{})
	n.create("open", 1)
	n.create("secret", 1)
	n.addUser("narrow", "read group g*", "read topic open")
	n.addUser("wide", "read group g*", "read topic open", "read topic secret")
	narrow, wide := n.login("narrow"), n.login("wide")

	// The leader of a Kafka group is sent every member's subscription.
	first := joinRequest("g", "open")
	first.MemberID = narrow.succeed(first).(*kmsg.JoinGroupResponse).MemberID
	second := joinRequest("g", "secret")
	second.InstanceID = new("other")
	wide.send(second)
	testkit.Until(testkit.Context(t), t, "the group rebalances", func() bool {
		return len(errorsIn(narrow.ask(&kmsg.HeartbeatRequest{Group: "g", MemberID: first.MemberID, Generation: 1}))) > 0
	})
	if got := narrow.expectErrors(first, kerr.GroupAuthorizationFailed).(*kmsg.JoinGroupResponse); len(got.Members) > 0 {
		t.Fatalf("the leader was sent %d subscriptions", len(got.Members))
	}
	// It makes way for a member that can lead.
	second.MemberID = wide.receive(second).(*kmsg.JoinGroupResponse).MemberID
	joined := wide.succeed(second).(*kmsg.JoinGroupResponse)
	if joined.LeaderID != second.MemberID {
		t.Fatalf("the leader is %q", joined.LeaderID)
	}

	// Members' ids are no secret within a group.
	assignment := &kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: "secret", Partitions: []int32{0}}}}
	sync := &kmsg.SyncGroupRequest{
		Group: "g", Generation: joined.Generation, MemberID: second.MemberID,
		GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: second.MemberID, MemberAssignment: assignment.AppendTo(nil)}},
	}
	wide.succeed(sync)
	if got := narrow.expectErrors(sync, kerr.GroupAuthorizationFailed).(*kmsg.SyncGroupResponse); len(got.MemberAssignment) > 0 {
		t.Errorf("another member's assignment was sent: %q", got.MemberAssignment)
	}

	_, err := n.grpc.Heartbeat(testkit.Context(t), &api.HeartbeatRequest{Group: "grpc", MemberId: "m", Join: &api.Join{Topics: []string{"secret"}}})
	testkit.Must(t, err)
	asNarrow := metadata.AppendToOutgoingContext(testkit.Context(t), "authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte("narrow:"+password)))
	got, err := n.grpc.Heartbeat(asNarrow, &api.HeartbeatRequest{Group: "grpc", MemberId: "m"})
	if status.Code(err) != codes.PermissionDenied || strings.Contains(err.Error(), "secret") {
		t.Errorf("a heartbeat under another member's id got {%v} and %v", got, err)
	}
}
