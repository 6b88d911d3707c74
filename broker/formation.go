package broker

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/datadir"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication/peer"
)

const (
	startupProbeTimeout = 300 * time.Millisecond
	probeTimeout        = 2 * time.Second
	formationInterval   = 50 * time.Millisecond
	// joinSeed stands for the node at --join, whose id is not known.
	joinSeed int32 = 0
)

// lostDirectory may be the only sign of a volume that is not mounted, since the cluster heals.
const lostDirectory = "this broker has lost its directory, and rejoins its cluster as a new member; if its volume is only not mounted, restart it on that"

func (n *Node) hello() *peerpb.Hello {
	identity := n.identity.Load()
	return &peerpb.Hello{
		MinVersion: peer.MinVersion, MaxVersion: peer.MaxVersion, ClusterId: identity.Cluster,
		Member: &statepb.Member{Node: identity.Node, Disk: identity.Disk}, Address: n.options.Advertise, Rack: n.options.Rack,
		HttpAddress: n.consoleAddress(),
	}
}

// seeds returns the other nodes on the command line.
func (n *Node) seeds() map[int32]string {
	seeds := map[int32]string{}
	for id, address := range n.options.Peers {
		seeds[int32(id)] = n.route(int32(id), address)
	}
	delete(seeds, n.identity.Load().Node)
	if n.options.Join != "" {
		seeds[joinSeed] = n.options.Join
	}
	return seeds
}

// route returns where to dial a node that advertises an address.
func (n *Node) route(id int32, address string) string {
	return cmp.Or(n.options.Routes[int(id)], address)
}

func (n *Node) routed(addresses map[int32]string) (routes []string) {
	for id, address := range addresses {
		routes = append(routes, n.route(id, address))
	}
	return routes
}

// identifyAll returns, by address, the answers that come in time.
func (n *Node) identifyAll(ctx context.Context, timeout time.Duration, addresses []string) map[string]*peerpb.IdentifyResponse {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var mu sync.Mutex
	var calls sync.WaitGroup
	answers := map[string]*peerpb.IdentifyResponse{}
	for _, address := range slices.Compact(slices.Sorted(slices.Values(addresses))) {
		calls.Go(func() {
			if answer, err := peer.Identify(ctx, n.dialPeer, address); err == nil {
				mu.Lock()
				defer mu.Unlock()
				answers[address] = answer
			}
		})
	}
	calls.Wait()
	return answers
}

// ofSeeds picks the answers of the seeds that are who they should be.
func (n *Node) ofSeeds(answers map[string]*peerpb.IdentifyResponse) map[int32]*peerpb.IdentifyResponse {
	picked := map[int32]*peerpb.IdentifyResponse{}
	for id, address := range n.seeds() {
		if answer := answers[address]; answer != nil && (id == joinSeed || id == answer.GetHello().GetMember().GetNode()) {
			picked[id] = answer
		}
	}
	return picked
}

// findCluster returns once the directory names a cluster, with where the seeds said that its nodes are.
//
// A node that finds a peer in a cluster takes up that one, so a founder that has
// lost its disk comes back as a newcomer. A new cluster needs every founder to be
// up and in none, and only the founder with the lowest id creates it.
func (n *Node) findCluster() (map[int32]string, error) {
	if err := n.finishDiscarding(); err != nil {
		return nil, err
	}
	addresses := map[int32]string{}
	for began, reported := time.Now(), false; n.identity.Load().Cluster == ""; {
		answers := n.ofSeeds(n.identifyAll(n.ctx, probeTimeout, slices.Collect(maps.Values(n.seeds()))))
		cluster, founders, err := n.chooseCluster(answers, addresses)
		if err != nil {
			return nil, err
		}
		if cluster != "" {
			if err := n.checkIDIsFree(cluster, addresses); err != nil {
				return nil, err
			}
			if n.replacesADirectory(founders, addresses) {
				n.logger.Warn(lostDirectory, "cluster", cluster, "dir", n.options.Dir)
			}
			if len(n.seeds()) == 0 && n.addressIsChosen() {
				n.hiddenUntil.Store(new(time.Now().Add(oldPeersCallWithin)))
			}
			return addresses, n.recordCluster(cluster, founders)
		}
		n.setWaiting(n.describeWait(answers))
		if !reported && time.Since(began) > 2*time.Second {
			n.logger.Warn("not in a cluster yet", "reason", *n.waiting.Load())
			reported = true
		}
		if !wait.Sleep(n.ctx, formationInterval) {
			return nil, n.ctx.Err()
		}
	}
	return addresses, nil
}

