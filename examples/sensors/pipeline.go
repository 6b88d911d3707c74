package main

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/stream"
)

const (
	readingsTopic = "readings"
	windowSize    = 30 * time.Second
	lateness      = 5 * time.Second
)

// reading is the value of a record, whose event time is when it was taken.
type reading struct {
	Sensor   string `json:"sensor"`
	Sequence int    `json:"sequence"`
	// Tenths is the temperature in tenths of a degree.
	Tenths int  `json:"tenths"`
	Faulty bool `json:"faulty,omitempty"`
}

type summary struct{ Count, Sum, Min, Max int }

func (s summary) add(r reading) summary {
	if s.Count == 0 {
		s.Min, s.Max = r.Tenths, r.Tenths
	}
	return summary{s.Count + 1, s.Sum + r.Tenths, min(s.Min, r.Tenths), max(s.Max, r.Tenths)}
}

// runPipeline summarises each sensor's readings into a table, until it has read them all.
func runPipeline(ctx context.Context, c *client.Client, name string, t *table) error {
	p := stream.New(stream.Config{
		Name: name, Lateness: lateness, StopAtEnd: true,
		// For the show: many batches, quick takeovers and no log.
		MaxBatchBytes: 64 << 10, SessionTimeout: time.Second, Logger: slog.New(slog.DiscardHandler),
	})
	readings := stream.From(p, stream.DecodeJSON[reading], readingsTopic).
		Filter(func(r reading) bool {
			t.trap.pass(afterPlan)
			return !r.Faulty
		}).
		Distinct("readings", windowSize, func(r reading) string { return fmt.Sprint(r.Sensor, "/", r.Sequence) })
	stream.Aggregate(readings, "summaries", windowSize, func(r reading) string { return r.Sensor }, summary.add).Sink(t.write)
	return p.Run(ctx, c)
}
