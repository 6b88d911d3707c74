package lineage

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// directory is a Store. A copy of the value is a snapshot.
type directory struct {
	lineage *statepb.Lineage
	// A write that fails is stored all the same if keeps is set.
	fails, keeps bool
}

func (d *directory) Lineage() *statepb.Lineage      { return d.lineage }
func (*directory) Applied(string) *statepb.Position { return nil }

func (d *directory) PutLineage(lineage *statepb.Lineage, _ map[string]*statepb.Position) error {
	if !d.fails || d.keeps {
		d.lineage = lineage
	}
	if d.fails {
		return errors.New("failed by the test")
	}
	return nil
}

var subject = statemachine.Member{Node: 2, Disk: "disk"}

func helloOf(l *Ledger) *peerpb.Hello {
	return &peerpb.Hello{Member: &statepb.Member{Node: subject.Node, Disk: subject.Disk}, Runs: l.Runs()}
}

func written() map[string]segment.Position { return map[string]segment.Position{"g": {}} }

func started(t *testing.T, d *directory) *Ledger {
	l := Open(d)
	testkit.Must(t, l.Save(written))
	return l
}

func TestNoCrashOrFailedWriteGetsADirectoryRefused(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	own, peers := new(directory), new(directory)
	l, witness := Open(own), Open(peers)
	for step := range 20_000 {
		for _, d := range []*directory{own, peers} {
			d.fails, d.keeps = random.IntN(3) == 0, random.IntN(2) == 0
		}
		switch random.IntN(10) {
		case 0:
			l = Open(own)
		case 1:
			witness = Open(peers)
		case 2, 3, 4:
			_ = l.Save(written)
		case 5:
			_ = witness.Save(written)
		case 6, 7:
			witness.Saw(subject, l.Current())
		default:
			if !witness.Admit(helloOf(l)) {
				t.Fatalf("refused at step %d", step)
			}
		}
	}
}

func TestRestartsDoNotMakeUpForARollback(t *testing.T) {
	own, witness := new(directory), Open(new(directory))
	l := started(t, own)
	snapshot := *own
	witness.Admit(helloOf(l))
	testkit.Must(t, l.Save(written))
	witness.Saw(subject, l.Current())
	for restart := range maxRuns - 1 {
		l = started(t, &snapshot)
		if witness.Admit(helloOf(l)) || witness.Diverged(subject) {
			t.Fatalf("admitted, or taken to have diverged, at restart %d", restart)
		}
	}
	l.TookPart()
	if witness.Admit(helloOf(l)) || !witness.Diverged(subject) {
		t.Error("admitted, or not known to have diverged")
	}
}

func TestAPeerThatWasAwayForMoreRunsThanAreKeptAccusesNobody(t *testing.T) {
	own, witness := new(directory), Open(new(directory))
	l := started(t, own)
	witness.Admit(helloOf(l))
	for range maxRuns {
		l = started(t, own)
	}
	if len(l.Runs()) != maxRuns || !witness.Admit(helloOf(l)) {
		t.Errorf("%d runs are kept, or the directory was refused", len(l.Runs()))
	}
}

func TestOnlyOneOfTwoCopiesIsAdmitted(t *testing.T) {
	own, witness := new(directory), Open(new(directory))
	before := started(t, own)
	witness.Admit(helloOf(before))
	duplicate := *own
	first, second := started(t, own), started(t, &duplicate)
	if !witness.Admit(helloOf(first)) || witness.Admit(helloOf(second)) {
		t.Error("the first must be admitted, and the second not")
	}
	if !witness.Superseded(helloOf(before)) || witness.Superseded(helloOf(first)) {
		t.Error("only the first may speak")
	}
	old := &peerpb.Hello{Member: helloOf(first).GetMember()}
	if !witness.Admit(old) || witness.Superseded(old) {
		t.Error("a broker of 0.1.0 is refused")
	}
}

// history is a log whose entries are unique, with its holder's terms.
type history struct {
	entries []segment.Position
	ids     []uint64
	terms   *Terms
}

// Leaders are elected from any prefix of any earlier log, in terms that are often reused.
func TestTermsShowExactlyWhichEntriesALeaderLacks(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	for range 300 {
		logs := []history{{entries: []segment.Position{{Term: 1, Index: 1}}, ids: []uint64{0}}}
		for range 8 {
			from := logs[random.IntN(len(logs))]
			length := 1 + random.IntN(len(from.entries))
			h := history{entries: slices.Clone(from.entries[:length]), ids: slices.Clone(from.ids[:length])}
			term := h.entries[length-1].Term + 1 + random.Uint64N(2)
			h.terms = TermsFromProto(from.terms.Begin(term, h.entries[length-1]).ToProto())
			for range 1 + random.IntN(3) {
				h.entries, h.ids = append(h.entries, segment.Position{Term: term, Index: uint64(len(h.entries) + 1)}), append(h.ids, random.Uint64())
			}
			for _, other := range logs {
				for i, entry := range other.entries {
					lacks := i >= length || h.ids[i] != other.ids[i]
					if got := h.terms.Excludes(term, entry, other.terms); got != lacks {
						t.Fatalf("%v of %v: the leader with %v excludes it: %v", entry, other.entries, h.entries, got)
					}
				}
			}
			logs = append(logs, h)
		}
	}
}

func TestTermsThatDoNotReachBackExcludeNothing(t *testing.T) {
	var terms *Terms
	for term := uint64(2); term <= 2*maxTerms; term++ {
		terms = terms.Begin(term, segment.Position{Term: term - 1, Index: 10 * term})
	}
	if len(terms.ToProto()) != maxTerms || terms.Excludes(2*maxTerms, segment.Position{Term: 2, Index: 25}, nil) {
		t.Errorf("got %v", terms)
	}
	if terms.Merge(TermsFromProto(terms.ToProto())) != terms {
		t.Error("terms that hold nothing new would cost a sync")
	}
}
