package broker

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/millpond-log/millpond/internal/api/console"
	"github.com/millpond-log/millpond/internal/api/grpcapi"
	"github.com/millpond-log/millpond/internal/api/kafka"
	"github.com/millpond-log/millpond/internal/api/metrics"
	"github.com/millpond-log/millpond/internal/cluster"
	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/security/acl"
	"github.com/millpond-log/millpond/internal/storage/journal"
	"github.com/millpond-log/millpond/internal/storage/tier"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication"
	"github.com/millpond-log/millpond/replication/boltlog"
	"github.com/millpond-log/millpond/replication/forward"
	"github.com/millpond-log/millpond/replication/peer"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// member is the parts of a node that exist once it is in a cluster.
type member struct {
	network *peer.Network
	host    *replication.Host
	node    forward.Node
	// replica is the state machine of the metadata.
	replica  *metadata.Machine
	replicas *replicas
	journal  *journal.Journal
	// remote is nil without an object store.
	remote   *tier.Reader
	metadata *cluster.Metadata
	status   *cluster.Status
	disks    *cluster.Disks

	startedAt time.Time
	// ready is closed once the node has registered, and has the metadata of that time.
	ready chan struct{}
	// strangers has a caller of another cluster that is yet to be examined.
	strangers chan *peerpb.Hello
	// lostVoters is set while so many have lost their directories that the metadata can have no leader.
	lostVoters atomic.Pointer[[]int32]

	grpc    *grpcapi.Services
	kafka   *kafka.Services
	console *console.Services
	metrics *metrics.Services
}

func (n *Node) newMember() (*member, error) {
	o, identity := n.options, n.identity.Load()
	self := statemachine.Member{Node: identity.Node, Disk: identity.Disk}
	m := &member{
		network: peer.NewNetwork(n.hello(), byNode(o.Routes)), replica: metadata.NewMachine(),
		startedAt: time.Now(), ready: make(chan struct{}), strangers: make(chan *peerpb.Hello, 1),
	}
	m.network.Dial = n.dialPeer
	m.network.OnStranger = func(caller *peerpb.Hello) {
		select {
		case m.strangers <- caller:
		default: // It will call again.
		}
	}
	m.host = replication.NewHost(replication.Config{
		Self: self, Network: m.network, Votes: n.votes, Now: o.Now, Logger: n.logger, ScrubBytesPerSecond: o.ScrubBytesPerSecond,
		Keep: n.keepConflict,
	})
	host := forward.HostOf(m.host, self)
	m.node = forward.Node{Self: self, Host: host, Router: forward.NewRouter(self, host, m.network), Tasks: wait.NewTasks(), Now: o.Now, Logger: n.logger}
	if n.store != nil {
		m.remote = tier.NewReader(n.store, tier.ReadBytes)
	}
	n.startServices(m)
	err := n.openMetadata(m)
	if err == nil {
		m.replicas, err = newReplicas(self, o.Environment, n.dir.Logs(), m, n.logger)
	}
	if err == nil {
		m.journal, err = n.openJournal(m.replicas.pool)
	}
	if err != nil {
		n.closeMember(m)
		return nil, err
	}
	m.replicas.updateBrokers(m.metadata.View())
	return m, nil
}

// serveAs returns when the node is closed, or with the reason why the member cannot go on.
func (n *Node) serveAs(m *member, addresses map[int32]string) error {
	n.member.Store(m)
	tasks, ctx := errgroup.WithContext(n.ctx)
	tasks.Go(func() error { return n.stayRegistered(ctx, m, addresses) })
	tasks.Go(func() error { return n.watchStrangers(ctx, m) })
	tasks.Go(func() error { return n.watchFence(ctx, m) })
	tasks.Go(func() error {
		m.replicas.follow(ctx)
		return nil
	})
	tasks.Go(func() error {
		n.watchDisk(ctx, m.host)
		return nil
	})
	tasks.Go(func() error {
		n.runJournal(ctx, m)
		return nil
	})
	return tasks.Wait()
}

func (n *Node) markReady(m *member) {
	if !wait.Closed(m.ready) {
		n.health.SetServingStatus("", grpc_health_v1.HealthCheckResponse_SERVING)
		n.logger.Info("ready", "cluster", n.identity.Load().Cluster, "address", n.options.Advertise)
		close(m.ready)
		n.becameReady.Broadcast()
	}
}

func (n *Node) isReady() bool {
	m := n.member.Load()
	return m != nil && wait.Closed(m.ready)
}

// retire closes a member whose serveAs has returned, while the node goes on listening.
func (n *Node) retire(m *member) {
	n.member.Store(nil)
	n.health.SetServingStatus("", grpc_health_v1.HealthCheckResponse_NOT_SERVING)
	n.closeMember(m)
}

