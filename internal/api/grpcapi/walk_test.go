package grpcapi_test

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	reflection "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/testkit"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// openServices need no login: one says whether the broker is up, and the others what the API is.
var openServices = []string{"grpc.health.v1.Health", "grpc.reflection.v1.ServerReflection", "grpc.reflection.v1alpha.ServerReflection"}

// probe is a request about the resources named "x", and all the ACLs that it needs.
type probe struct {
	request proto.Message
	needs   []client.ACL
}

// see stands for any permission.
const see client.Permission = ""

// probes has those of every method. The ones that need nothing are lists, which TestListsShowOnlyWhatTheUserMaySee covers.
func probes() map[string][]probe {
	var (
		readTopic, writeTopic, adminTopic, seeTopic = onTopic(read, "x"), onTopic(write, "x"), onTopic(admin, "x"), onTopic(see, "x")
		readGroup, adminGroup, seeGroup             = onGroup(read, "x"), onGroup(admin, "x"), onGroup(see, "x")
		writeID                                     = onID(write, "x")
		txn                                         = &api.Transaction{TransactionalId: "x"}
		offsets                                     = []*api.GroupOffset{{Topic: "x"}}
		produce, transact                           = &api.ProduceRequest{Topic: "x"}, &api.ProduceRequest{Topic: "x", TransactionalId: "x"}
		protect                                     = map[string]string{"protect.groups": "x"}
	)
	p := func(request proto.Message, needs ...client.ACL) probe { return probe{request, needs} }
	return map[string][]probe{
		"Produce":       {p(produce, writeTopic), p(transact, writeTopic, writeID)},
		"ProduceStream": {p(&api.ProduceStreamRequest{Produce: produce}, writeTopic), p(&api.ProduceStreamRequest{Produce: transact}, writeTopic, writeID)},
		"Fetch":         {p(&api.FetchRequest{Topic: "x"}, readTopic)},
		"FetchStream":   {p(&api.FetchStreamRequest{Subscribe: []*api.Subscription{{Fetch: &api.FetchRequest{Topic: "x"}}}}, readTopic)},
		"ListOffsets":   {p(&api.ListOffsetsRequest{Topic: "x"}, seeTopic)},
		"Metadata":      {p(&api.MetadataRequest{Topics: []string{"x"}}, seeTopic)},
		"CreateTopic":   {p(&api.CreateTopicRequest{Name: "x", Partitions: -1, Config: protect}, adminTopic, seeGroup)},
		"AlterTopic":    {p(&api.AlterTopicRequest{Name: "x", Config: protect}, adminTopic, seeGroup)},
		"DeleteTopic":   {p(&api.DeleteTopicRequest{Name: "x"}, adminTopic)},
		"TrimPartition": {p(&api.TrimPartitionRequest{Topic: "x"}, adminTopic)},
		"ClusterStatus": {p(&api.ClusterStatusRequest{}, onCluster(read))},

		"Heartbeat":     {p(&api.HeartbeatRequest{Group: "x"}, readGroup), p(&api.HeartbeatRequest{Group: "x", Join: &api.Join{Topics: []string{"x"}}}, readGroup, readTopic)},
		"LeaveGroup":    {p(&api.LeaveGroupRequest{Group: "x"}, readGroup)},
		"CommitOffsets": {p(&api.CommitOffsetsRequest{Group: "x", Offsets: offsets}, readGroup, readTopic), p(&api.CommitOffsetsRequest{Group: "x", Offsets: offsets, Transaction: txn}, readGroup, readTopic, writeID)},
		"FetchOffsets":  {p(&api.FetchOffsetsRequest{Group: "x", Topics: []string{"x"}}, seeGroup, seeTopic), p(&api.FetchOffsetsRequest{Group: "x", Partitions: []*api.TopicPartition{{Topic: "x"}}}, seeGroup, seeTopic)},
		"DescribeGroup": {p(&api.DescribeGroupRequest{Group: "x"}, seeGroup)},
		"SeekGroup":     {p(&api.SeekGroupRequest{Group: "x", Offsets: offsets}, adminGroup, seeTopic)},
		"DeleteGroup":   {p(&api.DeleteGroupRequest{Group: "x"}, adminGroup)},

		"InitTransactions": {p(&api.InitTransactionsRequest{TransactionalId: "x"}, writeID)},
		"AddPartitions":    {p(&api.AddPartitionsRequest{Transaction: txn, Partitions: []*api.TopicPartition{{Topic: "x"}}}, writeID, writeTopic)},
		"EndTransaction":   {p(&api.EndTransactionRequest{Transaction: txn}, writeID)},
		"AbortTransaction": {p(&api.AbortTransactionRequest{Transaction: txn}, onID(admin, "x"))},

		"DescribeTransaction": {p(&api.DescribeTransactionRequest{TransactionalId: "x"}, onID(see, "x"))},
		"DescribeConfig":      {p(&api.DescribeConfigRequest{}, onCluster(read)), p(&api.DescribeConfigRequest{Scope: &api.ConfigScope{Group: "x"}}, seeGroup)},
		"AlterConfig":         {p(&api.AlterConfigRequest{}, onCluster(admin)), p(&api.AlterConfigRequest{Scope: &api.ConfigScope{Group: "x"}}, adminGroup)},
		"DescribeDisks":       {p(&api.DescribeDisksRequest{}, onCluster(read))},
		"DescribeQuorum":      {p(&api.DescribeQuorumRequest{}, onCluster(read))},
		"DescribeProducers":   {p(&api.DescribeProducersRequest{Topic: "x"}, readTopic)},

		"ListGroups": {p(&api.ListGroupsRequest{})}, "ListTransactions": {p(&api.ListTransactionsRequest{})},
		"ListHolds": {p(&api.ListHoldsRequest{})}, "ListMoves": {p(&api.ListMovesRequest{})},
	}
}

