package coordstate

import (
	"errors"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/classic"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

var input = metadata.PartitionID{TopicID: "orders", Partition: 0}

func (r *rig) initKeptEpoch(held *statepb.TransactionRef) (*statepb.TransactionState, error) {
	result, err := r.apply(&statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Init{
		Init: &statepb.InitTransactions{Id: "x", KeepsEpoch: true, Held: held, TimeoutMs: timeout.Milliseconds()},
	}})
	if err != nil {
		return nil, err
	}
	return result.GetTransactions()[0], nil
}

func (r *rig) kafkaProducer(held *statepb.TransactionRef) *statepb.TransactionRef {
	r.t.Helper()
	state, err := r.initKeptEpoch(held)
	r.want(ok, err)
	return state.GetCurrent()
}

func (r *rig) addKafka(ref *statepb.TransactionRef) error {
	_, err := r.apply(&statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Add{
		Add: &statepb.AddParticipants{Transaction: ref, Participants: []*statepb.PartitionRef{input.Ref()}, KeepsEpoch: true},
	}})
	return err
}

func (r *rig) verify(ref *statepb.TransactionRef) (uint64, error) {
	return r.machine.Verify(&statepb.VerifyParticipant{Transaction: ref, Participant: input.Ref()})
}

// open begins a transaction, and returns the serial that it follows.
func (r *rig) open(ref *statepb.TransactionRef) uint64 {
	r.t.Helper()
	r.want(ok, r.addKafka(ref))
	afterSerial, err := r.verify(ref)
	r.want(ok, err)
	return afterSerial
}

func (r *rig) endKeptEpoch(ref *statepb.TransactionRef, commit bool) error {
	_, err := r.end(&statepb.EndTransaction{Transaction: ref, Commit: commit, KeepsEpoch: true})
	return err
}

func (r *rig) writeMarker() {
	d := r.machine.Ending("x")
	r.must(&statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Mark{
		Mark: &statepb.MarkOffsets{ProducerId: d.GetTransaction().GetProducerId(), NextEpoch: NextEpoch(d), Commit: d.GetCommitted(), Serial: d.GetSerial()},
	}})
	r.must(&statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Completed{Completed: &statepb.Completed{Id: "x", Serial: d.GetSerial()}}})
}

func (r *rig) commitKafka(member string, generation int32, ref *statepb.TransactionRef, afterSerial uint64, offset int64) error {
	o := offsetAt(input, offset, 0)
	o.Note = &statepb.OffsetNote{Metadata: []byte("note"), LeaderEpoch: 3}
	_, err := r.apply(&statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Commit{Commit: &statepb.CommitOffsets{
		Group: testGroup, Offsets: []*statepb.Offset{o}, Transaction: ref, AfterSerial: afterSerial,
		Caller: &statepb.ClassicCaller{MemberId: member, Generation: generation},
	}}})
	return err
}

func (r *rig) record(generation int32, members ...string) error {
	record := &statepb.ClassicGroup{Generation: generation}
	for _, id := range members {
		record.Phase, record.Members = classic.Stable, append(record.Members, &statepb.ClassicMember{Id: id})
	}
	_, err := r.apply(&statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_RecordClassic{RecordClassic: &statepb.RecordClassic{Group: testGroup, Classic: record}}})
	return err
}

func TestKafkaCommitsAreFencedByGenerationAndMayMoveBack(t *testing.T) {
	r := newRig(t)
	r.want(ok, r.record(1, "a"))
	r.want(ok, r.commitKafka("a", 1, nil, 0, 9))
	r.want(ok, r.commitKafka("a", 1, nil, 0, 5))
	r.want(ok, r.record(2, "a", "b"))
	if err := r.commitKafka("a", 1, nil, 0, 7); !errors.Is(err, classic.ErrStaleGeneration) {
		t.Errorf("a commit of the generation before got %v", err)
	}
	r.wantOffset(input, 5)

	r.want(ok, r.record(3))
	r.want(ok, r.commit(nil, offsetAt(input, 4, 0)))
	if o := r.group().GetOffsets()[0]; o.GetOffset() != 5 || string(o.GetNote().GetMetadata()) != "note" {
		t.Errorf("a gRPC commit that is behind left {%v}", o)
	}
	r.want(ok, r.commit(nil, offsetAt(input, 6, 0)))
	if o := r.group().GetOffsets()[0]; o.GetOffset() != 6 || o.GetNote() != nil {
		t.Errorf("a gRPC commit that is ahead left {%v}", o)
	}
	r.want(ok, r.commitKafka("", -1, nil, 0, -1))
	r.pass(9 * time.Minute)
	if r.group() == nil || len(r.group().GetOffsets()) > 0 {
		t.Errorf("after a negative commit the group is {%v}", r.group())
	}
	r.pass(2 * time.Minute)
	if r.group() != nil {
		t.Errorf("a group that holds nothing is still {%v}", r.group())
	}
}

