package client

import (
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/costly"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

func TestARecordWithTooManyHeadersIsNotSent(t *testing.T) {
	t.Parallel()
	_, err := newFakeCluster(t, 1, 1).producer(t, ProducerConfig{}).Enqueue(testkit.Context(t), Record{Topic: "t", Headers: make([]Header, batch.MaxHeaders+1)})
	testkit.WantError(t, err, ErrTooLarge, "65537 headers", "limit of 65536")
}

func TestEmptyHeadersCountTowardsABatchAndTooManyEndARead(t *testing.T) {
	t.Parallel()
	f := newFakeCluster(t, 1, 1)
	f.do(func() {
		p := f.partitions[0]
		for _, headers := range []int{110_000, 110_000, maxReadHeaders + 1} {
			p.batches = append(p.batches, &pb.Batch{Data: costly.ManyHeaders("k", headers), BaseOffset: p.end})
			p.end++
		}
	})
	var sizes []int
	var failed error
	for b, err := range f.client(t, time.Minute).ReadBatches(testkit.Context(t), ReadConfig{Topic: "t", StopAtEnd: true}) {
		failed = err
		if err == nil {
			sizes = append(sizes, len(b.Records))
		}
	}
	testkit.WantEqual(t, "records in each batch", sizes, 1, 1)
	testkit.WantError(t, failed, ErrTooLarge, "offset 2 has 1048577 headers", "go on from offset 3")
}
