package partition

// Transaction tells one of a producer's transactions from the others.
type Transaction struct {
	Epoch int32
	// AfterSerial is what its first batch carried.
	AfterSerial uint64
}

// OpenTransaction returns a producer's open transaction, if it has one.
func (p *Partition) OpenTransaction(producerID int64) (Transaction, bool) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if t := p.producers.open[producerID]; t != nil {
		return t.Transaction, true
	}
	return Transaction{}, false
}

// OpenTransactions returns the open transactions, by producer id.
func (p *Partition) OpenTransactions() map[int64]Transaction {
	p.mu.RLock()
	defer p.mu.RUnlock()
	open := map[int64]Transaction{}
	for id, t := range p.producers.open {
		open[id] = t.Transaction
	}
	return open
}

// openOffsets returns the first offset of each open transaction, by producer id, and the end at that moment.
func (p *Partition) openOffsets() (open map[int64]int64, end int64) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	open = map[int64]int64{}
	for id, t := range p.producers.open {
		open[id] = t.firstOffset
	}
	return open, p.active.end.offset
}
