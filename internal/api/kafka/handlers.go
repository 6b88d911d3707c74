package kafka

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/admit"
	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/security/access"
	"github.com/millpond-log/millpond/partition"
)

// These lists, with coordinatorAPIs, are all that is served and all that is advertised.
var (
	dataAPIs = []handler{
		serve(0, 4, apiVersions),
		// A login is answered by the login type. These two come after it, or on an open broker.
		serve(0, 1, needlessHandshake),
		serve(0, 2, needlessAuthenticate),
		pipeline(0, 12, describeMetadata),
		pipeline(0, 11, produce),
		serve(4, 12, fetch),
		serve(1, 7, listOffsets),
		serve(2, 4, offsetForLeaderEpoch),
	}
	adminAPIs = []handler{
		serve(2, 7, createTopics),
		serve(1, 6, deleteTopics),
		serve(0, 2, deleteRecords),
		serve(0, 3, createPartitions),
		serve(1, 4, describeConfigs),
		serve(0, 1, incrementalAlterConfigs),
		serve(0, 2, describeCluster),
	}
)

func handlersByKey() map[int16]handler {
	byKey := map[int16]handler{}
	for _, h := range slices.Concat(dataAPIs, adminAPIs, coordinatorAPIs) {
		byKey[h.key] = h
	}
	return byKey
}

// call is what a handler knows besides the request.
type call struct {
	access.Request
	server  *Server
	service *Services
	// secured says that the connection has TLS.
	secured   bool
	responses *admit.Account
	// response is held until that has been written, and expectedBytes, if set, is room enough to encode it.
	response      admit.Loan
	expectedBytes int
	// resume has where the connection's last fetch stopped, which saves the next one a search.
	resume         map[metadata.PartitionID]partition.Mark
	unacknowledged *unacknowledged
	throttled      *recentRefusals
}

// handler serves a range of versions of one API.
type handler struct {
	key, minVersion, maxVersion int16
	// begin runs when the request has been read, and holds up the reading of the next.
	begin func(context.Context, *call, kmsg.Request) finisher
}

// finisher runs once the connection's earlier requests have been answered, and
// not at all if it closes first. A nil response is not sent. An error closes the connection.
type finisher func() (kmsg.Response, error)

// serve makes a handler of a function that fills in a response. The function runs
// in its turn, since clients rely on one connection's requests taking effect in
// order: two offset commits, for one. Its context ends only with the connection.
func serve[Request kmsg.Request, Response kmsg.Response](minVersion, maxVersion int16, answer func(context.Context, *call, Request, Response)) handler {
	return pipeline(minVersion, maxVersion, func(ctx context.Context, c *call, request Request) finisher {
		return func() (kmsg.Response, error) {
			response := request.ResponseKind().(Response)
			answer(ctx, c, request, response)
			return response, nil
		}
	})
}

// pipeline makes a handler that begins its work while earlier requests are still in progress.
func pipeline[Request kmsg.Request](minVersion, maxVersion int16, begin func(context.Context, *call, Request) finisher) handler {
	var sample Request
	return handler{sample.Key(), minVersion, maxVersion, func(ctx context.Context, c *call, request kmsg.Request) finisher {
		return begin(ctx, c, request.(Request))
	}}
}
