package client

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// This file is what a handler can say about its failure.

// Permanent marks a handler's error as the fault of a record, such as one that does not parse.
// [Group.Run] does not try that record again. A nil error stays nil.
func Permanent(err error) error { return mark(err, permanent) }

// Temporary marks a handler's error as no fault of a record, such as a database that is down.
// [Group.Run] tries again for as long as it takes, whatever Retries says, and makes no dead
// letter. Under [AtMostOnce] it ends Run like any other. A nil error stays nil.
func Temporary(err error) error { return mark(err, temporary) }

type failureKind int

const (
	unmarked failureKind = iota
	permanent
	temporary
)

type markedError struct {
	error
	kind failureKind
}

func (e *markedError) Unwrap() error { return e.error }

func mark(err error, kind failureKind) error {
	if err == nil {
		return nil
	}
	return &markedError{err, kind}
}

// FailedAt is a handler's way to say that r failed, and that the records before it in the batch are
// finished. [Group.Run] commits those, and goes on at r. Under [ExactlyOnce] it cannot tell their
// writes from r's, so it aborts and handles them once more, which [Batch.Each] avoids. A nil error stays nil.
func FailedAt(r Record, err error) error {
	if err == nil {
		return nil
	}
	return &recordError{error: err, TopicPartition: TopicPartition{r.Topic, r.Partition}, offset: r.Offset}
}

// Each calls process for the records in turn, and returns the first error as [FailedAt] does. A
// record counts as finished once process returns nil, so Each is not for gathering records that are
// stored together afterwards. Under [ExactlyOnce] the earlier records are handled once more only if
// the one that failed had already written to the transaction.
func (b Batch) Each(process func(Record) error) error {
	for _, r := range b.Records {
		writes, calls := b.txn.writeCount(), b.calls.count()
		if err := process(r); err != nil {
			return &recordError{err, TopicPartition{r.Topic, r.Partition}, r.Offset, writes}
		}
		b.calls.finished(r.Offset, calls)
	}
	return nil
}

type recordError struct {
	error
	TopicPartition
	offset int64
	// finishedWrites is how many of the transaction's writes are known to be for earlier records.
	finishedWrites int64
}

func (e *recordError) Unwrap() error { return e.error }

// handlerError is a failure of the handler, rather than of the cluster.
type handlerError struct {
	cause error
	// The handler was given finished, suspects and untried as one batch. One of the suspects failed.
	finished, suspects, untried Batch
	// tainted means that the transaction may hold writes for the suspects, and so cannot commit.
	tainted bool
	// called means that the handler may have failed in a call of a service.
	called bool
	// undone holds the batches that were finished in the transaction that it aborted.
	undone []Batch
}

// blame reads a handler's error. The transaction had writesBefore writes when the handler was called.
func blame(b Batch, cause error, writesBefore int64) *handlerError {
	tx, called := b.txn, b.calls.unexplained() || isServiceFailure(cause)
	b.txn, b.calls = nil, nil
	e := &handlerError{cause: cause, suspects: b, called: called}
	// An error that joins several failures does not say that the records before any of them are finished.
	if named, ok := errors.AsType[*recordError](cause); ok && !joinsFailures(cause) && named.TopicPartition == b.assignment.TopicPartition {
		i, found := slices.BinarySearchFunc(b.Records, named.offset, func(r Record, offset int64) int { return cmp.Compare(r.Offset, offset) })
		if found {
			e.finished, b = b.Split(i)
			e.suspects, e.untried = b.Split(1)
			writesBefore = max(writesBefore, named.finishedWrites)
		}
	}
	e.tainted = tx != nil && (tx.writeCount() > writesBefore || tx.mustAbort() != nil)
	return e
}

// joinsFailures reports whether err wraps several errors outside of the record that it names.
func joinsFailures(err error) bool {
	switch e := err.(type) { //nolint:errorlint // it walks the chain
	case *recordError:
		return false
	case interface{ Unwrap() []error }:
		joined := e.Unwrap()
		return len(joined) != 1 || joinsFailures(joined[0])
	case interface{ Unwrap() error }:
		return joinsFailures(e.Unwrap())
	}
	return false
}

func (e *handlerError) Error() string { return e.cause.Error() }

func (e *handlerError) kind() failureKind {
	if marked, ok := errors.AsType[*markedError](e.cause); ok {
		return marked.kind
	}
	return unmarked
}

// final says where the handler failed, in an error that ends Run.
func (e *handlerError) final() error {
	b := e.suspects
	where := fmt.Sprintf("offset %d", b.first)
	if len(b.Records) > 1 {
		where = fmt.Sprintf("offsets %d to %d", b.first, b.Next.Offset-1)
	}
	return &finalError{fmt.Errorf("handle %s of topic %q partition %d: %w", where, b.Topic, b.Partition, e.cause)}
}

// finalError ends Run whatever it holds: a handler's error can match anything.
type finalError struct{ error }
