package history

import "time"

// A Demand is an instant from which a majority of every Raft group was healthy, whatever
// the state of the rest. Its span ends when the workload stopped waiting for progress.
type Demand struct {
	Span
	// Slowest names a need that was among the last to be met.
	Slowest string
	// LastErrors has each client's latest error by then, if it has had one.
	LastErrors map[string]Failure
}

// A Failure is an error that a client met.
type Failure struct {
	At    time.Duration
	Error string
}

// A Group is a consumer group that has members.
type Group struct {
	Name       string
	Partitions []Partition
}

// A Role is what a client does.
type Role string

// A producer writes to each of its partitions, and a reader follows each of its own.
// A transactor commits transactions, and a member reads what its group gives it. A holder places holds.
const (
	Producer   Role = "producer"
	Reader     Role = "reader"
	Transactor Role = "transactor"
	Member     Role = "member"
	Holder     Role = "holder"
)

// A Client is one that lives through the whole run.
type Client struct {
	Name       string
	Role       Role
	Partitions []Partition `json:",omitempty"`
	Group      string      `json:",omitempty"`
}
