package backup

import (
	"log/slog"
	"testing"

	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/testkit"
)

func TestALongRunTakesNewNamesAndStaysOneChain(t *testing.T) {
	t.Parallel()
	ctx, objects := t.Context(), newMemory()
	must := func(err error) {
		t.Helper()
		testkit.Must(t, err)
	}
	w := &writer{objects: objects, logger: slog.Default(), head: new(statepb.BackupHead)}
	must(w.begin(ctx, idAfter("")))
	const entries = 2*runEntries + 5
	for i := range int32(entries) {
		must(w.update(ctx, func() { w.addSection(&statepb.BackupSection{Partition: i}, nil) }))
		must(w.commit(ctx, func() {}))
	}
	head, err := readHead(ctx, objects)
	must(err)
	c, err := openWhole(ctx, view{objects: objects, head: head})
	must(err)
	var next int32
	for entry, err := range c.entries(ctx) {
		must(err)
		if entry.GetSections()[0].GetPartition() != next {
			t.Fatalf("entry %d is {%v}", next, entry)
		}
		next++
	}
	if next != entries || len(objects.names(runsPrefix)) != 3 {
		t.Fatalf("got %d entries under %d names, want %d under 3", next, len(objects.names(runsPrefix)), entries)
	}
}
