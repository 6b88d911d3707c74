package client

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/millpond-log/millpond/internal/security/acl"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// Operation is what a [Binding] allows or denies. The operations are Kafka's.
type Operation string

// The operations. Allowing read, write, delete or alter allows describe too, and
// allowing alter-configs allows describe-configs. Denying one denies no other.
const (
	OperationAll             Operation = "all"
	OperationRead            Operation = "read"
	OperationWrite           Operation = "write"
	OperationCreate          Operation = "create"
	OperationDelete          Operation = "delete"
	OperationAlter           Operation = "alter"
	OperationDescribe        Operation = "describe"
	OperationDescribeConfigs Operation = "describe-configs"
	OperationAlterConfigs    Operation = "alter-configs"
	OperationIdempotentWrite Operation = "idempotent-write"
	OperationClusterAction   Operation = "cluster-action"
	OperationCreateTokens    Operation = "create-tokens"
	OperationDescribeTokens  Operation = "describe-tokens"
	OperationTwoPhaseCommit  Operation = "two-phase-commit"
)

var operations = func() map[Operation]pb.AclOperation {
	byName := map[Operation]pb.AclOperation{}
	for o := acl.All; o <= acl.TwoPhaseCommit; o++ {
		byName[Operation(o.String())] = pb.AclOperation(o)
	}
	return byName
}()

// Binding is an ACL of Kafka's kind. A request is allowed if a binding or one of the
// user's grants allows it, and no binding denies it.
type Binding struct {
	// Principal is "User:NAME", who need not exist, or "User:*" for every user.
	Principal string
	// Deny makes it a denial, which overrides whatever allows.
	Deny      bool
	Operation Operation
	Kind      ResourceKind
	// Name is empty for the cluster. Unless Prefix is set, "*" stands for every name.
	Name   string
	Prefix bool
	// Host is the client's IP address, or a network such as "10.0.0.0/8". Empty is any host.
	Host string
}

// CreateBindings adds those of the bindings that the cluster lacks, all or none.
func (c *Client) CreateBindings(ctx context.Context, bindings ...Binding) error {
	wire, err := bindingsTo(bindings)
	if err == nil {
		_, err = call(ctx, c, writing, pb.BrokerServiceClient.CreateAcls, &pb.CreateAclsRequest{Bindings: wire, RequestId: newRequestID()})
	}
	return err
}

// ListBindings returns the bindings, by principal. The users' grants are in [Client.ListUsers].
func (c *Client) ListBindings(ctx context.Context) ([]Binding, error) {
	resp, err := call(ctx, c, reading, pb.BrokerServiceClient.DescribeAcls, &pb.DescribeAclsRequest{})
	if status.Code(err) == codes.Unimplemented {
		return nil, nil // a cluster has none while one of its brokers is too old for them
	}
	var bindings []Binding
	for _, b := range resp.GetBindings() {
		bindings = append(bindings, bindingFrom(b))
	}
	return bindings, err
}

// DeleteBindings removes bindings, and no grant. If any of those given is not
// exactly one of the cluster's, the error is [ErrUnknownACL] and none is removed.
func (c *Client) DeleteBindings(ctx context.Context, bindings ...Binding) error {
	wire, err := bindingsTo(bindings)
	if err != nil {
		return err
	}
	request := &pb.DeleteAclsRequest{RequestId: newRequestID(), KeepGranted: true, MustSelect: true}
	for _, b := range wire {
		filter := &pb.AclFilter{
			Principal: &b.Principal, Host: &b.Host, Kind: b.GetKind(), Name: &b.Name, Operation: b.GetOperation(), Deny: &b.Deny,
			Pattern: pb.AclPattern_ACL_PATTERN_LITERAL,
		}
		if b.GetPrefix() {
			filter.Pattern = pb.AclPattern_ACL_PATTERN_PREFIXED
		}
		request.Filters = append(request.Filters, filter)
	}
	_, err = call(ctx, c, writing, pb.BrokerServiceClient.DeleteAcls, request)
	return err
}

// bindingsTo checks them, since in a filter a field that is left out would select everything.
func bindingsTo(bindings []Binding) (wire []*pb.AclBinding, _ error) {
	for _, b := range bindings {
		if b.Kind == ResourceCluster && b.Name == "" {
			b.Name = acl.ClusterName
		}
		if b.Host == "" {
			b.Host = acl.Wildcard
		}
		sent := &pb.AclBinding{
			Principal: b.Principal, Deny: b.Deny, Operation: operations[b.Operation], Kind: resourceKinds[b.Kind], Name: b.Name, Prefix: b.Prefix, Host: b.Host,
		}
		if err := acl.Check(sent); err != nil {
			return nil, failure(err.Error(), ErrInvalid)
		}
		wire = append(wire, sent)
	}
	return wire, nil
}

func bindingFrom(wire *pb.AclBinding) Binding {
	b := Binding{
		Principal: wire.GetPrincipal(), Deny: wire.GetDeny(), Operation: keyOf(operations, wire.GetOperation()),
		Kind: keyOf(resourceKinds, wire.GetKind()), Name: wire.GetName(), Prefix: wire.GetPrefix(), Host: wire.GetHost(),
	}
	if b.Kind == ResourceCluster {
		b.Name = ""
	}
	if b.Host == acl.Wildcard {
		b.Host = ""
	}
	return b
}
