package partition

import (
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/tier"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/memstore"
)

// useTier gives the replica a store, and an empty cache of it.
func (r *replica) useTier(store *memstore.Store, cacheBytes int) {
	if r.tier != nil {
		r.tier.Close()
	}
	r.store, r.tier = store, tier.NewReader(store, cacheBytes)
	r.UseTier(r.tier)
	if store.Requests(memstore.Put) == 0 {
		testkit.Must(r.t, tier.NewClaim(store, "p/", 1, 0).Anchor(ctx))
	}
}

func (r *replica) destination() tier.Destination {
	return tier.Destination{Store: r.store, Folder: "p/", Term: 1}
}

// pack stores an object, and returns the command that names it, or nil if there was nothing to store.
func (r *replica) pack(fullBytes int) *statepb.PartitionCommand {
	w := &tier.Writer{FullBytes: fullBytes}
	add, err := r.Pack(ctx, r, w, 0, math.MaxInt64)
	testkit.Must(r.t, err)
	if w.Empty() {
		return nil
	}
	add.Index, err = w.Store(ctx, r.destination())
	testkit.Must(r.t, err)
	return &statepb.PartitionCommand{Kind: &statepb.PartitionCommand_AddObject{AddObject: add}}
}

func (r *replica) page(extents []*statepb.Extent) *statepb.PartitionCommand {
	page, err := new(tier.Writer).StorePage(ctx, r.destination(), extents)
	testkit.Must(r.t, err)
	return &statepb.PartitionCommand{Kind: &statepb.PartitionCommand_AddPage{AddPage: &statepb.AddPage{Page: page}}}
}

func (r *replica) mustCommit(command *statepb.PartitionCommand) {
	if _, code := r.commit(command, nil); code != accepted {
		r.t.Fatalf("%v got %v", command, code)
	}
}

// dropLocalBefore drops the objects that end at the offset or before.
func (r *replica) dropLocalBefore(offset int64) {
	tiers := r.Tiers()
	var objects []*statepb.Extent
	for start := tiers.LocalStart; start < tiers.RemoteEnd; start = objects[len(objects)-1].GetEndOffset() {
		path, err := tier.Path(ctx, r.tier.Get, tiers.Roots, start)
		if testkit.Must(r.t, err); path[len(path)-1].GetEndOffset() > offset {
			break
		}
		objects = append(objects, path[len(path)-1])
	}
	if objects != nil {
		r.mustCommit(&statepb.PartitionCommand{Kind: &statepb.PartitionCommand_DropLocal{DropLocal: &statepb.DropLocal{Objects: tier.Span(objects...)}}})
	}
	r.dropSegments()
}

// tierSteps must change nothing that a reader sees.
func (m *model) tierSteps() []func(*rapid.T) {
	r := m.replica
	var earlier []*statepb.PartitionCommand
	upload := func(t *rapid.T) {
		command := r.pack(rapid.SampledFrom([]int{1, 4000, 100_000}).Draw(t, "object bytes"))
		if command == nil {
			if tiers := r.Tiers(); tiers.RemoteEnd != m.offsets().LastStable {
				t.Fatalf("nothing is left to store of %+v, with %+v", m.offsets(), tiers)
			}
			return
		}
		if earlier = append(earlier, command); rapid.IntRange(0, 4).Draw(t, "delayed") > 0 {
			r.mustCommit(command)
		}
	}
	page := func(t *rapid.T) {
		if roots := r.Tiers().Roots; len(roots) > 0 {
			height := rapid.SampledFrom(roots).Draw(t, "like").GetHeight()
			command := r.page(slices.DeleteFunc(slices.Clone(roots), func(e *statepb.Extent) bool { return e.GetHeight() != height }))
			r.mustCommit(command)
			earlier = append(earlier, command)
		}
	}
	dropLocal := func(t *rapid.T) {
		if len(m.batches) > 0 {
			r.dropLocalBefore(m.batches[len(m.batches)-1-rapid.IntRange(0, len(m.batches)-1).Draw(t, "local batches")].end)
		}
	}
	late := func(t *rapid.T) {
		if len(earlier) == 0 {
			return
		}
		if command := rapid.SampledFrom(earlier).Draw(t, "late"); command.GetAddObject() != nil {
			if _, code := r.commit(command, nil); code != accepted && code != errcode.Unavailable {
				t.Fatalf("a late command got %v", code)
			}
		}
	}
	forget := func(t *rapid.T) {
		tiers := r.Tiers()
		if tiers.LocalStart == tiers.RemoteEnd {
			return
		}
		path, err := tier.Path(ctx, r.tier.Get, tiers.Roots, rapid.Int64Range(tiers.LocalStart, tiers.RemoteEnd-1).Draw(t, "lost offset"))
		testkit.Must(t, err)
		from := max(path[len(path)-1].GetFirstOffset(), tiers.LogStart)
		kept, err := tier.Split(ctx, r.tier.Get, tiers.Roots, from)
		testkit.Must(t, err)
		_, code := r.commit(&statepb.PartitionCommand{Kind: &statepb.PartitionCommand_ForgetObjects{ForgetObjects: &statepb.ForgetObjects{FromOffset: from, Kept: kept}}}, nil)
		if end := r.Tiers().RemoteEnd; (code == accepted) != (from >= tiers.LocalStart) || (code == accepted) != (end == from) {
			t.Fatalf("to forget %+v from %d got %v, and left %d", tiers, from, code, end)
		}
	}
	// What ends at the log start or before may be deleted at any time.
	sweep := func(t *rapid.T) {
		for object := range r.store.Objects() {
			if name, ours := tier.ParseName(object); !ours && object != "p/anchor" {
				t.Fatalf("%q cannot be parsed", object)
			} else if ours && name.EndOffset <= m.start {
				testkit.Must(t, r.store.Delete(ctx, object))
			}
		}
		r.useTier(r.store, rapid.SampledFrom([]int{1 << 20, tier.ReadBytes}).Draw(t, "cache bytes"))
	}
	return []func(*rapid.T){upload, upload, upload, page, dropLocal, dropLocal, late, forget, sweep}
}

func TestATieredPartitionAgreesWithTheSameModel(t *testing.T) {
	reads, cases := 0, 0
	rapid.Check(t, func(t *rapid.T) {
		m := newModel(t)
		m.replica.useTier(new(memstore.Store), tier.ReadBytes)
		defer func() { m.replica.tier.Close() }()
		m.run(t, append(m.steps(), m.tierSteps()...))
		cases++
		reads += m.replica.store.Requests(memstore.Read) - m.replica.store.Requests(memstore.Put)
	})
	if reads < cases {
		t.Errorf("readers asked the store only %d times in %d cases", reads, cases)
	}
}
