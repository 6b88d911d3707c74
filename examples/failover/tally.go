package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/millpond-log/millpond/client"
)

// A tally compares what consumers were given with the lines that were sent.
//
// The same line at two offsets is a duplicate in the log, which must never
// happen. The same offset twice is a consumer resuming from its last commit,
// which is how at-least-once delivery works.
type tally struct {
	lines    [][]byte
	copies   []int         // By line: at how many offsets it is in the log.
	log      map[int64]int // By offset: the line that is there.
	lastLine int

	duplicated, outOfOrder, altered, seenAgain int
}

func newTally(lines [][]byte) *tally {
	return &tally{lines: lines, copies: make([]int, len(lines)), log: make(map[int64]int)}
}

func (t *tally) add(r client.Record) {
	line, err := strconv.Atoi(string(r.Key))
	earlier, repeated := t.log[r.Offset]
	switch {
	case err != nil || line < 0 || line >= len(t.lines) || !bytes.Equal(r.Value, t.lines[line]):
		t.altered++
	case repeated && earlier != line:
		t.altered++
	case repeated:
		t.seenAgain++
	default:
		t.log[r.Offset] = line
		t.copies[line]++
		if t.copies[line] > 1 {
			t.duplicated++
		} else if line < t.lastLine {
			t.outOfOrder++
		}
		t.lastLine = line
	}
}

// report prints the counts, and fails unless the log is exactly the input.
func (t *tally) report(w io.Writer) error {
	lost := 0
	for _, copies := range t.copies {
		if copies == 0 {
			lost++
		}
	}
	fmt.Fprintf(w, "\nIn the log: %d records for %d lines; %d lost, %d duplicated, %d out of order, %d altered.\n",
		len(t.log), len(t.lines), lost, t.duplicated, t.outOfOrder, t.altered)
	fmt.Fprintf(w, "The restarted consumer saw %d records again: those after its last commit.\n", t.seenAgain)
	if lost+t.duplicated+t.outOfOrder+t.altered > 0 {
		return errors.New("the log differs from the input")
	}
	return nil
}
