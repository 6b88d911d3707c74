package coordinator_test

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

func TestCodesOfAGroupThatDoesNotExist(t *testing.T) {
	c, stranger := start(t, 1), seat{id: "stranger", generation: 1}
	c.expect(c.heartbeat(stranger), kerr.UnknownMemberID)
	c.expect(c.sync(stranger, "").ErrorCode, kerr.UnknownMemberID)
	c.expect(ask[*kmsg.JoinGroupResponse](c, joinRequest(stranger)).ErrorCode, kerr.UnknownMemberID)
	c.expect(c.commit(stranger, 0, 1, ""), kerr.GroupIDNotFound)
	c.expect(c.deleteGroup(), kerr.GroupIDNotFound)
	code, _ := c.deleteOffset()
	c.expect(code, kerr.GroupIDNotFound)
	c.expectOffset(-1)
	if got := c.describe(); got.ErrorCode != kerr.GroupIDNotFound.Code || got.State != "Dead" {
		t.Errorf("the group is %+v", got)
	}
	hasty, mute := joinRequest(outsider), joinRequest(outsider)
	hasty.SessionTimeoutMillis, mute.Protocols = 100, nil
	c.expect(ask[*kmsg.JoinGroupResponse](c, hasty).ErrorCode, kerr.InvalidSessionTimeout)
	c.expect(ask[*kmsg.JoinGroupResponse](c, mute).ErrorCode, kerr.InconsistentGroupProtocol)
	c.expect(ask[*kmsg.JoinGroupResponse](c, joinRequest(outsider)).ErrorCode, kerr.MemberIDRequired)
}

func TestCodesOfAStaleGeneration(t *testing.T) {
	c := start(t, 1)
	first := c.join(outsider)
	c.expect(c.commit(first, 0, 1, ""), kerr.RebalanceInProgress)
	if got := c.sync(first, "\xff opaque"); string(got.MemberAssignment) != "\xff opaque" {
		t.Errorf("the sync got %+v", got)
	}
	c.expect(c.commit(first, 0, 2, ""), nil)
	second := c.join(first)
	c.expect(c.sync(first, "").ErrorCode, kerr.IllegalGeneration)
	c.expect(c.sync(second, "").ErrorCode, nil)
	c.expect(c.heartbeat(first), kerr.IllegalGeneration)
	c.expect(c.commit(first, 0, 3, ""), kerr.IllegalGeneration)
	c.expect(c.commit(outsider, 0, 4, ""), kerr.UnknownMemberID)
	c.expect(c.deleteGroup(), kerr.NonEmptyGroup)
	_, code := c.deleteOffset()
	c.expect(code, kerr.GroupSubscribedToTopic)

	c.expect(c.leave(second), nil)
	c.expect(c.leave(second), kerr.UnknownMemberID)
	c.expect(c.commit(second, 0, 5, ""), kerr.UnknownMemberID)
	c.expectOffset(2)
	_, code = c.deleteOffset()
	c.expect(code, nil)
	c.expectOffset(-1)
	if got := c.describe(); got.State != "Empty" || got.ProtocolType != "consumer" {
		t.Errorf("the group is %+v", got)
	}
	c.expect(c.deleteGroup(), nil)
}

func TestCodesOfAStaticMemberThatIsReplaced(t *testing.T) {
	c := start(t, 1)
	old := c.join(seat{instance: new("host-1")})
	c.sync(old, "mine")
	restarted := c.join(seat{instance: old.instance})
	if got := c.sync(restarted, "ignored"); restarted.generation != old.generation || string(got.MemberAssignment) != "mine" {
		t.Errorf("after generation %d came %d, and the sync got %+v", old.generation, restarted.generation, got)
	}
	c.expect(c.heartbeat(old), kerr.FencedInstanceID)
	c.expect(c.commit(old, 0, 1, ""), kerr.FencedInstanceID)
	c.expect(ask[*kmsg.JoinGroupResponse](c, joinRequest(old)).ErrorCode, kerr.FencedInstanceID)
	c.expect(c.heartbeat(restarted), nil)
	c.expect(c.leave(seat{instance: old.instance}), nil)
	c.expect(c.heartbeat(restarted), kerr.UnknownMemberID)
}

