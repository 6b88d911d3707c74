package console_test

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/format/pipelinelog"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/certstest"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// node is an embedded broker, and a client of it that may do anything.
type node struct {
	*embedded.Node
	client *embedded.Driver
}

func start(t *testing.T, options ...embedded.Option) *node {
	t.Helper()
	n := embedded.Start(t, broker.Config{}, append(options, embedded.HTTP)...)
	return &node{n, n.Connect(t, client.Config{})}
}

func (n *node) produce(topic string, records ...client.Record) {
	n.client.T.Helper()
	records = slices.Clone(records)
	for i := range records {
		records[i].Topic = topic
	}
	n.client.Produce(client.ProducerConfig{}, records...)
}

// write creates a topic of one partition with these records.
func (n *node) write(topic string, records ...client.Record) {
	n.client.T.Helper()
	n.client.Create(topic, 1)
	n.produce(topic, records...)
}

// noise does not compress.
func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.Read(data) // It never fails.
	return data
}

// define stores a pipeline that copies one topic to another.
func (n *node) define(name, from, to string) {
	n.client.T.Helper()
	stored, err := pipelinelog.Update{Definition: &statepb.PipelineDefinition{Steps: []*statepb.PipelineStep{
		{Kind: statepb.PipelineStepKind_PIPELINE_STEP_KIND_FROM, Input: -1, Topics: []string{from}},
		{Kind: statepb.PipelineStepKind_PIPELINE_STEP_KIND_TO, Topics: []string{to}},
	}}}.Records()
	testkit.Must(n.client.T, err)
	n.write(pipelinelog.Topic(name), client.Record{Key: stored[0].Key, Value: stored[0].Value})
}

func TestTheConsoleShowsWhatGRPCWould(t *testing.T) {
	t.Parallel()
	n := start(t, embedded.TLS(certstest.New(t)))
	n.write("open", client.Record{Value: []byte("for all")})
	n.write("secret", client.Record{Value: []byte("for few")})
	n.define("mine", "open", "middle")
	n.define("theirs", "middle", "private-output")
	n.write(pipelinelog.Topic("junk"), client.Record{Value: []byte("private junk")})
	testkit.Must(t, n.client.CommitOffsets(testkit.Context(t), "readers", client.GroupOffset{Topic: "secret"}))
	reads := func(topic string) client.ACL {
		return client.ACL{Permission: client.PermissionRead, Kind: client.ResourceTopic, Name: topic}
	}
	watcher := n.VisitAs(n.client.NewUser(client.ACL{Permission: client.PermissionRead, Kind: client.ResourceCluster}, reads("open"), reads(pipelinelog.Topic("mine"))))
	admin := embedded.Visit(t, n.HTTPAddr(), n.Certs.Admin())

	// Read on the cluster shows every name and offset, and no record.
	watcher.Expect("/api/topics", http.StatusOK, `"name":"secret"`)
	watcher.Await("/api/group?name=readers", http.StatusOK, `"end":"1","lag":"1"`)
	watcher.Expect("/api/records?topic=open", http.StatusOK, "for all")
	for _, query := range []string{"topic=secret", "topic=secret&topic=open", "topic=secret&offset=0&single", "topic=no-such-topic", ""} {
		watcher.Expect("/api/records?"+query, http.StatusForbidden, "lacks the read permission on topic")
	}

	admin.Await("/api/pipelines?name=mine", http.StatusOK, `"writes":["private-output"]`)
	admin.Await("/api/pipelines?name=junk", http.StatusOK, "a pipeline did not write the value")
	watcher.Expect("/api/pipelines?name=mine", http.StatusOK, `"label":"to middle"`)
	for _, target := range []string{"overview", "pipelines", "pipelines?name=mine", "pipelines?name=theirs", "pipelines?name=junk"} {
		if got := watcher.Expect("/api/"+target, http.StatusOK, ""); strings.Contains(got.Body, "private") {
			t.Errorf("%s shows what is in a topic that the user may not read: %s", target, got.Body)
		}
	}
}

// visitor reads the console's pages.
type visitor struct{ embedded.Visitor }

// decoded expects a page, and returns its JSON.
func decoded[T any](v visitor, target string) (value T) {
	v.T.Helper()
	got, err := v.Gets(target, http.StatusOK, "")
	testkit.Must(v.T, err)
	testkit.Must(v.T, json.Unmarshal([]byte(got.Body), &value))
	return value
}

type topicPage struct {
	Bytes int `json:"bytes,string"`
	Holds []struct{ Name string }
}

type groupList struct {
	Groups  []struct{ Name, State, Lag string }
	Omitted int
}

