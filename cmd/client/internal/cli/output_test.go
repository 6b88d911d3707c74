package cli

import (
	"os"
	"syscall"
	"testing"

	"github.com/millpond-log/millpond/cmd/client/internal/console"
	"github.com/millpond-log/millpond/internal/testkit"
)

func TestAClosedOutputCommitsNothingAndADeliberateDiscardDoes(t *testing.T) {
	s := newShell(t)
	s.fill("t", 3)
	null := func(mode int) *os.File {
		f, err := os.OpenFile(os.DevNull, mode, 0)
		testkit.Must(t, err)
		t.Cleanup(func() { _ = f.Close() })
		return f
	}
	// This is what the runtime makes of <&- >&-.
	for _, flags := range []string{"", " -p 0", " --delivery at-most-once"} {
		s.start(&console.Console{In: null(os.O_RDWR), Out: null(os.O_RDWR)}, "consume t -g closed -e"+flags).exits(ExitFailure, "standard output is closed")
	}
	s.run("consume t -g closed -e").prints(numbers(0, 3))

	shared := null(os.O_RDWR)
	for group, streams := range map[string]*console.Console{"shell": {Out: null(os.O_WRONLY)}, "daemon": {In: shared, Out: shared}} {
		s.start(streams, "consume t -e -g "+group).exits(ExitSuccess)
		s.run("consume t -e -g " + group).prints("")
	}
}

func TestAnOutputThatFailsFailsEveryKindOfCommand(t *testing.T) {
	s := newShell(t)
	s.fill("t", 3)
	for _, line := range []string{"consume t -e", "consume t -e -g g", "topic list", "topic list --json", "--help", "help topic", "--version", "completion bash"} {
		s.start(&console.Console{Out: &failingOutput{0, syscall.ENOSPC}}, line).exits(ExitFailure, "no space")
	}
	s.run("consume t -e -g g").prints(numbers(0, 3))
}
