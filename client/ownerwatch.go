package client

import "time"

// evictionSlack covers the time that a coordinator takes to act on a session that has run out.
const evictionSlack = time.Second

// ownerWatch tells the live members of a group from those that have died and still own partitions.
// A member is alive if it commits, or is still there after a whole session.
type ownerWatch map[string]*ownerProgress

type ownerProgress struct {
	since     time.Time
	committed map[TopicPartition]int64 // when each partition was first seen with this owner
	moved     bool
}

func (w *ownerWatch) observe(d GroupDescription, now time.Time) {
	current := ownerWatch{}
	for _, p := range d.Partitions {
		s := current[p.Owner]
		if s == nil {
			s = (*w)[p.Owner]
		}
		if s == nil {
			s = &ownerProgress{since: now, committed: map[TopicPartition]int64{}}
		}
		current[p.Owner] = s
		tp := TopicPartition{p.Topic, p.Partition}
		if first, seen := s.committed[tp]; !seen {
			s.committed[tp] = p.Committed
		} else if p.Committed > first {
			s.moved = true
		}
	}
	*w = current
}

// mayBeDead needs an owner of the last description that was observed.
func (w *ownerWatch) mayBeDead(owner string, session time.Duration) bool {
	s := (*w)[owner]
	return !s.moved && time.Since(s.since) < session+evictionSlack
}
