package partition

import (
	"slices"
	"strings"
	"testing"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/testkit"
)

// withOneKey has three records, of which compaction keeps the last.
func withOneKey(t *testing.T) *replica {
	r := newReplica(t, nil)
	for _, value := range []string{"a", "b", "c"} {
		r.write(batch.Options{Producer: batch.NoProducer}, epochMs, []keyed{{key: "k", value: value}})
	}
	return r
}

func (r *replica) setHeld(metadataIndex uint64, holds ...*statepb.PartitionHold) {
	r.commit(&statepb.PartitionCommand{Kind: &statepb.PartitionCommand_Holds{Holds: &statepb.Holds{MetadataIndex: metadataIndex, Holds: holds}}}, nil)
}

func (r *replica) expectTrim(before, timeMs int64, want errcode.Code) {
	r.t.Helper()
	start := r.Offsets().LogStart
	if want == accepted {
		start = before
	}
	_, code := r.commit(&statepb.PartitionCommand{TimeMs: timeMs, Kind: &statepb.PartitionCommand_Trim{Trim: &statepb.Trim{BeforeOffset: before}}}, nil)
	if code != want || r.Offsets().LogStart != start {
		r.t.Fatalf("a trim before %d got %v and left the start at %d, want %v and %d", before, code, r.Offsets().LogStart, want, start)
	}
}

var audit = &statepb.PartitionHold{Name: "audit"}

func TestATrimThatWasPlannedBeforeAHoldIsRefusedAfterIt(t *testing.T) {
	r := withOneKey(t)
	before, err := r.Expired(ctx, r, Policy{MaxBytes: -1}, epochMs+1)
	testkit.Must(t, err)
	r.setHeld(5, audit)
	r.expectTrim(before, epochMs+1, errcode.Held)
	r.expectTrim(0, epochMs+1, accepted) // it removes nothing
	r.setHeld(6)
	r.expectTrim(before, epochMs+1, accepted)
}

func TestACompactionThatBeganBeforeAHoldIsRefusedAfterIt(t *testing.T) {
	r := withOneKey(t)
	written := r.readKeyed(0, 1000)
	_, err := r.Compact(ctx, Compaction{Policy: eager(), History: r, NowMs: epochMs + 1, Run: 1, Admit: func(int64) error { return nil },
		Commit: func(command *statepb.PartitionCommand, body []byte) error {
			if command.GetFinishCompaction() != nil {
				r.setHeld(5, audit)
			}
			r.entries = append(r.entries, commandEntry(t, r.next(), command, body))
			_, err := r.Apply(r.entries[len(r.entries)-1])
			return err
		}})
	if errcode.CodeOf(err) != errcode.Held || !strings.Contains(err.Error(), `"audit"`) || r.CompactionPending() {
		t.Fatalf("the run got %v, and left chunks pending: %v", err, r.CompactionPending())
	}
	r.roll()
	r.dropSegments()
	r.restart()
	if got := r.readKeyed(0, 1000); !slices.Equal(got, written) {
		t.Fatalf("the partition has %v, want %v", got, written)
	}
	r.setHeld(6)
	r.compact(eager(), epochMs+1, 100, func() {})
	if len(r.readKeyed(0, 1000)) != 1 {
		t.Fatal("compaction did not resume")
	}
}

func TestAHoldEndsByTheTrimsTimeAndNotByARecords(t *testing.T) {
	r := withOneKey(t)
	r.setHeld(5, &statepb.PartitionHold{Name: "audit", UntilMs: epochMs + 100})
	r.write(batch.Options{Producer: batch.NoProducer}, epochMs+1000, []keyed{{key: "k"}})
	r.expectTrim(1, epochMs+99, errcode.Held)
	r.expectTrim(1, epochMs+100, accepted)
}

func TestAHoldIsKeptInTheLogAndInCheckpoints(t *testing.T) {
	r := withOneKey(t)
	r.setHeld(5, audit)
	r.restart()
	r.expectTrim(1, epochMs, errcode.Held)
	r.roll()
	r.restart()
	r.expectTrim(1, epochMs, errcode.Held)
}

func TestOlderNewsOfHoldsIsIgnoredExceptFromRecovery(t *testing.T) {
	r := withOneKey(t)
	r.setHeld(5, audit)
	r.setHeld(4)
	r.expectTrim(1, epochMs, errcode.Held)
	r.setHeld(6)
	r.setHeld(5, audit)
	r.expectTrim(1, epochMs, accepted)

	r.setHeld(9, audit)
	r.setHeld(0)
	r.expectTrim(2, epochMs, accepted)
	r.setHeld(3, audit)
	r.expectTrim(3, epochMs, errcode.Held)
}
