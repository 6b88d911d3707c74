package metadata

import (
	"fmt"
	"slices"
	"testing"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/testkit"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// putUser is planned on the view, and gives the user that many ACLs.
func putUser(on *View, id uint64, name string, acls int) *command {
	user := &api.User{Name: name, Acls: slices.Repeat([]*api.Acl{{Name: "t"}}, acls)}
	return &command{Kind: &statepb.MetadataCommand_PutUser{PutUser: &statepb.PutUser{Name: name, User: user, UsersIndex: on.UsersIndex(), RequestId: id}}}
}

func TestAChangePlannedOnOtherUsersIsRefused(t *testing.T) {
	r := found(t, "")
	granted := r.accept(putUser(r.View(), 1, "ada", 2))
	r.accept(putUser(granted, 2, "ada", 0))
	r.expectRefusal(putUser(granted, 3, "ada", 3), errcode.Unavailable, "meanwhile")
	if now, before := r.View().User("ada").GetAcls(), granted.User("ada").GetAcls(); len(now) != 0 || len(before) != 2 {
		t.Errorf("the user has %d ACLs, and had %d", len(now), len(before))
	}
}

func TestAChangePastTheLimitsOnACLsLeavesTheUserAsItWas(t *testing.T) {
	r := found(t, "")
	r.accept(putUser(r.View(), 1, "ada", 0))
	r.expectRefusal(putUser(r.View(), 2, "ada", MaxUserACLs+1), errcode.Invalid, "at most 1000 ACLs")
	for i := range maxClusterACLs / MaxUserACLs {
		r.accept(putUser(r.View(), uint64(10+i), fmt.Sprint("user", i), MaxUserACLs))
	}
	r.expectRefusal(putUser(r.View(), 3, "ada", 1), errcode.Invalid, "10000 ACLs")
	if ada := r.View().User("ada"); ada == nil || len(ada.GetAcls()) != 0 {
		t.Errorf("the user is %v", ada)
	}
}

func TestUsersStayAsTheyWereWhileAReplicaIsCopiedAgain(t *testing.T) {
	r := found(t, "")
	genesis, _, err := r.Checkpoint()
	testkit.Must(t, err)
	grant := putUser(r.View(), 1, "ada", 2)
	revoke := putUser(r.accept(grant), 2, "ada", 0)
	r.accept(revoke)

	expectRevoked := func(when string) {
		t.Helper()
		if ada := r.View().User("ada"); ada == nil || len(ada.GetAcls()) != 0 {
			t.Errorf("%s, the user is %v", when, ada)
		}
	}
	testkit.Must(t, r.Restore(nil, nil))
	expectRevoked("with an empty log")
	testkit.Must(t, r.Restore(genesis, nil))
	r.index = 1
	r.accept(grant)
	expectRevoked("in the middle of the log")

	state, _, err := r.Checkpoint()
	testkit.Must(t, err)
	other := NewMachine()
	testkit.Must(t, other.Restore(state, nil))
	if view := other.View(); view.Index() != r.index || len(view.User("ada").GetAcls()) != 2 {
		t.Errorf("the checkpoint of entry %d has entry %d, and user %v", r.index, view.Index(), view.User("ada"))
	}
	r.accept(revoke)
	if view := r.accept(putUser(r.View(), 3, "bob", 0)); view.User("bob") == nil {
		t.Error("the view did not move on once the log had passed it")
	}
}
