package objectstore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/millpond-log/millpond/internal/testkit"
)

// runContract holds any kind of store to the interface. Each call of fresh returns an empty one.
func runContract(t *testing.T, fresh func(*testing.T) Store) {
	for name, test := range map[string]func(*testing.T, Store){
		"an object is its parts":         objectIsItsParts,
		"a put replaces":                 putReplaces,
		"missing objects":                missingObjects,
		"a delete removes one object":    deleteRemovesOneObject,
		"deletes beside puts and lists":  deletesBesidePutsAndLists,
		"get keeps to its limit":         getKeepsToItsLimit,
		"ranges":                         ranges,
		"odd names":                      oddNames,
		"bad names are refused":          badNamesAreRefused,
		"list from every position":       listFromEveryPosition,
		"list stops early":               listStopsEarly,
		"cancelling is an error":         cancellingIsAnError,
		"racing writers leave one whole": racingWritersLeaveOneWhole,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, fresh(t))
		})
	}
}

func objectIsItsParts(t *testing.T, s Store) {
	large := pattern(1, 9<<20)
	for i, parts := range [][][]byte{
		nil,
		{nil, {}},
		{[]byte("one")},
		{nil, []byte("a"), {}, []byte("bc"), nil},
		{large[:17], large[17 : 5<<20], large[5<<20:]},
		slices.Collect(slices.Chunk(large[:30_000], 10)),
	} {
		name, want := fmt.Sprint("deep/er/", i), bytes.Join(parts, nil)
		testkit.Must(t, s.Put(t.Context(), name, parts...))
		wantObject(t, s, name, want)
		if !bytes.Equal(bytes.Join(parts, nil), want) {
			t.Errorf("Put changed the parts of %s", name)
		}
	}
}

func putReplaces(t *testing.T, s Store) {
	for _, text := range []string{"a long first version", "short", ""} {
		testkit.Must(t, s.Put(t.Context(), "runs/1", []byte(text)))
		wantObject(t, s, "runs/1", []byte(text))
	}
	wantList(t, s, "runs/", "", "runs/1")
}

func missingObjects(t *testing.T, s Store) {
	for range 2 {
		_, err := s.Get(t.Context(), "runs/2", 10)
		wantPermanent(t, err, fs.ErrNotExist, "runs/2")
		wantPermanent(t, s.ReadAt(t.Context(), "runs/2", make([]byte, 1), 0), fs.ErrNotExist, "runs/2")
		wantPermanent(t, s.ReadAt(t.Context(), "runs/2", nil, 0), fs.ErrNotExist, "runs/2")
		wantList(t, s, "log/", "")
		putNames(t, s, "runs/1")
	}
}

func deleteRemovesOneObject(t *testing.T, s Store) {
	testkit.Must(t, s.Delete(t.Context(), "never/made"))
	putNames(t, s, "a/b/1", "a/b/2", "a/c")
	for _, name := range []string{"a/b/1", "a/b/1", "a/b/3"} {
		testkit.Must(t, s.Delete(t.Context(), name))
		wantList(t, s, "", "", "a/b/2", "a/c")
	}
	_, err := s.Get(t.Context(), "a/b/1", 10)
	wantPermanent(t, err, fs.ErrNotExist, "a/b/1")
	testkit.Must(t, s.Delete(t.Context(), "a/b/2"))
	putNames(t, s, "a/b/1")
	wantList(t, s, "", "", "a/b/1", "a/c")
}

func deletesBesidePutsAndLists(t *testing.T, s Store) {
	var group errgroup.Group
	for worker := range 4 {
		group.Go(func() error {
			name := fmt.Sprint("shared/folder/", worker)
			for range 25 {
				if err := s.Put(t.Context(), name, []byte(name)); err != nil {
					return err
				}
				names, err := collect(t.Context(), s, "", "")
				if err != nil || !slices.Contains(names, name) || !strings.HasPrefix(names[0], "shared/folder/") {
					return fmt.Errorf("after the put of %s the list is %q: %w", name, names, err)
				}
				if err := s.Delete(t.Context(), name); err != nil {
					return err
				}
			}
			return nil
		})
	}
	testkit.Must(t, group.Wait())
	wantList(t, s, "", "")
}

