// Package replication runs many hashicorp/raft groups on one node. It knows
// nothing of records. It is a part of the broker, not an API for programs.
//
// Raft decides who leads, which entries match and what is committed. Everything
// that costs memory or time when there are a thousand groups is kept outside it:
//
//   - Raft sees only the index and term of each entry (skeleton.go). Payloads go
//     from the proposer to the log, and from the log to the followers (follower.go).
//   - Raft's timers never fire. One failure detector per pair of nodes
//     (detector.go) says when a group has no leader, and a pre-vote (poll.go)
//     picks the replica that campaigns.
//   - Raft's stores return before they sync. Nothing is acknowledged, applied or
//     voted until the disk has it, so a leader's sync overlaps its followers'.
//   - A Raft instance is cheap and holds no state of its own. To step down, give
//     up an election or install a base, the instance is replaced.
package replication
