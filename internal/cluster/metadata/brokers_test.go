package metadata

import (
	"testing"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/testkit"
)

// A leader checks a command against what it has applied, and an upgrade may be in its log by then.
func TestTheFeatureLevelDoesNotFallWhenAnOldBrokerRegistersJustAfterTheLastUpgrade(t *testing.T) {
	register := func(v *View, id int32, level uint32) (*View, error) {
		broker := &statepb.Broker{Id: id, FeatureLevel: level}
		return v.With(&statepb.MetadataCommand{Kind: &statepb.MetadataCommand_Register{Register: broker}}, v.Index()+1)
	}
	mixed := atLevel(t, 1).View()
	_, err := register(mixed, 3, 1)
	testkit.Must(t, err)
	upgraded, err := register(mixed, 2, FeatureLevel)
	testkit.Must(t, err)
	for _, id := range []int32{2, 3} {
		if _, err := register(upgraded, id, 1); errcode.CodeOf(err) != errcode.Invalid {
			t.Errorf("broker %d of level 1 got %v", id, err)
		}
	}
}
