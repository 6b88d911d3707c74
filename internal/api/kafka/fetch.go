package kafka

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/admit"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/security/access"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/partition"
	"github.com/millpond-log/millpond/partition/served"
)

const (
	maxFetchBytes = 4 << 20
	maxFetchWait  = 30 * time.Second
	// rereadPause keeps a fetch that has less than min_bytes from reading it all again for each new batch.
	rereadPause = 50 * time.Millisecond
	// entryBytes is above what a response takes for a topic or a partition, without names and records.
	entryBytes = 48
	// readCommitted is an isolation level (KIP-98).
	readCommitted = 1
)

// fetching is a Fetch request in progress.
type fetching struct {
	reads    []*read
	maxBytes int
	// bytes counts the records that have been read, and mostBytes is as many as there can be.
	bytes, mostBytes int
	// otherBytes allows for the rest of the response.
	otherBytes int
}

// read is one partition's part of a fetch.
type read struct {
	*partitionLog
	request partition.ReadRequest
	result  partition.ReadResult
}

func fetch(ctx context.Context, c *call, request *kmsg.FetchRequest, response *kmsg.FetchResponse) {
	// Every response has session id 0, which tells the client that no fetch session (KIP-227) was made.
	if request.SessionEpoch > 0 {
		response.ErrorCode = kerr.FetchSessionIDNotFound.Code
		return
	}
	maxWait := min(time.Duration(request.MaxWaitMillis)*time.Millisecond, maxFetchWait)
	if request.MinBytes <= 0 {
		maxWait = 0
	}
	polling, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	f, logs := newFetching(ctx, c, request)
	for {
		served.AwaitAny(polling, logs, f.hasNews)
		last := polling.Err() != nil
		urgent := f.readAll(ctx, c)
		if refused := f.recheck(c); last || urgent || refused || f.bytes >= int(request.MinBytes) {
			break
		}
		f.discard(c)
		wait.Sleep(polling, rereadPause)
	}

	c.expectedBytes = f.frameBytes(f.bytes)
	clear(c.conn.resume)
	reads := f.reads
	for _, t := range request.Topics {
		topic := kmsg.FetchResponseTopic{Topic: t.Topic}
		for _, r := range reads[:len(t.Partitions)] {
			topic.Partitions = append(topic.Partitions, r.answer())
			if r.Err == nil {
				c.conn.resume[r.id()] = r.result.Resume
				r.CountSent(r.result, r.request.Offset, r.result.Next)
			}
			r.result.Batches = nil // the answer has a copy
		}
		reads, response.Topics = reads[len(t.Partitions):], append(response.Topics, topic)
	}
}

func newFetching(ctx context.Context, c *call, request *kmsg.FetchRequest) (*fetching, []*served.Reader) {
	f := &fetching{maxBytes: min(max(int(request.MaxBytes), 1), maxFetchBytes), otherBytes: 512}
	var wanted logSet
	for _, t := range request.Topics {
		f.otherBytes += len(t.Topic) + entryBytes*(1+len(t.Partitions))
		refusal := c.checkTopic(access.Read, t.Topic)
		for _, p := range t.Partitions {
			f.reads = append(f.reads, &read{partitionLog: wanted.add(t.Topic, p.Partition, p.CurrentLeaderEpoch, refusal), request: partition.ReadRequest{
				Offset: p.FetchOffset, MaxBytes: max(int(p.PartitionMaxBytes), 0), Committed: request.IsolationLevel == readCommitted,
			}})
		}
	}
	logs := wanted.open(ctx, c)
	var askedBytes, batchBytes int
	for _, r := range f.reads {
		if r.Err == nil {
			r.request.Resume = c.conn.resume[r.id()]
			askedBytes = min(askedBytes+min(r.request.MaxBytes, f.maxBytes), f.maxBytes)
			batchBytes = max(batchBytes, int(r.Topic.Settings.MaxMessageBytes)+batch.FramingBytes)
		}
	}
	// Only the first batch can exceed a limit.
	f.mostBytes = max(askedBytes, batchBytes)
	if len(logs) > 1 {
		f.mostBytes = min(askedBytes+batchBytes, max(f.maxBytes, batchBytes))
	}
	return f, logs
}

// frameBytes leaves a margin for the list of aborted transactions.
func (f *fetching) frameBytes(recordBytes int) int {
	return recordBytes + recordBytes/16 + f.otherBytes
}

