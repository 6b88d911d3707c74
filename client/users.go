package client

import (
	"context"

	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// Permission is what an [ACL] allows.
type Permission string

// The permissions. Each also lets a user see the resource, with its settings and offsets.
const (
	// PermissionRead is for consuming a topic, consuming as a group, or watching the cluster.
	PermissionRead Permission = "read"
	// PermissionWrite is for producing to a topic, or using a transactional id.
	PermissionWrite Permission = "write"
	// PermissionAdmin adds creating, changing and deleting to those two. On the cluster, it allows everything.
	PermissionAdmin Permission = "admin"
)

// ResourceKind is what an [ACL] is about.
type ResourceKind string

// The kinds of resource.
const (
	ResourceTopic           ResourceKind = "topic"
	ResourceGroup           ResourceKind = "group"
	ResourceTransactionalID ResourceKind = "transactional_id"
	ResourceCluster         ResourceKind = "cluster"
	// Kafka's tools can make a [Binding] on these two. They are about delegation tokens, of which there are none.
	ResourceDelegationToken ResourceKind = "delegation_token"
	ResourceUser            ResourceKind = "user"
)

var (
	permissions = map[Permission]pb.Permission{
		PermissionRead: pb.Permission_PERMISSION_READ, PermissionWrite: pb.Permission_PERMISSION_WRITE, PermissionAdmin: pb.Permission_PERMISSION_ADMIN,
	}
	resourceKinds = map[ResourceKind]pb.ResourceKind{
		ResourceTopic: pb.ResourceKind_RESOURCE_KIND_TOPIC, ResourceGroup: pb.ResourceKind_RESOURCE_KIND_GROUP,
		ResourceTransactionalID: pb.ResourceKind_RESOURCE_KIND_TRANSACTIONAL_ID, ResourceCluster: pb.ResourceKind_RESOURCE_KIND_CLUSTER,
		ResourceDelegationToken: pb.ResourceKind_RESOURCE_KIND_DELEGATION_TOKEN, ResourceUser: pb.ResourceKind_RESOURCE_KIND_USER,
	}
)

// ACL is a grant, which allows a user one thing. A cluster with TLS denies what neither a grant nor a [Binding] allows.
type ACL struct {
	Permission Permission
	Kind       ResourceKind
	// Name is empty for the cluster.
	Name string
	// Prefix extends the ACL to every name that begins with Name, which may then be empty.
	Prefix bool
}

// User is someone who logs in with a password.
type User struct {
	Name string
	ACLs []ACL
	// Credentials begins with the one whose password is also for gRPC, HTTP and PLAIN.
	Credentials []Credential
}

// CreateUser adds a user who may do nothing yet. A password has 12 to 256 printable ASCII
// characters. The error is [ErrUserExists] if the name is taken.
//
// Like every change of users and ACLs, it is in force on all reachable brokers when it returns.
func (c *Client) CreateUser(ctx context.Context, name, password string) error {
	_, err := call(ctx, c, writing, pb.BrokerServiceClient.CreateUser, &pb.CreateUserRequest{Name: name, Password: password, RequestId: newRequestID()})
	return err
}

// SetPassword replaces a user's password. Clients that logged in with the old one are refused from then on.
func (c *Client) SetPassword(ctx context.Context, user, password string) error {
	_, err := call(ctx, c, writing, pb.BrokerServiceClient.SetPassword, &pb.SetPasswordRequest{User: user, Password: password, RequestId: newRequestID()})
	return err
}

// DeleteUser removes a user, its grants and the bindings that allow it something. Those that deny stay.
func (c *Client) DeleteUser(ctx context.Context, name string) error {
	_, err := call(ctx, c, writing, pb.BrokerServiceClient.DeleteUser, &pb.DeleteUserRequest{Name: name, RequestId: newRequestID()})
	return err
}

// ListUsers returns the users, by name.
func (c *Client) ListUsers(ctx context.Context) ([]User, error) {
	resp, err := call(ctx, c, reading, pb.BrokerServiceClient.ListUsers, &pb.ListUsersRequest{})
	credentials := map[string][]Credential{}
	for _, has := range resp.GetCredentials() {
		credentials[has.GetUser()] = append(credentials[has.GetUser()], Credential{Mechanism(has.GetMechanism()), has.GetIterations()})
	}
	var users []User
	for _, u := range resp.GetUsers() {
		user := User{Name: u.GetName(), Credentials: credentials[u.GetName()]}
		for _, a := range u.GetAcls() {
			user.ACLs = append(user.ACLs, ACL{keyOf(permissions, a.GetPermission()), keyOf(resourceKinds, a.GetKind()), a.GetName(), a.GetPrefix()})
		}
		users = append(users, user)
	}
	return users, err
}

// Grant gives a user the ACLs that it lacks.
func (c *Client) Grant(ctx context.Context, user string, acls ...ACL) error {
	_, err := call(ctx, c, writing, pb.BrokerServiceClient.GrantAcls, &pb.GrantAclsRequest{User: user, Acls: aclsTo(acls), RequestId: newRequestID()})
	return err
}

// Revoke takes ACLs from a user, with effect on what it has open too. If any of those
// given is not exactly one of the user's, the error is [ErrUnknownACL] and none is taken.
func (c *Client) Revoke(ctx context.Context, user string, acls ...ACL) error {
	_, err := call(ctx, c, writing, pb.BrokerServiceClient.RevokeAcls, &pb.RevokeAclsRequest{User: user, Acls: aclsTo(acls), RequestId: newRequestID()})
	return err
}

func aclsTo(acls []ACL) (wire []*pb.Acl) {
	for _, a := range acls {
		wire = append(wire, &pb.Acl{Permission: permissions[a.Permission], Kind: resourceKinds[a.Kind], Name: a.Name, Prefix: a.Prefix})
	}
	return wire
}

// keyOf returns "" for a value that a newer broker has added.
func keyOf[K ~string, V comparable](table map[K]V, value V) K {
	for key, v := range table {
		if v == value {
			return key
		}
	}
	return ""
}
