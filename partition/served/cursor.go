package served

import (
	"bytes"
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/format/watermark"
	"github.com/millpond-log/millpond/partition"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

const (
	defaultFetchBytes = 1 << 20
	maxFetchBytes     = 4 << 20
	// These are charged for each plain record, and each of its headers, on top of the payload.
	plainRecordBytes = 64
	plainHeaderBytes = 32
	// maxIdleWaitMs keeps a wait within a time.Duration.
	maxIdleWaitMs = 24 * 60 * 60 * 1000
)

// Cursor is a Reader with a position, which it turns into the API's responses.
type Cursor struct {
	reader      *Reader
	next        partition.ReadRequest
	plain       bool
	idleAfterMs int64
	// idle is what the last Read reported. If that reached the end too early, idleAt is when it will be so.
	idle   bool
	idleAt time.Time
}

// openCursor calls open only for a valid request.
func openCursor(request *api.FetchRequest, open func() (*Reader, error)) (*Cursor, error) {
	if request.GetOffset() < 0 || request.GetMaxBytes() < 0 || request.GetMaxWaitMs() < 0 || request.GetIdleAfterMs() < 0 {
		return nil, errcode.New(errcode.Invalid, "a fetch's offset, max_bytes, max_wait_ms and idle_after_ms are not negative")
	}
	reader, err := open()
	if err != nil {
		return nil, err
	}
	maxBytes := min(cmp.Or(int(request.GetMaxBytes()), defaultFetchBytes), maxFetchBytes)
	return &Cursor{
		reader: reader, plain: request.GetEncoding() != api.Encoding_ENCODING_BATCHES,
		idleAfterMs: request.GetIdleAfterMs(),
		next: partition.ReadRequest{
			Offset: request.GetOffset(), MaxBytes: maxBytes, Committed: request.GetIsolation() != api.Isolation_ISOLATION_UNCOMMITTED,
		},
	}, nil
}

// Wait returns when Read has something to report.
func (c *Cursor) Wait(ctx context.Context) error {
	var idle <-chan time.Time
	if !c.idleAt.IsZero() {
		timer := time.NewTimer(time.Until(c.idleAt))
		defer timer.Stop()
		idle = timer.C
	}
	for {
		changed, offsets := c.reader.state.Changed(), c.reader.state.Offsets()
		limit := offsets.HighWatermark
		// A transaction that opens gives nothing to read, but it does end idleness.
		if c.next.Committed && !c.idle {
			limit = offsets.LastStable
		}
		if c.next.Offset < limit || c.next.Offset > offsets.HighWatermark {
			return nil
		}
		select {
		case <-changed:
		case <-idle:
			return nil
		case <-c.reader.source.Done():
			return c.reader.failures.Count(c.reader.source.AfterRead(nil))
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Warm waits for the object store, if the next records are only there. It precedes ReadLeased.
func (c *Cursor) Warm(ctx context.Context) { c.reader.warm(ctx, c.next.Offset) }

// Read returns what is there, without waiting for more, and moves the cursor past it.
func (c *Cursor) Read(ctx context.Context) (*api.FetchResponse, error) {
	result, err := c.reader.Read(ctx, c.next)
	if err != nil {
		return nil, err
	}
	return c.advance(ctx, result)
}

// ReadLeased is Read into reused memory, and returns no records if they must come from the object store.
// The response's keys, values and batches are valid until release.
func (c *Cursor) ReadLeased(ctx context.Context) (_ *api.FetchResponse, release func(), _ error) {
	request := c.next
	request.Leased, request.NoWait = true, true
	result, err := c.reader.Read(ctx, request)
	if err != nil {
		return nil, nil, err
	}
	lease := result.Lease // alone, so that release does not keep batches that the response leaves out
	response, err := c.advance(ctx, result)
	return response, lease.Release, err
}

func (c *Cursor) advance(ctx context.Context, result partition.ReadResult) (*api.FetchResponse, error) {
	response := &api.FetchResponse{
		NextOffset: result.Next, StartOffset: result.LogStart, EndOffset: result.HighWatermark, StableOffset: result.LastStable,
		WatermarkMs: watermark.Optional(result.WatermarkMs),
	}
	if c.plain {
		if err := c.addRecords(ctx, response, result); err != nil {
			return nil, countFailure(ctx, c.reader.failures, err)
		}
	} else {
		for _, b := range result.Batches {
			if result.Visible(b) {
				beforeMs, afterMs := b.Watermarks()
				response.Batches = append(response.Batches, &api.Batch{
					Data: b.Data, BaseOffset: b.Offset, AppendTimeMs: b.AppendTimeMs,
					WatermarkBeforeMs: watermark.Optional(beforeMs), WatermarkAfterMs: watermark.Optional(afterMs),
				})
			}
		}
	}
	c.reader.CountSent(result, c.next.Offset, response.GetNextOffset())
	c.next.Offset, c.next.Resume = response.GetNextOffset(), result.Resume
	c.idle, c.idleAt = c.idleness(result.Status)
	response.Idle = c.idle
	return response, nil
}

// idleness reports whether the cursor is at the end of an idle partition, or else when it may be.
// The leader decides this, because a slow reader cannot tell silence from responses that it has yet to take.
func (c *Cursor) idleness(status partition.Status) (idle bool, at time.Time) {
	if status.HighWatermark == 0 || c.next.Offset < status.HighWatermark || c.idleAfterMs == 0 {
		return status.HighWatermark == 0, time.Time{}
	}
	leftMs := c.idleAfterMs - c.reader.idleMs(status)
	if leftMs <= 0 {
		return true, time.Time{}
	}
	return false, time.Now().Add(time.Duration(min(leftMs, maxIdleWaitMs)) * time.Millisecond)
}

// addRecords decodes batches. It stops at the byte limit, which a compressed batch can far exceed.
func (c *Cursor) addRecords(ctx context.Context, response *api.FetchResponse, result partition.ReadResult) error {
	if c.reader.inflating.Acquire(ctx, 1) != nil {
		return errcode.New(errcode.Unavailable, "the broker was too busy to decode the records in time")
	}
	defer c.reader.inflating.Release(1)
	size := 0
	for _, b := range result.Batches {
		if !result.Visible(b) {
			continue
		}
		// The response must not point into a scratch, nor keep a batch that is larger than it may be itself.
		detach := b.Header.Codec() != batch.None || len(b.Data) > c.next.MaxBytes
		watermarkMs, afterMs := b.Watermarks()
		for record, err := range batch.Scan(b.Data) {
			if err != nil {
				return errcode.New(errcode.DataDamaged, "offsets %d to %d cannot be decoded: %v", b.Offset, b.End()-1, err)
			}
			offset, beforeMs := b.Offset+int64(record.OffsetDelta), watermarkMs
			watermarkMs = watermark.Count(beforeMs, record.TimeMs, afterMs)
			if offset < c.next.Offset {
				continue
			}
			size += plainBytes(record)
			tooManyHeaders := record.Headers.Len() > batch.MaxHeaders
			if len(response.Records) > 0 && (size > c.next.MaxBytes || tooManyHeaders) {
				response.NextOffset, response.WatermarkMs = offset, watermark.Optional(beforeMs)
				return nil
			}
			if tooManyHeaders {
				return errcode.New(errcode.TooLarge, "the record at offset %d has %d headers, and the limit is %d: fetch it with ENCODING_BATCHES, or go on from offset %d",
					offset, record.Headers.Len(), batch.MaxHeaders, offset+1)
			}
			plain := plainRecord(record, detach)
			plain.Offset, plain.AppendTimeMs, plain.WatermarkMs = offset, b.AppendTimeMs, watermark.Optional(watermarkMs)
			response.Records = append(response.Records, plain)
		}
	}
	return nil
}

func plainBytes(r batch.RecordView) int {
	return plainRecordBytes + len(r.Key) + len(r.Value) + r.Headers.Len()*plainHeaderBytes + r.Headers.Bytes()
}

func plainRecord(r batch.RecordView, detach bool) *api.Record {
	keep := func(field []byte) []byte {
		if detach {
			return bytes.Clone(field)
		}
		return field
	}
	plain := &api.Record{Key: keep(r.Key), Value: keep(r.Value), EventTimeMs: new(r.TimeMs)}
	for key, value := range r.Headers.All() {
		// A protobuf string must be UTF-8, or the whole response fails.
		plain.Headers = append(plain.Headers, &api.Header{Key: strings.ToValidUTF8(string(key), "\uFFFD"), Value: keep(value)})
	}
	return plain
}
