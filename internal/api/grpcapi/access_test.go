package grpcapi_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millpond-log/millpond/backup"
	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/certstest"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

func wantKind(t *testing.T, what string, err, kind error) {
	t.Helper()
	if !errors.Is(err, kind) {
		t.Fatalf("%s: %v, want %q", what, err, kind)
	}
}

func TestListsShowOnlyWhatTheUserMaySee(t *testing.T) {
	t.Parallel()
	n, ctx := startSecured(t), testkit.Context(t)
	operator := n.API
	for _, name := range []string{"mine", "secret"} {
		_, err := operator.CreateTopic(ctx, &api.CreateTopicRequest{Name: name, Config: map[string]string{"protect.groups": "mine"}})
		testkit.Must(t, err)
		_, err = operator.AddHold(ctx, &api.AddHoldRequest{Name: "case", Topic: name})
		testkit.Must(t, err)
	}
	for _, name := range []string{"mine", "secret"} {
		_, err := operator.CommitOffsets(ctx, &api.CommitOffsetsRequest{Group: name, Offsets: []*api.GroupOffset{{Topic: "mine"}, {Topic: "secret"}}})
		testkit.Must(t, err)
		_, err = operator.Heartbeat(ctx, &api.HeartbeatRequest{Group: name, MemberId: "m", Join: &api.Join{Topics: []string{"mine", "secret"}, SessionTimeoutMs: 600_000}})
		testkit.Must(t, err)
		txn, err := operator.InitTransactions(ctx, &api.InitTransactionsRequest{TransactionalId: name, Holder: 1})
		testkit.Must(t, err)
		_, err = operator.AddPartitions(ctx, &api.AddPartitionsRequest{Transaction: txn.GetNext(), Partitions: []*api.TopicPartition{{Topic: "mine"}, {Topic: "secret"}}})
		testkit.Must(t, err)
	}
	lists := func(acls ...client.ACL) map[string]string {
		c := api.NewBrokerServiceClient(n.dial(t, n.admin.NewUser(acls...), password))
		text := func(response fmt.Stringer, err error) string {
			testkit.Must(t, err)
			return response.String()
		}
		return map[string]string{
			"topics":       text(c.Metadata(ctx, &api.MetadataRequest{AllTopics: true})),
			"holds":        text(c.ListHolds(ctx, &api.ListHoldsRequest{})),
			"groups":       text(c.ListGroups(ctx, &api.ListGroupsRequest{})),
			"summaries":    text(c.ListGroups(ctx, &api.ListGroupsRequest{Summarize: true})),
			"transactions": text(c.ListTransactions(ctx, &api.ListTransactionsRequest{})),
			"transaction":  text(c.DescribeTransaction(ctx, &api.DescribeTransactionRequest{TransactionalId: "mine"})),
			"offsets":      text(c.FetchOffsets(ctx, &api.FetchOffsetsRequest{Group: "mine"})),
			"group":        text(c.DescribeGroup(ctx, &api.DescribeGroupRequest{Group: "mine"})),
		}
	}
	whole := lists(onCluster(read))
	for what, text := range lists(onTopic(write, "mine"), onGroup(read, "mine"), onID(write, "mine")) {
		if !strings.Contains(text, "mine") || strings.Contains(text, "secret") || !strings.Contains(whole[what], "secret") {
			t.Errorf("%s: the user sees %s\nand a reader of the cluster %s", what, text, whole[what])
		}
		// The group reads a hidden topic, of which its totals would tell.
		if strings.Contains(text, "GROUP_STATE") || strings.Contains(text, "pace") {
			t.Errorf("%s: the user sees the figures of the whole group in %s", what, text)
		}
	}
}

