package broker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"time"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/datadir"
	"github.com/millpond-log/millpond/internal/storage/votes"
	"github.com/millpond-log/millpond/internal/wait"
)

// A founder that has lost its directory cannot know that it had one, and founds a second cluster. Only
// the calls of its old peers show that. But a broker of any cluster may dial an address that has been
// reused, and must do no harm there. So a node gives way to a caller's cluster only if all of this holds:
//
//  1. That cluster lists each broker of this one, by id and address, and none of its brokers that answer
//     says otherwise. The node calls them itself, so with TLS they have shown a broker's certificate.
//  2. This cluster cannot have been made by `broker recover`, which replaces the other on purpose.
//  3. The caller is no stray: most of the other brokers of its cluster answer. That is not
//     asked if the node is alone and holds nothing, and so has nothing to lose.
//
// Giving way is rejoining if the node is alone and holds nothing, and otherwise stopping.

// oldPeersCallWithin is over twice the longest pause between a failure detector's attempts.
const oldPeersCallWithin = 500 * time.Millisecond

// displaced ends a member whose place is in another cluster.
type displaced struct {
	// by is the answer of a broker of that cluster, in which this address is the broker with the id.
	by *peerpb.IdentifyResponse
	id int32
}

func (d *displaced) Error() string {
	hello := d.by.GetHello()
	return fmt.Sprintf("this address is broker %d of cluster %s, says broker %d at %s", d.id, hello.GetClusterId(), hello.GetMember().GetNode(), hello.GetAddress())
}

// alone reports whether the node founded its cluster by itself, and has never had company.
func (n *Node) alone(view *metadata.View) bool {
	// A recovery places the coordinators anew, and so does a second broker.
	return len(n.identity.Load().Founders) == 1 && len(view.Brokers()) == 1 && view.Coordinators().GetPartitions()[0].GetEpoch() <= 1
}

// holdsNothing is true until the first topic or user.
func (n *Node) holdsNothing(view *metadata.View) bool {
	return !n.identity.Load().Displaced && len(view.Placed()) == 1 && len(view.Deletions()) == 0 && view.UsersIndex() == 0
}

// addressIsChosen is false if the kernel picked the port, which may have been any cluster's.
func (n *Node) addressIsChosen() bool {
	_, port, _ := net.SplitHostPort(n.options.Listen)
	return port != "0" || n.options.Advertise != n.Addr()
}

// watchStrangers returns when ctx ends, or with a *displaced.
func (n *Node) watchStrangers(ctx context.Context, m *member) error {
	// Until then the view is that of a checkpoint, and may lack topics that the log has.
	if identity := n.identity.Load(); len(identity.Founders) == 1 && !identity.Displaced {
		select {
		case <-m.ready:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	var warnedAt time.Time
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case caller := <-m.strangers:
			if d := n.examine(ctx, m.metadata.View(), caller); d != nil {
				return d
			}
			if time.Since(warnedAt) >= time.Minute {
				warnedAt = time.Now()
				n.logger.Warn("a broker of another cluster takes this address for one of its own: stop it, or decommission the broker that it seeks",
					"cluster", caller.GetClusterId(), "broker", caller.GetMember().GetNode(), "address", caller.GetAddress())
			}
			wait.Sleep(ctx, inquiryInterval)
		}
	}
}