// recheck comes after a read, which may have waited for memory, so that nothing written after a revocation is sent.
func (f *fetching) recheck(c *call) (refused bool) {
	var topic string
	var refusal error
	for _, r := range f.reads {
		if r.Err != nil {
			continue
		}
		if r.TopicName != topic {
			topic, refusal = r.TopicName, c.checkTopic(access.Read, r.TopicName)
		}
		r.Err, refused = refusal, refused || refusal != nil
	}
	return refused
}

// look brings the read's bounds up to date, and reports whether there are records or an error to send.
func (r *read) look() bool {
	if r.Err == nil {
		r.result = partition.ReadResult{Next: r.request.Offset, Resume: r.request.Resume}
		r.result.Offsets, r.Err = r.Offsets()
	}
	return r.Err != nil || r.hasMore() || r.request.Offset < r.result.LogStart || r.request.Offset > r.result.HighWatermark
}

func (r *read) hasMore() bool {
	return r.result.Next < visibleEnd(r.result.Offsets, r.request.Committed)
}

func (f *fetching) hasNews() bool { return slices.ContainsFunc(f.reads, (*read).look) }

// readAll reads what is there. The result is urgent if waiting could not improve it. Without
// memory it reads nothing: a working client then asks again, and a stalled one has left the queue.
func (f *fetching) readAll(ctx context.Context, c *call) (urgent bool) {
	asked := false
	for _, r := range f.reads {
		if r.look() && r.Err == nil {
			if !asked {
				c.response, _ = borrow(ctx, c.conn.responses, f.frameBytes(f.mostBytes), admit.RecentFor)
				asked = true
			}
			if c.response.Shared() {
				f.bytes += r.read(ctx, f.maxBytes-f.bytes, f.bytes == 0)
			}
		}
		urgent = urgent || r.Err != nil || r.hasMore()
	}
	return urgent || (asked && !c.response.Shared())
}

// read lets only the first batch of a response exceed the limits, so that a consumer is never stuck behind one (KIP-74).
func (r *read) read(ctx context.Context, roomBytes int, first bool) (bytes int) {
	request := r.request
	if request.MaxBytes = min(request.MaxBytes, roomBytes); request.MaxBytes <= 0 && !first {
		return 0
	}
	result, err := r.Read(ctx, request)
	r.Err = err
	if err != nil {
		return 0
	}
	for _, b := range result.Batches {
		bytes += len(b.Data)
	}
	if bytes > request.MaxBytes && !first {
		return 0
	}
	r.result = result
	return bytes
}

func (f *fetching) discard(c *call) {
	for _, r := range f.reads {
		r.result.Batches = nil
	}
	c.response.Repay()
	f.bytes = 0
}

func (r *read) answer() kmsg.FetchResponseTopicPartition {
	answer := kmsg.NewFetchResponseTopicPartition()
	// librdkafka cannot read null records.
	answer.Partition, answer.HighWatermark, answer.RecordBatches = r.Partition, -1, []byte{}
	answer.ErrorCode = errorCode(r.Err)
	if r.Err != nil {
		return answer
	}
	answer.LogStartOffset, answer.LastStableOffset, answer.HighWatermark = r.result.LogStart, r.result.LastStable, r.result.HighWatermark
	answer.RecordBatches = stampedCopy(r.result.Batches, r.Topic.Settings.LogAppendTime)
	if r.request.Committed {
		answer.AbortedTransactions = make([]kmsg.FetchResponseTopicPartitionAbortedTransaction, len(r.result.Aborted))
		for i, aborted := range r.result.Aborted {
			answer.AbortedTransactions[i].ProducerID, answer.AbortedTransactions[i].FirstOffset = aborted.ProducerID, aborted.FirstOffset
		}
	}
	return answer
}

// stampedCopy joins batches, with what the log knows of each written into its header.
func stampedCopy(batches []partition.Batch, logAppendTime bool) []byte {
	bytes := 0
	for _, b := range batches {
		bytes += len(b.Data)
	}
	joined := make([]byte, 0, bytes)
	for _, b := range batches {
		joined = append(joined, b.Data...)
		data := joined[len(joined)-len(b.Data):]
		batch.Stamp(data, b.Offset, leaderEpoch(b.Term))
		if logAppendTime {
			batch.SetAppendTime(data, b.AppendTimeMs) // KIP-32
		}
	}
	return joined
}
