// Package replication runs many Raft groups on one node. It knows nothing of
// records. It is a part of the broker, not an API for programs, and carries no promise.
//
// Each part owns its state and its lock. It is handed what it needs (env.go), and never its owner:
//
//	Host      the node's groups, and one supervisor that does the work of all their timers
//	Group     this node's place in one group: its hard state, elections, and restarts after a failure
//	replica   an open log and the machine that is derived from it
//	instance  one life of a Raft node over a replica; it is replaced to step down or install a base
//	lazyNode  an instance's Raft node, which is stopped while the group is idle (sleep.go)
//	Leader    one term of leadership: the commit path (commit.go) and the read barrier (readindex.go)
//	follower  a Leader's sender to one other member, and that member's progress
//
// Below internal, raftnode adapts hashicorp/raft, liveness detects failures, and
// quorum holds the pure decisions, with the rules for a replica that has lost its tail.
//
// # The order of durability
//
// Raft's writes return before they are synced, so that a leader's sync overlaps its
// followers'. Whoever acts on a write syncs it first:
//
//	This is synced                  before                                        in
//	the hard state                  any write to the log, or truncation           instance.Append, TruncateFrom
//	the hard state                  a request for a vote                          instance.RequestVote
//	the hard state                  any reply from Raft, a vote included          instance.syncReply
//	a follower's entries            it shrinks its lost tail, or acknowledges     Group.handleAppend
//	a follower's base               it acknowledges it                            Group.install
//	a membership entry              Raft acts on it                               instance.Append
//	the local copy of an entry      it is applied, and so answered, read,         replica.applyThrough
//	                                checkpointed, or told to others as committed
//	a lost tail                     the log that shows it is written or replaced  Group.openReplica, openLog
//
// A failed write or sync stops the instance (instance.check), which then answers nothing.
package replication
