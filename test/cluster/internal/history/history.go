// Package history is the record of what clients asked of a cluster and what they
// were told. Package traffic writes one, and package checker judges it.
package history

import (
	"fmt"
	"time"
)

// A History holds every operation of one run. No two writes have the same value.
type History struct {
	// Began is the wall-clock time from which all spans are measured.
	Began      time.Time
	Partitions []Partition
	Groups     []Group
	// StoreGroups are the groups that have offsets but no members.
	StoreGroups []string
	Clients     []Client
	// Pace is how many times longer than usual the clients paused between operations.
	Pace float64
	// Faults is when the cluster was being harmed. From its end on, a majority is healthy.
	Faults  Span
	Demands []Demand
	// Outage is when the object store was broken though a majority was healthy, if it ever was.
	Outage Span
	// Tiered says that the topics that are not compacted keep their older records in that store.
	Tiered bool `json:",omitempty"`
	// Inventory is what it held in the end, if that was looked at.
	Inventory *Inventory `json:",omitempty"`

	// Writes has each producer's writes in the order in which it made them.
	Writes       []Write
	Transactions []Transaction
	Trims        []Trim
	Holds        []Hold
	// ExpiringTopic has so short a retention that any record may go, except under a hold.
	ExpiringTopic string
	// Polls has each reader's polls of a partition in the order in which it got them.
	Polls    []Poll
	EndReads []EndRead
	// Progress is what was seen of the offsets of groups that have members.
	Progress     []Progress
	KafkaCommits []KafkaCommit
	// OffsetOps are calls on the offsets of groups that have none.
	OffsetOps []OffsetOp
	// CopyGroup is the group that copies each record exactly once.
	CopyGroup string
	// KafkaCopyGroup does the same with Kafka's consumer protocol and transactions, if there is one. Its copies have Kafka set.
	KafkaCopyGroup string `json:",omitempty"`
	// ConsumerGroup is the group with Kafka's consumer protocol (KIP-848), if there is one.
	ConsumerGroup string `json:",omitempty"`
	// Logs are whole partitions, read once no transaction was open.
	Logs []Log

	// Surprises are errors that no fault excuses.
	Surprises []string
	// Stalls are what did not happen in time after the faults had ended.
	Stalls []string
}

// A Partition names one partition.
type Partition struct {
	Topic  string
	Number int32
}

func (p Partition) String() string { return fmt.Sprintf("%s/%d", p.Topic, p.Number) }

// A Span is when a call began and when it returned, on one monotonic clock.
type Span struct{ Start, End time.Duration }

// An Outcome is what a client was told of a change.
type Outcome string

// A change whose outcome is unknown may take effect at any later time, or never.
const (
	Done    Outcome = "done"
	Refused Outcome = "refused"
	Unknown Outcome = "unknown"
)

// A Write is one record that was sent.
type Write struct {
	Span
	Producer  string
	Partition Partition
	// Value names the write. A tombstone has it in a header.
	Value string
	// Key is set in compacted topics, and in no others.
	Key       string `json:",omitempty"`
	Tombstone bool   `json:",omitempty"`
	Outcome   Outcome
	// Offset is set if the outcome is Done.
	Offset      int64
	Transaction string `json:",omitempty"`
	// CopyOf is the value of the record that a copying group made this one from.
	CopyOf string `json:",omitempty"`
	Error  string `json:",omitempty"`
	// Kafka says that the client spoke Kafka's protocol.
	Kafka bool `json:",omitempty"`
}

// A Transaction is the end of one. Its span starts when the commit or abort was
// asked for. It is Done if it committed and Refused if it was aborted.
type Transaction struct {
	Span
	Producer string
	Name     string
	Outcome  Outcome
	Error    string `json:",omitempty"`
	// Kafka says that the client spoke Kafka's protocol.
	Kafka bool `json:",omitempty"`
	// NewEpoch says that such a client had a new epoch afterwards. After a commit, that shows the protocol of KIP-890.
	NewEpoch bool `json:",omitempty"`
}

// A Record is one that was read.
type Record struct {
	Offset    int64
	Value     string
	AppendMs  int64
	Key       string `json:",omitempty"`
	Tombstone bool   `json:",omitempty"`
}

// A Poll is records that a reader was handed together. A reader with no group
// reads each partition once, beginning at From.
type Poll struct {
	Span
	Reader    string
	Group     string `json:",omitempty"`
	Partition Partition
	From      int64 `json:",omitempty"`
	// Uncommitted says that the reader asked for aborted and open transactions too.
	Uncommitted bool `json:",omitempty"`
	Records     []Record
	// Kafka says that the client spoke Kafka's protocol.
	Kafka bool `json:",omitempty"`
}

// A Log is a poll of all that a partition held when the poll began. Its Reader
// says which broker led the partition.
type Log Poll

// An EndRead is an answer to the question where a partition ends.
type EndRead struct {
	Span
	Partition Partition
	Offset    int64
	LogStart  int64
	// The records before LocalStart are only in the object store, which has those before RemoteEnd. Both are 0 while it has none.
	LocalStart, RemoteEnd int64 `json:",omitempty"`
}

// NoOffset is a group's offset in a partition where it has committed none.
const NoOffset = -1

// Progress is a group's committed offset, as it was fetched.
type Progress struct {
	Span
	Group     string
	Partition Partition
	Offset    int64
}

// A KafkaCommit is a member's request to commit an offset, over Kafka's protocol.
type KafkaCommit struct {
	Progress
	// In the ConsumerGroup, Generation is the epoch in which the member got the partition (KIP-1251).
	Generation   int32
	Acknowledged bool
	// Straggling says that a copy of the request may still be on its way. It sets
	// the offset when it arrives, even to a lower one, unless the generation is over.
	Straggling bool `json:",omitempty"`
}

// An OffsetCall is a kind of OffsetOp.
type OffsetCall string

// A commit raises the offset and never lowers it, a seek sets it, and a fetch returns it.
const (
	Commit OffsetCall = "commit"
	Seek   OffsetCall = "seek"
	Fetch  OffsetCall = "fetch"
)

// An OffsetOp is one attempt, never retried, at a call on the offset store.
type OffsetOp struct {
	Span
	Call      OffsetCall
	Group     string
	Partition Partition
	Offset    int64
	Outcome   Outcome
}
