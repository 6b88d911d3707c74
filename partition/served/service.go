// Package served is the partition service: what a broker does with the partitions of topics,
// whatever protocol its client speaks. It is a part of the broker, and carries no promise.
//
// Writes, Reads, Retention and Backups take a request on any broker, and get it to the partition's
// leader. There it meets a Partition, which lives for one term, or a Reader, which is a Partition
// behind the read barrier. The commit path is explained in produce.go. Tiers works unasked.
package served

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"runtime"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/counters"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/partition"
	"github.com/millpond-log/millpond/replication/forward"
)

// Metadata is this node's view of the cluster. See cluster.Metadata.
type Metadata interface {
	View() *metadata.View
	WaitFor(ctx context.Context, index uint64) (*metadata.View, error)
	Sync(context.Context) (*metadata.View, error)
	RecentView(context.Context) (*metadata.View, error)
	Topic(ctx context.Context, name, id string, partition int32) (*metadata.Topic, error)
	TopicByID(ctx context.Context, id string, partition int32) (*metadata.Topic, error)
	StagedTopic(ctx context.Context, id string, partition int32) (*metadata.Topic, error)
	FindAll(context.Context, []metadata.TopicPartition) ([]*metadata.Topic, []error)
}

// Coordinators is what partitions ask of the coordinator service.
type Coordinators struct {
	Transactions interface {
		Enlist(context.Context, *statepb.TransactionRef, ...*statepb.PartitionRef) error
		EnlistKafka(context.Context, *statepb.TransactionRef, ...*statepb.PartitionRef) error
		Verify(context.Context, *statepb.TransactionRef, *statepb.PartitionRef) (afterSerial uint64, err error)
	}
	Offsets interface {
		Committed(ctx context.Context, group string) (map[metadata.PartitionID]int64, error)
	}
	Backups interface {
		BackupProgress(context.Context) (coordstate.BackupProgress, error)
	}
}

// Config is the parts of a node that the service uses.
type Config struct {
	forward.Node
	Metadata Metadata
	// Scratch is for compaction. Its SpareBytes returns the free disk beyond the reserve.
	Scratch partition.Scratch
	// MaxProducers bounds the producers that the node's replicas remember. 0 is the default.
	MaxProducers int64
	ObjectStore  ObjectStore
}

// env is what all the partitions of a node share.
type env struct {
	Config
	coordinators Coordinators
	terms        *forward.Terms[Partition]
	// uncommitted bounds the bytes of the batches that are accepted and not yet committed.
	uncommitted *semaphore.Weighted
	// inflating bounds the batches that are held decompressed at one time, and stepping the calls of stepBack.
	inflating, stepping *semaphore.Weighted
	// steppingCold is for those that have got to the object store, and may wait for it.
	steppingCold *semaphore.Weighted

	committed committedOffsetCache
	enlisted  enlisted
	producers producerBudget
	removals  plannedRemovals
	backup    backupPosition
}

// Service holds the jobs of the partition service.
type Service struct {
	Writes    *Writes
	Reads     *Reads
	Retention *Retention
	Backups   *Backups
	Tiers     *Tiers
	env       *env
	// visitAllAt is when Maintain may next visit every partition.
	visitAllAt time.Time
}

// New registers with the router what a partition's leader does.
func New(config Config) *Service {
	e := &env{
		Config:       config,
		uncommitted:  semaphore.NewWeighted(maxUncommittedBytes),
		inflating:    semaphore.NewWeighted(int64(min(runtime.GOMAXPROCS(0), runtime.NumCPU()))),
		stepping:     semaphore.NewWeighted(maxSteps),
		steppingCold: semaphore.NewWeighted(maxSteps),
	}
	e.producers.limit = cmp.Or(config.MaxProducers, defaultMaxProducers)
	e.committed = committedOffsetCache{env: e, byGroup: map[string]*cachedOffsets{}}
	e.terms = forward.NewTerms(config.Node, func(leader forward.Leader) *Partition {
		return &Partition{
			env: e, leader: forward.TermOf[*partition.Partition](leader), share: share{node: e.uncommitted},
			compactionBackoff: wait.Backoff{First: firstCompactionPause, Max: maxCompactionPause},
		}
	})
	e.producers.relieve = forward.Serve(e.terms, forward.Repeatable, (*Partition).relieve)
	backups := newBackups(e)
	return &Service{Writes: newWrites(e), Reads: newReads(e), Retention: newRetention(e, backups), Backups: backups, Tiers: newTiers(e, config.ObjectStore), env: e}
}

// Start must precede the first request. It is apart from New because the coordinators need this service too.
func (s *Service) Start(coordinators Coordinators) {
	s.env.coordinators = coordinators
	s.env.Tasks.Go(s.Retention.compactTopics)
	s.Tiers.start()
}

// Maintain does one round of what partitions' leaders do without being asked. It is called once a second.
func (s *Service) Maintain(ctx context.Context) {
	view := s.env.Metadata.View()
	s.env.committed.prune(view)
	s.env.Host.Counters().Topics.Prune(view.Deleted)
	s.Retention.refreshHolds(ctx, view)
	visitsAll := !time.Now().Before(s.visitAllAt)
	if visitsAll {
		s.visitAllAt = time.Now().Add(roundPause(view) - time.Second) // The caller waits for one itself.
		s.env.terms.Prune()
		s.Retention.applyRetention(ctx, view)
	}
	if visitsAll || s.env.producers.held.Load() >= s.env.producers.limit/2 {
		s.env.boundProducers(ctx, view)
	}
}

// A round that visits every partition comes once a second, or at visitsPerSecond if that is slower, up to
// maxRoundPause. At one a second, 10,000 idle partitions would cost several per cent of a core.
const (
	visitsPerSecond = 2000
	maxRoundPause   = 10 * time.Second
)

// roundPause returns the time from one such round to the next.
func roundPause(view *metadata.View) time.Duration {
	return min(time.Duration(max(view.PartitionCount()/visitsPerSecond, 1))*time.Second, maxRoundPause)
}

// leading yields the partitions of a topic that this node leads, by number.
func (s *env) leading(topic *metadata.Topic) iter.Seq2[int32, *Partition] {
	return func(yield func(int32, *Partition) bool) {
		for number := range int32(len(topic.GetPartitions())) {
			if p := s.terms.Leading(topic.GroupID(number)); p != nil && !yield(number, p) {
				return
			}
		}
	}
}

// countFailure returns err. A client that has hung up is no failure.
func countFailure(ctx context.Context, failures *counters.Errors, err error) error {
	if err != nil && errors.Is(ctx.Err(), context.Canceled) {
		return err
	}
	return failures.Count(err)
}
