// Package service is what a node does for its clients, whatever protocol they
// speak. Requests and responses are the API's messages, and errors are faults.
package service

import (
	"context"
	"log/slog"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/format/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication"
	"github.com/millpond-log/millpond/replication/forward"
	"github.com/millpond-log/millpond/replication/peer"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// Config is the parts of a node that the service uses.
type Config struct {
	ClusterID string
	Self      statemachine.Member
	Host      *replication.Host
	Router    *forward.Router
	Network   *peer.Network
	Metadata  *metadata.Machine
	Now       func() time.Time
	Logger    *slog.Logger
	// SpareBytes returns the free disk beyond the reserve.
	SpareBytes func() int64
}

// Service answers clients.
type Service struct {
	Config
	// unwritten bounds the batches that are accepted and not yet committed.
	unwritten *semaphore.Weighted
	// inflating bounds the batches that are held decompressed at one time.
	inflating *semaphore.Weighted
	stepping  *semaphore.Weighted
	enlisted  enlisted

	round     retentionRound
	sightings sightings
	gates     perTerm[gate]
	ends      perTerm[pastEnds]
	losses    perTerm[losses]
	follower  follower

	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup
	mu     sync.Mutex
	reigns map[*replication.Leader]*reign

	changeMetadata    forward.Method[*statepb.MetadataCommand, *statepb.MetadataResult]
	metadataIndex     forward.Method[*statepb.MetadataSync, *statepb.MetadataResult]
	produce           forward.Method[*api.ProduceRequest, *api.ProduceResponse]
	fetch             forward.Method[*api.FetchRequest, *api.FetchResponse]
	offsets           forward.Method[*api.ListOffsetsRequest, *api.PartitionOffsets]
	trim              forward.Method[*api.TrimPartitionRequest, *api.TrimPartitionResponse]
	expiring          forward.Method[*statepb.RetentionQuery, *statepb.RetentionResult]
	settle            forward.Method[*statepb.Settle, *api.TrimPartitionResponse]
	flow              forward.Method[*statepb.FlowQuery, *statepb.Flow]
	copied            forward.Method[*statepb.CopyQuery, *statepb.CopyResult]
	changeCoordinator forward.Method[*statepb.CoordinatorCommand, *statepb.CoordinatorResult]
	queryCoordinator  forward.Method[*statepb.CoordinatorQuery, *statepb.CoordinatorResult]
	heartbeat         forward.Method[*statepb.Heartbeat, *statepb.Assignments]
	initTransactions  forward.Method[*statepb.InitTransactions, *statepb.TransactionState]
	addParticipants   forward.Method[*statepb.AddParticipants, *statepb.CoordinatorResult]
	endTransaction    forward.Method[*statepb.EndTransaction, *statepb.TransactionState]
	verifyParticipant forward.Method[*statepb.VerifyParticipant, *statepb.Verified]
	mark              forward.Method[*statepb.Marker, *statepb.PartitionResult]
	clock             forward.Method[*statepb.ClockQuery, *statepb.ClockResult]
	hold              forward.Method[*statepb.Holds, *statepb.PartitionResult]
	tick              forward.Method[*statepb.Tick, *statepb.CoordinatorResult]
	bounds            forward.Method[*statepb.BoundsQuery, *api.PartitionBounds]
	export            forward.Method[*api.ExportPartitionRequest, *api.ExportPartitionResponse]
	exportOffsets     forward.Method[*api.ExportOffsetsRequest, *api.ExportOffsetsResponse]
	importBatches     forward.Method[*api.ImportPartitionRequest, *api.ImportPartitionResponse]
}

// New starts a service, and registers with the router what leaders do for it.
func New(config Config) *Service {
	s := &Service{
		Config:    config,
		unwritten: semaphore.NewWeighted(maxUnwrittenBytes),
		inflating: semaphore.NewWeighted(int64(runtime.GOMAXPROCS(0))),
		stepping:  semaphore.NewWeighted(maxSteps),
		reigns:    map[*replication.Leader]*reign{},
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	r := config.Router
	s.changeMetadata = forward.Register(r, forward.Repeatable, s.commitMetadata)
	s.metadataIndex = forward.Register(r, forward.Reads, s.confirmMetadata)
	s.produce = forward.Register(r, forward.Once, s.produceHere)
	s.fetch = forward.Register(r, forward.Reads, s.fetchHere)
	s.offsets = forward.Register(r, forward.Reads, s.offsetsHere)
	s.trim = forward.Register(r, forward.Repeatable, s.trimHere)
	s.expiring = forward.Register(r, forward.Reads, expiringHere)
	s.settle = forward.Register(r, forward.Repeatable, s.settleHere)
	s.flow = forward.Register(r, forward.Reads, s.flowHere)
	s.copied = forward.Register(r, forward.Reads, copiedHere)
	s.changeCoordinator = forward.Register(r, forward.Once, s.changeCoordinatorHere)
	s.queryCoordinator = forward.Register(r, forward.Reads, s.queryHere)
	s.heartbeat = forward.Register(r, forward.Repeatable, s.heartbeatHere)
	s.initTransactions = forward.Register(r, forward.Repeatable, s.initHere)
	s.addParticipants = forward.Register(r, forward.Repeatable, addParticipantsHere)
	s.endTransaction = forward.Register(r, forward.Once, s.endHere)
	s.verifyParticipant = forward.Register(r, forward.Reads, verifyHere)
	s.mark = forward.Register(r, forward.Repeatable, s.markHere)
	s.clock = forward.Register(r, forward.Reads, s.clockHere)
	s.hold = forward.Register(r, forward.Repeatable, holdHere)
	s.tick = forward.Register(r, forward.Repeatable, tickHere)
	s.bounds = forward.Register(r, forward.Reads, s.boundsHere)
	s.export = forward.Register(r, forward.Reads, s.exportHere)
	s.exportOffsets = forward.Register(r, forward.Reads, exportOffsetsHere)
	s.importBatches = forward.Register(r, forward.Repeatable, s.importHere)
	s.spawn(s.doChores)
	s.spawn(s.compactTopics)
	s.spawn(s.claimReigns)
	return s
}

func (s *Service) spawn(task func(context.Context)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.spawnLocked(task)
}

func (s *Service) spawnLocked(task func(context.Context)) {
	if s.ctx.Err() == nil {
		s.tasks.Go(func() { task(s.ctx) })
	}
}

// Close stops the service's background work.
func (s *Service) Close() {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.tasks.Wait()
}
