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

func TestAnUnknownKeyLeadsOnlyToOneThatMeansTheSame(t *testing.T) {
	for key, ends := range map[string]string{
		"log.retention.hours":       `set "log.retention.ms", in milliseconds or with a unit such as 168h`,
		"log.roll.hours":            `set "log.roll.ms", in milliseconds or with a unit such as 168h`,
		"delete.retention.ms":       `default for it is "log.cleaner.delete.retention.ms"`,
		"num.partition":             `nearest known one is "num.partitions"`,
		"offsets.retention.minutes": `unknown config key "offsets.retention.minutes"`,
		"":                          `unknown config key ""`,
	} {
		if _, err := Keys.Read(key, "168"); err == nil || !strings.HasSuffix(err.Error(), ends) {
			t.Errorf("%q: got %v, want it to end in %q", key, err, ends)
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
