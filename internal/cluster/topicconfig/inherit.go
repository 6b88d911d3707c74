package topicconfig

import (
	"cmp"
	"maps"
	"slices"

	"github.com/millpond-log/millpond/internal/cluster/setting"
)

// A topic follows the cluster's default for each key that it does not set, with one exception: a default never
// moves it in the direction that removes data. The topic then keeps the value that it had, until the default comes back
// to that or beyond, or until the topic's own key is set or reset, which is how its owner asks for the change.
//
// Each key is judged alone, and not by Losses. A limit that is out of force today, under a pause, a hold or
// another policy, would otherwise come in unnoticed and take effect when that ends.
//
// Replicas of the metadata apply these rules, so they are a stored format.

// guarded has the keys that decide what is removed, and whether one plain value can remove what another keeps.
var guarded = map[string]func(was, now string) bool{
	"retention.ms":          lower,
	"retention.bytes":       lower,
	"delete.retention.ms":   lower,
	"min.compaction.lag.ms": lower,
	"max.compaction.lag.ms": lower,
	"cleanup.policy": func(was, now string) bool {
		return slices.ContainsFunc(setting.Items(now), func(way string) bool { return !slices.Contains(setting.Items(was), way) })
	},
}

func lower(was, now string) bool { return tighter(setting.AsInt64(was), setting.AsInt64(now)) }

func defaultOf(key string, defaults map[string]string) string {
	return cmp.Or(defaults[key], Keys[key].Default)
}

// Keep returns what a topic keeps once the cluster's defaults have gone from before to after.
func Keep(own, kept, before, after map[string]string) map[string]string {
	return keepIf(own, func(key string) (string, bool) {
		was, now := cmp.Or(kept[key], defaultOf(key, before)), defaultOf(key, after)
		if now == defaultOf(key, before) {
			return was, was != now
		}
		return was, guarded[key](was, now)
	})
}

// Carry returns what a topic that inherited some values in one cluster must keep to have them in another.
func Carry(own, inherited, defaults map[string]string) map[string]string {
	return keepIf(own, func(key string) (string, bool) {
		was := defaultOf(key, inherited)
		return was, was != defaultOf(key, defaults)
	})
}

func keepIf(own map[string]string, judge func(key string) (value string, keep bool)) (kept map[string]string) {
	for key := range guarded {
		if value, keep := judge(key); keep && own[key] == "" {
			if kept == nil {
				kept = map[string]string{}
			}
			kept[key] = value
		}
	}
	return kept
}

// Inherited returns the values that stand in for a topic's unset keys. It may be defaults itself, so it must not be changed.
func Inherited(defaults, kept map[string]string) map[string]string {
	if len(kept) == 0 {
		return defaults
	}
	inherited := map[string]string{}
	maps.Copy(inherited, defaults)
	for key, value := range kept {
		if inherited[key] = value; value == Keys[key].Default {
			delete(inherited, key)
		}
	}
	return inherited
}

// Guarded returns those of the inherited values that are in force and decide what is removed.
func Guarded(own, inherited map[string]string) map[string]string {
	return keepIf(own, func(key string) (string, bool) { return inherited[key], inherited[key] != "" })
}
