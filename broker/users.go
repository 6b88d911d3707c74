package broker

import (
	"github.com/millpond-log/millpond/internal/cluster/metadata"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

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

func (u users) CaughtUp() bool {
	select {
	case <-u.node.ready:
		return true
	default:
		return false
	}
}
