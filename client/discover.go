package client

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// rediscoverAfter is how old the list of brokers may be when a call begins.
const rediscoverAfter = time.Minute

// discover makes sure that the client knows the other brokers before it depends on one. Producers and readers
// learn of them as they go, but a client that only administers would know nothing beyond its seeds.
func (c *Client) discover(ctx context.Context) error {
	if c.brokers.learnedWithin(rediscoverAfter) {
		return nil
	}
	_, err := c.metadata(ctx, discovering, &pb.MetadataRequest{})
	return err
}

func (p *brokerPool) learnedWithin(d time.Duration) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Since(p.learnedAt) < d
}

// learn takes a broker's list of the cluster's members. One that reaches no
// majority of them may have missed those that joined, so its list only adds.
func (p *brokerPool) learn(brokers []*pb.Broker) {
	var members []string
	alive := 0
	for _, b := range brokers {
		if b.GetAddress() != "" {
			members = append(members, b.GetAddress())
		}
		if b.GetAlive() {
			alive++
		}
	}
	if len(members) == 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, known := range p.members {
		if alive <= len(brokers)/2 && !slices.Contains(members, known) {
			members = append(members, known)
		}
	}
	p.members, p.learnedAt = members, time.Now()
}

// secondOpinion is for an answer that its broker could not confirm. It returns that of a broker
// which the first cannot reach, if one answers soon, and the calls that follow go there too.
func (c *Client) secondOpinion(ctx context.Context, req *pb.MetadataRequest, first *pb.MetadataResponse) *pb.MetadataResponse {
	unreached := slices.DeleteFunc(slices.Clone(first.GetBrokers()), (*pb.Broker).GetAlive)
	if len(unreached) == 0 {
		return first
	}
	ctx, cancel := context.WithTimeout(ctx, 2*reading.hedgeAfter)
	defer cancel()
	kind := callKind{hedgeAfter: reading.hedgeAfter, first: unreached[rand.IntN(len(unreached))].GetAddress()}
	if second, err := c.metadata(ctx, kind, req); err == nil {
		return second
	}
	return first
}
