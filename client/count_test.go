package client_test

import (
	"errors"
	"testing"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
)

func TestCountRecordsIsExactOrSaysThatItIsABound(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1)
	c.Create("t", 1)
	tp, err := c.NewTransactionalProducer(c.Ctx, client.TransactionConfig{ID: "x"})
	testkit.Must(t, err)
	defer tp.Close()
	expect := func(from, to int64, want client.RecordCount) {
		t.Helper()
		if got, err := c.CountRecords(c.Ctx, "t", []client.OffsetRange{{From: from, To: to}}); err != nil || got != want {
			t.Errorf("offsets %d to %d hold %+v (%v), want %+v", from, to, got, err, want)
		}
	}
	write := func(then func() error) error {
		return tp.Transact(c.Ctx, func(tx *client.Txn) error {
			_, err := tx.Send(c.Ctx, client.Record{Topic: "t"})
			testkit.Must(t, err)
			return then()
		})
	}
	testkit.Must(t, write(func() error { return nil }))
	if err := write(func() error { return errors.New("no") }); !errors.Is(err, client.ErrAborted) {
		t.Fatal(err)
	}
	testkit.Must(t, write(func() error {
		expect(0, 4, client.RecordCount{Records: 1, Exact: true})
		expect(4, 100, client.RecordCount{Records: 1})
		return nil
	}))
	offsets, err := c.ListOffsets(c.Ctx, client.OffsetQuery{Topic: "t"})
	testkit.Must(t, err)
	testkit.Must(t, c.AwaitStable(c.Ctx, "t", offsets))
	expect(0, 100, client.RecordCount{Records: 2, Exact: true})
	expect(1, 4, client.RecordCount{Exact: true})
}

// Among many partitions each may read so little that the broker answers in several steps.
func TestALongStepBackIsFinished(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1)
	c.Create("t", 1)
	big := client.Record{Topic: "t", Value: make([]byte, 100<<10)}
	c.Send(big, big, big, big, big, big)
	if offset, err := c.StepBackInSmallSteps(c.Ctx, "t", 4); err != nil || offset != 2 {
		t.Errorf("the last 4 of 6 begin at %d (%v)", offset, err)
	}
	ranges := make([]client.OffsetRange, 20_000) // empty, but for the first
	ranges[0].To = 6
	if got, err := c.CountRecords(c.Ctx, "t", ranges); err != nil || got != (client.RecordCount{Records: 6}) {
		t.Errorf("a count past its budget gave %+v (%v)", got, err)
	}
}
