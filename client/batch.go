package client

import (
	"context"
	"time"
)

// Batch is one or more consecutive records of a partition.
type Batch struct {
	Topic     string
	Partition int32
	Records   []Record
	// Next is the offset to commit once the records are processed.
	Next GroupOffset
	// EndOffset is where the partition ended when the batch was fetched.
	EndOffset int64
	// Watermark is the reader's as of Next. It can be later than the last record's:
	// a transaction may have committed since, or the partition may have gone idle.
	Watermark time.Time

	// The rest is set in the batches of a Group.
	assignment *assignment
	owned      context.Context
	// The batch before this one ended at after, and this one's records begin at
	// first. Between the two there is nothing to process.
	after, first int64
	txn          *Txn
	calls        *serviceCalls
}

// Split returns the first n records, and the rest, as batches that can be
// committed one after the other. If n is out of range, one of them is empty, and
// committing that one does nothing.
func (b Batch) Split(n int) (head, rest Batch) {
	switch {
	case n <= 0:
		return Batch{}, b
	case n >= len(b.Records):
		return b, Batch{}
	}
	at := b.Records[n].Offset
	head, rest = b, b
	head.Records, head.Next.Offset, head.Watermark = b.Records[:n:n], at, b.Records[n-1].Watermark
	rest.Records, rest.after, rest.first = b.Records[n:], at, at
	return head, rest
}

// Txn returns the transaction that will commit the batch, in a handler of
// [Group.Run] under [ExactlyOnce]. Anywhere else it is nil, and refuses every call.
func (b Batch) Txn() *Txn { return b.txn }

// Context ends when the group takes the batch's partition away, for a cause that
// matches [ErrNotOwner]. It gives a loop over [Group.Batches] the warning that a
// handler gets from its own context.
func (b Batch) Context() context.Context {
	if b.owned == nil {
		return context.Background()
	}
	return b.owned
}

// memoryBytes is about what it costs to keep the batch.
func (b Batch) memoryBytes() (n int) {
	const recordOverheadBytes = 160
	for i := range b.Records {
		n += b.Records[i].decodedBytes() + recordOverheadBytes
	}
	return n
}

// committable leaves out the empty batches that Split returns, and refuses those of no group.
func committable(batches []Batch) (kept []Batch, err error) {
	kept = make([]Batch, 0, len(batches))
	for _, b := range batches {
		if b.assignment != nil {
			kept = append(kept, b)
		} else if len(b.Records) > 0 {
			return nil, invalid("the batch of topic %q did not come from a Group; commit its Next with Client.CommitOffsets", b.Topic)
		}
	}
	return kept, nil
}
