package partition

import (
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// The metadata says which holds there are. A copy in the partition's own log orders them
// with its trims and compactions, so one that was planned before a hold is refused after it.

// setHolds takes index 0 as an order to forget, from `broker recover`.
func (p *Partition) setHolds(holds *statepb.Holds) {
	if index := holds.GetMetadataIndex(); index == 0 || index > p.holds.GetMetadataIndex() {
		p.holds = holds
	}
}

// checkNotHeld goes by the command's own time, which no single wrong clock can put far ahead.
func (p *Partition) checkNotHeld(timeMs int64) error {
	for _, h := range p.holds.GetHolds() {
		if h.GetUntilMs() == 0 || timeMs < h.GetUntilMs() {
			return errcode.HeldBy("", h.GetName(), h.GetUntilMs())
		}
	}
	return nil
}

// HoldsIndex returns the index of the metadata from which the partition has its holds.
func (p *Partition) HoldsIndex() uint64 {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.holds.GetMetadataIndex()
}
