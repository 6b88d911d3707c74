package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/wait"
)

const (
	inquiryInterval = time.Second
	inquiryTimeout  = time.Second
	// patience is how long a node goes unregistered before it acts on a sign that may pass by itself.
	patience = 5 * time.Second
)

// inquiry is what a member does while it cannot register. It asks the brokers on its command line, and
// those that it knows, who they are. That finds brokers that have moved, and the faults that no waiting cures.
type inquiry struct {
	node   *Node
	member *member
	// since is when the node started or last registered.
	since, askedAt time.Time
	suggested      map[int32]string
	// disks has the disk that each broker last answered with.
	disks map[int32]string
	// atOwnAddress is who last answered at this node's address. Of two that have swapped, one stops first.
	atOwnAddress *peerpb.Hello
}

func newInquiry(n *Node, m *member, addresses map[int32]string) *inquiry {
	q := &inquiry{node: n, member: m, since: time.Now(), suggested: map[int32]string{}, disks: map[int32]string{}}
	if m.metadata.View().Index() == 0 {
		for _, founder := range n.identity.Load().Founders {
			q.suggested[founder.Node] = founder.Address
		}
	}
	q.suggest(byNode(n.options.Peers))
	q.suggest(addresses)
	q.suggest(unappliedAddresses(m))
	m.network.Suggest(q.suggested)
	return q
}

// unappliedAddresses returns the registrations that came after the metadata's checkpoint. They are applied only
// once there is a leader, and may be all that says where the voters are that could elect one.
func unappliedAddresses(m *member) map[int32]string {
	addresses := map[int32]string{}
	heads, _ := m.host.Group(metadata.GroupID).Unapplied() // They are hints, and the group reports its own failure.
	for _, head := range heads {
		if command := new(statepb.MetadataCommand); proto.Unmarshal(head, command) == nil && command.GetRegister() != nil {
			addresses[command.GetRegister().GetId()] = command.GetRegister().GetAddress()
		}
	}
	return addresses
}

// suggest keeps what is news. The address in the metadata is tried in any case.
func (q *inquiry) suggest(addresses map[int32]string) {
	view := q.member.metadata.View()
	for id, address := range addresses {
		if address != view.Broker(id).GetAddress() {
			q.suggested[id] = address
		}
	}
}

// forget ends the inquiry: the node has the present metadata, which is right about every broker that answers.
func (q *inquiry) forget() {
	q.since = time.Now()
	maps.DeleteFunc(q.suggested, func(id int32, _ string) bool { return !q.missing(id) })
	clear(q.disks)
	q.member.network.Suggest(q.suggested)
	q.member.lostVoters.Store(nil)
}

func (q *inquiry) missing(id int32) bool {
	broker := q.member.metadata.View().Broker(id)
	return broker != nil && !q.member.host.Alive(metadata.Member(broker))
}

// settle is for a node that has registered. Its command line may be the only one
// that says where a broker has moved, and that broker may know none of the new addresses.
func (q *inquiry) settle(ctx context.Context) {
	n, addresses := q.node, []string(nil)
	anyMissing := slices.ContainsFunc(q.member.metadata.View().Brokers(), func(b *statepb.Broker) bool { return q.missing(b.GetId()) })
	for id, address := range n.seeds() {
		if q.missing(id) || (id == joinSeed && anyMissing) {
			addresses = append(addresses, address)
		}
	}
	for _, answer := range n.identifyAll(ctx, inquiryTimeout, addresses) {
		if hello := answer.GetHello(); hello.GetClusterId() == n.identity.Load().Cluster && q.missing(hello.GetMember().GetNode()) {
			q.suggested[hello.GetMember().GetNode()] = hello.GetAddress()
		}
	}
	q.forget()
}

func (q *inquiry) askIfDue(ctx context.Context) error {
	if time.Since(q.askedAt) < inquiryInterval {
		return nil
	}
	return q.ask(ctx, inquiryTimeout)
}

// ask fails only if the node must stop.
func (q *inquiry) ask(ctx context.Context, timeout time.Duration) error {
	n, self := q.node, q.node.hello()
	addresses := slices.AppendSeq(n.routed(q.member.network.Addresses()), maps.Values(n.seeds()))
	if !wait.Closed(q.member.ready) && !q.askedAt.IsZero() {
		addresses = append(addresses, self.GetAddress())
	}
	answers := n.identifyAll(ctx, timeout, addresses)
	q.askedAt = time.Now()
	var peers []*peerpb.IdentifyResponse
	for _, answer := range answers {
		if hello := answer.GetHello(); hello.GetClusterId() == self.GetClusterId() && hello.GetMember().GetNode() != self.GetMember().GetNode() {
			peers = append(peers, answer)
		}
	}
	if slices.ContainsFunc(peers, q.saysRemoved) {
		return ErrDecommissioned
	}
	if err := q.checkCluster(n.ofSeeds(answers), len(peers) > 0); err != nil {
		return err
	}
	q.learn(peers)
	q.atOwnAddress = cmp.Or(answers[self.GetAddress()].GetHello(), q.atOwnAddress)
	return errors.Join(q.checkAddress(), q.checkID(ctx, peers), q.checkMajority(peers))
}

// checkID fails if the metadata's leader has this node's id. Any other leader would refuse
// the registration, but a node never dials its own id, so it sees no leader to register with.
func (q *inquiry) checkID(ctx context.Context, peers []*peerpb.IdentifyResponse) error {
	if !q.outOfPatience() {
		return nil
	}
	self := q.node.hello()
	var addresses []string
	for _, answer := range peers {
		if address := answer.GetAddresses()[self.GetMember().GetNode()]; address != "" && address != self.GetAddress() {
			addresses = append(addresses, address)
		}
	}
	for _, answer := range q.node.identifyAll(ctx, inquiryTimeout, addresses) {
		hello := answer.GetHello()
		sameID := hello.GetClusterId() == self.GetClusterId() && hello.GetMember().GetNode() == self.GetMember().GetNode()
		if sameID && answer.GetLeadsMetadata() && hello.GetMember().GetDisk() != self.GetMember().GetDisk() {
			return idTaken(hello)
		}
	}
	return nil
}