// allBut returns ACLs that allow as much as can be allowed without the one that is needed.
func allBut(needed client.ACL) (acls []client.ACL) {
	for _, kind := range []client.ResourceKind{client.ResourceTopic, client.ResourceGroup, client.ResourceTransactionalID} {
		if kind != needed.Kind {
			acls = append(acls, client.ACL{Permission: admin, Kind: kind, Prefix: true})
		} else {
			acls = append(acls, client.ACL{Permission: admin, Kind: kind, Name: "xx", Prefix: true}, client.ACL{Permission: admin, Kind: kind, Name: "X"})
		}
	}
	if needed.Permission == see {
		return acls
	}
	for _, weaker := range []client.ACL{onTopic(read, "x"), onTopic(write, "x"), onGroup(read, "x"), onID(write, "x"), onCluster(read)} {
		if weaker != needed {
			acls = append(acls, weaker)
		}
	}
	return acls
}

// The methods come from the broker itself, and one with no probe must need admin on the cluster.
func TestEveryMethodRefusesWhoeverIsNotEntitled(t *testing.T) {
	t.Parallel()
	n := startSecured(t)
	conns := map[string]*grpc.ClientConn{}
	as := func(acls []client.ACL) *grpc.ClientConn {
		key := fmt.Sprint(acls)
		if conns[key] == nil {
			conns[key] = n.dial(t, n.admin.NewUser(acls...), password)
		}
		return conns[key]
	}
	anonymous, guesser := n.dial(t, "", ""), n.dial(t, n.admin.NewUser(onCluster(admin)), "short")
	known := probes()
	for _, method := range closedMethods(t, anonymous) {
		name := string(method.Name())
		cases, listed := known[name]
		delete(known, name)
		if !listed {
			cases = []probe{{dynamicpb.NewMessage(method.Input()), []client.ACL{onCluster(admin)}}}
		}
		for _, c := range cases {
			expect := func(who string, conn *grpc.ClientConn, want codes.Code) {
				if got := refusalOf(t, conn, method, c.request); got != want {
					t.Errorf("%s{%v} by %s: %v, want %v", name, c.request, who, got, want)
				}
			}
			expect("no one", anonymous, codes.Unauthenticated)
			expect("an admin with a wrong password", guesser, codes.Unauthenticated)
			var enough []client.ACL
			for _, needed := range c.needs {
				expect("a user with no ACL", as(nil), codes.PermissionDenied)
				expect(fmt.Sprint("a user with all but ", needed), as(allBut(needed)), codes.PermissionDenied)
				if needed.Permission == see && needed.Kind == client.ResourceTransactionalID {
					needed.Permission = write
				} else if needed.Permission == see {
					needed.Permission = read
				}
				enough = append(enough, needed)
			}
			expect(fmt.Sprint("a user with ", enough), as(enough), codes.OK)
		}
	}
	if len(known) > 0 {
		t.Errorf("the broker does not serve %v", known)
	}
}

func closedMethods(t *testing.T, conn *grpc.ClientConn) (methods []protoreflect.MethodDescriptor) {
	stream, err := reflection.NewServerReflectionClient(conn).ServerReflectionInfo(testkit.Context(t))
	testkit.Must(t, err)
	testkit.Must(t, stream.Send(&reflection.ServerReflectionRequest{MessageRequest: &reflection.ServerReflectionRequest_ListServices{}}))
	listed, err := stream.Recv()
	testkit.Must(t, err)
	for _, service := range listed.GetListServicesResponse().GetService() {
		if slices.Contains(openServices, service.GetName()) {
			continue
		}
		found, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(service.GetName()))
		testkit.Must(t, err)
		all := found.(protoreflect.ServiceDescriptor).Methods()
		for i := range all.Len() {
			methods = append(methods, all.Get(i))
		}
	}
	return methods
}

// refusalOf returns OK for a request that got past the guard, whatever became of it then.
func refusalOf(t *testing.T, conn *grpc.ClientConn, method protoreflect.MethodDescriptor, request proto.Message) codes.Code {
	t.Helper()
	desc := &grpc.StreamDesc{ClientStreams: method.IsStreamingClient(), ServerStreams: method.IsStreamingServer()}
	stream, err := conn.NewStream(testkit.Context(t), desc, fmt.Sprintf("/%s/%s", method.Parent().FullName(), method.Name()))
	testkit.Must(t, err)
	if err := stream.SendMsg(request); !errors.Is(err, io.EOF) { // RecvMsg has the reason for that
		testkit.Must(t, err)
	}
	testkit.Must(t, stream.CloseSend())
	kind, err := protoregistry.GlobalTypes.FindMessageByName(method.Output().FullName())
	testkit.Must(t, err)
	response := kind.New().Interface()
	err = stream.RecvMsg(response)
	if inBand, ok := response.(interface{ GetError() *api.Error }); ok && inBand.GetError().GetCode() == errcode.Denied {
		return codes.PermissionDenied
	}
	switch code := status.Code(err); code {
	case codes.Unauthenticated, codes.PermissionDenied, codes.Unimplemented, codes.Unavailable, codes.DeadlineExceeded:
		if strings.Contains(err.Error(), password) {
			t.Errorf("the error repeats the password: %v", err)
		}
		return code
	}
	return codes.OK
}
