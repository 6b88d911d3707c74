package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/spf13/pflag"
)

// report is the result of a command. With --json it is marshalled instead.
type report interface {
	// writeText may use tabs to separate columns.
	writeText(w io.Writer)
}

func render(r report) []byte {
	var text bytes.Buffer
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	r.writeText(table)
	_ = table.Flush() // a bytes.Buffer does not fail
	return text.Bytes()
}

func (e *env) print(r report) (err error) {
	if e.json {
		encoder := json.NewEncoder(e.Out)
		encoder.SetEscapeHTML(false)
		err = encoder.Encode(r)
	} else {
		_, err = e.Out.Write(render(r))
	}
	return outputError(err)
}

// listOf converts items for a report. Its result is never nil, since scripts expect [] and not null.
func listOf[From, To any](items []From, convert func(From) To) []To {
	list := make([]To, len(items))
	for i, item := range items {
		list[i] = convert(item)
	}
	return list
}

// outputError takes a closed pipe to mean that the reader has what it wanted.
func outputError(err error) error {
	if err == nil || errors.Is(err, syscall.EPIPE) {
		return nil
	}
	return fmt.Errorf("cannot write the output: %w", err)
}

// guard stands before a change that destroys or skips data.
type guard struct{ yes, dryRun bool }

func (g *guard) bind(flags *pflag.FlagSet) {
	flags.BoolVar(&g.dryRun, "dry-run", false, "say what would change, and change nothing")
	flags.BoolVarP(&g.yes, "yes", "y", false, "do not ask first")
}

// approve shows the plan and reports whether to carry it out.
func (g *guard) approve(ctx context.Context, e *env, plan report) (bool, error) {
	switch {
	case g.dryRun:
		return false, e.print(plan)
	case g.yes:
		return true, nil
	}
	e.Notef("%s", bytes.TrimSpace(render(plan)))
	err := e.Confirm(ctx)
	return err == nil, err
}

// stage is embedded by a report that serves as the plan too.
type stage struct {
	DryRun bool `json:"dry_run"`
}

var planned = stage{DryRun: true}

func (s stage) verb(planned, done string) string {
	if s.DryRun {
		return "This would " + planned
	}
	return done
}

func plural[N int | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// orDash shows an offset or a broker id that is not known.
func orDash[N int32 | int64](n, unknown N) string {
	if n == unknown {
		return "-"
	}
	return strconv.FormatInt(int64(n), 10)
}

// printable keeps a name from breaking a table or steering a terminal.
func printable(name string) string {
	if quoted := strconv.Quote(name); quoted[1:len(quoted)-1] != name || strings.TrimSpace(name) != name {
		return quoted
	}
	return name
}

func throughput(records, payloadBytes int64, elapsed time.Duration) string {
	mb := float64(payloadBytes) / 1e6
	return fmt.Sprintf("%s, %.1f MB, %.1f MB/s, %v", plural(records, "record"), mb, mb/elapsed.Seconds(), elapsed.Truncate(time.Second))
}
