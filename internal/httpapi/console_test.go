package httpapi_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/certs/certstest"
	"github.com/millpond-log/millpond/internal/pb/statepb"
	"github.com/millpond-log/millpond/internal/pipelinelog"
)

// write creates a topic of one partition with these records.
func (n *node) write(topic string, records ...client.Record) {
	n.t.Helper()
	ctx := bounded(n.t)
	_, err := n.client.CreateTopic(ctx, client.TopicSpec{Name: topic})
	must(n.t, err)
	producer, err := n.client.NewProducer(client.ProducerConfig{})
	must(n.t, err)
	for _, r := range records {
		r.Topic = topic
		_, err := producer.Enqueue(ctx, r)
		must(n.t, err)
	}
	must(n.t, producer.Close(ctx))
}

// define stores a pipeline that copies one topic to another.
func (n *node) define(name, from, to string) {
	n.t.Helper()
	stored, err := pipelinelog.Update{Definition: &statepb.PipelineDefinition{Steps: []*statepb.PipelineStep{
		{Kind: statepb.PipelineStepKind_PIPELINE_STEP_KIND_FROM, Input: -1, Topics: []string{from}},
		{Kind: statepb.PipelineStepKind_PIPELINE_STEP_KIND_TO, Topics: []string{to}},
	}}}.Records()
	must(n.t, err)
	n.write(pipelinelog.Topic(name), client.Record{Key: stored[0].Key, Value: stored[0].Value})
}

func TestTheConsoleShowsWhatGRPCWould(t *testing.T) {
	t.Parallel()
	n := start(t, broker.Config{}, certstest.New(t))
	n.write("open", client.Record{Value: []byte("for all")})
	n.write("secret", client.Record{Value: []byte("for few")})
	n.define("mine", "open", "middle")
	n.define("theirs", "middle", "private-output")
	n.write(pipelinelog.Topic("junk"), client.Record{Value: []byte("private junk")})
	must(t, n.client.CommitOffsets(bounded(t), "readers", client.GroupOffset{Topic: "secret"}))
	reads := func(topic string) client.ACL {
		return client.ACL{Permission: client.PermissionRead, Kind: client.ResourceTopic, Name: topic}
	}
	watcher := n.user("watcher", readCluster, reads("open"), reads(pipelinelog.Topic("mine")))
	admin := n.presenting(n.certs.Admin())

	// Read on the cluster shows every name and offset, and no record.
	watcher.expect("/api/topics", http.StatusOK, `"name":"secret"`)
	watcher.await("/api/group?name=readers", http.StatusOK, `"end":"1","lag":"1"`)
	watcher.expect("/api/records?topic=open", http.StatusOK, "for all")
	for _, query := range []string{"topic=secret", "topic=secret&topic=open", "topic=secret&offset=0&single", "topic=no-such-topic", ""} {
		watcher.expect("/api/records?"+query, http.StatusForbidden, "lacks the read permission on topic")
	}

	admin.await("/api/pipelines?name=mine", http.StatusOK, `"writes":["private-output"]`)
	admin.await("/api/pipelines?name=junk", http.StatusOK, "a pipeline did not write the value")
	watcher.expect("/api/pipelines?name=mine", http.StatusOK, `"label":"to middle"`)
	for _, target := range []string{"overview", "pipelines", "pipelines?name=mine", "pipelines?name=theirs", "pipelines?name=junk"} {
		if got := watcher.expect("/api/"+target, http.StatusOK, ""); strings.Contains(got.body, "private") {
			t.Errorf("%s shows what is in a topic that the user may not read: %s", target, got.body)
		}
	}
}

func TestTheRecordBrowser(t *testing.T) {
	t.Parallel()
	n := start(t, broker.Config{}, nil)
	v := n.anonymous()
	var records []client.Record
	for i := range 200 {
		records = append(records, client.Record{Value: fmt.Append(nil, i), EventTime: time.UnixMilli(int64(1000 + 10*i))})
	}
	n.write("numbers", records...)
	_, err := n.client.TrimPartition(bounded(t), "numbers", 0, 20)
	must(t, err)

	for query, want := range map[string]string{
		"":                            "50 from 150, next 200",
		"offset=73":                   "50 from 73, next 123",
		"offset=190":                  "10 from 190, next 200",
		"offset=3":                    "50 from 20, next 70",
		"offset=-9223372036854775808": "50 from 20, next 70",
		"offset=9223372036854775807":  "0 from 200, next 200",
		"offset=73&single":            "1 from 73, next 74",
		"time=1995&clock=event":       "50 from 100, next 150",
		"time=1995":                   "50 from 20, next 70",
		"time=9999&clock=event":       "0 from 200, next 200",
	} {
		var page struct {
			From, Next string
			Records    []struct{ Value struct{ Text string } }
		}
		must(t, json.Unmarshal([]byte(v.expect("/api/records?topic=numbers&"+query, http.StatusOK, "").body), &page))
		if got := fmt.Sprintf("%d from %s, next %s", len(page.Records), page.From, page.Next); got != want {
			t.Errorf("%q gives %s, want %s", query, got, want)
		} else if len(page.Records) > 0 && page.Records[0].Value.Text != page.From {
			t.Errorf("%q begins with record %s, want %s", query, page.Records[0].Value.Text, page.From)
		}
	}
	// Looking for records that are gone is no reader's loss.
	v.expect("/metrics", http.StatusOK, `millpond_lost_records_total{topic="numbers"} 0`)

	for query, says := range map[string]string{
		"offset=1e3": "whole number", "partition=4294967296": "32 bits", "clock=wall": "append or event", "offset=1&time=1": "not both",
	} {
		v.expect("/api/records?topic=numbers&"+query, http.StatusBadRequest, says)
	}
	v.expect("/api/records?topic=numbers&partition=-1", http.StatusNotFound, "partitions 0 to 0")

	n.write("odd",
		client.Record{Key: []byte{}, Value: []byte{0xff, 0}, EventTime: time.UnixMilli(1<<53 + 1), Headers: []client.Header{{Key: "\xc3"}}},
		client.Record{Value: []byte("x" + strings.Repeat("é", 400_000)), Headers: make([]client.Header, 1000)},
	)
	for _, says := range []string{
		`"eventTimeMs":"9007199254740993"`, `"key":{"text":"","binary":false,"shown":0,"bytes":0}`, `"key":null`,
		`"value":{"text":"ff00","binary":true`, `"name":{"text":"c3","binary":true`, `é","binary":false,"shown":511,"bytes":800001`, `"headerCount":1000`,
	} {
		if got := v.expect("/api/records?topic=odd", http.StatusOK, says); len(got.body) > 2000 {
			t.Fatalf("two records take %d bytes", len(got.body))
		}
	}
}
