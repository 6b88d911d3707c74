package backup

import (
	"context"
	"io/fs"
	"iter"
	"log/slog"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/objectstore"
	"github.com/millpond-log/millpond/internal/testkit"
)

// memory is a store for more objects than a test has time to sync. It lists only heads.
type memory struct {
	objectstore.Store
	mu             sync.Mutex
	heads, entries map[string][]byte
}

func (m *memory) folder(name string) map[string][]byte {
	if strings.HasPrefix(name, runsPrefix) {
		return m.heads
	}
	return m.entries
}

func (m *memory) Put(_ context.Context, name string, parts ...[]byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.folder(name)[name] = slices.Concat(parts...)
	return nil
}

func (m *memory) Get(_ context.Context, name string, _ int) ([]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if data, ok := m.folder(name)[name]; ok {
		return data, nil
	}
	return nil, fs.ErrNotExist
}

func (m *memory) List(_ context.Context, prefix, after string) iter.Seq2[string, error] {
	m.mu.Lock()
	defer m.mu.Unlock()
	names := slices.Sorted(maps.Keys(m.heads))
	return func(yield func(string, error) bool) {
		for _, name := range names {
			if strings.HasPrefix(name, prefix) && name > after && !yield(name, nil) {
				return
			}
		}
	}
}

func TestALongRunTakesNewNamesAndStaysOneChain(t *testing.T) {
	t.Parallel()
	ctx, objects := t.Context(), &memory{heads: map[string][]byte{}, entries: map[string][]byte{}}
	must := func(err error) {
		t.Helper()
		testkit.Must(t, err)
	}
	w := &writer{objects: objects, logger: slog.Default(), head: new(statepb.BackupHead)}
	must(w.begin(ctx))
	const entries = 2*runEntries + 5
	for i := range int32(entries) {
		must(w.update(ctx, func() { w.addSection(&statepb.BackupSection{Partition: i}, nil) }))
		must(w.commit(ctx, func() {}))
	}
	head, err := readHead(ctx, objects)
	must(err)
	c, err := openChain(ctx, objects, head, math.MaxInt64)
	must(err)
	var next int32
	for entry, err := range c.entries(ctx) {
		must(err)
		if entry.GetSections()[0].GetPartition() != next {
			t.Fatalf("entry %d is {%v}", next, entry)
		}
		next++
	}
	if next != entries || len(objects.heads) != 3 {
		t.Fatalf("got %d entries under %d names, want %d under 3", next, len(objects.heads), entries)
	}
}