// examine returns nil unless the node must give way to a caller's cluster.
func (n *Node) examine(ctx context.Context, view *metadata.View, caller *peerpb.Hello) *displaced {
	identity, alone := n.identity.Load(), n.alone(view)
	// A recovered cluster has one founder, and once it has grown nothing tells it from any other such.
	if !n.addressIsChosen() || view.Index() == 0 || (!alone && len(identity.Founders) == 1) {
		return nil
	}
	address := n.route(caller.GetMember().GetNode(), caller.GetAddress())
	first := n.identifyAll(ctx, inquiryTimeout, []string{address})[address]
	if first.GetHello().GetClusterId() != caller.GetClusterId() {
		return nil
	}
	d, others := &displaced{by: first}, maps.Clone(first.GetAddresses())
	for id, address := range others {
		if address == n.options.Advertise && d.id != identity.Node {
			d.id = id
		}
	}
	empty := alone && n.holdsNothing(view)
	// Without --id, the id went with the directory.
	idForgotten := empty && d.id != 0 && n.options.ID == 0
	unlisted := func(b *statepb.Broker) bool { return others[b.GetId()] != b.GetAddress() }
	if !idForgotten && (d.id != identity.Node || slices.ContainsFunc(view.Brokers(), unlisted)) {
		return nil
	}
	// One broker is left out of the count, so that a cluster of two can have its founder back.
	asked, agreeing := len(others), 1
	maps.DeleteFunc(others, func(id int32, _ string) bool { return id == d.id || (!alone && view.Broker(id) != nil) })
	for _, answer := range n.identifyAll(ctx, inquiryTimeout, n.routed(others)) {
		if answer.GetHello().GetClusterId() != caller.GetClusterId() {
			continue
		}
		if answer.GetAddresses()[d.id] != n.options.Advertise {
			return nil
		}
		agreeing++
	}
	if 2*agreeing > asked || (empty && d.id == identity.Node) {
		return d
	}
	return nil
}

// giveWay closes the member, and returns nil once the directory is a newcomer's in the other cluster.
func (n *Node) giveWay(m *member, d *displaced) error {
	n.setWaiting(d.Error())
	n.retire(m)
	// Only now can nothing more be acknowledged.
	join := d.by.GetHello().GetAddress()
	if view := m.metadata.View(); !n.alone(view) || !n.holdsNothing(view) {
		identity := *n.identity.Load()
		identity.Displaced = true
		return errors.Join(fmt.Errorf("%s, but data directory %q holds a second cluster, %s, that was founded in its place and is kept: "+
			"start this broker on its own directory, or on an empty one with --id %d --join %s; to read the second cluster, serve it at another address",
			d.Error(), n.options.Dir, identity.Cluster, d.id, join), n.dir.SetIdentity(identity))
	}
	// A new disk id, stored first, so that the old one is never paired with empty votes.
	identity := datadir.Identity{Node: n.identity.Load().Node, Disk: datadir.NewID(), Discarding: true}
	if err := n.dir.SetIdentity(identity); err != nil {
		return err
	}
	n.identity.Store(&identity)
	if err := n.finishDiscarding(); err != nil {
		return err
	}
	if d.id != identity.Node {
		return fmt.Errorf("%s, and data directory %q is empty: start this broker on its own directory, or with --id %d --join %s; "+
			"to found a new cluster here, give --id 1", d.Error(), n.options.Dir, d.id, join)
	}
	n.logger.Warn(lostDirectory, "cluster", d.by.GetHello().GetClusterId(), "dir", n.options.Dir, "called_by", join)
	return n.recordCluster(d.by.GetHello().GetClusterId(), d.by.GetFounders())
}

// finishDiscarding deletes what is left of a cluster that held nothing, also after a crash.
func (n *Node) finishDiscarding() (err error) {
	identity, fs := *n.identity.Load(), n.options.FS
	if !identity.Discarding {
		return nil
	}
	old := n.votes
	n.votes = nil
	err = errors.Join(old.Close(), fs.RemoveAll(n.dir.Logs()), fs.RemoveAll(n.dir.Journal()),
		fs.RemoveAll(n.dir.Metadata()), fs.MkdirAll(n.dir.Logs()), fs.SyncDir(n.dir.Path()))
	if err != nil {
		return err
	}
	if n.votes, err = votes.Create(fs, n.dir.Votes()); err != nil {
		return err
	}
	identity.Discarding = false
	if err := n.dir.SetIdentity(identity); err != nil {
		return err
	}
	n.identity.Store(&identity)
	return nil
}
