package cluster_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
)

// BenchmarkThe5000thTopic compares the first topics of three brokers with those from the 5,000th on.
// Each is timed from the call until a record has been written to it. Run it with -benchtime 1x.
func BenchmarkThe5000thTopic(b *testing.B) {
	const topics, samples, fillers = 5000, 100, 32
	for b.Loop() {
		c := embedded.NewCluster(b, 3)
		c.AwaitHealth()
		producer := c.Producer(client.ProducerConfig{})
		create := func(ctx context.Context, number int) error {
			_, err := c.CreateTopic(ctx, client.TopicSpec{Name: fmt.Sprint("topic-", number)})
			return err
		}
		sample := func(first int) (median, cpu time.Duration) {
			var took []time.Duration
			cpuBefore := testkit.CPUTime()
			for number := first; number < first+samples; number++ {
				began := time.Now()
				testkit.Must(b, create(b.Context(), number))
				_, err := producer.Send(b.Context(), client.Record{Topic: fmt.Sprint("topic-", number)})
				testkit.Must(b, err)
				took = append(took, time.Since(began))
			}
			slices.Sort(took)
			return took[samples/2], (testkit.CPUTime() - cpuBefore) / samples
		}
		first, firstCPU := sample(1)
		filling, ctx := errgroup.WithContext(b.Context())
		filling.SetLimit(fillers)
		for number := samples + 1; number < topics; number++ {
			filling.Go(func() error { return create(ctx, number) })
		}
		testkit.Must(b, filling.Wait())
		last, lastCPU := sample(topics)
		b.ReportMetric(first.Seconds()*1000, "first-ms")
		b.ReportMetric(last.Seconds()*1000, "5000th-ms")
		b.ReportMetric(float64(last)/float64(first), "ratio")
		b.ReportMetric(float64(lastCPU)/float64(firstCPU), "cpu-ratio")
	}
}
