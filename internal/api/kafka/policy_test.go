package kafka_test

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/certstest"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// walk tries requests as the user "u", on one connection that stays open while its ACLs change.
type walk struct {
	*node
	admin, user wire
}

func startWalk(t *testing.T) walk {
	n := startSecured(t, certstest.New(t), broker.Config{AutoCreateTopics: true})
	n.addUser("root", "admin cluster")
	n.addUser("u")
	return walk{n, n.login("root"), n.login("u")}
}

func TestEveryAPIServesOnlyTheEntitled(t *testing.T) {
	t.Parallel()
	w := startWalk(t)
	for _, served := range w.dial().succeed(&kmsg.ApiVersionsRequest{}).(*kmsg.ApiVersionsResponse).ApiKeys {
		key := kmsg.Key(served.ApiKey)
		switch key {
		case kmsg.ApiVersions, kmsg.SASLHandshake, kmsg.SASLAuthenticate:
			continue
		case kmsg.ListTransactions:
			w.tryListTransactions()
		case kmsg.ListGroups:
			w.tryListGroups()
		case kmsg.ElectLeaders:
			w.tryClusterAPIs()
		case kmsg.DescribeLogDirs, kmsg.UnregisterBroker: // tried with ElectLeaders
		case kmsg.DescribeCluster:
			// Every user is told the brokers' addresses, by Metadata too.
			if described := w.user.succeed(kmsg.NewPtrDescribeClusterRequest()).(*kmsg.DescribeClusterResponse); len(described.Brokers) != 1 {
				t.Errorf("DescribeCluster gave %+v", described)
			}
		default:
			if len(uses[key]) == 0 {
				t.Errorf("%s is served, and uses has no entry for it", key.Name())
			}
		}
		for i, u := range uses[key] {
			w.try(served, u, fmt.Sprint(key.Name(), i))
		}
		for _, version := range []int16{served.MinVersion, served.MaxVersion} {
			request, anonymous := key.Request(), w.dial()
			if produce, ok := request.(*kmsg.ProduceRequest); ok {
				produce.Acks = -1
			}
			request.SetVersion(version)
			anonymous.send(request)
			anonymous.expectClosed(key.Name() + " without a login")
		}
	}
}

func (w walk) tryListGroups() {
	w.create("listed", 1)
	w.admin.succeed(commitRequest("listed", "listed"))
	list := func() []kmsg.ListGroupsResponseGroup {
		return w.user.succeed(&kmsg.ListGroupsRequest{}).(*kmsg.ListGroupsResponse).Groups
	}
	hidden := list()
	w.grant("u", "read group listed")
	defer w.revoke("u", "read group listed")
	if shown := list(); len(hidden) != 0 || len(shown) != 1 {
		w.t.Errorf("ListGroups gave %v without a permission, and %v with one", hidden, shown)
	}
}

// try takes away each permission in turn, and then gives just those that are needed.
func (w walk) try(served kmsg.ApiVersionsResponseApiKey, u use, name string) {
	s := scene{name: name, admin: w.admin}
	w.create(name, 1)
	w.admin.write(name, 0, plain("v"))
	if u.prepare != nil {
		u.prepare(&s)
	}
	ask := func(s scene, version int16) kmsg.Response {
		request := u.request(s)
		request.SetVersion(version)
		w.admin.addTopicIDs(request)
		return w.user.ask(request)
	}
	before := w.state(name)
	if served.ApiKey == kmsg.Produce.Int16() {
		served.MinVersion = 3 // earlier ones are only advertised
	}

	// A stranger cannot tell the scene from one that does not exist.
	absent := s
	absent.name = strings.ToLower(name)
	known, unknown := ask(s, lastByName(served)), ask(absent, lastByName(served))
	if len(errorsIn(known)) == 0 || !bytes.Equal(bytes.ReplaceAll(known.AppendTo(nil), []byte(name), []byte(absent.name)), unknown.AppendTo(nil)) {
		w.t.Errorf("%s: a stranger got %+v, and %+v for other names", name, known, unknown)
	}

	var enough []string
	for _, need := range u.needs {
		enough = append(enough, leastFor(need, name))
	}
	for i, need := range u.needs {
		acls := append(slices.Delete(slices.Clone(enough), i, i+1), nearMisses(need, name)...)
		w.grant("u", acls...)
		for version := served.MinVersion; version <= served.MaxVersion; version++ {
			want := refusalFor(u.request(s), need, version)
			errs := errorsIn(ask(s, version))
			if len(errs) == 0 || slices.ContainsFunc(errs, func(err error) bool { return !errors.Is(err, want) }) {
				w.t.Errorf("%s v%d without %q: got %v, want %v", name, version, need, errs, want)
			}
		}
		w.revoke("u", acls...)
	}
	if after := w.state(name); after != before {
		w.t.Errorf("%s: refused requests changed\n%s\nto\n%s", name, before, after)
	}

	w.grant("u", enough...)
	if errs := errorsIn(ask(s, served.MaxVersion)); len(errs) > 0 {
		w.t.Errorf("%s with %q: %v", name, enough, errs)
	}
	w.revoke("u", enough...)
}

