package cli

import (
	"context"
	"errors"
	"io"
	"iter"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/cmd/client/internal/console"
	"github.com/millpond-log/millpond/cmd/client/internal/recordtext"
	"github.com/millpond-log/millpond/internal/testkit"
)

// printSingles prints so many batches of one record, and then waits for more until ctx ends.
func printSingles(ctx context.Context, count int64, commit func(...client.Batch) error) error {
	batches := func(ctx context.Context) iter.Seq2[client.Batch, error] {
		return func(yield func(client.Batch, error) bool) {
			for i := range count {
				if !yield(client.Batch{Records: []client.Record{{Offset: i}}, Next: client.GroupOffset{Offset: i + 1}}, nil) {
					return
				}
			}
			<-ctx.Done()
		}
	}
	p := &printer{out: io.Discard, encode: recordtext.AppendValue, remaining: math.MaxInt64}
	return new(consume).printAndCommit(ctx, &env{Console: &console.Console{Out: io.Discard}}, p, batches, commit)
}

func TestTinyBatchesShareCommitsAndTheLastIsNotLeftWaiting(t *testing.T) {
	t.Parallel()
	const records = 50_000
	ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
	defer cancel()
	commits, reached := 0, int64(0)
	err := printSingles(ctx, records, func(batches ...client.Batch) error {
		if len(batches) > maxUncommittedRecords || batches[0].Next.Offset != reached+1 {
			t.Errorf("after %d, a commit has %d batches from %d", reached, len(batches), batches[0].Next.Offset)
		}
		commits++
		reached = batches[len(batches)-1].Next.Offset
		if reached == records {
			cancel()
		}
		return nil
	})
	if err != nil || !errors.Is(ctx.Err(), context.Canceled) || commits > records/500 {
		t.Errorf("%d of %d records took %d commits: %v, %v", reached, records, commits, err, ctx.Err())
	}
}

func TestACommitThatFailsInTheBackgroundEndsTheCommand(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	err := printSingles(ctx, 2, func(batches ...client.Batch) error {
		if batches[0].Next.Offset == 2 {
			return client.ErrUnavailable
		}
		return nil
	})
	if !errors.Is(err, client.ErrUnavailable) || ctx.Err() != nil {
		t.Errorf("got %v, %v", err, ctx.Err())
	}
}

func TestAtMostOnceCommitsMoreAtATimeWhenCommitsAreTheBottleneck(t *testing.T) {
	t.Parallel()
	batch := client.Batch{Records: slices.Repeat([]client.Record{{Value: make([]byte, 1<<10)}}, 4000)}
	commits := 0
	p := &printer{out: io.Discard, encode: recordtext.AppendValue, remaining: math.MaxInt64, beforeWrite: func(client.Batch) error {
		commits++
		time.Sleep(20 * time.Millisecond) // a slow sync
		return nil
	}}
	if err := p.print(t.Context(), batch); err != nil || p.records.Load() != 4000 || commits > 16 {
		t.Errorf("%d records took %d commits: %v", p.records.Load(), commits, err)
	}
}
