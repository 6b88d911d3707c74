package client

import (
	"testing"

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
	fetched := &completedFetch{to: 3, watermark: new(readerWatermark)}
	for offset, headers := range []int{110_000, 110_000, maxReadHeaders + 1} {
		fetched.batches = append(fetched.batches, &pb.Batch{Data: costly.ManyHeaders("k", headers), BaseOffset: int64(offset)})
	}
	var sizes []int
	failed := yieldBatches(fetched, func(b Batch, _ error) bool {
		sizes = append(sizes, len(b.Records))
		return true
	})
	testkit.WantEqual(t, "records in each batch", sizes, 1, 1)
	testkit.WantError(t, failed, ErrTooLarge, "offset 2 has 1048577 headers", "go on from offset 3")
}
