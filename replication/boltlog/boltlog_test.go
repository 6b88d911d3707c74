package boltlog

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/replication"
)

func entries(term, first, last uint64) (all []segment.Entry) {
	for index := first; index <= last; index++ {
		all = append(all, segment.Entry{Index: index, Term: term, Kind: 1, Head: fmt.Appendf(nil, "%50d of %d", index, term)})
	}
	return all
}

// content is all that a log holds.
type content struct {
	base    segment.Checkpoint
	entries []segment.Entry
}

func contentOf(t *testing.T, l replication.Log) content {
	c := content{base: l.Base()}
	for next := c.base.Index + 1; next <= l.Last().Index; {
		read, err := l.Read(next, l.Last().Index, 500)
		testkit.Must(t, err)
		c.entries, next = append(c.entries, read...), next+uint64(len(read))
	}
	return c
}

func reopened(t *testing.T, s Storage) (content, error) {
	l, recovery, err := s.Open()
	if err != nil {
		return content{}, err
	}
	c := contentOf(t, l)
	if !reflect.DeepEqual(recovery, segment.Recovery{Checkpoint: c.base}) {
		t.Errorf("recovered %+v with the base at %+v", recovery, c.base)
	}
	testkit.Must(t, l.Close())
	return c, nil
}

func expectStored(t *testing.T, s Storage, l replication.Log, want content) {
	t.Helper()
	open := contentOf(t, l)
	testkit.Must(t, l.Close())
	if stored, err := reopened(t, s); err != nil || !reflect.DeepEqual(open, want) || !reflect.DeepEqual(stored, want) {
		t.Fatalf("the log held %v, and after a reopen %v (%v); want %v", open, stored, err, want)
	}
}

// filled returns an open log that has been checkpointed and cut. What it once held lingers in its free pages.
func filled(t *testing.T) (Storage, replication.Log, content) {
	s := NewStorage(vfs.OS, filepath.Join(t.TempDir(), "metadata.db"))
	l, err := s.Create(segment.Checkpoint{Index: 1, Term: 1, State: []byte("genesis")})
	testkit.Must(t, err)
	base := segment.Checkpoint{Index: 10, Term: 2, State: []byte("ten")}
	testkit.Must(t, l.Append(entries(2, 2, 60)))
	testkit.Must(t, l.SaveCheckpoint(base))
	testkit.Must(t, l.TruncateFrom(50))
	testkit.Must(t, l.Append(entries(3, 50, 54)))
	testkit.Must(t, l.Append(entries(3, 55, 55)))
	return s, l, content{base, slices.Concat(entries(2, 11, 49), entries(3, 50, 55))}
}

func TestEveryKindOfWriteSurvivesAReopen(t *testing.T) {
	s, l, want := filled(t)
	expectStored(t, s, l, want)

	l, _, err := s.Open()
	testkit.Must(t, err)
	want = content{segment.Checkpoint{Index: 20, Term: 4, State: []byte("installed")}, entries(4, 21, 22)}
	testkit.Must(t, l.Reset(want.base))
	testkit.Must(t, l.Append(want.entries))
	expectStored(t, s, l, want)

	testkit.Must(t, s.Remove())
	if _, err := reopened(t, s); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a removed log gave %v", err)
	}
}

func TestARefusedCallChangesNothing(t *testing.T) {
	s, l, want := filled(t)
	for name, err := range map[string]error{
		"a gap":                        l.Append(entries(3, 57, 57)),
		"an overlap":                   l.Append(entries(3, 55, 56)),
		"a body":                       l.Append([]segment.Entry{{Index: 56, Term: 3, Body: []byte("x")}}),
		"a cut into the base":          l.TruncateFrom(10),
		"a checkpoint past the end":    l.SaveCheckpoint(segment.Checkpoint{Index: 56, Term: 3}),
		"a checkpoint of another term": l.SaveCheckpoint(segment.Checkpoint{Index: 50, Term: 2}),
	} {
		if err == nil {
			t.Errorf("%s was accepted", name)
		}
	}
	for index, want := range map[uint64]error{10: segment.ErrDropped, 56: segment.ErrTruncated} {
		if _, err := l.Read(index, index, 1); !errors.Is(err, want) {
			t.Errorf("a read of %d gave %v", index, err)
		}
	}
	expectStored(t, s, l, want)
}

func TestDamageUnderAnOpenLogIsMendedFromMemory(t *testing.T) {
	s, l, want := filled(t)
	data, err := os.ReadFile(s.path)
	testkit.Must(t, err)
	file, err := os.OpenFile(s.path, os.O_WRONLY, 0)
	testkit.Must(t, err)
	defer file.Close()
	_, err = file.WriteAt(bytes.ReplaceAll(data, []byte("30 of 2"), []byte("31 of 2")), 0)
	testkit.Must(t, err)
	for _, damaged := range []bool{true, false} {
		if rewritten, err := l.VerifyBase(); rewritten != damaged || err != nil {
			t.Fatalf("VerifyBase returned %v, %v, want %v", rewritten, err, damaged)
		}
	}
	expectStored(t, s, l, want)
}
