package metadata

import (
	"slices"
	"time"

	"github.com/millpond-log/millpond/internal/errcode"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// A request can come again long after it was done. A grant would then undo the revocation that followed it, and a
// creation would bring back a deleted topic. So the state remembers the changes of users, and the deletions.
// Below LevelRecentRequests a crowd displaces the oldest, however recent. From it on, the crowd waits.

// These decide which entries count, so changing one needs a new feature level.
const (
	// retryWindowMs outlasts clients' timeouts. Nothing is forgotten sooner.
	retryWindowMs = int64(15 * time.Minute / time.Millisecond)

	crowdedUserRequests = 4096
	maxUserRequests     = 50_000
	// A broker that sleeps through more deletions than are remembered keeps the oldest ones' data.
	crowdedDeletions = 10_000
	maxDeletions     = 100_000
)

var (
	errTooManyUserRequests = errcode.New(errcode.Unavailable, "users have been changed %d times in the last 15 minutes, so this change must wait", maxUserRequests)
	errTooManyDeletions    = errcode.New(errcode.Unavailable, "%d topics have been deleted in the last 15 minutes, so a new one must wait", maxDeletions)
)

func (e *edit) keepsRecent() bool { return e.before.FeatureLevel() >= LevelRecentRequests }

func (e *edit) mustRemember(timeMs int64) bool {
	return e.keepsRecent() && e.TimeMs-timeMs <= retryWindowMs
}

// UserRequestDone reports whether a recent change of a user had this id.
func (v *View) UserRequestDone(id uint64) bool { return slices.Contains(v.state.GetUserRequests(), id) }

// recordUserRequest never refuses the deletion of a user, who may be the cause of the crowd. The users bound those.
func (e *edit) recordUserRequest(id uint64, deletes bool) error {
	// The times are those of the latest requests. The others are from below LevelRecentRequests.
	for len(e.UserRequests) >= crowdedUserRequests {
		if len(e.UserRequestMs) == len(e.UserRequests) {
			if e.mustRemember(e.UserRequestMs[0]) {
				break
			}
			e.UserRequestMs = e.UserRequestMs[1:]
		}
		e.UserRequests = e.UserRequests[1:]
	}
	if len(e.UserRequests) >= maxUserRequests && !deletes {
		return errTooManyUserRequests
	}
	e.UserRequests = append(e.UserRequests, id)
	if e.keepsRecent() {
		e.UserRequestMs = append(e.UserRequestMs, e.TimeMs)
	}
	return nil
}

// checkRoomForDeletion precedes a topic's creation. Its deletion is never refused, since that is the way out of a full disk.
func (e *edit) checkRoomForDeletion() error {
	if count := len(e.Deletions); count >= maxDeletions && e.mustRemember(e.Deletions[count-maxDeletions].GetTimeMs()) {
		return errTooManyDeletions
	}
	return nil
}

func (e *edit) recordDeletion(d *api.Deletion) {
	d.MetadataIndex = e.Index
	if d.GetTimeMs() == 0 && e.keepsRecent() {
		d.TimeMs = e.TimeMs
	}
	for len(e.Deletions) >= crowdedDeletions && !e.mustRemember(e.Deletions[0].GetTimeMs()) {
		e.Deletions = e.Deletions[1:]
		e.forgottenDeletions++
	}
	e.Deletions = append(e.Deletions, d)
}