func TestAChangeOfAccessReachesOpenStreams(t *testing.T) {
	t.Parallel()
	n := startSecured(t)
	for name, c := range map[string]struct {
		change func(ctx context.Context, user, topic string) error
		want   error
	}{
		"revoke": {func(ctx context.Context, user, topic string) error {
			return n.admin.Revoke(ctx, user, onTopic(read, topic), onTopic(write, topic))
		}, client.ErrDenied},
		"password": {func(ctx context.Context, user, _ string) error {
			return n.admin.SetPassword(ctx, user, "another "+password)
		}, client.ErrUnauthenticated},
		"recreate": {func(ctx context.Context, user, topic string) error {
			return errors.Join(n.admin.DeleteUser(ctx, user), n.admin.CreateUser(ctx, user, "another "+password), n.admin.Grant(ctx, user, onCluster(admin)))
		}, client.ErrUnauthenticated},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, record := testkit.Context(t), client.Record{Topic: name, Value: []byte("v")}
			_, err := n.admin.CreateTopic(ctx, client.TopicSpec{Name: name})
			testkit.Must(t, err)
			user := n.admin.NewUser(onTopic(read, name), onTopic(write, name))
			own := n.LogIn(t, user, password)
			producer, operator := own.Producer(client.ProducerConfig{}), n.admin.Producer(client.ProducerConfig{})
			_, err = producer.Send(ctx, record)
			testkit.Must(t, err)
			next, stop := iter.Pull2(own.Read(ctx, client.ReadConfig{Topic: name}))
			defer stop()
			_, err, _ = next()
			testkit.Must(t, err)

			testkit.Must(t, c.change(ctx, user, name))
			_, err = producer.Send(ctx, record)
			wantKind(t, "produce", err, c.want)
			if errors.Is(err, client.ErrOutcomeUnknown) {
				t.Errorf("the refusal is in doubt: %v", err)
			}
			if at, err := operator.Send(ctx, record); err != nil || at.Offset != 1 {
				t.Fatalf("the next record got %v, %v", at, err)
			}
			_, err, _ = next()
			wantKind(t, "consume", err, c.want)
		})
	}
}

func TestAGroupMemberAndABackupEndWhenTheirLoginDoes(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		n, ctx := startSecured(t), testkit.Context(t)
		_, err := n.admin.CreateTopic(ctx, client.TopicSpec{Name: "t"})
		testkit.Must(t, err)
		user := n.admin.NewUser(onCluster(admin))
		own := n.LogIn(t, user, password)
		// Another member has the one partition, so that it is a heartbeat that is refused.
		config := client.GroupConfig{Group: "g", Topics: []string{"t"}, Logger: testkit.Logger(t)}
		owner, err := n.admin.JoinGroup(ctx, config)
		testkit.Must(t, err)
		defer owner.Close(ctx)
		testkit.Eventually(t, "the partition has an owner", func() bool { return len(owner.Assignment()) == 1 })
		config.SessionTimeout = 2 * time.Second
		member, err := own.JoinGroup(ctx, config)
		testkit.Must(t, err)
		defer member.Close(ctx)
		url, followed := "file://"+t.TempDir(), make(chan error, 1)
		go func() {
			_, err := backup.Run(ctx, own.Client, backup.RunConfig{To: url, Follow: true, Interval: 20 * time.Millisecond, Logger: testkit.Logger(t)})
			followed <- err
		}()
		testkit.Eventually(t, "the backup follows", func() bool {
			status, err := backup.ReadStatus(ctx, url)
			return err == nil && !status.Newest.IsZero()
		})

		testkit.Must(t, n.admin.SetPassword(ctx, user, "another "+password))
		wantKind(t, "the backup", <-followed, client.ErrUnauthenticated)
		ignore := func(context.Context, client.Batch) error { return nil }
		wantKind(t, "the member", member.Run(ctx, ignore), client.ErrUnauthenticated)

		// The old password works again, so only a member that has given up still fails.
		testkit.Must(t, n.admin.SetPassword(ctx, user, password))
		wantKind(t, "the member, later", member.Run(ctx, ignore), client.ErrUnauthenticated)
	})
}

func TestAChangeIsInForceOnEveryBrokerWhenItReturns(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		first, ctx := startSecured(t), testkit.Context(t)
		nodes := []*secured{first, first.join(t, 2), first.join(t, 3)}
		user := first.admin.NewUser()
		var brokers []api.BrokerServiceClient
		for _, n := range nodes {
			brokers = append(brokers, api.NewBrokerServiceClient(n.dial(t, user, password)))
		}
		for round := range 12 {
			through := nodes[round%len(nodes)].admin
			change, allowed := through.Grant, round%2 == 0
			if !allowed {
				change = through.Revoke
			}
			testkit.Must(t, change(ctx, user, onCluster(read)))
			for i, b := range brokers {
				if _, err := b.ClusterStatus(ctx, &api.ClusterStatusRequest{}); (err == nil) != allowed {
					t.Fatalf("round %d, broker %d: %v", round, i+1, err)
				}
			}
		}

		var grants errgroup.Group
		for i := range 9 {
			grants.Go(func() error { return nodes[i%len(nodes)].admin.Grant(ctx, user, onTopic(read, fmt.Sprint(i))) })
		}
		testkit.Must(t, grants.Wait())
		if users, err := first.admin.ListUsers(ctx); err != nil || len(users[0].ACLs) != 9 {
			t.Errorf("after 9 grants at once: %v, %v", users, err)
		}
	})
}

