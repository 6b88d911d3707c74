package partition

import api "github.com/millpond-log/millpond/proto/millpond/v1"

// DescribeProducers returns those that the partition remembers, least recently active first.
func (p *Partition) DescribeProducers() []*api.ProducerStatus {
	p.mu.RLock()
	defer p.mu.RUnlock()
	all := make([]*api.ProducerStatus, 0, p.producers.table.size())
	for id := range p.producers.table.after(noProducer) {
		all = append(all, p.producers.describe(id))
	}
	return all
}

// DescribeProducer returns nil for one that the partition does not remember.
func (p *Partition) DescribeProducer(id int64) *api.ProducerStatus {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.producers.describe(id)
}

func (ps *producers) describe(id int64) *api.ProducerStatus {
	p, known := ps.table.get(id)
	if !known {
		return nil
	}
	status := &api.ProducerStatus{ProducerId: id, Epoch: p.epoch, LastSequence: -1, ActiveMs: p.activeMs}
	if p.batches > 0 {
		last := p.recent[p.batches-1]
		status.LastSequence = nextSequence(last.sequence, last.count-1)
	}
	if t := ps.open.byProducer[id]; t != nil {
		status.OpenOffset = new(t.firstOffset)
	}
	return status
}
