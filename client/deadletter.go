package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/millpond-log/millpond/internal/wake"
)

// This file is what Run does about a handler that fails.

// The headers that a dead letter gains, after its own. Numbers are in decimal.
const (
	HeaderOriginTopic     = "millpond.origin.topic"
	HeaderOriginPartition = "millpond.origin.partition"
	HeaderOriginOffset    = "millpond.origin.offset"
	HeaderOriginGroup     = "millpond.origin.group"
	// HeaderError holds the first KiB of the last error's text.
	HeaderError = "millpond.error"
	// HeaderAttempts counts the times that the record failed in a batch of its own.
	HeaderAttempts = "millpond.attempts"
)

const (
	maxErrorBytes   = 1 << 10
	maxRetryBackoff = 30 * time.Second
)

// handlerError is a failure of the handler, rather than of the cluster.
type handlerError struct {
	batch Batch
	cause error
	// undone holds the batches that were handled before it, in the transaction that it aborted.
	undone []Batch
}

func (e *handlerError) Error() string { return e.cause.Error() }

// final says where the handler failed, in an error that ends Run.
func (e *handlerError) final() error {
	b := e.batch
	where := fmt.Sprintf("offset %d", b.first)
	if len(b.Records) > 1 {
		where = fmt.Sprintf("offsets %d to %d", b.first, b.Next.Offset-1)
	}
	return &finalError{fmt.Errorf("handle %s of topic %q partition %d: %w", where, b.Topic, b.Partition, e.cause)}
}

// finalError ends Run whatever it holds: a handler's error can match anything.
type finalError struct{ error }

// process is attempt, followed by whatever the settings say to do about a handler's failure.
func (r *runner) process(ctx context.Context, b Batch, gather bool) error {
	if err := ctx.Err(); err != nil && !gather {
		return err
	}
	err := r.attempt(ctx, b, gather)
	failed, ok := errors.AsType[*handlerError](err)
	if !ok {
		return err
	}
	if !r.cfg.isolatesFailures() {
		return failed.final()
	}
	parts := failed.undone
	if n := len(failed.batch.Records); n > 1 {
		head, rest := failed.batch.Split(n / 2)
		parts = append(parts, head, rest)
	}
	for _, part := range parts {
		if err := r.process(ctx, part, false); err != nil {
			return err
		}
	}
	if len(failed.batch.Records) > 1 {
		return nil
	}
	return r.retry(ctx, failed)
}

// retry deals with a record that has failed once in a batch of its own.
func (r *runner) retry(ctx context.Context, failed *handlerError) error {
	b, backoff := failed.batch, r.cfg.RetryBackoff
	for range r.cfg.Retries {
		if err := r.pause(ctx, b, backoff); err != nil {
			return err
		}
		backoff = max(min(2*backoff, maxRetryBackoff), backoff)
		if err := r.attempt(ctx, b, false); !errors.As(err, &failed) {
			return err
		}
	}
	if r.cfg.DeadLetterTopic == "" {
		return failed.final()
	}
	return r.bury(b, failed.cause)
}

// pause waits without counting towards ProcessingTimeout.
func (r *runner) pause(ctx context.Context, b Batch, d time.Duration) error {
	r.group.stopClock()
	defer r.group.resumeClock()
	ctx, cancel := either(ctx, b.owned)
	defer cancel()
	wake.Sleep(ctx, d)
	return context.Cause(ctx)
}

// bury moves the one record of b to the dead-letter topic.
func (r *runner) bury(b Batch, cause error) error {
	defer r.group.putDownCommitted()
	letter, text := b.Records[0], cause.Error()
	if len(text) > maxErrorBytes {
		text = strings.ToValidUTF8(text[:maxErrorBytes], "")
	}
	letter.Topic, letter.Partition = r.cfg.DeadLetterTopic, AnyPartition
	letter.Headers = slices.Concat(letter.Headers, []Header{
		{HeaderOriginTopic, []byte(b.Topic)},
		{HeaderOriginPartition, strconv.AppendInt(nil, int64(b.Partition), 10)},
		{HeaderOriginOffset, strconv.AppendInt(nil, b.first, 10)},
		{HeaderOriginGroup, []byte(r.cfg.Group)},
		{HeaderError, []byte(text)},
		{HeaderAttempts, strconv.AppendInt(nil, int64(r.cfg.Retries)+1, 10)},
	})
	err := r.producer.Transact(r.finishing, func(tx *Txn) error {
		if _, err := tx.Enqueue(r.finishing, letter); err != nil {
			return err
		}
		return tx.CommitOffsets(r.finishing, b)
	})
	if err != nil {
		return fmt.Errorf("move offset %d of topic %q partition %d to dead-letter topic %q: %w", b.first, b.Topic, b.Partition, letter.Topic, err)
	}
	r.cfg.Logger.Warn("moved a record to the dead-letter topic", "topic", b.Topic, "partition", b.Partition, "offset", b.first, "error", text)
	return nil
}