// awaitGroups waits for the list's rows to begin with these, each as NAME=LAG.
func awaitGroups(v visitor, query string, want ...string) (list groupList) {
	v.T.Helper()
	v.Await("/api/groups", http.StatusOK, "")
	testkit.Retry(v.T, "the groups", func() error {
		list = decoded[groupList](v, "/api/groups?"+query)
		var got []string
		for _, g := range list.Groups[:min(len(list.Groups), len(want))] {
			got = append(got, g.Name+"="+g.Lag)
		}
		if !slices.Equal(got, want) {
			return fmt.Errorf("%q begins with %v, want %v", query, got, want)
		}
		return nil
	})
	return list
}

func TestGroupsAreRankedByTheirLagNow(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		n := start(t)
		v := visitor{n.Anonymous()}
		n.write("work", make([]client.Record, 100)...)
		commit := func(offset int64, groups ...string) {
			for _, group := range groups {
				n.client.Commit(group, "work", offset)
			}
		}
		recovered := []string{"a", "b", "c", "d", "e", "f"}
		commit(0, recovered...)
		commit(17, "stuck")
		awaitGroups(v, "filter=f", "f=100")
		commit(100, recovered...)
		awaitGroups(v, "filter=f", "f=0")

		for _, page := range []string{"/api/overview", "/api/groups"} {
			if plotted := fmt.Sprint(decoded[struct{ LagPlot []struct{ Name string } }](v, page)); !strings.Contains(plotted, "stuck") {
				t.Errorf("%s plots %s, without the one group that is behind", page, plotted)
			}
		}
		if list := awaitGroups(v, "", "stuck=83", "a=0"); list.Groups[0].State != "GROUP_STATE_NOT_READING" {
			t.Errorf("a group with lag and no members is %q", list.Groups[0].State)
		}
		awaitGroups(v, "sort=name", "a=0")
		for query, want := range map[string]int{"lag=0": 7, "lag=83": 1, "lag=84": 0, "lag=1&filter=a": 0} {
			if got := len(awaitGroups(v, query).Groups); got != want {
				t.Errorf("%q lists %d groups, want %d", query, got, want)
			}
		}
		v.Expect("/api/groups?lag=much", http.StatusBadRequest, "whole number")
		v.Expect("/api/groups?sort=colour", http.StatusBadRequest, "must be name or one of")
	})
}

func TestTheGroupFurthestBehindIsListedWhateverItsName(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		n := start(t)
		n.write("work", make([]client.Record, 5)...)
		// More than are listed, and more than one round samples.
		const caughtUp = 1000
		var commits errgroup.Group
		commits.SetLimit(32)
		for i := range caughtUp {
			commits.Go(func() error {
				return n.client.CommitOffsets(testkit.Context(t), fmt.Sprint("group-", i), client.GroupOffset{Topic: "work", Offset: 5})
			})
		}
		testkit.Must(t, commits.Wait())
		n.client.Commit("zebra", "work", 1)

		v := visitor{n.Anonymous()}
		if list := awaitGroups(v, "", "zebra=4"); len(list.Groups)+list.Omitted != caughtUp+1 {
			t.Errorf("%d groups are listed and %d counted, of %d", len(list.Groups), list.Omitted, caughtUp+1)
		}
		v.Expect("/api/topic?name=work", http.StatusOK, `"name":"zebra"`)
	})
}

func TestATopicShowsItsSettingsSizeAndHolds(t *testing.T) {
	t.Parallel()
	n := start(t)
	v, ctx := visitor{n.Anonymous()}, testkit.Context(t)
	n.client.Create("ledger", 2, "retention.ms=7d")
	n.produce("ledger", client.Record{Value: noise(100_000)})
	for _, name := range []string{"audit", "lifted"} {
		_, err := n.client.AddHold(ctx, client.HoldSpec{Name: name, Topic: "ledger"})
		testkit.Must(t, err)
	}
	_, err := n.client.ReleaseHold(ctx, client.HoldRelease{Name: "lifted"})
	testkit.Must(t, err)

	const page = "/api/topic?name=ledger"
	v.Expect(page, http.StatusOK, `{"key":"retention.ms","value":"604800000","default":false}`)
	v.Expect(page, http.StatusOK, `{"key":"cleanup.policy","value":"delete","default":true}`)
	topic := decoded[topicPage](v, page)
	if topic.Bytes < 100_000 || topic.Bytes > 100_200 {
		t.Errorf("a topic with a value of 100,000 bytes has the size %d", topic.Bytes)
	}
	if got := fmt.Sprint(topic.Holds); got != "[{audit}]" {
		t.Errorf("the holds in force are %s", got)
	}
}
