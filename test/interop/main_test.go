//go:build interop

// Package interop runs other projects' clients, unmodified, against a cluster of
// three broker processes. "make interop" installs them and runs the tests.
package interop

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/test/cluster"
)

// patience bounds every wait. It is long because no test here judges speed.
const patience = 2 * time.Minute

var eventually = testkit.Within(patience).Retry

// installed returns the absolute path of something that ./setup puts in .tools.
func installed(t *testing.T, name string) string {
	t.Helper()
	path, err := filepath.Abs(filepath.Join(".tools", name))
	testkit.Must(t, err)
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("%v; run 'make interop' or test/interop/setup", err)
	}
	return path
}

// tempDir returns a directory that is removed even if the test binary is killed.
func tempDir(t *testing.T) string {
	t.Helper()
	dir, err := cluster.TempDir()
	testkit.Must(t, err)
	return dir
}

func reservePorts(t *testing.T, n int) *cluster.Ports {
	t.Helper()
	ports, err := cluster.ReservePorts(n)
	testkit.Must(t, err)
	t.Cleanup(ports.Release)
	return ports
}

// numbered returns format applied to each number in [from, to).
func numbered(format string, from, to int) []string {
	var all []string
	for i := from; i < to; i++ {
		all = append(all, fmt.Sprintf(format, i))
	}
	return all
}

// lines splits a program's output.
func lines(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == '\n' })
}

func sorted(s []string) []string { return slices.Sorted(slices.Values(s)) }

// wantLines reports the first difference.
func wantLines(t *testing.T, what string, got, want []string) {
	t.Helper()
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			t.Fatalf("%s: line %d of %d is %q, want %q (of %d)", what, i+1, len(got), got[i], want[i], len(want))
		}
	}
	if len(got) != len(want) {
		t.Fatalf("%s: got %d lines, want %d", what, len(got), len(want))
	}
}
