package backup

import (
	"context"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/client"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// maxNamedUsers bounds the names in one note.
const maxNamedUsers = 20

// users returns those to restore. It notes each way in which access will differ from what the operator last knew.
func (r *restore) users(ctx context.Context) ([]*pb.User, error) {
	if r.cfg.Topic != "" {
		return nil, nil
	}
	present, err := r.client.ListUsers(ctx)
	if err != nil {
		return nil, err
	}
	then, newest := byName(r.plan.users.GetUsers()), byName(r.chain.head.GetCatalog().GetUsers())
	var kept, changed, later []string
	for name, user := range then {
		if slices.ContainsFunc(present, func(u client.User) bool { return u.Name == name }) {
			kept = append(kept, name)
		} else if !proto.Equal(user, newest[name]) {
			changed = append(changed, name)
		}
	}
	for name := range newest {
		if then[name] == nil {
			later = append(later, name)
		}
	}
	if ms := r.plan.users.GetUsersMs(); ms > r.plan.timeMs {
		r.note("the users and ACLs are those of %s, because the backup has none from before", formatMs(ms))
	}
	r.noteUsers("the cluster already has these users, who keep their passwords and ACLs: %s", kept)
	r.noteUsers("these users were later changed or deleted, and have their earlier passwords and ACLs back, so check them: %s", changed)
	r.noteUsers("these users were created later, and are not restored: %s", later)
	return r.plan.users.GetUsers(), nil
}

func byName(users []*pb.User) map[string]*pb.User {
	named := map[string]*pb.User{}
	for _, user := range users {
		named[user.GetName()] = user
	}
	return named
}

func (r *restore) noteUsers(format string, names []string) {
	if slices.Sort(names); len(names) > maxNamedUsers {
		names = append(names[:maxNamedUsers], "and more")
	}
	if len(names) > 0 {
		r.note(format, strings.Join(names, ", "))
	}
}
