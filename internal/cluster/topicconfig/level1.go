package topicconfig

import (
	"maps"
	"slices"
	"strings"

	"github.com/millpond-log/millpond/internal/cluster/setting"
	"github.com/millpond-log/millpond/internal/errcode"
)

// A broker of feature level 1 skips a stored value that it would have refused, and acts on the default in its place.

// level1 has the keys that such a broker knows, and which of today's values it takes.
var level1 = map[string]func(plain string) bool{
	"retention.ms":                   anyValue,
	"retention.bytes":                func(plain string) bool { return setting.AsInt64(plain) >= -1 },
	"segment.bytes":                  upTo(segmentBytesLimit),
	"segment.ms":                     anyValue,
	"max.message.bytes":              upTo(MaxMessageBytesLimit),
	"cleanup.policy":                 func(plain string) bool { return plain != setting.None },
	"delete.retention.ms":            anyValue,
	"min.compaction.lag.ms":          anyValue,
	"max.compaction.lag.ms":          anyValue,
	"min.cleanable.dirty.ratio":      anyValue,
	"message.timestamp.type":         anyValue,
	"min.insync.replicas":            upTo(4),
	"compression.type":               func(plain string) bool { return plain == string(AsProduced) },
	"unclean.leader.election.enable": func(plain string) bool { return plain == "false" },
	"flush.messages":                 upTo(1),
	toleranceKey:                     anyValue,
	ProtectGroupsKey:                 anyValue,
	ProtectMaxLagKey:                 anyValue,
	// To ignore cleanup.paused=false is to keep to it.
	PausedKey: func(plain string) bool { return plain == "false" },
}

func anyValue(string) bool { return true }

func upTo(most int64) func(string) bool {
	return func(plain string) bool { return setting.AsInt64(plain) >= 1 && setting.AsInt64(plain) <= most }
}

// BeyondLevel1 returns the first key whose value is valid, and would be skipped by a broker of feature level 1.
func BeyondLevel1(values map[string]string) (key string, found bool) {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		text := values[key]
		plain, err := Keys.Read(key, text)
		// It takes spaces only around the items of a list.
		padded := Keys[key].Type != setting.List && text != strings.TrimSpace(text)
		if takes := level1[key]; err == nil && text != "" && (takes == nil || !takes(plain) || padded) {
			return key, true
		}
	}
	return "", false
}

// CheckReplicas is the rule of feature level 1, whose leaders wait for a majority and no more.
func (c Config) CheckReplicas(replicas int) error {
	if majority := int64(replicas/2 + 1); c.MinInSyncReplicas > majority {
		return errcode.New(errcode.InvalidConfig, "min.insync.replicas=%d is above the majority, which is %d of %d replicas: upgrade every broker first",
			c.MinInSyncReplicas, majority, replicas)
	}
	return nil
}
