package client

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// The headers that a dead letter gains, after its own. Numbers are in decimal.
const (
	HeaderOriginTopic     = "millpond.origin.topic"
	HeaderOriginPartition = "millpond.origin.partition"
	HeaderOriginOffset    = "millpond.origin.offset"
	HeaderOriginGroup     = "millpond.origin.group"
	// HeaderError holds the first KiB of the last error's text.
	HeaderError = "millpond.error"
	// HeaderAttempts counts the times that the record was known to be the one that failed.
	HeaderAttempts = "millpond.attempts"
)

const maxErrorBytes = 1 << 10

func errorText(err error) string {
	text := err.Error()
	if len(text) > maxErrorBytes {
		text = strings.ToValidUTF8(text[:maxErrorBytes], "")
	}
	return text
}

// sendToDeadLetterTopic moves the one record of b to the dead-letter topic.
func (r *runner) sendToDeadLetterTopic(b Batch, cause error, attempts int) error {
	defer r.group.putDownCommitted()
	letter, text := b.Records[0], errorText(cause)
	letter.Topic, letter.Partition = r.cfg.DeadLetterTopic, AnyPartition
	letter.Headers = slices.Concat(letter.Headers, []Header{
		{HeaderOriginTopic, []byte(b.Topic)},
		{HeaderOriginPartition, strconv.AppendInt(nil, int64(b.Partition), 10)},
		{HeaderOriginOffset, strconv.AppendInt(nil, b.first, 10)},
		{HeaderOriginGroup, []byte(r.cfg.Group)},
		{HeaderError, []byte(text)},
		{HeaderAttempts, strconv.AppendInt(nil, int64(attempts), 10)},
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
