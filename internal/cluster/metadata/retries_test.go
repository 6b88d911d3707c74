package metadata

import (
	"fmt"
	"testing"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/testkit"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

const startMs = 1_700_000_000_000

func at(timeMs int64, c *command) *command {
	c.TimeMs = timeMs
	return c
}

// crowd changes the state as many commands would.
func (r *replica) crowd(change func(*statepb.MetadataState)) {
	state := r.View().stored()
	change(state)
	r.publish(newView(state))
}

func TestChangesOfUsersWaitSoThatNoRecentOneIsForgotten(t *testing.T) {
	r := &replica{atLevel(t, FeatureLevel), t, 1}
	r.accept(at(startMs, putUser(r.View(), 1, "ada", 2)))
	r.crowd(func(state *statepb.MetadataState) {
		for id := range uint64(maxUserRequests - 2) {
			state.UserRequests, state.UserRequestMs = append(state.UserRequests, 100+id), append(state.UserRequestMs, startMs)
		}
	})
	const lastMs = startMs + retryWindowMs
	r.accept(at(lastMs, putUser(r.View(), 2, "ada", 0)))
	if acls := r.accept(at(lastMs, putUser(r.View(), 1, "ada", 2))).User("ada").GetAcls(); len(acls) > 0 {
		t.Error("the retry of a grant undid its revocation")
	}
	r.expectRefusal(at(lastMs, putUser(r.View(), 3, "bob", 0)), errcode.Unavailable, "must wait")
	deletion := at(lastMs, putUser(r.View(), 4, "ada", 0))
	deletion.GetPutUser().User = nil
	r.accept(deletion)

	state := r.accept(at(lastMs+1, putUser(r.View(), 3, "bob", 0))).state
	if ids, times := len(state.GetUserRequests()), len(state.GetUserRequestMs()); ids != crowdedUserRequests || times != ids {
		t.Errorf("%d requests and %d times are remembered once the crowd is old", ids, times)
	}
}

func TestNewTopicsWaitSoThatNoRecentDeletionIsForgotten(t *testing.T) {
	r := &replica{atLevel(t, FeatureLevel), t, 1}
	for _, c := range []*command{create("a", 1, 1), create("b", 1, 1), create("c", 1, 1), remove("a")} {
		r.accept(at(startMs, c))
	}
	r.crowd(func(state *statepb.MetadataState) {
		for i := range maxDeletions - 2 {
			state.Deletions = append(state.Deletions, &api.Deletion{TopicId: fmt.Sprint(i), TimeMs: startMs})
		}
	})
	const lastMs = startMs + retryWindowMs
	r.accept(at(lastMs, remove("b")))
	r.expectRefusal(at(lastMs, create("a", 1, 1)), errcode.Invalid, "used before")
	r.expectRefusal(at(lastMs, create("d", 1, 1)), errcode.Unavailable, "must wait")
	r.accept(at(lastMs, remove("c")))

	r.accept(at(lastMs+1, create("d", 1, 1)))
	if view := r.accept(at(lastMs+1, remove("d"))); len(view.Deletions()) != crowdedDeletions || view.Deleted("a") || !view.Deleted("b") {
		t.Errorf("%d deletions are remembered once the crowd is old", len(view.Deletions()))
	}
}

func TestANewBrokerIsRefusedAtTheLimitAndAKnownOneIsNot(t *testing.T) {
	r := found(t, make([]string, maxBrokers-1)...)
	testkit.Must(t, r.View().CheckRoomForBroker(maxBrokers))
	view := r.accept(register(maxBrokers, "last"))
	testkit.Must(t, view.CheckRoomForBroker(1))
	if err := view.CheckRoomForBroker(maxBrokers + 1); errcode.CodeOf(err) != errcode.Invalid {
		t.Errorf("one more broker got %v", err)
	}
}
