package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millpond-log/millpond/stream"
)

// The show starts its own executable as a worker, which here is the test's.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "worker" {
		main()
		return
	}
	m.Run()
}

func perform(t *testing.T, forgetIDs bool) (s *show, printed string, err error) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	var out strings.Builder
	s = &show{out: &out, db: filepath.Join(t.TempDir(), "odd name?#%.db"), seed: rand.Uint64N(1e6), forgetIDs: forgetIDs}
	err = s.run(ctx)
	t.Log(out.String())
	return s, out.String(), err
}

func TestKilledAtEveryStepTheTableEqualsAnUndisturbedOne(t *testing.T) {
	s, printed, err := perform(t, false)
	if err != nil {
		t.Fatal(err)
	}
	for _, at := range []step{afterPlan, midSink, beforeCheckpoint} {
		if !regexp.MustCompile(`SIGKILL in batch \d+, ` + string(at) + `, with [1-9]\d* entries`).MatchString(printed) {
			t.Errorf("no worker with state was killed %s", at)
		}
	}
	if _, err := os.Stat(s.db); err != nil {
		t.Fatal(err)
	}
	rows, err := readRows(t.Context(), s.db)
	if want := invent(s.seed).rows; err != nil || len(want) != 120 || !slices.Equal(rows, want) {
		t.Errorf("the file holds %d rows (%v) that are not the %d expected", len(rows), err, len(want))
	}
}

func TestASinkThatIgnoresBatchIDsIsFoundOut(t *testing.T) {
	s, _, err := perform(t, true)
	if !errors.Is(err, errTablesDiffer) || !strings.Contains(err.Error(), "stormy") {
		t.Fatalf("got %v, want the disturbed run's table to differ", err)
	}
	// The frozen process puts back results that have since been revised.
	rows, err := readRows(t.Context(), s.db)
	if want := invent(s.seed).rows; err != nil || len(rows) != len(want) || readingsIn(rows) >= readingsIn(want) {
		t.Errorf("the file holds %d rows of %d readings (%v), want %d of fewer than %d", len(rows), readingsIn(rows), err, len(want), readingsIn(want))
	}
}

func TestANewGenerationReplacesRowsAndAnOldOneIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "sensors.db")
	table, err := openTable(t.Context(), path)
	if err != nil {
		t.Fatal(err)
	}
	defer table.db.Close()
	write := func(generation, number int64, window, count int) error {
		return table.write(t.Context(), stream.Batch[stream.Window[summary]]{
			ID:     stream.BatchID{Generation: generation, Number: number},
			Since:  dawn.Add(time.Duration(generation-1) * 2 * windowSize),
			Values: []stream.Window[summary]{{Key: "a", Start: dawn.Add(time.Duration(window) * windowSize), Value: summary{Count: count}}},
		})
	}
	// The second generation begins at the third window, and its first value revises an earlier one.
	if err := errors.Join(write(1, 1, 0, 10), write(1, 2, 1, 11), write(1, 3, 2, 12), write(2, 1, 0, 20)); err != nil {
		t.Fatal(err)
	}
	if write(1, 4, 2, 12) == nil {
		t.Error("a batch of the old generation was taken")
	}
	if rows, err := readRows(t.Context(), path); err != nil || len(rows) != 2 || rows[0].Count != 20 || rows[1].Count != 11 {
		t.Errorf("the table holds %v, %v", rows, err)
	}
}
