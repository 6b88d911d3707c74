package kafka

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
)

// versionAPIs has ApiVersions (KIP-35), which needs no permission.
var versionAPIs = []handler{
	pipeline(0, 5, apiVersions).selfChecking().
		reading(since(3, text), since(3, text), since(5, text), since(5, i32)),
}

// feature is one of Kafka's cluster-wide features (KIP-584). None can be set: each follows the cluster's feature level.
type feature struct {
	name string
	// versions has the finalized version at each feature level, from level 1 on. Version 0 means off.
	versions [metadata.FeatureLevel]int16
}

// features is sorted by name. Clients choose their protocols by it.
var features = []feature{
	{"group.version", [...]int16{0, 1}},
	// Kafka's tools print these as 3.9-IV0 and 4.0-IV3, and fail on a number that is not one of theirs.
	{"metadata.version", [...]int16{21, 25}},
	{"transaction.version", [...]int16{0, 2}},
}

// finalized returns the feature's version at a feature level.
func (f feature) finalized(level uint32) int16 {
	return f.versions[min(max(level, 1), metadata.FeatureLevel)-1]
}

// supported returns the range of versions that this build can run.
func (f feature) supported() (least, most int16) {
	return f.finalized(1), f.finalized(metadata.FeatureLevel)
}

// gate holds back the versions from one on, while the cluster is below a feature level.
type gate struct {
	level   uint32
	version int16
}

// needsLevel advertises the versions from the given one on only once the cluster has reached a feature level. If that
// is the first version, the API is not listed until then. It is answered all the same, so its service must check the level.
//
// A client keeps the answer for the life of a connection, and may learn of a feature over a newer one. So
// versions that clients use only because a feature is finalized must not be held back: the feature is their gate.
func (h handler) needsLevel(level uint32, fromVersion int16) handler {
	h.gate = gate{level, fromVersion}
	return h
}

func apiVersions(ctx context.Context, c *call, request *kmsg.ApiVersionsRequest) finisher {
	return func() (kmsg.Response, error) { return c.server.greet(ctx, request) }
}

// advertise always answers, since a client needs that before the broker can send it elsewhere. A broker that has yet to read
// the metadata finalizes no feature, and says that their epoch is unknown, so clients go by the other brokers. It lists
// every API: one that comes too early gets an error that passes, whereas a client would keep a short list.
func (s *Server) advertise(ctx context.Context, version int16) kmsg.Response {
	level, err := s.featureLevel(ctx)
	known := err == nil
	response := kmsg.NewPtrApiVersionsResponse()
	response.Version = version
	if known {
		// The level never falls, and the features change only with it, so it serves as their epoch.
		response.FinalizedFeaturesEpoch = int64(level)
	}
	for _, key := range slices.Sorted(maps.Keys(s.handlers)) {
		h := s.handlers[key]
		if known && level < h.gate.level {
			h.maxVersion = h.gate.version - 1
		}
		if h.minVersion <= h.maxVersion {
			response.ApiKeys = append(response.ApiKeys, h.versions())
		}
	}
	for _, f := range features {
		// Clients from before version 4 fail on a range that starts at 0.
		if least, most := f.supported(); least > 0 || version >= 4 {
			response.SupportedFeatures = append(response.SupportedFeatures, kmsg.ApiVersionsResponseSupportedFeature{Name: f.name, MinVersion: least, MaxVersion: most})
		}
		if v := f.finalized(level); known && v > 0 {
			response.FinalizedFeatures = append(response.FinalizedFeatures, kmsg.ApiVersionsResponseFinalizedFeature{Name: f.name, MinVersionLevel: v, MaxVersionLevel: v})
		}
	}
	return response
}

// clusterLevel trusts this node's view if that shows the newest level. A lower one may be the past, as it is
// when a broker starts, so the metadata's leader is asked. If none answers, the lower level is still safe.
func (c Config) clusterLevel(ctx context.Context) (uint32, error) {
	service, err := c.Service()
	if err != nil {
		return 0, err
	}
	view := service.Metadata.View()
	if view.FeatureLevel() < metadata.FeatureLevel {
		if view, err = service.Metadata.RecentView(ctx); err != nil {
			return 0, err
		}
	}
	return max(view.FeatureLevel(), 1), nil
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
