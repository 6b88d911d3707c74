package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/testkit"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// longSessionMs outlasts a test, so such a member need not heartbeat.
const longSessionMs = 600_000

type unaryMethod[Request, Response any] func(pb.BrokerServiceClient, context.Context, Request, ...grpc.CallOption) (Response, error)

// ask puts a request to each running broker in turn, until one answers or refuses for good.
func ask[Request, Response any](f *fixture, method unaryMethod[Request, Response], request Request) (response Response, err error) {
	for attempt := 0; ; attempt++ {
		running := f.Running()
		ctx, cancel := context.WithTimeout(f.ctx, 2*time.Second)
		response, err = method(f.API(running[attempt%len(running)]), ctx, request)
		cancel()
		if err == nil || !retriable(errorCode(err)) || f.ctx.Err() != nil {
			return response, err
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func mustAsk[Request, Response any](f *fixture, method unaryMethod[Request, Response], request Request) Response {
	f.t.Helper()
	response, err := ask(f, method, request)
	testkit.Must(f.t, err)
	return response
}

func (f *fixture) wantCode(code errcode.Code, err error) {
	f.t.Helper()
	if errorCode(err) != code {
		f.t.Fatalf("got %v (%v), want %v", errorCode(err), err, code)
	}
}

func (f *fixture) addTopic(name string, partitions int32) {
	f.t.Helper()
	_, err := f.client.CreateTopic(f.ctx, client.TopicSpec{Name: name, Partitions: partitions})
	testkit.Must(f.t, err)
}

func (f *fixture) describeGroup(name string) *pb.DescribeGroupResponse {
	f.t.Helper()
	return mustAsk(f, pb.BrokerServiceClient.DescribeGroup, &pb.DescribeGroupRequest{Group: name})
}

func (f *fixture) awaitGroupGone(name string) {
	f.t.Helper()
	eventually(f.t, "group "+name+" to go", func() error {
		description, err := ask(f, pb.BrokerServiceClient.DescribeGroup, &pb.DescribeGroupRequest{Group: name})
		if errorCode(err) != errcode.UnknownGroup {
			return fmt.Errorf("it is {%v}, %v", description, err) //nolint:errorlint // err is usually nil
		}
		return nil
	})
}

// wantCommitted checks the group's offset in the fixture's partition; -1 is none.
func (f *fixture) wantCommitted(want int64) {
	f.t.Helper()
	got := int64(-1)
	for _, o := range mustAsk(f, pb.BrokerServiceClient.FetchOffsets, &pb.FetchOffsetsRequest{Group: group, Topics: []string{topic}, Stable: true}).GetOffsets() {
		got = o.GetOffset()
	}
	if got != want {
		f.t.Fatalf("the group's offset is %d, want %d", got, want)
	}
}

// neighbourGroup names another group under the same coordinator. When that one
// has been evicted or has expired, the coordinator has had its chance to do so to ours.
func neighbourGroup() string {
	for i := 0; ; i++ {
		if name := fmt.Sprint("neighbour-", i); coordstate.Of(name, metadata.CoordinatorCount) == coordstate.Of(group, metadata.CoordinatorCount) {
			return name
		}
	}
}

// A wireMember speaks the group protocol itself, so that it can be late or stubborn.
type wireMember struct {
	f         *fixture
	group, id string
	last      *pb.HeartbeatResponse
}

func (f *fixture) joinOverWire(group, id string, join *pb.Join) *wireMember {
	f.t.Helper()
	if join.GetSessionTimeoutMs() == 0 {
		join.SessionTimeoutMs = longSessionMs
	}
	return &wireMember{f, group, id, mustAsk(f, pb.BrokerServiceClient.Heartbeat, &pb.HeartbeatRequest{Group: group, MemberId: id, Join: join})}
}

func reads(topics ...string) *pb.Join { return &pb.Join{Topics: topics} }

func (m *wireMember) beat(release ...*pb.Assignment) error {
	response, err := ask(m.f, pb.BrokerServiceClient.Heartbeat,
		&pb.HeartbeatRequest{Group: m.group, MemberId: m.id, Release: release, SeenVersion: m.last.GetVersion(), MaxWaitMs: 50})
	if err == nil {
		m.last = response
	}
	return err
}

func (m *wireMember) revoked() []*pb.Assignment {
	return slices.DeleteFunc(slices.Clone(m.last.GetAssignments()), func(a *pb.Assignment) bool { return !a.GetRevoked() })
}

// await heartbeats, and releases what is revoked, until the member owns count partitions.
func (m *wireMember) await(count int) {
	m.f.t.Helper()
	eventually(m.f.t, fmt.Sprintf("%s to own %d partitions", m.id, count), func() error {
		testkit.Must(m.f.t, m.beat(m.revoked()...))
		if len(m.last.GetAssignments()) != count || len(m.revoked()) > 0 {
			return fmt.Errorf("it has {%v}", m.last)
		}
		return nil
	})
}

// grants returns the grants of the partitions that are not revoked.
func (m *wireMember) grants() map[string]uint64 {
	grants := map[string]uint64{}
	for _, a := range m.last.GetAssignments() {
		if !a.GetRevoked() {
			grants[fmt.Sprint(a.GetTopic(), "/", a.GetPartition())] = a.GetGrant()
		}
	}
	return grants
}

// watch heartbeats in the background until stop, which reports any change to the
// member's partitions. A revocation is never withdrawn, so none can go unseen.
func (m *wireMember) watch() (stop func() error) {
	before, stopped, result := m.grants(), make(chan struct{}), make(chan error, 1)
	go func() {
		var err error
		for last := false; err == nil && !last; {
			select {
			case <-stopped:
				last = true
			default:
			}
			err = m.beat()
			if !maps.Equal(m.grants(), before) {
				err = errors.Join(err, fmt.Errorf("the grants of %s went from %v to %v", m.id, before, m.grants()))
			}
		}
		result <- err
	}()
	stop = sync.OnceValue(func() error {
		close(stopped)
		return <-result
	})
	m.f.t.Cleanup(func() { _ = stop() })
	return stop
}

// commit commits an offset for the first partition of the last response, in a transaction if one is given.
func (m *wireMember) commit(offset int64, transaction *pb.Transaction) error {
	a := m.last.GetAssignments()[0]
	_, err := ask(m.f, pb.BrokerServiceClient.CommitOffsets, &pb.CommitOffsetsRequest{
		Group: m.group, Transaction: transaction,
		Offsets: []*pb.GroupOffset{{Topic: a.GetTopic(), Partition: a.GetPartition(), Offset: offset, Grant: a.GetGrant()}},
	})
	return err
}

func (m *wireMember) leave() {
	m.f.t.Helper()
	mustAsk(m.f, pb.BrokerServiceClient.LeaveGroup, &pb.LeaveGroupRequest{Group: m.group, MemberId: m.id})
}

func (m *wireMember) wantStart(offset int64) {
	m.f.t.Helper()
	if got := m.last.GetAssignments()[0].GetCommitted(); got != offset {
		m.f.t.Fatalf("%s is told to start at %d, want %d", m.id, got, offset)
	}
}
