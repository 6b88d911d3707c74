//go:build interop

package interop

import (
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/stream"
)

// openShop gives the console something to show: traffic, a group that keeps up, one that
// does not, and two pipelines in a row. It returns the function that stops it all.
func (f *fixture) openShop() (stop func()) {
	for name, partitions := range map[string]int32{"orders": 6, "clicks": 4, "orders-late": 1, "paid-orders": 3, "revenue": 1} {
		f.createTopic(name, partitions)
	}
	ctx, cancel := context.WithCancel(context.Background())
	var tasks sync.WaitGroup
	run := func(task func(context.Context) error) {
		tasks.Go(func() {
			if err := task(ctx); ctx.Err() == nil {
				f.t.Errorf("a part of the shop has stopped: %v", err)
			}
		})
	}
	run(f.writeOrders)
	run(f.consume("billing", "orders", 0))
	run(f.consume("search-index", "clicks", 1400*time.Microsecond))
	for _, p := range shopPipelines() {
		run(func(ctx context.Context) error { return p.Run(ctx, f.client) })
	}
	stop = func() {
		cancel()
		tasks.Wait()
	}
	f.t.Cleanup(stop)
	return stop
}

type shopOrder struct {
	ID, Shop string
	Cents    int
}

func shopPipelines() []*stream.Pipeline {
	clean := stream.New(stream.Config{Name: "clean-orders", Lateness: time.Second, LateTopic: "orders-late", Logger: testkit.Quiet})
	stream.From(clean, stream.DecodeJSON[shopOrder], "orders").
		Filter(func(o shopOrder) bool { return o.Cents > 3000 }).
		Distinct("ids", 5*time.Second, func(o shopOrder) string { return o.ID }).
		To("paid-orders", stream.EncodeJSON)
	sum := stream.New(stream.Config{Name: "shop-revenue", Lateness: time.Second, Logger: testkit.Quiet})
	stream.Aggregate(stream.From(sum, stream.DecodeJSON[shopOrder], "paid-orders"), "cents", 5*time.Second,
		func(o shopOrder) string { return o.Shop }, func(cents int, o shopOrder) int { return cents + o.Cents }).
		To("revenue", stream.EncodeJSON)
	return []*stream.Pipeline{clean, sum}
}

// writeOrders writes orders and clicks at rates that rise and fall.
func (f *fixture) writeOrders(ctx context.Context) error {
	producer, err := f.client.NewProducer(client.ProducerConfig{})
	if err != nil {
		return err
	}
	defer producer.Close(ctx)
	shops, n := []string{"lisbon", "oslo", "kyoto", "quito", "accra", "perth", "turin"}, 0
	for tick := 0.0; err == nil && wait.Sleep(ctx, 100*time.Millisecond); tick++ {
		for topic, count := range map[string]float64{"orders": 28 + 8*math.Sin(tick/45), "clicks": 52 + 26*math.Sin(tick/90)} {
			for i := 0; i < int(count) && err == nil; i, n = i+1, n+1 {
				id := fmt.Sprint("o-", 100_000+n)
				value := fmt.Appendf(nil, `{"id":%q,"shop":%q,"cents":%d}`, id, shops[n%len(shops)], n*7919%9000)
				_, err = producer.Enqueue(ctx, client.Record{Topic: topic, Key: []byte(id), Value: value})
			}
		}
	}
	return err
}

func (f *fixture) consume(name, topic string, perRecord time.Duration) func(context.Context) error {
	return func(ctx context.Context) error {
		group, err := f.client.JoinGroup(ctx, client.GroupConfig{Group: name, Topics: []string{topic}, ClientName: name + "-1", From: client.Earliest, Logger: testkit.Quiet})
		if err != nil {
			return err
		}
		defer group.Close(ctx)
		var done []client.Batch
		committed := time.Now()
		for batch, err := range group.Batches(ctx) {
			wait.Sleep(ctx, time.Duration(len(batch.Records))*perRecord)
			done = append(done, batch)
			if err == nil && time.Since(committed) > 500*time.Millisecond {
				err = group.Commit(ctx, done...)
				done, committed = nil, time.Now()
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
}