func TestAGroupHasMembersOfOneProtocolAtATime(t *testing.T) {
	r := newRig(t)
	r.want(ok, r.record(1, "a"))
	_, err := r.apply(joining("g", "", 0, sized("orders", 1)))
	r.want(errcode.GroupInUse, err)
	r.want(errcode.NotOwner, r.commit(nil, offsetAt(input, 1, 0)))
	r.want(errcode.GroupInUse, r.seek(offsetAt(input, 1, 0)))

	r.want(ok, r.record(2))
	r.join("g", sized("orders", 1))
	r.want(errcode.GroupInUse, r.record(3, "a"))
	r.want(errcode.UnknownMember, r.commitKafka("", -1, nil, 0, 1))
	r.leave("g")
	r.want(ok, r.record(3, "a"))
}

func TestOffsetsThatArriveAfterTheirMarkerDoNotJoinTheNextTransaction(t *testing.T) {
	r := newRig(t)
	ref := r.kafkaProducer(nil)
	first := r.open(ref)
	r.want(ok, r.commitKafka("", -1, ref, first, 10))
	r.want(ok, r.endKeptEpoch(ref, true))
	if err := r.addKafka(ref); !errors.Is(err, ErrStillEnding) {
		t.Errorf("before the marker, the next transaction got %v", err)
	}
	r.writeMarker()
	r.wantOffset(input, 10)
	_, err := r.verify(ref)
	r.want(errcode.TransactionEnded, err)

	second := r.open(ref)
	r.want(ok, r.commitKafka("", -1, ref, second, 4))
	r.want(errcode.TransactionEnded, r.commitKafka("", -1, ref, first, 11))
	r.want(ok, r.endKeptEpoch(ref, true))
	r.writeMarker()
	r.wantOffset(input, 4)
}

func TestAKafkaProducerLosesItsEpochWhenOthersEndItsTransaction(t *testing.T) {
	for name, end := range map[string]func(*rig, *statepb.TransactionRef) error{
		"an operator": func(r *rig, ref *statepb.TransactionRef) error {
			_, err := r.end(&statepb.EndTransaction{Transaction: ref, AbortReason: "by hand"})
			return err
		},
		"a late commit": func(r *rig, ref *statepb.TransactionRef) error {
			r.nowMs += timeout.Milliseconds() + 1
			return r.endKeptEpoch(ref, true)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			ref := r.kafkaProducer(nil)
			afterSerial := r.open(ref)
			r.want(ok, end(r, ref))
			if r.machine.Ending("x").GetCommitted() {
				t.Fatal("the transaction committed")
			}
			r.writeMarker()
			r.want(errcode.ProducerFenced, r.addKafka(ref))
			r.want(errcode.ProducerFenced, r.endKeptEpoch(ref, true))
			r.want(errcode.ProducerFenced, r.commitKafka("", -1, ref, afterSerial, 1))
			r.open(r.kafkaProducer(ref))
			r.kafkaProducer(nil)
			_, err := r.initKeptEpoch(ref)
			r.want(errcode.ProducerFenced, err)
		})
	}
}

func TestALateTimeoutSparesTheNextTransactionOfTheEpoch(t *testing.T) {
	r := newRig(t)
	ref := r.kafkaProducer(nil)
	first := r.open(ref)
	r.want(ok, r.endKeptEpoch(ref, false))
	r.writeMarker()
	r.open(ref)
	_, err := r.end(&statepb.EndTransaction{Transaction: ref, AbortReason: "timeout", AfterSerial: &first})
	r.want(errcode.UnknownTransaction, err)
	r.want(ok, r.endKeptEpoch(ref, true))
}

func TestATransactionalIDServesOneProtocolAtATime(t *testing.T) {
	r := newRig(t)
	kafka := r.kafkaProducer(nil)
	r.open(kafka)
	r.want(errcode.ProducerFenced, r.add(kafka, input))
	_, err := r.end(&statepb.EndTransaction{Transaction: kafka, Commit: true})
	r.want(errcode.ProducerFenced, err)

	grpc := r.init("x", 1).GetCurrent()
	r.writeMarker()
	r.want(errcode.ProducerFenced, r.addKafka(kafka))
	r.want(errcode.ProducerFenced, r.addKafka(grpc))
	r.want(ok, r.add(grpc, input))
	r.kafkaProducer(nil)
	r.writeMarker()
	r.want(errcode.ProducerFenced, r.add(grpc, input))
}

func TestAKafkaProducerGetsANewIDWhenItsEpochsRunOut(t *testing.T) {
	r := newRig(t)
	r.twin = nil
	first := r.kafkaProducer(nil)
	held := first
	for held.GetEpoch() < lastEpoch-1 {
		held = r.kafkaProducer(held)
	}
	next, again := r.kafkaProducer(held), r.kafkaProducer(held)
	if next.GetProducerId() == first.GetProducerId() || next.GetEpoch() != 0 || !same(next, again) {
		t.Errorf("after {%v} came {%v}, and a retry got {%v}", held, next, again)
	}
}
