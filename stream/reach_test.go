package stream_test

import (
	"testing"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/stream"
)

func at(seconds int) time.Time { return noon.Add(time.Duration(seconds) * time.Second) }

func TestAResetToATimeLosesNoOpenWindowAndNoUnreadRecord(t *testing.T) {
	r := newRig(t, 1)
	r.send(0, "a1 a6 a8")
	testkit.Must(r.T, r.run(counter(once)))
	r.send(0, "a9 a11")
	_, err := r.reset(stream.ResetConfig{To: at(10)})
	testkit.WantError(r.T, err, stream.ErrResetAhead, "before 2025-01-01T12:00:10Z have not closed", "offsets 3 to 3")
	_, err = r.reset(stream.ResetConfig{To: at(10), AcceptDataLoss: true, DryRun: true})
	testkit.Must(r.T, err)
	_, err = r.reset(stream.ResetConfig{To: at(7)})
	testkit.Must(r.T, err)

	wider, in := begin(once)
	in.Distinct("first", 10*time.Second, letter).To("out", encodeText)
	testkit.WantError(r.T, r.run(wider), stream.ErrChanged, "reset it to 2025-01-01T12:00:00Z")
	testkit.Must(r.T, r.run(counter(once)))
	r.holds("out", "a@0=1 a@5=3")
}

func TestAResetToATimeCutsNoWindowOfAnyStep(t *testing.T) {
	r := newRig(t, 1)
	p, in := begin(stream.Config{StopAtEnd: true, Lateness: 2 * time.Second})
	firsts := in.Distinct("first", 15*time.Second, letter)
	firsts.To("late", encodeText)
	stream.Map(stream.Aggregate(firsts, "count", 10*time.Second, letter, count), windowText).To("out", encodeText)
	r.send(0, "a28 a31 a29 a41 b42 c62")
	testkit.Must(r.T, r.run(p))
	_, err := r.reset(stream.ResetConfig{To: at(47)}) // back to 30
	testkit.Must(r.T, err)
	testkit.Must(r.T, r.run(p))
	r.holds("out", "a@20=1 a@30=1 b@40=1 a@30=1 b@40=1")
	r.holds("late", "a28 a31 b42 c62 a31 b42 c62")
}

func TestAReplacedSourceIsWholeOnlyAfterAWholeResetUpstream(t *testing.T) {
	r := newRig(t, 1)
	r.send(0, "a1 a6 a11")
	down := stream.New(stream.Config{Name: "down", StopAtEnd: true, Logger: testkit.Quiet})
	stream.From(down, decodeText, "out").To("late", encodeText)
	testkit.Must(r.T, r.run(down))
	testkit.Must(r.T, r.run(counter(once)))
	replace := func() {
		testkit.Must(r.T, r.DeleteTopic(r.Ctx, "out"))
		r.Create("out", 1)
	}
	resetUp := func(cfg stream.ResetConfig) {
		_, err := r.reset(cfg)
		testkit.Must(r.T, err)
	}
	resetDown := func(to time.Time) error {
		_, err := stream.Reset(r.Ctx, r.Client, stream.ResetConfig{Name: "down", To: to, DryRun: true})
		return err
	}
	replace()
	testkit.WantError(r.T, resetDown(time.Time{}), stream.ErrSourceGone) // upstream is only younger
	resetUp(stream.ResetConfig{To: at(5)})
	testkit.WantError(r.T, resetDown(time.Time{}), stream.ErrSourceGone)
	testkit.Must(r.T, resetDown(at(5)))
	testkit.Must(r.T, r.run(counter(once)))
	testkit.Must(r.T, resetDown(at(5)))
	replace()
	testkit.WantError(r.T, resetDown(at(5)), stream.ErrSourceGone) // what upstream wrote is gone again
	resetUp(stream.ResetConfig{AcceptDataLoss: true})
	resetUp(stream.ResetConfig{})
	testkit.WantError(r.T, resetDown(time.Time{}), stream.ErrSourceGone)
}

func TestATrimThroughATransactionIsALoss(t *testing.T) {
	r := newRig(t, 1)
	producer, err := r.NewTransactionalProducer(r.Ctx, client.TransactionConfig{ID: "writer"})
	testkit.Must(r.T, err)
	defer producer.Close()
	testkit.Must(r.T, producer.Transact(r.Ctx, func(tx *client.Txn) error {
		for _, record := range ticks(0, "a7 a1 a2") {
			if _, err := tx.Enqueue(r.Ctx, record); err != nil {
				return err
			}
		}
		return nil
	}))
	r.Eventually("the marker", func() bool { return r.values("in") != "" })
	r.send(0, "a8 a20")
	testkit.Must(r.T, r.run(counter(once)))
	r.Trim("in", 0, 1)
	_, err = r.reset(stream.ResetConfig{To: at(5)})
	testkit.WantError(r.T, err, stream.ErrSourceGone, "whole only from event time 2025-01-01T12:00:08.001Z")
}

func TestATrimThroughATransactionThatOverlapsOtherWritesIsALoss(t *testing.T) {
	r := newRig(t, 1)
	producer, err := r.NewTransactionalProducer(r.Ctx, client.TransactionConfig{ID: "writer"})
	testkit.Must(r.T, err)
	defer producer.Close()
	testkit.Must(r.T, producer.Transact(r.Ctx, func(tx *client.Txn) error {
		_, err := tx.Send(r.Ctx, ticks(0, "a7")[0])
		r.send(0, "a1 a2 a3") // these raise the watermark before the marker does
		return err
	}))
	r.Eventually("the marker", func() bool { return r.values("in") != "" })
	r.send(0, "a8 a20")
	testkit.Must(r.T, r.run(counter(once)))
	r.Trim("in", 0, 1)
	_, err = r.reset(stream.ResetConfig{To: at(5)})
	testkit.WantError(r.T, err, stream.ErrSourceGone, "whole only from event time 2025-01-01T12:00:08.001Z")
	_, err = r.reset(stream.ResetConfig{To: at(10)})
	testkit.Must(r.T, err)
}
