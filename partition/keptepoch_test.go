package partition

import (
	"testing"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

func TestAKafkaWriteAfterItsMarkerIsRefusedThoughItsEpochIsGood(t *testing.T) {
	r := newReplica(t, nil)
	write := func(sequence int32, afterSerial uint64, want errcode.Code) {
		t.Helper()
		command := &statepb.PartitionCommand{TimeMs: epochMs, Kind: &statepb.PartitionCommand_Append{Append: &statepb.AppendBatch{KeepsEpoch: true, AfterSerial: afterSerial}}}
		if _, code := r.commit(command, encode(batch.Options{Producer: batch.Producer{ID: 7, Sequence: sequence}, Transactional: true}, 1, epochMs)); code != want {
			t.Fatalf("sequence %d after serial %d got %v, want %v", sequence, afterSerial, code, want)
		}
	}
	mark := func(serial uint64) {
		r.commit(&statepb.PartitionCommand{TimeMs: epochMs, Kind: &statepb.PartitionCommand_Marker{Marker: &statepb.Marker{ProducerId: 7, Commit: true, Serial: serial}}},
			batch.Marker(7, 0, true, epochMs))
	}
	mark(10) // before the transaction's only write
	write(0, 0, errcode.TransactionEnded)
	write(0, 10, accepted)
	mark(20)
	r.restart()
	write(1, 10, errcode.TransactionEnded)
	if got := r.Offsets(); got != (Offsets{LastStable: 2, HighWatermark: 2}) {
		t.Fatalf("the offsets are %+v", got)
	}

	// The next transaction goes on with the sequence, and a repeated marker does not end it.
	write(1, 25, accepted)
	write(2, 10, errcode.TransactionEnded)
	mark(20)
	r.restart()
	if open, ok := r.OpenTransaction(7); !ok || open != (Transaction{AfterSerial: 25}) {
		t.Errorf("the open transaction is %+v, %v", open, ok)
	}
}
