package clusterconfig

import (
	"github.com/millpond-log/millpond/internal/cluster/setting"
	"github.com/millpond-log/millpond/internal/errcode"
)

const (
	sessionKey   = "consumer.session.timeout.ms"
	heartbeatKey = "consumer.heartbeat.interval.ms"
	sessionDoc   = "A member of a group of the consumer protocol is removed once it has been silent for this long."
	heartbeatDoc = "How often the members of a group of the consumer protocol are told to send a heartbeat."
)

// GroupSettings is the settings of one group of the consumer protocol (KIP-848).
type GroupSettings struct {
	SessionMs, HeartbeatMs int64
}

// GroupKeys has the keys that one group can set for itself.
var GroupKeys = setting.Table[GroupSettings]{
	sessionKey: {
		Form: interval, Default: "45000", Synonym: "group." + sessionKey, Doc: sessionDoc,
		Store: setting.Int64(func(g *GroupSettings) *int64 { return &g.SessionMs }),
	},
	heartbeatKey: {
		Form: interval, Default: "5000", Synonym: "group." + heartbeatKey, Doc: heartbeatDoc,
		Store: setting.Int64(func(g *GroupSettings) *int64 { return &g.HeartbeatMs }),
	},
}

func (s *Settings) asked(values map[string]string) GroupSettings {
	g := GroupSettings{s.ConsumerSessionMs, s.ConsumerHeartbeatMs}
	if len(values) > 0 {
		_ = GroupKeys.Apply(&g, values) // checked before they were stored
	}
	return g
}

// Group returns the settings of a group with values of its own. The cluster's may have changed since
// those were checked, so they are held to its bounds, and to a heartbeat that comes within the session.
func (s *Settings) Group(values map[string]string) GroupSettings {
	g := s.asked(values)
	g.SessionMs = min(max(g.SessionMs, s.ConsumerMinSessionMs), s.ConsumerMaxSessionMs)
	g.HeartbeatMs = min(max(g.HeartbeatMs, s.ConsumerMinHeartbeatMs), s.ConsumerMaxHeartbeatMs)
	if g.HeartbeatMs >= g.SessionMs {
		g.HeartbeatMs = max(g.SessionMs/3, 1)
	}
	return g
}

// CheckGroup refuses a group's values if they are outside the cluster's bounds, or contradict one another.
func (s *Settings) CheckGroup(values map[string]string) error {
	return s.checkTimes("", s.asked(values))
}

func (s *Settings) checkTimes(prefix string, g GroupSettings) error {
	switch {
	case g.SessionMs < s.ConsumerMinSessionMs || g.SessionMs > s.ConsumerMaxSessionMs:
		return errcode.New(errcode.InvalidConfig, "%s=%d is not within group.consumer.min.session.timeout.ms=%d and group.consumer.max.session.timeout.ms=%d",
			prefix+sessionKey, g.SessionMs, s.ConsumerMinSessionMs, s.ConsumerMaxSessionMs)
	case g.HeartbeatMs < s.ConsumerMinHeartbeatMs || g.HeartbeatMs > s.ConsumerMaxHeartbeatMs:
		return errcode.New(errcode.InvalidConfig, "%s=%d is not within group.consumer.min.heartbeat.interval.ms=%d and group.consumer.max.heartbeat.interval.ms=%d",
			prefix+heartbeatKey, g.HeartbeatMs, s.ConsumerMinHeartbeatMs, s.ConsumerMaxHeartbeatMs)
	case g.HeartbeatMs >= g.SessionMs:
		return errcode.New(errcode.InvalidConfig, "%s=%d is not below %s=%d", prefix+heartbeatKey, g.HeartbeatMs, prefix+sessionKey, g.SessionMs)
	}
	return nil
}
