package served

import (
	"context"
	"time"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/partition"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication"
	"github.com/millpond-log/millpond/replication/forward"
)

// Reads answers consumers, and others who ask about a partition's records.
type Reads struct {
	*env
	fetch        forward.Method[*api.FetchRequest, *api.FetchResponse]
	offsets      forward.Method[*api.ListOffsetsRequest, *api.PartitionOffsets]
	flow         forward.Method[*statepb.FlowQuery, *statepb.Flow]
	warm         forward.Method[*statepb.WarmQuery, *statepb.PartitionResult]
	producerList forward.Method[*api.DescribeProducersRequest, *api.DescribeProducersResponse]
}

func newReads(e *env) *Reads {
	return &Reads{
		env: e, fetch: forward.Serve(e.terms, forward.Reads, (*Partition).fetch), warm: forward.Serve(e.terms, forward.Reads, (*Partition).warmUp),
		offsets: serveRead(e, (*Reader).listOffsets), flow: serveRead(e, (*Reader).flow), producerList: serveRead(e, (*Reader).listProducers),
	}
}

const maxFetchWait = 30 * time.Second

// Fetch reads from a partition, through its leader, waiting for records if asked to.
func (s *Reads) Fetch(ctx context.Context, request *api.FetchRequest) (*api.FetchResponse, error) {
	failures := &s.Host.Counters().FetchErrors
	topic, err := s.Metadata.Topic(ctx, request.GetTopic(), request.GetTopicId(), request.GetPartition())
	if err != nil {
		return nil, countFailure(ctx, failures, err)
	}
	response, err := s.fetch(ctx, topic.GroupID(request.GetPartition()), request)
	return response, countFailure(ctx, failures, err)
}

func (p *Partition) fetch(ctx context.Context, request *api.FetchRequest) (*api.FetchResponse, error) {
	cursor, err := openCursor(request, func() (*Reader, error) { return p.openReader(ctx, nil) })
	if err != nil {
		return nil, err
	}
	wait := min(time.Duration(request.GetMaxWaitMs())*time.Millisecond, maxFetchWait)
	if wait > 0 {
		waitCtx, cancel := context.WithTimeout(ctx, wait)
		defer cancel()
		if err := cursor.Wait(waitCtx); err != nil && waitCtx.Err() == nil {
			return nil, err
		}
	}
	return cursor.Read(ctx)
}

// Warm has a partition's leader get the records at an offset from the object store, so that a Fetch need not wait with its memory held.
func (s *Reads) Warm(ctx context.Context, request *api.FetchRequest) error {
	topic, err := s.Metadata.Topic(ctx, request.GetTopic(), request.GetTopicId(), request.GetPartition())
	if err == nil {
		_, err = s.warm(ctx, topic.GroupID(request.GetPartition()), &statepb.WarmQuery{Offset: request.GetOffset()})
	}
	return countFailure(ctx, &s.Host.Counters().FetchErrors, err)
}

// WarmExport is Warm for a backup.
func (s *Reads) WarmExport(ctx context.Context, request *api.ExportPartitionRequest) error {
	topic, err := s.Metadata.TopicByID(ctx, request.GetTopicId(), request.GetPartition())
	if err == nil && saysTiered(topic) {
		_, err = s.warm(ctx, topic.GroupID(request.GetPartition()), &statepb.WarmQuery{Offset: request.GetOffset()})
	}
	return err
}

func (p *Partition) warmUp(ctx context.Context, query *statepb.WarmQuery) (*statepb.PartitionResult, error) {
	err := p.leader.Applied().Warm(ctx, p.leader.History(), query.GetOffset())
	if errcode.CodeOf(err) == errcode.DataDamaged {
		err = nil // The read meets it, and says so to the scrub.
	}
	return new(statepb.PartitionResult), p.leader.AfterRead(err)
}

// Follow returns a cursor on a partition that this node leads, or follows in the request's rack. It lasts until ctx ends.
func (s *Reads) Follow(ctx context.Context, request *api.FetchRequest) (*Cursor, error) {
	failures := &s.Host.Counters().FetchErrors
	topic, err := s.Metadata.Topic(ctx, request.GetTopic(), request.GetTopicId(), request.GetPartition())
	if err != nil {
		return nil, countFailure(ctx, failures, err)
	}
	cursor, err := openCursor(request, func() (*Reader, error) {
		if g := s.followed(topic, request.GetPartition(), request.GetRack()); g != nil {
			return s.openFollower(ctx, g)
		}
		p, err := s.terms.Leader(ctx, topic.GroupID(request.GetPartition()))
		if err != nil {
			return nil, err
		}
		return p.openReader(ctx, failures)
	})
	return cursor, countFailure(ctx, failures, err)
}

// Opened is a partition's Reader and its topic, or why there is none.
type Opened struct {
	*Reader
	Topic *metadata.Topic
	Err   error
}

// OpenAll is for clients that find the leader themselves, and read many partitions in one request. They share one barrier.
func (s *Reads) OpenAll(ctx context.Context, partitions []metadata.TopicPartition) []Opened {
	return s.OpenInRack(ctx, partitions, "")
}

// OpenInRack is OpenAll for a consumer that names its rack. If that is this node's, its followers serve too.
func (s *Reads) OpenInRack(ctx context.Context, partitions []metadata.TopicPartition, rack string) []Opened {
	ctx, cancel := context.WithTimeout(ctx, forward.FanOutTimeout)
	defer cancel()
	failures, opened := &s.Host.Counters().FetchErrors, make([]Opened, len(partitions))
	topics, errs := s.Metadata.FindAll(ctx, partitions)

	// Only a partition that has no ready leader here takes a goroutine, in which to wait for one.
	led := make([]*Partition, len(partitions))
	var unready, following []int
	var followed []*replication.Group
	for i, named := range partitions {
		if errs[i] != nil {
			continue
		}
		led[i] = s.terms.Leading(topics[i].GroupID(named.Partition))
		if led[i] != nil {
			continue
		}
		if g := s.followed(topics[i], named.Partition, rack); g != nil {
			following, followed = append(following, i), append(followed, g)
		} else {
			unready = append(unready, i)
		}
	}
	for j, replica := range replication.OpenReadReplicas(ctx, followed) {
		opened[following[j]].Reader, errs[following[j]] = s.readFollower(replica)
	}
	forward.Each(unready, func(_, i int) {
		led[i], errs[i] = s.terms.Leader(ctx, topics[i].GroupID(partitions[i].Partition))
	})

	terms, places := make([]*forward.Term[*partition.Partition], 0, len(led)), make([]int, 0, len(led))
	for i, p := range led {
		if p != nil {
			terms, places = append(terms, p.leader), append(places, i)
		}
	}
	for j, err := range forward.ReadEach(ctx, terms, func(j int, state *partition.Partition) {
		opened[places[j]].Reader = &Reader{led[places[j]], terms[j], state, failures}
	}) {
		errs[places[j]] = err
	}
	for i := range opened {
		opened[i].Topic, opened[i].Err = topics[i], countFailure(ctx, failures, errs[i])
	}
	return opened
}
