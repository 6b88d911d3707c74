package kafka

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestWhatIsAdvertisedFollowsTheFeatureLevel(t *testing.T) {
	s := &Server{handlers: byKey([]handler{
		{key: 1, maxVersion: 3},
		handler{key: 2, maxVersion: 3}.needsLevel(2, 2),
		handler{key: 3, minVersion: 1, maxVersion: 3}.needsLevel(2, 1),
	})}
	for _, c := range []struct {
		level   uint32
		version int16
		want    string
	}{
		{0, 4, "1:0-3 2:0-3 3:1-3 | group.version:0-1 metadata.version:21-25 transaction.version:0-2 | epoch -1"},
		{1, 4, "1:0-3 2:0-1 | group.version:0-1 metadata.version:21-25 transaction.version:0-2 | epoch 1 metadata.version=21"},
		{2, 4, "1:0-3 2:0-3 3:1-3 | group.version:0-1 metadata.version:21-25 transaction.version:0-2 | epoch 2 group.version=1 metadata.version=25 transaction.version=2"},
		{2, 3, "1:0-3 2:0-3 3:1-3 | metadata.version:21-25 | epoch 2 group.version=1 metadata.version=25 transaction.version=2"},
	} {
		s.featureLevel = func(context.Context) (uint32, error) {
			if c.level == 0 {
				return 0, errors.New("it has not read the metadata")
			}
			return c.level, nil
		}
		response, got := s.advertise(t.Context(), c.version).(*kmsg.ApiVersionsResponse), ""
		for _, k := range response.ApiKeys {
			got += fmt.Sprintf("%d:%d-%d ", k.ApiKey, k.MinVersion, k.MaxVersion)
		}
		got += "|"
		for _, f := range response.SupportedFeatures {
			got += fmt.Sprintf(" %s:%d-%d", f.Name, f.MinVersion, f.MaxVersion)
		}
		got += fmt.Sprint(" | epoch ", response.FinalizedFeaturesEpoch)
		for _, f := range response.FinalizedFeatures {
			got += fmt.Sprintf(" %s=%d", f.Name, f.MaxVersionLevel)
		}
		if got != c.want {
			t.Errorf("level %d, version %d:\n got %s\nwant %s", c.level, c.version, got, c.want)
		}
	}
}
