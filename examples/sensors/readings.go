package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/millpond-log/millpond/client"
)

const (
	sensors = 6
	// span runs on past the last whole window for long enough to close it.
	span = 20*windowSize + 2*lateness
)

var dawn = time.Date(2025, time.June, 1, 6, 0, 0, 0, time.UTC)

type delivery struct {
	reading
	taken, arrives time.Duration // after dawn
}

// day is what the sensors send, and what must come of it. That is worked out from
// how the readings were made, and shares no code with the pipeline.
type day struct {
	deliveries []delivery
	rows       []row
	late       int
}

// invent makes a reading a second for each sensor. Some are faulty, some are
// sent twice, most are a little out of order, and a few come after their window has closed.
func invent(seed uint64) (d day) {
	random := rand.New(rand.NewPCG(seed, 0))
	for start := time.Duration(0); start < span; start += windowSize {
		for sensor := range sensors {
			name := fmt.Sprint("sensor-", sensor)
			var counted []int
			for taken := start; taken < min(start+windowSize, span); taken += time.Second {
				r := reading{Sensor: name, Sequence: int(taken.Seconds()), Tenths: 150 + 10*sensor + random.IntN(60)}
				arrives := taken + time.Duration(random.IntN(3))*time.Second
				switch luck := random.IntN(100); {
				case (luck < 2 || taken == start && sensor == 0) && taken+3*windowSize < span: // at least one in each window
					arrives = taken + 3*windowSize
					d.late++
					counted = append(counted, r.Tenths)
				case luck < 5:
					r.Faulty, r.Tenths = true, -9999
				case luck < 10:
					d.deliveries = append(d.deliveries, delivery{r, taken, arrives + time.Second})
					fallthrough
				default:
					counted = append(counted, r.Tenths)
				}
				d.deliveries = append(d.deliveries, delivery{r, taken, arrives})
			}
			if start+windowSize < span {
				s := summary{Count: len(counted), Min: slices.Min(counted), Max: slices.Max(counted)}
				for _, tenths := range counted {
					s.Sum += tenths
				}
				d.rows = append(d.rows, row{dawn.Add(start).Format(time.DateTime), name, s})
			}
		}
	}
	slices.SortStableFunc(d.deliveries, func(a, b delivery) int { return cmp.Compare(a.arrives, b.arrives) })
	return d
}

func (d day) send(ctx context.Context, c *client.Client) (err error) {
	p, err := c.NewProducer(client.ProducerConfig{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.Close(ctx)) }()
	for _, delivery := range d.deliveries {
		value, err := json.Marshal(delivery.reading)
		if err != nil {
			return err
		}
		record := client.Record{Topic: readingsTopic, Key: []byte(delivery.Sensor), Value: value, EventTime: dawn.Add(delivery.taken)}
		if _, err := p.Enqueue(ctx, record); err != nil {
			return err
		}
	}
	return nil
}
