package votes

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/boltfile"
	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/internal/testkit"
)

// filled returns a closed store and each group's term. Older states linger in its free pages.
func filled(t *testing.T, groups int) (path string, terms map[string]uint64) {
	path, terms = filepath.Join(t.TempDir(), "votes.db"), map[string]uint64{}
	store, err := Create(vfs.OS, path)
	testkit.Must(t, err)
	var writers sync.WaitGroup
	for i := range groups {
		group := fmt.Sprintf("%036d-0", i)
		terms[group] = 3
		writers.Go(func() {
			for term := range uint64(4) {
				err := store.Put(group, &statepb.HardState{Term: term})
				if got, _ := store.Get(group); err != nil || got.GetTerm() != term {
					t.Errorf("after a put of term %d (%v), %s has %v", term, err, group, got)
				}
			}
		})
	}
	writers.Wait()
	testkit.Must(t, store.Put("deleted", &statepb.HardState{Term: 1}))
	testkit.Must(t, store.Delete("deleted"))
	testkit.Must(t, store.Close())
	return path, terms
}

func reopened(t *testing.T, path string) (map[string]uint64, error) {
	store, err := Open(vfs.OS, path)
	if err != nil {
		return nil, err
	}
	terms := map[string]uint64{}
	for group := range store.states {
		state, err := store.Get(group)
		testkit.Must(t, err)
		terms[group] = state.GetTerm()
	}
	testkit.Must(t, store.Close())
	return terms, nil
}

func TestConcurrentWritesSurviveAReopen(t *testing.T) {
	path, want := filled(t, 200)
	for range 2 { // the second reads the copy that the first made
		if got, err := reopened(t, path); err != nil || !maps.Equal(got, want) {
			t.Fatalf("got %v (%v), want %v", got, err, want)
		}
	}
}

func TestAMissingOrShortFileIsDamageNotAnEmptyStore(t *testing.T) {
	path, _ := filled(t, 200)
	for _, size := range []int64{3 * 4096, 2 * 4096, 100, 0} {
		testkit.Must(t, os.Truncate(path, size))
		if _, err := reopened(t, path); !errors.Is(err, boltfile.ErrDamaged) {
			t.Errorf("%d bytes gave %v", size, err)
		}
	}
	testkit.Must(t, os.Remove(path))
	if _, err := reopened(t, path); !errors.Is(err, boltfile.ErrDamaged) {
		t.Errorf("no file gave %v", err)
	}
}
