package clusterconfig

import (
	"strings"
	"testing"
)

func TestSettingsThatContradictOneAnotherAreRefusedByName(t *testing.T) {
	if err := Check(nil); err != nil {
		t.Errorf("the defaults: %v", err)
	}
	for says, values := range map[string]map[string]string{
		"group.min.session.timeout.ms=1800001":        {"group.min.session.timeout.ms": "1800001"},
		"group.consumer.min.session.timeout.ms=45000": {"group.consumer.session.timeout.ms": "1000"},
		"group.consumer.heartbeat.interval.ms=20000":  {"group.consumer.heartbeat.interval.ms": "20000"},
		"is not below":            {"group.consumer.session.timeout.ms": "5000", "group.consumer.min.session.timeout.ms": "1"},
		"min.compaction.lag.ms=2": {"log.cleaner.min.compaction.lag.ms": "2", "log.cleaner.max.compaction.lag.ms": "1"},
	} {
		if err := Check(values); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%v: got %v, want it to say %q", values, err, says)
		}
	}
}

func TestAGroupsValuesAreHeldToBoundsThatCameLater(t *testing.T) {
	own := map[string]string{sessionKey: "60000", heartbeatKey: "15000"}
	if got := Parse(nil).Group(own); got != (GroupSettings{60_000, 15_000}) {
		t.Errorf("within the bounds, got %+v", got)
	}
	later := Parse(map[string]string{"group.consumer.min.session.timeout.ms": "1", "group.consumer.max.session.timeout.ms": "9000"})
	if got := later.Group(own); got != (GroupSettings{9000, 3000}) {
		t.Errorf("with sessions of 9 s at most, got %+v", got)
	}
}
