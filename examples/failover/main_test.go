package main

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/test/cluster"
)

func TestExampleLosesNothingAndCleansUp(t *testing.T) {
	program, err := cluster.Build("./examples/failover")
	testkit.Must(t, err)
	// Repeated lines, blank lines, CRLF and no final newline must all come back as they were.
	input := filepath.Join(t.TempDir(), "input.txt")
	text := strings.Repeat(strings.Repeat("words ", 40)+"\r\n\n", 15000) + "the end"
	testkit.Must(t, os.WriteFile(input, []byte(text), 0o600))
	tmp := t.TempDir()
	ctx, cancel := context.WithTimeout(t.Context(), 4*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, input)
	cmd.Env = append(os.Environ(), "TMPDIR="+tmp)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	for _, want := range []string{
		`with SIGKILL at line 15001`,
		`30001 records for 30001 lines; 0 lost, 0 duplicated, 0 out of order, 0 altered`,
		`saw [1-9]\d* records again`,
	} {
		if !regexp.MustCompile(want).Match(out) {
			t.Errorf("the output does not match %q:\n%s", want, out)
		}
	}
	for {
		left, err := os.ReadDir(tmp)
		if err == nil && len(left) == 0 {
			return
		}
		if ctx.Err() != nil {
			t.Fatalf("left behind: %v (%v)", left, err)
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func TestTallyTellsEachFaultFromARedelivery(t *testing.T) {
	lines := [][]byte{[]byte("a"), []byte("b"), []byte("c")}
	for _, test := range []struct {
		deliveries string // Each is an offset, a line number and a value.
		want       string
		fails      bool
	}{
		{"00a 11b 11b 22c", "saw 1 records again", false},
		{"00a 12c", "1 lost, 0 duplicated, 0 out of order, 0 altered", true},
		{"00a 11b 21b 32c", "0 lost, 1 duplicated, 0 out of order, 0 altered", true},
		{"00a 12c 21b", "0 lost, 0 duplicated, 1 out of order, 0 altered", true},
		{"00a 11x 22c", "1 lost, 0 duplicated, 0 out of order, 1 altered", true},
		{"00a 11b 12c 22c", "0 lost, 0 duplicated, 0 out of order, 1 altered", true},
	} {
		t.Run(test.deliveries, func(t *testing.T) {
			seen := newTally(lines)
			for d := range strings.FieldsSeq(test.deliveries) {
				seen.add(client.Record{Offset: int64(d[0] - '0'), Key: []byte(d[1:2]), Value: []byte(d[2:])})
			}
			var out strings.Builder
			err := seen.report(&out)
			if (err != nil) != test.fails || !strings.Contains(out.String(), test.want) {
				t.Errorf("the report is %q, %v; want %q", out.String(), err, test.want)
			}
		})
	}
}
