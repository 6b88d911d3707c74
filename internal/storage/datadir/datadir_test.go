package datadir

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/internal/testkit"
)

func open(t *testing.T, path string) *Dir {
	dir, err := Open(vfs.OS, path)
	testkit.Must(t, err)
	t.Cleanup(func() { _ = dir.Close() })
	return dir
}

func expectError(t *testing.T, err error, says string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), says) {
		t.Errorf("got %v, want an error that says %q", err, says)
	}
}

var sample = Identity{Node: 2, Disk: "0a1b", Cluster: "c3d4", Founders: []Founder{{1, "9f", "127.0.0.1:7420", "east"}, {2, "0a1b", "127.0.0.1:7421", ""}}}

func TestADirectoryIsLockedUntilClosedAndKeepsItsIdentity(t *testing.T) {
	path := filepath.Join(t.TempDir(), "not", "there")
	dir := open(t, path)
	if identity, err := dir.Identity(); err != nil || identity.Format != 0 {
		t.Fatalf("a new directory has %+v (%v)", identity, err)
	}
	testkit.Must(t, dir.SetIdentity(sample))
	_, err := Open(vfs.OS, path)
	expectError(t, err, "locked by another broker")
	testkit.Must(t, dir.Close())

	got, err := open(t, path).Identity()
	want := sample
	want.Format, want.Checksum = 1, got.Checksum
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v (%v), want %+v", got, err, want)
	}
}

func TestAFlippedBitOrAShortFileGivesTheSameIdentityOrAnError(t *testing.T) {
	dir := open(t, t.TempDir())
	testkit.Must(t, dir.SetIdentity(sample))
	want, err := dir.Identity()
	testkit.Must(t, err)
	good, err := os.ReadFile(dir.identityPath())
	testkit.Must(t, err)
	file, err := os.OpenFile(dir.identityPath(), os.O_WRONLY, 0)
	testkit.Must(t, err)
	defer file.Close()
	check := func(data []byte) {
		_, err := file.WriteAt(data, 0)
		testkit.Must(t, err)
		testkit.Must(t, file.Truncate(int64(len(data))))
		if got, err := dir.Identity(); err == nil && !reflect.DeepEqual(got, want) {
			t.Fatalf("%q was read as %+v", data, got)
		}
	}
	for bit := range 8 * len(good) {
		data := slices.Clone(good)
		data[bit/8] ^= 1 << (bit % 8)
		check(data)
	}
	for length := range good {
		check(good[:length])
	}
}

func TestANewerFormatOrDataWithNoIdentityIsRefused(t *testing.T) {
	dir := open(t, t.TempDir())
	testkit.Must(t, os.WriteFile(dir.Metadata(), nil, 0o600))
	_, err := dir.Identity()
	expectError(t, err, "holds data but no node.json")

	testkit.Must(t, os.WriteFile(dir.identityPath(), []byte(`{"format": 3, "node": "no longer a number"}`), 0o600))
	_, err = dir.Identity()
	expectError(t, err, "format 3, which is newer")
}
