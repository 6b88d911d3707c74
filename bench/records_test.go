package main

import (
	"bytes"
	"compress/flate"
	"context"
	"strings"
	"testing"
)

var testTopic = topic{"test", 2, smallRecordBytes}

// replay delivers records as a system would, and then gives up as a read that times out does.
func replay(numbers []int64, spoil func(value []byte) []byte) consumer {
	return func(_ context.Context, each func(int, []byte) error) error {
		for _, n := range numbers {
			value := testTopic.value(nil, n)
			if spoil != nil {
				value = spoil(value)
			}
			if err := each(testTopic.partitionOf(n), value); err != nil {
				return err
			}
		}
		return context.DeadlineExceeded
	}
}

// fakeDriver holds what it is told to.
type fakeDriver struct {
	driver
	consume consumer
	stored  int64
}

func (d fakeDriver) newConsumer(context.Context, topic) (consumer, error) { return d.consume, nil }
func (d fakeDriver) count(context.Context, topic) (int64, error)          { return d.stored, nil }

func TestReadBackFindsEveryKindOfMismatch(t *testing.T) {
	all := []int64{1, 0, 3, 2, 4}
	for name, c := range map[string]struct {
		consume consumer
		stored  int64
		want    string
	}{
		"intact":           {replay(all, nil), 5, ""},
		"lost inside":      {replay([]int64{0, 1, 3, 4}, nil), 5, "read record 4 where record 2 was due"},
		"lost at the end":  {replay([]int64{0, 1, 2, 4}, nil), 5, "read back 4 of 5"},
		"twice":            {replay([]int64{0, 1, 1, 2, 4}, nil), 5, "read record 1 where record 3 was due"},
		"out of order":     {replay([]int64{2, 0, 1, 3, 4}, nil), 5, "read record 2 where record 0 was due"},
		"one for another":  {replay([]int64{0, 1, 2, 3, 5}, nil), 5, "partition 1 has more records"},
		"twice at the end": {replay(all, nil), 6, "5 records were acknowledged, but 6 are stored"},
		"changed":          {replay(all, func(v []byte) []byte { v[len(v)-1]++; return v }), 5, "record 1 has changed"},
		"cut short":        {replay(all, func(v []byte) []byte { return v[:3] }), 5, "has 3 bytes"},
	} {
		err := readBack(t.Context(), fakeDriver{consume: c.consume, stored: c.stored}, testTopic, 5)
		if (err == nil) != (c.want == "") || (err != nil && !strings.Contains(err.Error(), c.want)) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestRecordsCannotBeCompressed(t *testing.T) {
	const records = 1000
	var packed bytes.Buffer
	packer, err := flate.NewWriter(&packed, flate.BestCompression)
	if err != nil {
		t.Fatal(err)
	}
	for n := range int64(records) {
		if _, err := packer.Write(topic{recordBytes: usualRecordBytes}.value(nil, n)); err != nil {
			t.Fatal(err)
		}
	}
	if err := packer.Close(); err != nil || packed.Len() < records*usualRecordBytes*99/100 {
		t.Errorf("%d records shrank to %d bytes: %v", records, packed.Len(), err)
	}
}
