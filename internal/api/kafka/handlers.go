package kafka

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/admit"
	"github.com/millpond-log/millpond/internal/security/access"
)

// apis is all that is served and all that is advertised, by key.
var apis = byKey(versionAPIs, securityAPIs, dataAPIs, clusterAPIs, configAPIs, groupAPIs, transactionAPIs)

func byKey(tables ...[]handler) map[int16]handler {
	all := map[int16]handler{}
	for _, h := range slices.Concat(tables...) {
		all[h.key] = h
	}
	return all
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
	// layout lets a request's items be counted before kmsg allocates for them. A test holds it to what kmsg encodes.
	layout []field
	// checksItems is set by selfChecking. Without it, the API is for the cluster's admins.
	checksItems bool
	// gate is set by needsLevel.
	gate gate
}

// reading gives the shape of the request, in the versions that are served.
func (h handler) reading(layout ...field) handler {
	h.layout = layout
	return h
}

// selfChecking marks a handler that asks for the permissions that each item needs, since Kafka
// refuses item by item. It asks before it looks anything up, so a refusal does not tell what exists.
func (h handler) selfChecking() handler {
	h.checksItems = true
	return h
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
	return handler{key: sample.Key(), minVersion: minVersion, maxVersion: maxVersion, begin: func(ctx context.Context, c *call, request kmsg.Request) finisher {
		return begin(ctx, c, request.(Request))
	}}
}