// replacesADirectory reports whether a cluster that this node is about to enter knows its id from another disk.
func (n *Node) replacesADirectory(founders []*peerpb.Hello, addresses map[int32]string) bool {
	identity := n.identity.Load()
	_, listed := addresses[identity.Node]
	return listed && !slices.ContainsFunc(founders, func(f *peerpb.Hello) bool { return f.GetMember().GetDisk() == identity.Disk })
}

// checkIDIsFree asks whoever has this node's id. The metadata's leader would refuse
// the node too, but by then the directory would be tied to the id.
func (n *Node) checkIDIsFree(cluster string, addresses map[int32]string) error {
	identity := n.identity.Load()
	address, listed := addresses[identity.Node]
	if !listed {
		return nil
	}
	hello := n.identifyAll(n.ctx, startupProbeTimeout, []string{address})[address].GetHello()
	if hello.GetClusterId() == cluster && hello.GetMember().GetNode() == identity.Node {
		return idTaken(hello)
	}
	return nil
}

func idTaken(by *peerpb.Hello) error {
	return fmt.Errorf("broker id %d is taken by the broker at %s: choose another id", by.GetMember().GetNode(), by.GetAddress())
}

func (n *Node) chooseCluster(answers map[int32]*peerpb.IdentifyResponse, addresses map[int32]string) (cluster string, founders []*peerpb.Hello, err error) {
	self := n.hello()
	for _, id := range slices.Sorted(maps.Keys(answers)) {
		hello := answers[id].GetHello()
		if err := peer.Compatible(self, hello); err != nil {
			return "", nil, err
		}
		if hello.GetClusterId() == "" {
			continue
		}
		if hello.GetMember().GetNode() == self.GetMember().GetNode() {
			return "", nil, idTaken(hello)
		}
		if cluster != "" && cluster != hello.GetClusterId() {
			return "", nil, fmt.Errorf("the brokers in --peers belong to different clusters, %q and %q: correct the list, or the directory of one of them", cluster, hello.GetClusterId())
		}
		cluster, founders = hello.GetClusterId(), answers[id].GetFounders()
		maps.Copy(addresses, answers[id].GetAddresses())
		addresses[hello.GetMember().GetNode()] = hello.GetAddress()
	}
	if cluster != "" || n.options.Join != "" || len(answers) < len(n.seeds()) {
		return cluster, founders, nil
	}
	founders = []*peerpb.Hello{self}
	for _, id := range slices.Sorted(maps.Keys(answers)) {
		if id < self.GetMember().GetNode() {
			return "", nil, nil
		}
		founders = append(founders, answers[id].GetHello())
	}
	return datadir.NewID(), founders, nil
}

func (n *Node) recordCluster(cluster string, founders []*peerpb.Hello) error {
	identity := *n.identity.Load()
	identity.Cluster = cluster
	for _, f := range founders {
		identity.Founders = append(identity.Founders,
			datadir.Founder{Node: f.GetMember().GetNode(), Disk: f.GetMember().GetDisk(), Address: f.GetAddress(), Rack: f.GetRack()})
	}
	if err := n.dir.SetIdentity(identity); err != nil {
		return err
	}
	n.identity.Store(&identity)
	return nil
}

func (n *Node) describeWait(answers map[int32]*peerpb.IdentifyResponse) string {
	if n.options.Join != "" {
		return fmt.Sprintf("no member of a cluster answers at %s", n.options.Join)
	}
	missing := n.seeds()
	maps.DeleteFunc(missing, func(id int32, _ string) bool { return answers[id] != nil })
	if len(missing) == 0 {
		return "the founder with the lowest id has not reached all the others"
	}
	return fmt.Sprintf("a new cluster needs all its founders, and these do not answer: %v", missing)
}