func leastFor(need, name string) string {
	if strings.HasSuffix(need, "cluster") {
		return need
	}
	return strings.NewReplacer("see transactional_id", writeID, "see", "read").Replace(need) + " " + name
}

// nearMisses returns ACLs that come close to a need.
func nearMisses(need, name string) []string {
	permission, kind, _ := strings.Cut(need, " ")
	if kind == "cluster" {
		return []string{"admin topic *", "admin group *", "admin transactional_id *"}
	}
	var acls []string
	if need != "write topic" { // any topic will do for a producer id
		acls = append(acls, fmt.Sprintf("admin %s %s.*", kind, name))
	}
	for _, lesser := range []string{"read topic", "write topic", "read group"} {
		if permission != "see" && lesser != need && strings.HasSuffix(lesser, kind) {
			acls = append(acls, lesser+" "+name)
		}
	}
	if permission != "see" {
		acls = append(acls, "read cluster")
	}
	return acls
}

func refusalFor(request kmsg.Request, need string, version int16) error {
	switch key := kmsg.Key(request.Key()); {
	case strings.HasSuffix(need, "cluster"), key == kmsg.InitProducerID && need != writeID:
		return kerr.ClusterAuthorizationFailed
	case strings.HasSuffix(need, "topic"), key == kmsg.CreateTopics,
		need == "see group" && (key == kmsg.IncrementalAlterConfigs || key == kmsg.AlterConfigs): // a group in protect.groups
		return kerr.TopicAuthorizationFailed
	case strings.HasSuffix(need, "group"), key == kmsg.FindCoordinator && version == 0: // which knows only groups
		return kerr.GroupAuthorizationFailed
	}
	return kerr.TransactionalIDAuthorizationFailed
}

// state is what an admin can learn of a scene.
func (w walk) state(name string) string {
	stable := groupOffsetsRequest(name, name)
	stable.RequireStable = true
	var state strings.Builder
	for _, request := range []kmsg.Request{
		metadataRequest(name), fetchRequest(name, 0), configsRequest(kmsg.ConfigResourceTypeTopic, name),
		stable, &kmsg.DescribeGroupsRequest{Groups: []string{name}},
	} {
		fmt.Fprintf(&state, "%q\n", w.admin.ask(request).AppendTo(nil))
	}
	listed, err := w.grpc.ListTransactions(testkit.Context(w.t), &api.ListTransactionsRequest{})
	testkit.Must(w.t, err)
	for _, open := range listed.GetTransactions() {
		if open.GetTransaction().GetTransactionalId() == name {
			fmt.Fprintln(&state, open.GetTransaction(), open.GetPartitions())
		}
	}
	return state.String()
}

