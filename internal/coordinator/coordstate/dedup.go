package coordstate

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// A client sends a slow request again, and either copy can arrive long after the
// other. Most requests are harmless then. This file stops those that are not.

const maxRecent = 10_000

// recent holds digests of the latest such requests, oldest first. It is kept apart
// from the groups, so that it outlives their deletion.
type recent []uint64

func digest(kind, group, id string) uint64 {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %q %q", kind, group, id))
	return binary.BigEndian.Uint64(sum[:])
}

func (r *recent) add(request uint64) {
	*r = appendBounded(*r, request, maxRecent)
}

// appendBounded drops the oldest value to stay within limit.
func appendBounded(values []uint64, value uint64, limit int) []uint64 {
	return append(values[max(0, len(values)+1-limit):], value)
}

// once makes a change to a group, unless a copy of the request has made it. An id of 0 is no id.
func (r *recent) once(kind, group string, id uint64, change func() error) error {
	if id == 0 {
		return change()
	}
	request := digest(kind, group, fmt.Sprint(id))
	if slices.Contains(*r, request) {
		return nil
	}
	err := change()
	// A deletion that finds no group has its wish too, and must spare the next group of that name.
	if err == nil || errcode.CodeOf(err) == errcode.UnknownGroup {
		r.add(request)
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
	seen := slices.Contains(m.recent, request)
	if seen && g != nil && g.members[member.GetId()] == nil && g.staticMember(member.GetStaticId()) != nil {
		return errReplaced(g, member.GetStaticId())
	}
	err := m.groups.join(at, j)
	if err == nil && !seen {
		m.recent.add(request)
	}
	return err
}
