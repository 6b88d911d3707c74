package kafka

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// versionAPIs has ApiVersions (KIP-35), which needs no permission.
var versionAPIs = []handler{
	serve(0, 4, apiVersions).selfChecking().
		reading(since(3, text), since(3, text)),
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