func getKeepsToItsLimit(t *testing.T, s Store) {
	testkit.Must(t, s.Put(t.Context(), "x", pattern(1, 100)))
	_, err := s.Get(t.Context(), "x", 100)
	testkit.Must(t, err)
	_, err = s.Get(t.Context(), "x", 99)
	wantPermanent(t, err, ErrTooLarge, "99 bytes")
}

func ranges(t *testing.T, s Store) {
	data := pattern(1, 100)
	testkit.Must(t, s.Put(t.Context(), "x", data))
	testkit.Must(t, s.Put(t.Context(), "empty"))
	for _, r := range [][2]int{{0, 100}, {0, 1}, {99, 100}, {13, 57}, {0, 0}, {100, 100}} {
		got := make([]byte, r[1]-r[0])
		testkit.Must(t, s.ReadAt(t.Context(), "x", got, int64(r[0])))
		if !bytes.Equal(got, data[r[0]:r[1]]) {
			t.Errorf("the range %v has the wrong bytes", r)
		}
	}
	for _, offset := range []int64{91, 99, 100, 101, 1 << 40} {
		wantPermanent(t, s.ReadAt(t.Context(), "x", make([]byte, 10), offset), io.ErrUnexpectedEOF, "too short")
	}
	wantPermanent(t, s.ReadAt(t.Context(), "x", make([]byte, 101), 0), io.ErrUnexpectedEOF, "too short")
	wantPermanent(t, s.ReadAt(t.Context(), "empty", make([]byte, 1), 0), io.ErrUnexpectedEOF, "too short")
	wantPermanent(t, s.ReadAt(t.Context(), "x", make([]byte, 1), -1), nil, "negative")
}

func oddNames(t *testing.T, s Store) {
	names := []string{"odd/100%25", "odd/a b", "odd/a&b=c", "odd/a+b", "odd/a?b#c", "odd/x.tmp"}
	putNames(t, s, names...)
	for i, name := range names {
		wantObject(t, s, name, []byte(name))
		wantList(t, s, "odd/", name, names[i+1:]...)
	}
}

func badNamesAreRefused(t *testing.T, s Store) {
	for _, name := range []string{"", "/a", "a/", "a//b", "../a", "a/../b", "a/.b", "a\n", "é"} {
		wantPermanent(t, s.Put(t.Context(), name), nil, "not a valid object name")
		wantPermanent(t, s.Delete(t.Context(), name), nil, "not a valid object name")
		_, err := s.Get(t.Context(), name, 1)
		wantPermanent(t, err, nil, "not a valid object name")
		wantPermanent(t, s.ReadAt(t.Context(), name, nil, 0), nil, "not a valid object name")
	}
	for _, prefix := range []string{"a", "/", "../", "a//"} {
		_, err := collect(t.Context(), s, prefix, "")
		wantPermanent(t, err, nil, "not a valid prefix")
	}
	wantList(t, s, "", "")
}

// backupNames are sorted, and shaped like those of a backup.
var backupNames = []string{
	"format",
	"log/01/000000/000000000000.data", "log/01/000000/000000000001.data", "log/01/000000/000000000001.index",
	"log/01/000001/000000001000.data",
	"log/02/000001/000000001001.data", "log/02/000001/000000001002.data", "log/02/000002/000000002000.data",
	"log/10/000002/000000002001.data",
	"logs/1", "runs/01", "runs/02", "runs/10",
}

func listFromEveryPosition(t *testing.T, s Store) {
	putNames(t, s, backupNames...)
	wantListsFromEveryPosition(t, s, backupNames, "", "log/", "log/02/", "runs/", "none/")
}

// wantListsFromEveryPosition lists after each name, each of its folders, and their neighbors.
func wantListsFromEveryPosition(t *testing.T, s Store, sorted []string, prefixes ...string) {
	t.Helper()
	positions := []string{""}
	for _, name := range sorted {
		positions = append(positions, name, name+"0", name[:len(name)-1])
		for i, c := range name {
			if c == '/' {
				positions = append(positions, name[:i], name[:i]+"/", name[:i]+"0", name[:i]+"/~")
			}
		}
	}
	slices.Sort(positions)
	for _, after := range slices.Compact(positions) {
		for _, prefix := range prefixes {
			wantList(t, s, prefix, after, slices.DeleteFunc(slices.Clone(sorted), func(name string) bool {
				return name <= after || !strings.HasPrefix(name, prefix)
			})...)
		}
	}
}

