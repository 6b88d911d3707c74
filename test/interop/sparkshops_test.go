//go:build interop

package interop

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
)

// shops writes the input of examples/spark over gRPC, and works out its result without Spark or a broker.
type shops struct {
	*fixture
	random *rand.Rand
	now    time.Time
	// orders holds what was written, by partition and offset.
	orders [3][]order
	// partitions is how many of them get new orders.
	partitions int
}

type order struct {
	shop, price string
	time        time.Time
}

func newShops(t *testing.T) *shops {
	t.Helper()
	seed := rand.Uint64()
	t.Logf("seed %d", seed)
	s := &shops{fixture: newFixture(t), random: rand.New(rand.NewPCG(seed, 0)), now: time.Date(2025, 3, 1, 9, 0, 0, 0, time.UTC)}
	s.partitions = len(s.orders)
	s.createTopic("orders", int32(s.partitions))
	s.createTopic("revenue", 2)
	return s
}

// trade writes a round of orders now, and another after each of the next minutes. A round
// is out of order and overlaps its neighbours, but stays well within the job's lateness.
func (s *shops) trade(minutes int) {
	s.t.Helper()
	const perRound, spreadMs = 90, 90_000
	ctx := s.context()
	producer, err := s.client.NewProducer(client.ProducerConfig{Partitioner: client.ExplicitPartition})
	testkit.Must(s.t, err)
	start := s.now
	for minute := range minutes + 1 {
		s.now = start.Add(time.Duration(minute) * time.Minute)
		for i := range perRound {
			o := order{
				shop:  fmt.Sprint("shop-", s.random.IntN(4)),
				price: strconv.Itoa(s.random.IntN(10_000)),
				time:  s.now.Add(-time.Duration(s.random.IntN(spreadMs)) * time.Millisecond),
			}
			if s.random.IntN(50) == 0 {
				o.price = "free"
			}
			p := i % s.partitions
			s.orders[p] = append(s.orders[p], o)
			_, err := producer.Enqueue(ctx, client.Record{
				Topic: "orders", Partition: int32(p), Key: []byte(o.shop), Value: []byte(o.price), EventTime: o.time,
			})
			testkit.Must(s.t, err)
		}
	}
	testkit.Must(s.t, producer.Close(ctx))
}

func (s *shops) trim(partition int32, before int) {
	s.t.Helper()
	_, err := s.client.TrimPartition(s.context(), "orders", partition, int64(before))
	testkit.Must(s.t, err)
}

// batchTotals returns, sorted, the totals of the minutes that the watermark has passed.
// Each partition counts from its first order at or after since, older ones behind it included.
func (s *shops) batchTotals(since time.Time) []string {
	const lateness = 5 * time.Minute // As in the job.
	type window struct {
		shop   string
		minute time.Time
	}
	prices := map[window][]string{}
	var newest time.Time
	for _, orders := range s.orders {
		first := slices.IndexFunc(orders, func(o order) bool { return !o.time.Before(since) })
		if first < 0 {
			continue
		}
		for _, o := range orders[first:] {
			w := window{o.shop, o.time.Truncate(time.Minute)}
			prices[w] = append(prices[w], o.price)
			if o.time.After(newest) {
				newest = o.time
			}
		}
	}
	var totals []string
	for w, prices := range prices {
		if !w.minute.Add(time.Minute + lateness).After(newest) {
			totals = append(totals, total(w.shop, w.minute, prices))
		}
	}
	return sorted(totals)
}

// total spells a record of the job's output: the key, a space and the value.
func total(shop string, minute time.Time, prices []string) string {
	var orders, cents int
	for _, price := range prices {
		if n, err := strconv.Atoi(price); err == nil {
			orders++
			cents += n
		}
	}
	key := fmt.Sprintf(`"shop":%q,"minute":%q`, shop, minute.Format("2006-01-02T15:04:05.000Z"))
	return fmt.Sprintf(`{%s} {%[1]s,"orders":%d,"cents":%d,"unreadable":%d}`, key, orders, cents, len(prices)-orders)
}

// streamedTotals returns the job's output, sorted. Spark's sink writes at least once, so exact repeats are dropped.
func (s *shops) streamedTotals() []string {
	s.t.Helper()
	var totals []string
	for _, record := range s.read("revenue") {
		totals = append(totals, fmt.Sprintf("%s %s", record.Key, record.Value))
	}
	return slices.Compact(sorted(totals))
}
