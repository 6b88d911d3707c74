// Package testkit holds what any test may need: checks, bounded waits, logs and ports.
// It imports only the standard library, so every package's tests can use it.
// Package embedded, below it, starts brokers in the test's own process.
package testkit

import (
	"errors"
	"flag"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

// T is what a check needs of a *testing.T, a *testing.B or a *rapid.T.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
}

// Must ends the test if there is an error.
func Must(t T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatalf("%v", err)
	}
}

// WantError ends the test unless err is of the kind, and its text has all the parts.
func WantError(t T, err, kind error, parts ...string) {
	t.Helper()
	lacks := func(part string) bool { return !strings.Contains(err.Error(), part) }
	if !errors.Is(err, kind) || slices.ContainsFunc(parts, lacks) {
		t.Fatalf("got the error %v, want %v with %q", err, kind, parts)
	}
}

// WantEqual ends the test at the first item in which two lists differ.
func WantEqual[E comparable](t T, what string, got []E, want ...E) {
	t.Helper()
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			t.Fatalf("%s: item %d is %.500q, want %.500q", what, i, fmt.Sprint(got[i]), fmt.Sprint(want[i]))
		}
	}
	if len(got) != len(want) {
		t.Fatalf("%s: %d items, want %d:\n got %.1000s\nwant %.1000s", what, len(got), len(want), fmt.Sprint(got), fmt.Sprint(want))
	}
}

// Settings turns key=value strings into a topic's configuration.
func Settings(settings ...string) map[string]string {
	config := map[string]string{}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		config[key] = value
	}
	return config
}

// Overlap lets tests that mostly wait run more at a time than there are cores, by setting the
// default of -parallel. Call it from TestMain; the command line still overrides it.
func Overlap(perCore int) {
	if err := flag.Set("test.parallel", strconv.Itoa(perCore*runtime.GOMAXPROCS(0))); err != nil {
		panic(err)
	}
}
