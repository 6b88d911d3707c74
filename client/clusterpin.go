package client

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"
	"google.golang.org/grpc/status"

	"github.com/millpond-log/millpond/internal/rawcall"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

const (
	// Once one seed has named its cluster, the others have seedGrace. A paused broker must not hold up a client for long.
	seedGrace   = 250 * time.Millisecond
	seedTimeout = 2 * time.Second
)

// clusterPin keeps a client to one cluster. The seeds are compared before the first request, and every
// request names the cluster once that is known, so a broker of another refuses it whenever it is reached.
type clusterPin struct {
	// header is the metadata of every call.
	header    atomic.Pointer[map[string]string]
	compared  atomic.Bool
	comparing singleflight.Group
}

func (p *clusterPin) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	if header := p.header.Load(); header != nil {
		return *header, nil
	}
	return nil, nil
}

func (*clusterPin) RequireTransportSecurity() bool { return false }

// learn passes over a lone broker that shows no topic, which may be about to rejoin the cluster that it had lost.
func (p *clusterPin) learn(resp *pb.MetadataResponse) {
	if resp.GetClusterId() != "" && (len(resp.GetBrokers()) > 1 || len(resp.GetTopics()) > 0) {
		p.header.CompareAndSwap(nil, &map[string]string{rawcall.ClusterHeader: resp.GetClusterId()})
	}
}

// checkSeeds fails if the addresses that the client was given lead to different clusters. It begins with
// the broker that the caller wants, so that one which is down fails the attempt as the request would.
func (p *brokerPool) checkSeeds(ctx context.Context, wanted pb.BrokerServiceClient) error {
	if len(p.seeds) < 2 || p.pin.compared.Load() {
		return nil
	}
	if _, err := wanted.Metadata(ctx, &pb.MetadataRequest{}); err != nil {
		return err
	}
	select {
	case result := <-p.pin.comparing.DoChan("", func() (any, error) { return nil, p.compareSeeds() }):
		return result.Err
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	}
}

// compareSeeds is shared by all callers, so it has no context of theirs. It ends when the pool is closed.
func (p *brokerPool) compareSeeds() error {
	ctx, cancel := context.WithTimeout(context.Background(), seedTimeout)
	defer cancel()
	answers := make([]*pb.MetadataResponse, len(p.seeds))
	var calls sync.WaitGroup
	for i, address := range p.seeds {
		calls.Go(func() {
			broker, err := p.get(address)
			if err == nil {
				answers[i], err = broker.Metadata(ctx, &pb.MetadataRequest{})
			}
			if err == nil {
				time.AfterFunc(seedGrace, cancel)
			} else if ctx.Err() != nil {
				p.suspect(address)
			}
		})
	}
	calls.Wait()
	byCluster := map[string][]string{}
	for i, answer := range answers {
		if answer != nil {
			byCluster[answer.GetClusterId()] = append(byCluster[answer.GetClusterId()], p.seeds[i])
		}
	}
	if len(byCluster) > 1 {
		var clusters []string
		for _, id := range slices.Sorted(maps.Keys(byCluster)) {
			clusters = append(clusters, fmt.Sprintf("%s at %s", id, strings.Join(byCluster[id], " and ")))
		}
		return failure("the brokers belong to different clusters: "+strings.Join(clusters, "; "), ErrTwoClusters, ErrInvalid)
	}
	for _, answer := range answers {
		p.pin.learn(answer)
	}
	if len(byCluster) == 1 {
		p.pin.compared.Store(true)
	}
	return nil
}
