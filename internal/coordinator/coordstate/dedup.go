package coordstate

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// A client sends a slow request again, and either copy can arrive long after the
// other. Most requests are harmless then. This file stops those that are not.

// These decide which entries count, so changing one needs a new feature level.
const (
	// retryWindowMs outlasts clients' timeouts. No request or transactional id is forgotten sooner.
	retryWindowMs = int64(15 * time.Minute / time.Millisecond)
	// An older request is forgotten once crowdedRequests have followed it. While maxRequests are all recent, new ones wait.
	crowdedRequests = 10_000
	maxRequests     = 200_000
)

var errTooManyRequests = errcode.New(errcode.Unavailable,
	"the coordinator has had %d seeks, deletions of groups, joins of static members and takeovers of transactional ids in the last 15 minutes, so this one must wait", maxRequests)

// recent holds digests of the latest such requests. It is kept apart from the groups, so that it outlives their deletion.
type recent struct {
	// digests are oldest first, and timesMs has the time of each: 0 if its entry is of feature level 1.
	digests []uint64
	timesMs []int64
	known   map[uint64]struct{}
}

func loadRecent(stored *statepb.CoordinatorState) recent {
	r := recent{stored.GetRecentRequests(), make([]int64, len(stored.GetRecentRequests())), map[uint64]struct{}{}}
	copy(r.timesMs, stored.GetRecentRequestMs())
	for _, request := range r.digests {
		r.known[request] = struct{}{}
	}
	return r
}

// storedTimes returns nil for a state that a broker of feature level 1 could have.
func (r *recent) storedTimes() []int64 {
	if !slices.ContainsFunc(r.timesMs, func(ms int64) bool { return ms != 0 }) {
		return nil
	}
	return r.timesMs
}

func digest(kind, group, id string) uint64 {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %q %q", kind, group, id))
	return binary.BigEndian.Uint64(sum[:])
}

func (r *recent) has(request uint64) bool {
	_, known := r.known[request]
	return known
}

func (r *recent) hasRoom(at step) bool {
	return len(r.digests) < maxRequests || r.timesMs[0] < at.forgetBeforeMs()
}

func (r *recent) add(at step, request uint64) {
	for len(r.digests) >= crowdedRequests && r.timesMs[0] < at.forgetBeforeMs() {
		delete(r.known, r.digests[0])
		r.digests, r.timesMs = r.digests[1:], r.timesMs[1:]
	}
	var timeMs int64
	if at.keepRecent {
		timeMs = at.timeMs
	}
	r.digests, r.timesMs, r.known[request] = append(r.digests, request), append(r.timesMs, timeMs), struct{}{}
}

// appendBounded drops the oldest value to stay within limit.
func appendBounded(values []uint64, value uint64, limit int) []uint64 {
	return append(values[max(0, len(values)+1-limit):], value)
}

// once makes a change to a group, unless a copy of the request has made it. An id of 0 is no id.
func (r *recent) once(at step, kind, group string, id uint64, change func() error) error {
	if id == 0 {
		return change()
	}
	request := digest(kind, group, fmt.Sprint(id))
	if r.has(request) {
		return nil
	}
	if !r.hasRoom(at) {
		return errTooManyRequests
	}
	err := change()
	// A deletion that finds no group has its wish too, and must spare the next group of that name.
	if err == nil || errcode.CodeOf(err) == errcode.UnknownGroup {
		r.add(at, request)
	}
	return err
}

// join keeps a static member's late join from replacing its successor.
func (m *Machine) join(at step, j *statepb.JoinGroup) error {
	member, g := j.GetMember(), m.groups.byName[j.GetGroup()]
	if member.GetStaticId() == "" {
		return m.groups.join(at, j)
	}
	request := digest("join", j.GetGroup(), member.GetId())
	seen := m.recent.has(request)
	if !seen && !m.recent.hasRoom(at) {
		return errTooManyRequests
	}
	if seen && g != nil && g.members[member.GetId()] == nil && g.staticMember(member.GetStaticId()) != nil {
		return errReplaced(g, member.GetStaticId())
	}
	err := m.groups.join(at, j)
	if err == nil && !seen {
		m.recent.add(at, request)
	}
	return err
}

// init keeps a holder's late request from taking its transactional id back. The id's own list of
// replaced holders is short, so one that drops off it is remembered among the recent requests.
func (m *Machine) init(at step, c *statepb.InitTransactions) ([]*statepb.TransactionState, error) {
	t := m.transactions.byID[c.GetId()]
	replaced := t.GetReplacedHolders()
	if !at.keepRecent || len(replaced) < maxReplacedHolders || t.GetHolder() == c.GetHolder() {
		return m.transactions.init(at, c)
	}
	if !c.GetKeepsEpoch() && m.recent.has(digest("init", c.GetId(), fmt.Sprint(c.GetHolder()))) {
		return nil, errHolderReplaced(c.GetId())
	}
	if t.GetHolder() == 0 { // which is not listed, so nobody drops off
		return m.transactions.init(at, c)
	}
	if !m.recent.hasRoom(at) {
		return nil, errTooManyRequests
	}
	dropped := digest("init", c.GetId(), fmt.Sprint(replaced[0]))
	states, err := m.transactions.init(at, c)
	if err == nil && !m.recent.has(dropped) {
		m.recent.add(at, dropped)
	}
	return states, err
}
