package partition

import (
	"iter"
	"maps"
	"slices"
)

type recentBatch struct {
	sequence, count int32
	offset          int64
	appendTimeMs    int64
}

// producer is what is remembered of one producer id.
type producer struct {
	id       int64
	epoch    int32
	activeMs int64
	// recent[:batches] are oldest first, and all of the current epoch.
	recent       [recentBatches]recentBatch
	batches      int
	markerSerial uint64
}

func (p *producer) remember(b recentBatch) {
	if p.batches == recentBatches {
		p.batches = copy(p.recent[:], p.recent[1:])
	}
	p.recent[p.batches] = b
	p.batches++
}

// producerTable holds producers in order of activity. A crowd is nearly always of producers that wrote
// one batch and left. Such a one takes a row of 48 bytes and an index entry, in which the collector has no pointer to follow.
type producerTable struct {
	// rows[0] is no producer, and closes the links: its newer is the least recently active, and its older the most.
	rows  []producerRow
	index map[int64]int32
	// details has the rest of each producer that does not fit its row.
	details map[int64]*producerDetail
}

// producerRow holds a producer's last batch, if that was its last activity. Otherwise its count is 0.
type producerRow struct {
	id, activeMs, offset   int64
	epoch, sequence, count int32
	older, newer           int32
	detailed               bool
}

type producerDetail struct {
	earlier      []recentBatch
	markerSerial uint64
}

func newProducerTable(size int) producerTable {
	return producerTable{rows: make([]producerRow, 1, size+1), index: make(map[int64]int32, size), details: map[int64]*producerDetail{}}
}

func (t *producerTable) size() int { return len(t.index) }

func (t *producerTable) has(id int64) bool { return t.index[id] != 0 }

// get returns a copy of a producer, or a new one.
func (t *producerTable) get(id int64) (p producer, known bool) {
	i := t.index[id]
	if i == 0 {
		return producer{id: id}, false
	}
	row := &t.rows[i]
	p = producer{id: id, epoch: row.epoch, activeMs: row.activeMs}
	if row.detailed {
		detail := t.details[id]
		p.batches, p.markerSerial = copy(p.recent[:], detail.earlier), detail.markerSerial
	}
	if row.count != 0 {
		p.remember(recentBatch{row.sequence, row.count, row.offset, row.activeMs})
	}
	return p, true
}

// put stores a producer as the most recently active.
func (t *producerTable) put(p *producer) {
	i := t.index[p.id]
	if i == 0 {
		i = int32(len(t.rows))
		t.rows, t.index[p.id] = append(t.rows, producerRow{}), i
	} else {
		t.unlink(i)
	}
	row := producerRow{id: p.id, activeMs: p.activeMs, epoch: p.epoch, older: t.rows[0].older, detailed: t.rows[i].detailed}
	earlier := p.recent[:p.batches]
	if last := len(earlier) - 1; last >= 0 && earlier[last].appendTimeMs == p.activeMs && earlier[last].count != 0 {
		row.sequence, row.count, row.offset = earlier[last].sequence, earlier[last].count, earlier[last].offset
		earlier = earlier[:last]
	}
	if !row.detailed && (len(earlier) > 0 || p.markerSerial != 0) {
		row.detailed, t.details[p.id] = true, new(producerDetail)
	}
	if row.detailed {
		detail := t.details[p.id]
		detail.earlier, detail.markerSerial = append(detail.earlier[:0], earlier...), p.markerSerial
	}
	t.rows[i] = row
	t.link(i)
}

func (t *producerTable) link(i int32) {
	t.rows[t.rows[i].older].newer, t.rows[t.rows[i].newer].older = i, i
}

func (t *producerTable) unlink(i int32) {
	row := t.rows[i]
	t.rows[row.older].newer, t.rows[row.newer].older = row.newer, row.older
}

// remove drops a known producer. The last row takes its place, so that memory can be given back when a crowd has gone.
func (t *producerTable) remove(id int64) {
	i, last := t.index[id], int32(len(t.rows)-1)
	t.unlink(i)
	delete(t.index, id)
	delete(t.details, id)
	if i != last {
		t.rows[i], t.index[t.rows[last].id] = t.rows[last], i
		t.link(i)
	}
	t.rows = t.rows[:last]
	if len(t.rows) < cap(t.rows)/3 {
		t.rows, t.index, t.details = slices.Clone(t.rows), maps.Collect(maps.All(t.index)), maps.Collect(maps.All(t.details))
	}
}

// noProducer is no producer's id.
const noProducer = -1

// after yields the id and time of each producer that was active after a known one, or of all for
// noProducer, oldest first. The caller may remove the one that it is given.
func (t *producerTable) after(id int64) iter.Seq2[int64, int64] {
	return func(yield func(id, activeMs int64) bool) {
		var i int32
		if id != noProducer {
			i = t.index[id]
		}
		for i = t.rows[i].newer; i != 0; {
			row := t.rows[i]
			nextID := t.rows[row.newer].id
			if !yield(row.id, row.activeMs) || row.newer == 0 {
				return
			}
			i = t.index[nextID]
		}
	}
}

// before returns the producer that was active just before a known one, or noProducer.
func (t *producerTable) before(id int64) int64 {
	if i := t.rows[t.index[id]].older; i != 0 {
		return t.rows[i].id
	}
	return noProducer
}

func (t *producerTable) newest() int64 { return t.rows[t.rows[0].older].id }
