package broker

import (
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
		if route, ok := n.options.Routes[id]; ok {
			address = route
		}
		seeds[int32(id)] = address
	}
	delete(seeds, n.identity.Load().Node)
	if n.options.Join != "" {
		seeds[joinSeed] = n.options.Join
	}
	return seeds
}

// identifySeeds returns the answers of the seeds that are up and are who they should be.
func (n *Node) identifySeeds(ctx context.Context, timeout time.Duration) map[int32]*peerpb.IdentifyResponse {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var mu sync.Mutex
	var calls sync.WaitGroup
	answers := map[int32]*peerpb.IdentifyResponse{}
	for id, address := range n.seeds() {
		calls.Go(func() {
			answer, err := peer.Identify(ctx, n.dialPeer, address)
			if err == nil && (id == joinSeed || id == answer.GetHello().GetMember().GetNode()) {
				mu.Lock()
				defer mu.Unlock()
				answers[id] = answer
			}
		})
	}
	calls.Wait()
	return answers
}

// checkCluster fails if the nodes on the command line are of another cluster
// than the directory. One stray among them is not this node's fault.
func (n *Node) checkCluster(ctx context.Context, timeout time.Duration) error {
	own := n.identity.Load().Cluster
	if own == "" {
		return nil
	}
	others := map[string]int{}
	for _, answer := range n.identifySeeds(ctx, timeout) {
		others[answer.GetHello().GetClusterId()]++
	}
	for cluster, count := range others {
		if cluster != "" && others[own] == 0 && 2*count > len(n.seeds()) {
			return fmt.Errorf("data directory %q belongs to another cluster, %s, than the brokers named by --peers or --join, which are in %q",
				n.options.Dir, own, cluster)
		}
	}
	return nil
}

// findCluster returns once the directory names a cluster, with where its nodes may be.
//
// A node that finds a peer in a cluster takes up that one, so a founder that has
// lost its disk comes back as a newcomer. A new cluster needs every founder to be
// up and in none, and only the founder with the lowest id creates it.
func (n *Node) findCluster() (map[int32]string, error) {
	addresses := map[int32]string{}
	for began, reported := time.Now(), false; n.identity.Load().Cluster == ""; {
		answers := n.identifySeeds(n.ctx, probeTimeout)
		cluster, founders, err := n.chooseCluster(answers, addresses)
		if err != nil {
			return nil, err
		}
		if cluster != "" {
			if err := n.recordCluster(cluster, founders); err != nil {
				return nil, err
			}
			break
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
	known := map[int32]string{}
	for _, founder := range n.identity.Load().Founders {
		known[founder.Node] = founder.Address
	}
	maps.Copy(known, byNode(n.options.Peers))
	maps.Copy(known, addresses)
	return known, nil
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
			return "", nil, fmt.Errorf("broker id %d is taken by the broker at %s: choose another id", hello.GetMember().GetNode(), hello.GetAddress())
		}
		if cluster != "" && cluster != hello.GetClusterId() {
			return "", nil, fmt.Errorf("the brokers in --peers belong to different clusters, %q and %q", cluster, hello.GetClusterId())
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
