package grpcapi_test

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/millpond-log/millpond/backup"
	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/certstest"
)

// denial is for every user, on the resource named "x".
func denial(operation client.Operation, kind client.ResourceKind) client.Binding {
	b := client.Binding{Principal: "User:*", Deny: true, Operation: operation, Kind: kind, Name: "x"}
	if kind == client.ResourceCluster {
		b.Name = ""
	}
	return b
}

// refusedBy has, for each denial, every method of which it refuses some probe. The user is an admin of the cluster.
var refusedBy = map[client.Binding][]string{
	denial("read", "topic"):               slices.Concat(backupMethods, restoreMethods, []string{"Fetch", "FetchStream", "Heartbeat", "CommitOffsets", "SeekGroup", "DescribeProducers"}),
	denial("write", "topic"):              slices.Concat(restoreMethods, []string{"Produce", "ProduceStream", "AddPartitions"}),
	denial("create", "topic"):             restoreMethods,
	denial("delete", "topic"):             {"TrimPartition"},
	denial("alter", "topic"):              {},
	denial("alter-configs", "topic"):      {"AlterTopic"},
	denial("describe-configs", "topic"):   backupMethods,
	denial("describe", "topic"):           slices.Concat(backupMethods, []string{"ListOffsets", "Metadata", "FetchOffsets", "SeekGroup", "AddHold", "ReleaseHold"}),
	denial("read", "group"):               slices.Concat(restoreMethods, []string{"Heartbeat", "LeaveGroup", "CommitOffsets", "SeekGroup"}),
	denial("delete", "group"):             {"SeekGroup", "DeleteGroup"},
	denial("describe", "group"):           slices.Concat(backupMethods, []string{"CreateTopic", "AlterTopic", "FetchOffsets", "DescribeGroup"}),
	denial("write", "transactional_id"):   {"Produce", "ProduceStream", "CommitOffsets", "InitTransactions", "AddPartitions", "EndTransaction", "AbortTransaction"},
	denial("describe", "cluster"):         slices.Concat(backupMethods, []string{"ClusterStatus", "DescribeDisks", "DescribeQuorum", "ListUsers", "DescribeAcls"}),
	denial("alter-configs", "cluster"):    slices.Concat(restoreMethods, []string{"AlterConfig"}),
	denial("idempotent-write", "cluster"): {},
}

var (
	backupMethods  = []string{"Survey", "ExportPartition", "ExportOffsets", "ReportBackup"}
	restoreMethods = []string{"BeginRestore", "ImportPartition", "ImportOffsets", "FinishRestore", "AbandonRestore"}
)

func TestADenialRefusesJustTheMethodsThatNeedItsOperation(t *testing.T) {
	t.Parallel()
	n, ctx := startSecured(t), testkit.Context(t)
	conn, known := n.dial(t, n.admin.NewUser(onCluster(admin)), password), probes()
	methods := closedMethods(t, conn)
	for denied, want := range refusedBy {
		testkit.Must(t, n.admin.CreateBindings(ctx, denied))
		refused := map[string]bool{}
		for _, method := range methods {
			cases, listed := known[string(method.Name())]
			if !listed {
				cases = []probe{{request: dynamicpb.NewMessage(method.Input())}}
			}
			for _, c := range cases {
				if refusalOf(t, conn, method, c.request) == codes.PermissionDenied {
					refused[string(method.Name())] = true
				}
			}
		}
		testkit.WantEqual(t, fmt.Sprint(denied), slices.Sorted(maps.Keys(refused)), slices.Sorted(slices.Values(want))...)
		testkit.Must(t, n.admin.DeleteBindings(ctx, denied))
	}
}

func TestADenialReachesStreamsListsAndBackupsOnEveryBroker(t *testing.T) {
	t.Parallel()
	first, ctx := startSecured(t), testkit.Context(t)
	first.admin.Create("x", 1)
	first.admin.Create("y", 1)
	first.admin.Send(client.Record{Topic: "x"})
	user := first.admin.NewUser(onCluster(admin))
	own := first.join(t, 2).LogIn(t, user, password)
	next, stop := iter.Pull2(own.Read(ctx, client.ReadConfig{Topic: "x"}))
	defer stop()
	_, err, _ := next()
	testkit.Must(t, err)

	// The brokers pass requests to each other, and it is the client's address that counts.
	elsewhere, here, configs := denial("all", "topic"), denial("all", "topic"), denial("describe-configs", "topic")
	elsewhere.Host, here.Host, configs.Name = "192.0.2.0/24", "127.0.0.1", "y"
	testkit.Must(t, first.admin.CreateBindings(ctx, elsewhere))
	_, err = own.DescribeTopic(ctx, "x")
	testkit.Must(t, err)
	testkit.Must(t, first.admin.CreateBindings(ctx, here, configs))
	first.admin.Send(client.Record{Topic: "x"})
	_, err, _ = next()
	wantKind(t, "the open stream", err, client.ErrDenied)
	_, err = backup.Run(ctx, own.Client, backup.RunConfig{To: "file://" + t.TempDir(), Logger: testkit.Logger(t)})
	wantKind(t, "a backup", err, client.ErrDenied)
	if topics, err := own.ListTopics(ctx); err != nil || len(topics) != 1 || !topics[0].ConfigHidden || topics[0].RetentionMs != 0 {
		t.Errorf("the user is shown %+v, %v", topics, err)
	}
}

func TestTheAdminCertificateCannotBeLockedOutAndBindingsOutliveARestart(t *testing.T) {
	t.Parallel()
	ctx, config := testkit.Context(t), broker.Config{Dir: t.TempDir()}
	n := startUnder(t, certstest.New(t), config)
	root, everyone, byName := n.admin.NewUser(onCluster(admin)), denial("all", "cluster"), denial("all", "cluster")
	byName.Principal = "User:certificate:admin"
	testkit.Must(t, n.admin.CreateBindings(ctx, everyone, byName), n.Close())

	n = startUnder(t, certstest.New(t), config)
	own := n.LogIn(t, root, password)
	wantKind(t, "an admin with a password", own.DeleteBindings(ctx, everyone), client.ErrDenied)
	testkit.Must(t, n.admin.DeleteBindings(ctx, everyone), own.DeleteBindings(ctx, byName))
}

func TestTheBindingsAreBoundedAndARefusedChangeStoresNone(t *testing.T) {
	t.Parallel()
	n, ctx := startSecured(t), testkit.Context(t)
	bindings := make([]client.Binding, 20_001)
	for i := range bindings {
		bindings[i] = denial("read", "topic")
		bindings[i].Name = fmt.Sprintf("%05d", i)
	}
	testkit.Must(t, n.admin.CreateBindings(ctx, bindings[2:]...))
	wantKind(t, "one too many", n.admin.CreateBindings(ctx, bindings[:2]...), client.ErrInvalid)
	wantKind(t, "one that was refused", n.admin.DeleteBindings(ctx, bindings[0], bindings[2]), client.ErrUnknownACL)
	testkit.Must(t, n.admin.CreateBindings(ctx, bindings[1:3]...))
	if listed, err := n.admin.ListBindings(ctx); err != nil || !slices.Equal(listed, bindings[1:]) {
		t.Errorf("%d are listed: %v", len(listed), err)
	}
}