func TestCodesOfCommitsWithoutMembers(t *testing.T) {
	c := start(t, 1)
	c.expect(c.commit(outsider, 0, 9, "first"), nil)
	c.expect(c.commit(outsider, 0, 4, "second"), nil)
	c.expect(c.commit(outsider, 0, 5, strings.Repeat("x", 4097)), kerr.OffsetMetadataTooLarge)
	c.expect(c.commit(outsider, partitions, 5, ""), kerr.UnknownTopicOrPartition)
	if got := c.offset(true); got.Offset != 4 || *got.Metadata != "second" || got.LeaderEpoch != 7 {
		t.Errorf("the offset is %+v", got)
	}
	all := ask[*kmsg.OffsetFetchResponse](c, &kmsg.OffsetFetchRequest{Groups: []kmsg.OffsetFetchRequestGroup{{Group: group, MemberEpoch: -1}, {Group: "other", MemberEpoch: -1}}})
	for _, g := range all.Groups {
		c.expect(g.ErrorCode, nil)
		if len(all.Groups) != 2 || (len(g.Topics) == 1) != (g.Group == group) {
			t.Errorf("all offsets are %+v", all.Groups)
		}
	}
}

func TestCodesOfTransactionsInOneEpoch(t *testing.T) {
	c := start(t, 1)
	c.expect(c.add(epoch{1, 0}, 0), kerr.InvalidProducerIDMapping)
	_, code := c.tryInit(noEpoch, 0)
	c.expect(code, kerr.InvalidTransactionTimeout)
	e := c.init(noEpoch)
	c.expect(c.end(e, true), kerr.InvalidTxnState)
	c.expect(c.add(e, 0, partitions), kerr.OperationNotAttempted)
	c.expect(c.add(e, 1), nil)
	c.expect(c.write(e, 0, "not added"), kerr.TransactionAbortable)
	c.expect(c.stage(e, outsider, 1), kerr.TransactionAbortable)
	c.kafka = c.client(kgo.MaxVersions(kversion.V3_7_0())) // which does not know that code
	c.expect(c.write(e, 0, "not added"), kerr.InvalidTxnState)
	c.expect(c.stage(e, outsider, 1), kerr.InvalidTxnState)

	c.expect(c.add(e, 0), nil)
	c.expect(c.write(e, 0, "one"), nil)
	c.expect(c.addOffsets(e), nil)
	c.expect(c.stage(e, outsider, 5), nil)
	c.expect(c.offset(true).ErrorCode, kerr.UnstableOffsetCommit)
	c.expectOffset(-1)
	c.expect(c.end(e, true), nil)
	c.expect(c.end(e, true), nil)
	c.expect(c.end(e, false), kerr.InvalidTxnState)
	c.expect(c.write(e, 1, "late"), kerr.InvalidTxnState)
	c.expect(c.stage(e, outsider, 6), kerr.InvalidTxnState)
	c.expectOffset(5)

	c.expect(c.add(e, 0), nil)
	c.expect(c.write(e, 1, "aborted"), nil)
	c.expect(c.addOffsets(e), nil)
	c.expect(c.stage(e, outsider, 7), nil)
	c.expect(c.end(e, false), nil)
	c.expect(c.add(e, 0), nil)
	c.expect(c.write(e, 3, "gap"), kerr.OutOfOrderSequenceNumber)
	c.expect(c.write(e, 2, "two"), nil)
	c.expect(c.end(e, true), nil)
	c.expectOffset(5)
	c.expectCommitted("one", "two")
}

func TestCodesOfAStaleEpoch(t *testing.T) {
	c := start(t, 1)
	old := c.init(noEpoch)
	c.expect(c.add(old, 0), nil)
	c.expect(c.addOffsets(old), nil)
	c.expect(c.write(old, 0, "abandoned"), nil)
	successor := c.init(noEpoch)
	c.expect(c.write(old, 1, "zombie"), kerr.InvalidProducerEpoch)
	c.expect(c.stage(old, outsider, 1), kerr.InvalidProducerEpoch)
	c.expect(c.add(old, 0), kerr.ProducerFenced)
	c.expect(c.addOffsets(old), kerr.ProducerFenced)
	c.expect(c.end(old, true), kerr.ProducerFenced)
	_, code := c.tryInit(old, 60_000)
	c.expect(code, kerr.ProducerFenced)

	bumped := c.init(successor)
	if again := c.init(successor); bumped != (epoch{old.producerID, successor.number + 1}) || again != bumped {
		t.Errorf("after %v came %v, and a retry got %v", successor, bumped, again)
	}
	member := c.join(outsider)
	c.sync(member, "")
	c.expect(c.addOffsets(bumped), nil)
	c.expect(c.stage(bumped, seat{id: member.id, generation: member.generation - 1}, 2), kerr.IllegalGeneration)
	c.expect(c.stage(bumped, member, 3), nil)
	c.expect(c.add(bumped, 0), nil)
	c.expect(c.write(bumped, 0, "kept"), nil)
	c.expect(c.end(bumped, true), nil)
	c.expectCommitted("kept")
	c.expectOffset(3)
}
