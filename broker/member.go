package broker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/api/console"
	"github.com/millpond-log/millpond/internal/api/grpcapi"
	"github.com/millpond-log/millpond/internal/api/kafka"
	"github.com/millpond-log/millpond/internal/api/metrics"
	"github.com/millpond-log/millpond/internal/cluster"
	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/wait"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication"
	"github.com/millpond-log/millpond/replication/boltlog"
	"github.com/millpond-log/millpond/replication/forward"
	"github.com/millpond-log/millpond/replication/peer"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// ErrDecommissioned ends a node that the cluster has removed.
var ErrDecommissioned = errors.New("this broker has been decommissioned; its directory can be deleted")

// member is the parts of a node that exist once it is in a cluster.
type member struct {
	network *peer.Network
	host    *replication.Host
	node    forward.Node
	// replica is the state machine of the metadata.
	replica  *metadata.Machine
	replicas *replicas
	metadata *cluster.Metadata
	status   *cluster.Status

	grpc    *grpcapi.Services
	kafka   *kafka.Services
	console *console.Services
	metrics *metrics.Services
}

func (n *Node) newMember(addresses map[int32]string) (*member, error) {
	o, identity := n.options, n.identity.Load()
	self := statemachine.Member{Node: identity.Node, Disk: identity.Disk}
	m := &member{network: peer.NewNetwork(n.hello(), byNode(o.Routes)), replica: metadata.NewMachine()}
	m.network.Dial = n.dialPeer
	for id, address := range addresses {
		m.network.SetAddress(id, address)
	}
	m.host = replication.NewHost(replication.Config{
		Self: self, Network: m.network, Votes: n.votes, Now: o.Now, Logger: n.logger, ScrubBytesPerSecond: o.ScrubBytesPerSecond,
		Keep: n.keepConflict,
	})
	host := forward.HostOf(m.host, self)
	m.node = forward.Node{Self: self, Host: host, Router: forward.NewRouter(self, host, m.network), Tasks: wait.NewTasks(), Now: o.Now, Logger: n.logger}
	n.startServices(m)
	err := n.openMetadata(m)
	if err == nil {
		m.replicas, err = newReplicas(self, o.FS, n.dir.Logs(), m, n.logger)
	}
	if err != nil {
		m.close()
		return nil, err
	}
	return m, nil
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

func (m *member) close() {
	m.node.Tasks.Close()
	m.host.Close()
	m.network.Close()
}

// stayRegistered keeps the node's entry in the metadata true, until the node is closed or refused.
func (n *Node) stayRegistered(m *member) error {
	identity := n.identity.Load()
	self := &statepb.Broker{
		Id: identity.Node, Disk: identity.Disk, Address: n.options.Advertise, KafkaAddress: n.options.KafkaAdvertise,
		Rack: n.options.Rack, FeatureLevel: metadata.FeatureLevel,
	}
	for ready := false; n.ctx.Err() == nil; {
		n.setWaiting("it cannot reach a majority of the cluster")
		changed, pause := m.replica.Changed(), time.Hour
		var err error
		if !proto.Equal(m.metadata.View().Broker(self.GetId()), self) {
			err, pause = m.metadata.Register(n.ctx, self), time.Second
		} else if m.metadata.View().Draining(self.GetId()) && ready {
			// It may be dropped from the metadata group before it hears that it was removed.
			err, pause = m.metadata.Register(n.ctx, self), time.Second
			changed = nil
		} else if !ready {
			if _, err = m.metadata.Sync(n.ctx); err == nil {
				ready = true
				n.health.SetServingStatus("", grpc_health_v1.HealthCheckResponse_SERVING)
				n.logger.Info("ready", "cluster", identity.Cluster, "address", self.GetAddress())
				close(n.ready)
			}
		}
		if errcode.CodeOf(err) == errcode.UnknownBroker {
			return ErrDecommissioned
		} else if errcode.CodeOf(err) == errcode.Invalid {
			return fmt.Errorf("the cluster refuses this broker: %w", err)
		} else if err != nil {
			if err := n.checkCluster(n.ctx, probeTimeout); err != nil {
				return err
			}
			pause = formationInterval
		}
		wait.For(n.ctx, changed, pause)
	}
	return n.ctx.Err()
}

// peerServer answers other brokers.
type peerServer struct {
	peerpb.UnimplementedPeerServiceServer
	node *Node
}

func (s *peerServer) Identify(context.Context, *peerpb.IdentifyRequest) (*peerpb.IdentifyResponse, error) {
	// The cluster id is read first: once it is set, so are the founders.
	response := &peerpb.IdentifyResponse{Hello: s.node.hello()}
	for _, f := range s.node.identity.Load().Founders {
		response.Founders = append(response.Founders,
			&peerpb.Hello{Member: &statepb.Member{Node: f.Node, Disk: f.Disk}, Address: f.Address, Rack: f.Rack})
	}
	if m := s.node.member.Load(); m != nil {
		response.Addresses = m.network.Addresses()
	}
	return response, nil
}

func (s *peerServer) Exchange(stream peerpb.PeerService_ExchangeServer) error {
	m := s.node.member.Load()
	if m == nil {
		return peer.ErrStarting
	}
	return m.network.Serve(stream, func(ctx context.Context, from *peerpb.Hello, call *peerpb.Call) (*peerpb.Reply, error) {
		switch body := call.GetBody().(type) {
		case *peerpb.Call_Forward:
			return m.node.Router.Handle(ctx, call.GetGroup(), body.Forward)
		case *peerpb.Call_AwaitMetadata:
			return new(peerpb.Reply), m.metadata.AwaitMetadata(ctx, body.AwaitMetadata)
		case *peerpb.Call_ListTroubles:
			return &peerpb.Reply{Body: &peerpb.Reply_Troubles{Troubles: m.status.Troubles()}}, nil
		}
		return m.host.Handle(ctx, statemachine.MemberFrom(from.GetMember()), call)
	})
}

// users is the node as an access.Users.
type users struct{ node *Node }

func (u users) User(name string) *api.User {
	if m := u.node.member.Load(); m != nil {
		return m.metadata.View().User(name)
	}
	return nil
}

func (u users) ClusterID() string { return u.node.identity.Load().Cluster }

// Current is true once the node has caught up with the metadata, and while its replica runs under a leader.
func (u users) Current() bool {
	if !u.CaughtUp() {
		return false
	}
	host := u.node.member.Load().host
	_, led := host.LeaderOf(metadata.GroupID)
	replica := host.Group(metadata.GroupID)
	return led && replica != nil && replica.Err() == nil
}

func (u users) CaughtUp() bool { return wait.Closed(u.node.ready) }