func listStopsEarly(t *testing.T, s Store) {
	putNames(t, s, backupNames...)
	for stop := range backupNames {
		var got []string
		for name, err := range s.List(t.Context(), "", "") {
			testkit.Must(t, err)
			if got = append(got, name); len(got) > stop {
				break
			}
		}
		if want := backupNames[:stop+1]; !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func cancellingIsAnError(t *testing.T, s Store) {
	putNames(t, s, backupNames...)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var midway error
	for _, midway = range s.List(ctx, "log/", "") {
		cancel()
	}
	_, getErr := s.Get(ctx, "format", 100)
	_, listErr := collect(ctx, s, "log/", "")
	for i, err := range []error{midway, getErr, listErr, s.Put(ctx, "new"), s.Delete(ctx, "format"), s.ReadAt(ctx, "format", make([]byte, 1), 0)} {
		if !errors.Is(err, context.Canceled) {
			t.Errorf("call %d: got %v, want context.Canceled", i, err)
		}
	}
	wantList(t, s, "", "", backupNames...)
}

func racingWritersLeaveOneWhole(t *testing.T, s Store) {
	var versions [][]byte
	for i := range 2 {
		versions = append(versions, pattern(i, 50_000+i))
	}
	var group errgroup.Group
	for _, version := range versions {
		group.Go(func() error { return s.Put(t.Context(), "new/folder/x", version[:100], version[100:]) })
	}
	testkit.Must(t, group.Wait())
	got, err := s.Get(t.Context(), "new/folder/x", math.MaxInt)
	testkit.Must(t, err)
	if !slices.ContainsFunc(versions, func(version []byte) bool { return bytes.Equal(got, version) }) {
		t.Errorf("got %d bytes that nobody wrote", len(got))
	}
	wantList(t, s, "", "", "new/folder/x")
}

// pattern returns the same incompressible bytes for the same seed.
func pattern(seed, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed)}).Read(data) // It cannot fail.
	return data
}

func openWith(t *testing.T, url string, with ...Option) Store {
	t.Helper()
	s, err := Open(url, with...)
	testkit.Must(t, err)
	t.Cleanup(s.Close)
	return s
}

// lookup gives the variables in env, which are NAME=VALUE. The last of a name counts.
func lookup(env []string) func(string) string {
	values := map[string]string{}
	for _, pair := range env {
		name, value, _ := strings.Cut(pair, "=")
		values[name] = value
	}
	return func(name string) string { return values[name] }
}

// putNames stores each name under itself.
func putNames(t *testing.T, s Store, names ...string) {
	t.Helper()
	var group errgroup.Group
	group.SetLimit(8)
	for _, name := range names {
		group.Go(func() error { return s.Put(t.Context(), name, []byte(name)) })
	}
	testkit.Must(t, group.Wait())
}

func collect(ctx context.Context, s Store, prefix, after string) (names []string, err error) {
	for name, err := range s.List(ctx, prefix, after) {
		if err != nil {
			return names, err
		}
		names = append(names, name)
	}
	return names, nil
}

func wantList(t *testing.T, s Store, prefix, after string, want ...string) {
	t.Helper()
	got, err := collect(t.Context(), s, prefix, after)
	testkit.Must(t, err)
	if !slices.Equal(got, want) {
		t.Errorf("under %q after %q:\n got %q\nwant %q", prefix, after, got, want)
	}
}

func wantObject(t *testing.T, s Store, name string, want []byte) {
	t.Helper()
	got, err := s.Get(t.Context(), name, math.MaxInt)
	testkit.Must(t, err)
	if !bytes.Equal(got, want) {
		t.Fatalf("%s has %d bytes that are not the %d expected", name, len(got), len(want))
	}
}

// wantPermanent also wants err to match target, or else to pass for no missing or short object.
func wantPermanent(t *testing.T, err, target error, text string) {
	t.Helper()
	matches := errors.Is(err, target) || target == nil && !isAny(err, fs.ErrNotExist, io.ErrUnexpectedEOF)
	if !Permanent(err) || !matches || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v (permanent: %t), want a permanent error that is %v and says %q", err, Permanent(err), target, text)
	}
}

// wantPassing wants an error that is worth another try, and says nothing of the object.
func wantPassing(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || Permanent(err) || isAny(err, fs.ErrNotExist, io.ErrUnexpectedEOF) || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v (permanent: %t), want a passing error that says %q", err, Permanent(err), text)
	}
}
