package kafka

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/admit"
	"github.com/millpond-log/millpond/internal/security/access"
)

// apis is all that is served and all that is advertised. A new one is for
// the cluster's admins until it checks its own resources and is in selfChecking.
var apis = []handler{
	serve(0, 4, apiVersions), // KIP-35
	// A login is answered by the login type. These two come after it, or on an open broker.
	serve(0, 1, refuseHandshake),    // KIP-43
	serve(0, 2, refuseAuthenticate), // KIP-152

	pipeline(0, 12, describeMetadata),
	pipeline(0, 11, produce),
	serve(4, 12, fetch),
	serve(1, 7, listOffsets),
	serve(2, 4, offsetForLeaderEpoch), // KIP-101, KIP-320

	serve(2, 7, createTopics),            // KIP-4
	serve(1, 6, deleteTopics),            // KIP-4
	serve(0, 2, deleteRecords),           // KIP-107
	serve(0, 3, createPartitions),        // KIP-195
	serve(1, 4, describeConfigs),         // KIP-133
	serve(0, 1, incrementalAlterConfigs), // KIP-339
	serve(0, 2, describeCluster),         // KIP-700

	// The classic group protocol, with static members (KIP-345).
	serve(0, 4, findCoordinator),
	serve(0, 9, joinGroup),
	serve(0, 5, syncGroup),
	serve(0, 4, heartbeat),
	serve(0, 5, leaveGroup),
	serve(2, 8, offsetCommit),
	serve(1, 8, offsetFetch),
	serve(0, 5, describeGroups),
	serve(0, 4, listGroups),
	serve(0, 2, deleteGroups), // KIP-229
	serve(0, 0, offsetDelete), // KIP-496

	// Transactions are those of KIP-98, without KIP-890's new epoch for each one.
	serve(0, 4, initProducerID),
	serve(0, 3, addPartitionsToTxn),
	serve(0, 3, addOffsetsToTxn),
	serve(0, 3, txnOffsetCommit),
	serve(0, 3, endTxn),
}

func handlersByKey() map[int16]handler {
	byKey := map[int16]handler{}
	for _, h := range apis {
		byKey[h.key] = h
	}
	return byKey
}

// call is what a handler knows besides the request.
type call struct {
	access.Request
	server  *Server
	conn    *connection
	service *Services
	// frameBytes is the size of the request, which any slice of its bytes keeps in memory.
	frameBytes int
	// frameUnused says that the handler, having begun, keeps no such slice.
	frameUnused   bool
	correlationID int32
	// response is held until that has been written. gathered is its frame, if the handler has encoded that itself.
	response admit.Loan
	gathered gathered
	// dismiss closes the connection after the response, so that the client turns to another broker.
	dismiss bool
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

func apiVersions(_ context.Context, c *call, _ *kmsg.ApiVersionsRequest, response *kmsg.ApiVersionsResponse) {
	for _, key := range slices.Sorted(maps.Keys(c.server.handlers)) {
		response.ApiKeys = append(response.ApiKeys, c.server.handlers[key].versions())
	}
}

// unsupportedAPIVersions answers a request that is too new, in version 0, which every client can read (KIP-511).
func unsupportedAPIVersions(h handler) kmsg.Response {
	response := kmsg.NewPtrApiVersionsResponse()
	response.ErrorCode, response.ApiKeys = kerr.UnsupportedVersion.Code, []kmsg.ApiVersionsResponseApiKey{h.versions()}
	return response
}

func (h handler) versions() kmsg.ApiVersionsResponseApiKey {
	return kmsg.ApiVersionsResponseApiKey{ApiKey: h.key, MinVersion: h.minVersion, MaxVersion: h.maxVersion}
}