func (q *inquiry) outOfPatience() bool { return time.Since(q.since) >= patience }

// learn takes a broker's own word for where it is over that of the others.
func (q *inquiry) learn(peers []*peerpb.IdentifyResponse) {
	for _, answer := range peers {
		q.suggest(answer.GetAddresses())
	}
	for _, answer := range peers {
		hello := answer.GetHello()
		q.suggested[hello.GetMember().GetNode()], q.disks[hello.GetMember().GetNode()] = hello.GetAddress(), hello.GetMember().GetDisk()
	}
	q.member.network.Suggest(q.suggested)
}

// saysRemoved needs no leader, since a removal is never undone. It counts the removal of
// another disk under this node's id too, if that came after the id was this disk's.
func (q *inquiry) saysRemoved(answer *peerpb.IdentifyResponse) bool {
	view, identity := q.member.metadata.View(), q.node.identity.Load()
	return slices.ContainsFunc(answer.GetRemoved(), func(removed *statepb.Member) bool {
		known := slices.ContainsFunc(view.Removed(), func(m *statepb.Member) bool { return proto.Equal(m, removed) })
		return removed.GetDisk() == identity.Disk ||
			(removed.GetNode() == identity.Node && !known && view.Broker(identity.Node).GetDisk() == identity.Disk)
	})
}

// checkCluster fails if most brokers on the command line are of another cluster, and it is
// the directory that is out of place. If it is where it was, their addresses have been reused.
func (q *inquiry) checkCluster(seeds map[int32]*peerpb.IdentifyResponse, reachesOwn bool) error {
	n, view, identity := q.node, q.member.metadata.View(), q.node.identity.Load()
	counts, wiped := map[string]int{}, false
	for _, answer := range seeds {
		hello := answer.GetHello()
		counts[hello.GetClusterId()]++
		// A broker of this cluster that has lost its directory. It gives way once it is called.
		id := hello.GetMember().GetNode()
		wiped = wiped || (answer.GetAlone() && id != identity.Node && view.Broker(id) != nil)
	}
	for cluster, count := range counts {
		if cluster == "" || counts[identity.Cluster] > 0 || 2*count <= len(n.seeds()) {
			continue
		}
		registered := view.Broker(identity.Node)
		misplaced := registered != nil && (len(view.Brokers()) == 1 || registered.GetAddress() != n.options.Advertise)
		if !wiped && !wait.Closed(q.member.ready) && (misplaced || (!reachesOwn && q.outOfPatience())) {
			return fmt.Errorf("data directory %q belongs to another cluster, %s, than the brokers named by --peers or --join, which are in %q: "+
				"give the right --dir, name brokers of its own cluster, or join theirs with an empty directory", n.options.Dir, identity.Cluster, cluster)
		}
		n.logger.Warn("--peers or --join leads to another cluster", "theirs", cluster, "ours", identity.Cluster)
	}
	return nil
}

// checkAddress fails if the node's own address leads to another broker of its cluster,
// as when two directories are swapped and each brings its id to the other's machine.
func (q *inquiry) checkAddress() error {
	n, identity, there := q.node, q.node.identity.Load(), q.atOwnAddress
	if !q.outOfPatience() || wait.Closed(q.member.ready) || there.GetClusterId() != identity.Cluster || there.GetMember().GetDisk() == identity.Disk {
		return nil
	}
	return fmt.Errorf("data directory %q makes this broker %d, whose address is %s, but another broker, %d, answers there: "+
		"give this machine its own directory, or its own address with --advertise", n.options.Dir, identity.Node, n.options.Advertise, there.GetMember().GetNode())
}

// checkMajority finds out if so many voters have lost their directories that the metadata can have no leader.
// A node that has data goes on, since some partitions may not need them. One of those voters stops.
func (q *inquiry) checkMajority(peers []*peerpb.IdentifyResponse) error {
	n, view, self := q.node, q.member.metadata.View(), q.member.node.Self.Node
	voters := view.OwnPlacement().Voters
	var lost []int32
	for _, voter := range voters {
		if disk, answered := q.disks[voter.Node]; answered && disk != voter.Disk {
			lost = append(lost, voter.Node)
		}
	}
	_, led := q.member.host.LeaderOf(metadata.GroupID)
	if !led && len(lost) > 0 && len(voters)-len(lost) <= len(voters)/2 {
		q.member.lostVoters.Store(&lost)
		n.setWaiting(majorityLost(lost, self).Error())
		if q.outOfPatience() {
			n.logger.Error("the cluster cannot go on", "reason", majorityLost(lost, self))
		}
		return nil
	}
	q.member.lostVoters.Store(nil)
	n.setWaiting(errNoLeader.Error())
	for _, answer := range peers {
		if !led && view.Index() == 0 && q.outOfPatience() && slices.Contains(answer.GetLostVoters(), self) {
			return majorityLost(answer.GetLostVoters(), answer.GetHello().GetMember().GetNode())
		}
	}
	return nil
}

func majorityLost(lost []int32, survivor int32) error {
	return fmt.Errorf("brokers %v have lost their directories, and the rest are no majority: start them on their own directories, "+
		"or if those are gone, run `broker recover` on one that is intact, such as broker %d, and join it with empty ones", lost, survivor)
}
