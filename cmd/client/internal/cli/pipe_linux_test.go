package cli

import (
	"io"
	"os"
	"testing"

	"github.com/millpond-log/millpond/cmd/client/internal/console"
	"github.com/millpond-log/millpond/internal/testkit"
)

// startPiped runs a command whose output is a pipe, and returns once the reader has taken want.
func (s *shell) startPiped(line, want string) (j *job, reader *os.File) {
	s.t.Helper()
	reader, writer, err := os.Pipe()
	testkit.Must(s.t, err)
	s.t.Cleanup(func() { _, _ = reader.Close(), writer.Close() })
	j = s.start(&console.Console{Out: writer}, line)
	got := make([]byte, len(want))
	if _, err := io.ReadFull(reader, got); err != nil || string(got) != want {
		s.t.Fatalf("%s: the pipe gave %.100q, %v", line, got, err)
	}
	return j, reader
}

func TestOnlyWhatAPipesReaderTookIsCommitted(t *testing.T) {
	s := newShell(t)
	s.fill("small", 100)
	s.fill("large", 30000) // more than a pipe holds
	for _, tc := range []struct {
		flags        string
		taken, total int
	}{{"small -g a", 0, 100}, {"small -g b", 10, 100}, {"small -g c -p 0", 10, 100}, {"small -g d", 100, 100}, {"large -g e", 9000, 30000}} {
		line, taken := "consume -e "+tc.flags, numbers(0, tc.taken)
		if tc.taken < tc.total {
			taken += numbers(tc.taken, tc.total)[:1] // part of a record does not count
		}
		j, reader := s.startPiped(line, taken)
		_ = reader.Close()
		j.exits(ExitSuccess)
		s.run(line).prints(numbers(tc.taken, tc.total))
	}
}

func TestAnInterruptDoesNotCommitWhatWaitsInAPipe(t *testing.T) {
	s := newShell(t)
	s.fill("t", 10)
	j, _ := s.startPiped("consume t -g g", numbers(0, 4))
	s.awaitGroup("the commit of what was read", func(g groupDetail) bool { return len(g.Partitions) == 1 && g.Partitions[0].Lag == 6 })
	close(j.interrupt)
	j.exits(ExitFailure, "nothing has read its last 12 bytes")
	s.run("consume t -g g -e").prints(numbers(4, 10))
}
