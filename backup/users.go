package backup

import (
	"context"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/client"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// maxNamedUsers bounds the names in one note.
const maxNamedUsers = 20

// addAccess puts in the users and ACLs to restore. Access must be allowed both at the time and at the end of the backup: the
// one undoes a grant that was a mistake, and the other keeps what was taken away from coming back.
// It notes each way in which access will differ from either.
func (r *restore) addAccess(ctx context.Context, finish *pb.FinishRestoreRequest) error {
	if r.cfg.Topic != "" {
		return nil
	}
	present, err := r.client.ListUsers(ctx)
	if err != nil {
		return err
	}
	then := map[string]*pb.User{}
	for _, user := range r.plan.users.GetUsers() {
		then[user.GetName()] = user
	}
	var kept, changed, later []string
	for _, newest := range r.chain.head.GetCatalog().GetUsers() {
		name := newest.GetName()
		earlier := then[name]
		delete(then, name)
		switch {
		case slices.ContainsFunc(present, func(u client.User) bool { return u.Name == name }):
			kept = append(kept, name)
		case earlier == nil:
			later = append(later, name)
		default:
			if !proto.Equal(earlier, newest) {
				changed = append(changed, name)
			}
			user := proto.CloneOf(newest)
			user.Acls = slices.DeleteFunc(user.Acls, func(acl *pb.Acl) bool {
				return !slices.ContainsFunc(earlier.GetAcls(), func(had *pb.Acl) bool { return proto.Equal(had, acl) })
			})
			finish.Users = append(finish.Users, user)
		}
	}
	if ms := r.plan.users.GetUsersMs(); ms > r.plan.timeMs {
		r.note("the users and ACLs are those of %s, because the backup has none from before", formatMs(ms))
	}
	r.noteUsers("the cluster already has these users, who keep their passwords and ACLs: %s", kept)
	r.noteUsers("these users were changed later, and have their newest passwords and only the ACLs that they had both then and last: %s", changed)
	r.noteUsers("these users were deleted later, and are not restored: %s", slices.Collect(maps.Keys(then)))
	r.noteUsers("these users were created later, and are not restored: %s", later)
	finish.Bindings = r.bindings(kept)
	return nil
}

func (r *restore) noteUsers(format string, names []string) {
	slices.Sort(names)
	if len(names) > maxNamedUsers {
		names = append(names[:maxNamedUsers], "and more")
	}
	if len(names) > 0 {
		r.note(format, strings.Join(names, ", "))
	}
}
