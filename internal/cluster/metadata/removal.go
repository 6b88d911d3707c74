package metadata

import "github.com/millpond-log/millpond/internal/errcode"

// Protection spans three logs: a topic's settings are in the metadata, a group's
// offsets in its coordinator, and a removal in the partition. Whoever removes
// something reads the others first. Whoever changes what was read then visits
// the log in which the removal would land, and cancels those that are on their way.

// RemovalMayFinish is the error for a change that is made, but whose visit failed. It is nil if cause is.
func RemovalMayFinish(change string, cause error) error {
	if cause == nil {
		return nil
	}
	return errcode.New(errcode.OutcomeUnknown, "%s is recorded, but a removal that began before it may still finish, so repeat it: %v", change, cause)
}

// MayRemove is false while retention and compaction are paused, or the topic is held.
func (t *Topic) MayRemove(nowMs int64) bool {
	return !t.Settings.Paused && t.CheckNotHeld(nowMs) == nil
}

// Expires reports whether the topic has a retention that is in force.
func (t *Topic) Expires(nowMs int64) bool {
	return (t.Settings.HasRetention() || t.Settings.DiscardsRemote()) && t.MayRemove(nowMs)
}
