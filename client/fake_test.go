package client

import (
	"context"
	"math"
	"slices"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

func TestMain(m *testing.M) {
	testkit.Overlap(3)
	goleak.VerifyTestMain(m)
}

const (
	notLeader       = pb.ErrorCode_ERROR_CODE_NOT_LEADER
	unavailable     = pb.ErrorCode_ERROR_CODE_UNAVAILABLE
	outcomeUnknown  = pb.ErrorCode_ERROR_CODE_OUTCOME_UNKNOWN
	unknownTopic    = pb.ErrorCode_ERROR_CODE_UNKNOWN_TOPIC
	unknownProducer = pb.ErrorCode_ERROR_CODE_UNKNOWN_PRODUCER
	outOfOrder      = pb.ErrorCode_ERROR_CODE_OUT_OF_ORDER_SEQUENCE
	tooLarge        = pb.ErrorCode_ERROR_CODE_TOO_LARGE
	diskFull        = pb.ErrorCode_ERROR_CODE_DISK_FULL
)

// fakeCluster is a set of gRPC servers in front of one in-memory topic, "t". It
// keeps the protocol's rules for sequences and credit, and fails on cue.
type fakeCluster struct {
	addresses []string

	mu              sync.Mutex
	changed         *sync.Cond
	topicID         string // empty once deleted
	maxMessageBytes int32
	partitions      []*fakePartition
	leader          int32
	epoch           uint64
	paused          map[int32]bool                    // these brokers answer nothing
	stale           map[int32]*pb.Topic               // these describe the topic as it once was
	script          func(n int) fault                 // for the nth produce request, from 0
	unaryFault      func(req any) *pb.Error           // likewise for unary calls
	requests        []*pb.ProduceRequest              // as they arrived
	withheld        []func()                          // answers
	fetchedBytes    int                               // sent to readers
	creates         map[string]*pb.CreateTopicRequest // by name
}

// fault is what happens to one produce request. The zero value is nothing.
type fault struct {
	refuse   pb.ErrorCode // answered in place of storing
	disguise pb.ErrorCode // answered after storing
	withhold bool         // the answer waits for release
	hangUp   bool         // the stream breaks after storing
	forget   bool         // the partition first forgets its producers
}

type fakePartition struct {
	batches    []*pb.Batch
	start, end int64
	producers  map[int64]*fakeProducer
	forgot     bool
}

type fakeProducer struct {
	epoch  int16
	next   int32
	recent []batch.Header // with the offsets that they got
}

func newFakeCluster(t testing.TB, brokers, partitions int) *fakeCluster {
	f := &fakeCluster{
		topicID: "first", maxMessageBytes: 1 << 20, leader: 1, epoch: 1,
		paused: map[int32]bool{}, stale: map[int32]*pb.Topic{}, creates: map[string]*pb.CreateTopicRequest{},
	}
	f.changed = sync.NewCond(&f.mu)
	f.addPartitions(partitions)
	for id := range int32(brokers) {
		listener, err := virtual.Listen(t, testkit.ReserveAddr(t))
		testkit.Must(t, err)
		f.addresses = append(f.addresses, listener.Addr().String())
		b := &fakeBroker{fakeCluster: f, id: id + 1}
		server := grpc.NewServer(grpc.MaxRecvMsgSize(maxRPCBytes), grpc.UnaryInterceptor(b.intercept))
		pb.RegisterBrokerServiceServer(server, b)
		go func() { _ = server.Serve(listener) }()
		t.Cleanup(server.Stop)
	}
	return f
}

func (f *fakeCluster) addPartitions(n int) {
	for range n {
		f.partitions = append(f.partitions, &fakePartition{producers: map[int64]*fakeProducer{}})
	}
}

// do reads or changes the cluster.
func (f *fakeCluster) do(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
	f.changed.Broadcast()
}

// await waits, with the lock held, for a condition or the end of ctx.
func (f *fakeCluster) await(ctx context.Context, condition func() bool) error {
	defer context.AfterFunc(ctx, func() { f.do(func() {}) })()
	for !condition() && ctx.Err() == nil {
		f.changed.Wait()
	}
	return ctx.Err()
}

func (f *fakeCluster) waitFor(t *testing.T, what string, condition func() bool) {
	t.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.await(testkit.Context(t), condition) != nil {
		t.Fatalf("timed out waiting for %s", what)
	}
}

func (f *fakeCluster) waitForRequests(t *testing.T, n int) {
	t.Helper()
	f.waitFor(t, "produce requests", func() bool { return len(f.requests) >= n })
}

func (f *fakeCluster) elect(id int32) { f.do(func() { f.leader, f.epoch = id, f.epoch+1 }) }

func (f *fakeCluster) faults(byRequest map[int]fault) {
	f.do(func() { f.script = func(n int) fault { return byRequest[n] } })
}

func (f *fakeCluster) release() {
	f.do(func() {
		for _, answer := range f.withheld {
			answer()
		}
		f.withheld = nil
	})
}

func (f *fakeCluster) values(t *testing.T, partition int) (values []string) {
	t.Helper()
	f.do(func() {
		for _, b := range f.partitions[partition].batches {
			for r, err := range batch.Records(b.Data) {
				if err != nil {
					t.Error(err)
				}
				values = append(values, string(r.Value))
			}
		}
	})
	return values
}

func (f *fakeCluster) client(t testing.TB, timeout time.Duration) *Client {
	c, err := New(Config{Brokers: f.addresses[:1], Timeout: timeout, Dial: virtual.Dialer(t)})
	testkit.Must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func (p *fakePartition) store(req *pb.ProduceRequest) (*pb.ProduceResponse, pb.ErrorCode) {
	h, _, err := batch.Validate(req.Batch, math.MaxInt64)
	if err != nil {
		return nil, pb.ErrorCode_ERROR_CODE_CORRUPT_BATCH
	}
	h.BaseOffset = p.end
	resp := &pb.ProduceResponse{}
	if req.Acks == pb.Acks_ACKS_ALL {
		producer := p.producers[h.ProducerID]
		if producer == nil && (h.BaseSequence != 0 || (p.forgot && req.RetryAgeMs > 0)) {
			return nil, unknownProducer
		}
		if producer == nil || h.ProducerEpoch > producer.epoch {
			producer = &fakeProducer{epoch: h.ProducerEpoch}
		}
		if h.ProducerEpoch < producer.epoch {
			return nil, pb.ErrorCode_ERROR_CODE_PRODUCER_FENCED
		}
		for _, earlier := range producer.recent {
			if earlier.BaseSequence == h.BaseSequence {
				return &pb.ProduceResponse{Offset: new(earlier.BaseOffset), Duplicate: true}, 0
			}
		}
		if h.BaseSequence != producer.next {
			return nil, outOfOrder
		}
		producer.next = int32((int64(h.BaseSequence) + int64(h.Count)) % (math.MaxInt32 + 1))
		producer.recent = append(producer.recent[max(len(producer.recent)-4, 0):], h)
		p.producers[h.ProducerID], resp.Offset = producer, new(p.end)
	}
	p.batches = append(p.batches, &pb.Batch{Data: req.Batch, BaseOffset: p.end})
	p.end += int64(h.Count)
	return resp, 0
}

type fakeBroker struct {
	pb.UnimplementedBrokerServiceServer
	*fakeCluster
	id int32
}

func statusOf(e *pb.Error) error {
	s, err := status.New(codes.FailedPrecondition, e.Message).WithDetails(e)
	if err != nil {
		return err
	}
	return s.Err()
}

// intercept runs every unary handler under the cluster's lock.
func (b *fakeBroker) intercept(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	defer b.changed.Broadcast()
	if err := b.await(ctx, func() bool { return !b.paused[b.id] }); err != nil {
		return nil, err
	}
	resp, err := handle(ctx, req)
	if b.unaryFault != nil {
		if e := b.unaryFault(req); e != nil {
			return nil, statusOf(e)
		}
	}
	return resp, err
}

func (f *fakeCluster) topic() *pb.Topic {
	t := &pb.Topic{Name: "t", Id: f.topicID, MaxMessageBytes: f.maxMessageBytes}
	for i := range f.partitions {
		t.Partitions = append(t.Partitions, &pb.Partition{Partition: int32(i), Leader: f.leader, LeaderEpoch: f.epoch})
	}
	return t
}

func (b *fakeBroker) Metadata(_ context.Context, req *pb.MetadataRequest) (*pb.MetadataResponse, error) {
	if b.topicID == "" || slices.ContainsFunc(req.Topics, func(name string) bool { return name != "t" }) {
		return nil, statusOf(&pb.Error{Code: unknownTopic, Message: "no such topic"})
	}
	resp := &pb.MetadataResponse{Topics: []*pb.Topic{b.topic()}}
	if stale := b.stale[b.id]; stale != nil {
		resp.Topics[0] = stale
	}
	for i, address := range b.addresses {
		resp.Brokers = append(resp.Brokers, &pb.Broker{Id: int32(i + 1), Address: address})
	}
	return resp, nil
}

func (b *fakeBroker) CreateTopic(_ context.Context, req *pb.CreateTopicRequest) (*pb.CreateTopicResponse, error) {
	if earlier := b.creates[req.Name]; earlier != nil && (req.Id == "" || earlier.Id != req.Id) {
		return nil, statusOf(&pb.Error{Code: pb.ErrorCode_ERROR_CODE_TOPIC_EXISTS})
	}
	b.creates[req.Name] = req
	return &pb.CreateTopicResponse{Topic: &pb.Topic{Name: req.Name, Id: req.Id}}, nil
}

func (b *fakeBroker) ListOffsets(_ context.Context, req *pb.ListOffsetsRequest) (*pb.ListOffsetsResponse, error) {
	resp := &pb.ListOffsetsResponse{}
	for i, p := range b.partitions {
		if len(req.Partitions) == 0 || slices.Contains(req.Partitions, int32(i)) {
			resp.Partitions = append(resp.Partitions, &pb.PartitionOffsets{Partition: int32(i), StartOffset: p.start, EndOffset: p.end, StableOffset: p.end})
		}
	}
	return resp, nil
}

func (b *fakeBroker) InitTransactions(_ context.Context, req *pb.InitTransactionsRequest) (*pb.InitTransactionsResponse, error) {
	return &pb.InitTransactionsResponse{Next: &pb.Transaction{TransactionalId: req.TransactionalId, ProducerId: 1}}, nil
}

// EndTransaction changes the producer id each time, as a real broker does when epochs run out.
func (b *fakeBroker) EndTransaction(_ context.Context, req *pb.EndTransactionRequest) (*pb.EndTransactionResponse, error) {
	next := &pb.Transaction{TransactionalId: req.Transaction.TransactionalId, ProducerId: req.Transaction.ProducerId + 1}
	return &pb.EndTransactionResponse{Committed: req.Commit, Next: next}, nil
}