func TestAUserGetsItsOwnPartOfARequestAndLearnsNothingOfTheRest(t *testing.T) {
	t.Parallel()
	w := startWalk(t)
	w.create("ours", 1)
	w.create("theirs", 1)
	w.grant("u", "read topic ours", "write topic ours", "read group ours", "write transactional_id ours")
	denied := kerr.TopicAuthorizationFailed
	expectHidden := func(request kmsg.Request) {
		t.Helper()
		all, shown := w.admin.succeed(request).AppendTo(nil), w.user.succeed(request).AppendTo(nil)
		if !bytes.Contains(all, []byte("theirs")) || bytes.Contains(shown, []byte("theirs")) || !bytes.Contains(shown, []byte("ours")) {
			t.Errorf("%T: the admin got %q, and the user %q", request, all, shown)
		}
	}

	write := produceRequest("theirs", 0, plain("v"))
	write.Topics = append(write.Topics, produceRequest("ours", 0, plain("v")).Topics...)
	w.user.expectErrors(write, denied)
	read := fetchRequest("theirs", 0)
	read.Topics = append(read.Topics, fetchRequest("ours", 0).Topics...)
	if got := w.user.expectErrors(read, denied).(*kmsg.FetchResponse).Topics[1].Partitions[0]; len(got.RecordBatches) == 0 {
		t.Errorf("the user's own topic gave %+v", got)
	}
	if got := w.user.expectErrors(commitRequest("ours", "theirs", "ours"), denied).(*kmsg.OffsetCommitResponse); got.Topics[0].Partitions[0].ErrorCode == 0 {
		t.Errorf("the wrong commit was refused: %+v", got)
	}

	w.admin.succeed(commitRequest("ours", "theirs"))
	joined := w.admin.succeed(joinRequest("ours", "ours", "theirs")).(*kmsg.JoinGroupResponse)
	assignment := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: "theirs", Partitions: []int32{0}}}}
	w.admin.succeed(&kmsg.SyncGroupRequest{Group: "ours", MemberID: joined.MemberID, Generation: joined.Generation,
		GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: joined.MemberID, MemberAssignment: assignment.AppendTo(nil)}}})
	expectHidden(&kmsg.MetadataRequest{})
	expectHidden(groupOffsetsRequest("ours"))
	expectHidden(&kmsg.DescribeGroupsRequest{Groups: []string{"ours"}})

	for id, deletion := range map[[16]byte]error{w.admin.describe("ours").TopicID: denied, w.admin.describe("theirs").TopicID: denied, {1}: kerr.UnknownTopicID} {
		answer := w.user.expectErrors(&kmsg.DeleteTopicsRequest{Version: 6, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: id}}}, deletion).AppendTo(nil)
		answer = w.user.ask(&kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{TopicID: id}}}).AppendTo(answer)
		if bytes.Contains(answer, []byte("theirs")) {
			t.Errorf("a topic's id gave away %q", answer)
		}
	}

	// A producer id is worth nothing without its own transactional id.
	ours, theirs := scene{name: "ours", admin: w.admin}, scene{name: "theirs", admin: w.admin}
	ours.initProducer()
	w.user.expectErrors(ours.addRequest("ours", "theirs"), kerr.OperationNotAttempted, denied)
	theirs.openTransaction()
	ours.producer, ours.epoch = theirs.producer, theirs.epoch
	for _, request := range []kmsg.Request{
		ours.addRequest("ours"), ours.transactionalWrite("ours"), &kmsg.EndTxnRequest{TransactionalID: "ours", ProducerID: ours.producer, ProducerEpoch: ours.epoch},
	} {
		w.user.expectErrors(request, kerr.InvalidProducerIDMapping)
	}

	unanswered := produceRequest("theirs", 0, plain("v"))
	unanswered.Acks = 0
	w.user.send(unanswered)
	w.user.expectClosed("a refused write with acks=0")
	if end := listed(w.admin.succeed(offsetsRequest("theirs", -1))).Offset; end != 0 {
		t.Errorf("%d refused records were written", end)
	}
}

func TestChangesReachOpenConnectionsAndWaitingFetches(t *testing.T) {
	t.Parallel()
	w := startWalk(t)
	for topic, change := range map[string]func(user string){
		"revoked": func(user string) { w.revoke(user, "read topic "+user) },
		"deleted": func(user string) {
			_, err := w.grpc.DeleteUser(testkit.Context(t), &api.DeleteUserRequest{Name: user})
			testkit.Must(t, err)
		},
		"changed": func(user string) {
			_, err := w.grpc.SetPassword(testkit.Context(t), &api.SetPasswordRequest{User: user, Password: "another password"})
			testkit.Must(t, err)
		},
	} {
		w.create(topic, 1)
		w.addUser(topic, "read topic "+topic)
		idle, waiting, poll := w.login(topic), w.login(topic), fetchRequest(topic, 0)
		poll.MinBytes, poll.MaxWaitMillis = 1, 30_000
		waiting.send(poll)
		idle.succeed(metadataRequest(topic))
		change(topic)
		w.admin.write(topic, 0, plain("secret"))
		if topic == "revoked" {
			expectCode(t, "the waiting fetch", fetched(waiting.receive(poll))[0].ErrorCode, kerr.TopicAuthorizationFailed)
			continue
		}
		waiting.expectClosed(topic + ", fetching")
		idle.send(&kmsg.MetadataRequest{})
		idle.expectClosed(topic)
	}
}