func TestALateCopyOfAGrantDoesNotUndoARevocation(t *testing.T) {
	t.Parallel()
	n, ctx := embedded.StartPlain(t, broker.Config{}), testkit.Context(t)
	acls := []*api.Acl{{Permission: api.Permission_PERMISSION_READ, Kind: api.ResourceKind_RESOURCE_KIND_CLUSTER}}
	create := &api.CreateUserRequest{Name: "ada", Password: password, RequestId: 1}
	grant, revoke := &api.GrantAclsRequest{User: "ada", Acls: acls, RequestId: 2}, &api.RevokeAclsRequest{User: "ada", Acls: acls, RequestId: 3}
	for range 2 {
		_, err := n.API.CreateUser(ctx, create)
		testkit.Must(t, err)
		_, err = n.API.GrantAcls(ctx, grant)
		testkit.Must(t, err)
		_, err = n.API.RevokeAcls(ctx, revoke)
		testkit.Must(t, err)
	}
	_, err := n.API.GrantAcls(ctx, grant)
	testkit.Must(t, err)
	listed, err := n.API.ListUsers(ctx, &api.ListUsersRequest{})
	testkit.Must(t, err)
	if users := listed.GetUsers(); len(users) != 1 || len(users[0].GetAcls())+len(users[0].GetVerifiers()) > 0 {
		t.Errorf("the users are %v", users)
	}
	create.RequestId = 4
	_, err = n.API.CreateUser(ctx, create)
	embedded.WantRefusal(t, err, errcode.UserExists, `"ada"`)
}

func TestUsersOutliveARestartAndNoPasswordIsStoredOrLogged(t *testing.T) {
	t.Parallel()
	var log testkit.Transcript
	ctx, config := testkit.Context(t), broker.Config{Dir: t.TempDir(), Logger: slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))}
	n := startUnder(t, certstest.New(t), config)
	user := n.admin.NewUser(onTopic(admin, "t"))
	for _, login := range [][2]string{{password, user}, {user, "not " + password}} { // the first has its fields swapped
		_, err := n.LogIn(t, login[0], login[1]).ListTopics(ctx)
		wantKind(t, "a wrong login", err, client.ErrUnauthenticated)
	}
	_, err := n.admin.CreateTopic(ctx, client.TopicSpec{Name: "t"})
	testkit.Must(t, err)
	testkit.Must(t, n.Close())

	n = startUnder(t, certstest.New(t), config)
	_, err = n.LogIn(t, user, password).DescribeTopic(ctx, "t")
	testkit.Must(t, err)
	hold, err := n.admin.AddHold(ctx, client.HoldSpec{Name: "case", Topic: "t", By: "someone else"})
	if err != nil || !strings.HasPrefix(hold.PlacedBy, "certificate:") {
		t.Errorf("the hold was placed by %q, %v", hold.PlacedBy, err)
	}
	testkit.Must(t, n.Close())

	kept := map[string][]byte{"the log": []byte(log.String())}
	testkit.Must(t, filepath.WalkDir(config.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			kept[path], err = os.ReadFile(path)
		}
		return err
	}))
	secrets, stored := []string{password, base64.StdEncoding.EncodeToString([]byte(user + ":" + password))}, false
	for where, data := range kept {
		stored = stored || bytes.Contains(data, []byte("SCRAM-SHA-256"))
		if slices.ContainsFunc(secrets, func(secret string) bool { return bytes.Contains(data, []byte(secret)) }) {
			t.Errorf("%s holds the password", where)
		}
	}
	if !stored || !strings.Contains(log.String(), "refused a client") {
		t.Errorf("the search missed the user's record (found: %v), or the refusal is not in the log:\n%s", stored, &log)
	}
}

func TestARefusalToDeleteAProtectedGroupNamesOnlyTopicsThatTheUserMaySee(t *testing.T) {
	t.Parallel()
	n, ctx := startSecured(t), testkit.Context(t)
	for _, name := range []string{"open", "secret"} {
		_, err := n.admin.CreateTopic(ctx, client.TopicSpec{Name: name, Config: map[string]string{"protect.groups": "g"}})
		testkit.Must(t, err)
	}
	admin := onGroup(client.PermissionAdmin, "g")
	for want, acls := range map[string][]client.ACL{
		`by topic "open":`:                 {admin, onTopic(client.PermissionRead, "open")},
		"by a topic that you may not see:": {admin},
	} {
		err := n.LogIn(t, n.admin.NewUser(acls...), password).DeleteGroup(ctx, "g")
		wantKind(t, "the deletion", err, client.ErrGroupProtected)
		if !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("the refusal is %q, want %q", err, want)
		}
	}
}