func (n *Node) openMetadata(m *member) error {
	spec := replication.Spec{
		ID: metadata.GroupID, Storage: boltlog.NewStorage(n.options.FS, n.dir.Metadata()), Machine: m.replica,
		NewMachine: func() statemachine.Machine { return metadata.NewMachine() },
		Gate:       m.replica.Gate(new(statepb.MetadataCommand)),
		// At once: after a restart, a node opens the replicas that its checkpoint names.
		CheckpointAfter: 0,
	}
	var founders []*statepb.Broker
	for _, f := range n.identity.Load().Founders {
		founder := &statepb.Broker{Id: f.Node, Disk: f.Disk, Address: f.Address, Rack: f.Rack, FeatureLevel: 1}
		founders = append(founders, founder)
		if len(founders) <= metadata.MaxVoters {
			spec.Founders = append(spec.Founders, metadata.Member(founder))
		}
	}
	var err error
	if spec.Genesis, err = metadata.Genesis(founders); err != nil {
		return err
	}
	_, err = m.host.Open(spec, statemachine.Placement{})
	return err
}

func (n *Node) closeMember(m *member) {
	m.node.Tasks.Close()
	if m.remote != nil {
		m.remote.Close()
	}
	m.host.Close()
	m.network.Close()
	if m.journal == nil {
		return
	}
	// As with a log that cannot be closed, the next start does what is left.
	if err := m.journal.Close(); err != nil {
		n.logger.Warn("cannot close the journal", "error", err)
	}
}

// peerServer answers other brokers.
type peerServer struct{ node *Node }

func (s *peerServer) Identify(ctx context.Context) *peerpb.IdentifyResponse {
	if until := s.node.hiddenUntil.Load(); until != nil {
		wait.Sleep(ctx, time.Until(*until))
	}
	// The cluster id is read first: once it is set, so are the founders.
	response := &peerpb.IdentifyResponse{Hello: s.node.hello()}
	for _, f := range s.node.identity.Load().Founders {
		response.Founders = append(response.Founders,
			&peerpb.Hello{Member: &statepb.Member{Node: f.Node, Disk: f.Disk}, Address: f.Address, Rack: f.Rack})
	}
	if m := s.node.member.Load(); m != nil {
		view := m.metadata.View()
		response.Addresses, response.Removed, response.Alone = m.network.Addresses(), view.Removed(), s.node.alone(view)
		info, led := m.host.LeaderOf(metadata.GroupID)
		response.LeadsMetadata = led && info.Leader == m.node.Self
		if lost := m.lostVoters.Load(); lost != nil {
			response.LostVoters = *lost
		}
	}
	return response
}

func (s *peerServer) Exchange(ctx context.Context, stream peer.Stream) error {
	m := s.node.member.Load()
	if m == nil {
		return peer.ErrStarting
	}
	return m.network.Serve(ctx, stream, func(ctx context.Context, from *peerpb.Hello, call *peerpb.Call) (*peerpb.Reply, error) {
		switch body := call.GetBody().(type) {
		case *peerpb.Call_Forward:
			return m.node.Router.Handle(ctx, call.GetGroup(), body.Forward)
		case *peerpb.Call_AwaitMetadata:
			return new(peerpb.Reply), m.metadata.AwaitMetadata(ctx, body.AwaitMetadata)
		case *peerpb.Call_Relay:
			return &peerpb.Reply{Body: &peerpb.Reply_Relayed{Relayed: m.metadata.Relay(body.Relay)}}, nil
		case *peerpb.Call_DescribeDisk:
			return &peerpb.Reply{Body: &peerpb.Reply_Disk{Disk: m.disks.OwnDisk(ctx, body.DescribeDisk)}}, nil
		case *peerpb.Call_ListTroubles:
			return &peerpb.Reply{Body: &peerpb.Reply_Troubles{Troubles: m.status.Troubles(ctx)}}, nil
		}
		return m.host.Handle(ctx, statemachine.MemberFrom(from.GetMember()), call)
	})
}

// users is the node as an access.Users.
type users struct{ node *Node }

func (u users) Policy() *acl.Policy {
	if m := u.node.member.Load(); m != nil {
		return m.metadata.View().Policy()
	}
	return new(acl.Policy)
}

func (u users) ClusterID() string { return u.node.identity.Load().Cluster }

// Current is true once the node has caught up with the metadata, and while its replica runs under a leader.
func (u users) Current() bool {
	m := u.node.member.Load()
	if m == nil || !wait.Closed(m.ready) {
		return false
	}
	_, led := m.host.LeaderOf(metadata.GroupID)
	replica := m.host.Group(metadata.GroupID)
	return led && replica != nil && replica.Err() == nil
}

func (u users) CaughtUp() bool { return u.node.isReady() }
