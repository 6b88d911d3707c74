package service

import (
	"context"
	"reflect"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/partition"
	"github.com/millpond-log/millpond/replication"
)

// maxWatchedLogs keeps AwaitAny within the cases that a select can have.
const maxWatchedLogs = 32_000

// Log is a partition for one term of this node's leadership. It is for protocols
// whose clients find the leader themselves, and read many partitions in one request.
type Log struct {
	TopicName string
	Partition int32

	// OpenLogs sets Err, or else the rest.
	Err     error
	Topic   *metadata.Topic
	leader  *replication.Leader
	service *Service
}

// OpenLogs confirms the leaderships, all at once so that their rounds share messages.
// Nothing that a log then reports is older than what was acknowledged before the call.
func (s *Service) OpenLogs(ctx context.Context, logs []*Log) {
	ctx, cancel := context.WithTimeout(ctx, fanOutTimeout)
	defer cancel()
	catalog := s.Catalog()
	var found []*Log
	for _, l := range logs {
		l.service = s
		if l.Topic, l.Err = catalog.Find(ctx, l.TopicName, l.Partition); l.Err == nil {
			found = append(found, l)
		}
	}
	_ = inParallel(len(found), func(i int) error {
		l := found[i]
		if l.leader, l.Err = s.Router.Leader(ctx, l.Topic.GroupID(l.Partition)); l.Err == nil {
			l.Err = l.leader.ReadIndex(ctx)
		}
		return nil
	})
	for _, l := range logs {
		_ = countFailure(ctx, &s.Host.Counters().FetchErrors, l.Err)
	}
}

// Term is the log's leader epoch.
func (l *Log) Term() uint64 { return l.leader.Term() }

// Offsets returns the log's bounds, or an error once the term is over.
func (l *Log) Offsets() (partition.Offsets, error) {
	offsets := partitionOf(l.leader).Offsets()
	return offsets, afterRead(l.leader, nil)
}

// Read returns stored batches, transaction markers and aborted ones included.
func (l *Log) Read(ctx context.Context, request partition.ReadRequest) (partition.ReadResult, error) {
	result, err := l.service.readCounted(ctx, l.leader, request)
	return result, countFailure(ctx, &l.leader.Counters().FetchErrors, err)
}

// CountSent counts a read from an offset as fetched. Read does not, since its caller may drop the result.
func (l *Log) CountSent(from int64, result partition.ReadResult) {
	l.leader.TopicCounters().Fetched.Add(trafficOf(result, from, result.Next))
}

// AwaitAny returns once ready holds or ctx has ended. It checks again whenever
// one of the logs changes or its term ends, and starts no goroutine.
func AwaitAny(ctx context.Context, logs []*Log, ready func() bool) {
	if ready() {
		return
	}
	receive := func(ch <-chan struct{}) reflect.SelectCase {
		return reflect.SelectCase{Dir: reflect.SelectRecv, Chan: reflect.ValueOf(ch)}
	}
	logs = logs[:min(len(logs), maxWatchedLogs)]
	cases := make([]reflect.SelectCase, 0, 2*len(logs)+1)
	for ctx.Err() == nil {
		cases = append(cases[:0], receive(ctx.Done()))
		for _, l := range logs {
			cases = append(cases, receive(partitionOf(l.leader).Changed()), receive(l.leader.Done()))
		}
		if ready() {
			return
		}
		reflect.Select(cases)
	}
}
