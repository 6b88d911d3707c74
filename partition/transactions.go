package partition

import "container/list"

// Transaction tells one of a producer's transactions from the others.
type Transaction struct {
	Epoch int32
	// AfterSerial is what its first batch carried.
	AfterSerial uint64
}

type openTransaction struct {
	Transaction
	firstOffset int64
	// The partition's watermark where the open transaction began, and what its commit would raise that to.
	openWatermarkMs, commitWatermarkMs int64
	place                              *list.Element
}

// openTransactions has at most one for each producer.
type openTransactions struct {
	byProducer map[int64]*openTransaction
	// begun is by first offset, and so by watermark too. Every read asks for its front.
	begun list.List
}

// begin adds a transaction that begins after all the others.
func (ts *openTransactions) begin(producerID int64, t *openTransaction) {
	ts.byProducer[producerID], t.place = t, ts.begun.PushBack(t)
}

// end removes and returns a producer's transaction, or nil.
func (ts *openTransactions) end(producerID int64) *openTransaction {
	t := ts.byProducer[producerID]
	if t != nil {
		ts.begun.Remove(t.place)
		delete(ts.byProducer, producerID)
	}
	return t
}

// oldest returns nil if none is open.
func (ts *openTransactions) oldest() *openTransaction {
	if ts.begun.Len() == 0 {
		return nil
	}
	return ts.begun.Front().Value.(*openTransaction)
}

// OpenTransaction returns a producer's open transaction, if it has one.
func (p *Partition) OpenTransaction(producerID int64) (Transaction, bool) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if t := p.producers.open.byProducer[producerID]; t != nil {
		return t.Transaction, true
	}
	return Transaction{}, false
}

// OpenTransactions returns the open transactions, by producer id.
func (p *Partition) OpenTransactions() map[int64]Transaction {
	p.mu.RLock()
	defer p.mu.RUnlock()
	open := map[int64]Transaction{}
	for id, t := range p.producers.open.byProducer {
		open[id] = t.Transaction
	}
	return open
}

// openOffsets returns the first offset of each open transaction, by producer id, and the end at that moment.
func (p *Partition) openOffsets() (open map[int64]int64, end int64) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	open = map[int64]int64{}
	for id, t := range p.producers.open.byProducer {
		open[id] = t.firstOffset
	}
	return open, p.active.end.offset
}
