package cluster_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/test/cluster"
)

// A monitored estate has three brokers that serve metrics.
type monitored struct {
	*estate
	ports *cluster.Ports
}

func newMonitored(t *testing.T, config cluster.Config, topicConfig map[string]string) *monitored {
	ports, err := cluster.ReservePorts(3)
	testkit.Must(t, err)
	t.Cleanup(ports.Release)
	config.Prepare = func(id int, cmd *exec.Cmd) { cmd.Args = append(cmd.Args, "--http-listen", ports.Addr(id-1)) }
	return &monitored{newEstate(t, config, topicConfig), ports}
}

// sum adds up the series that begin with a prefix, over some brokers.
func (m *monitored) sum(prefix string, ids ...int) (total float64) {
	m.t.Helper()
	for _, id := range ids {
		total += sumOf(m.t, scrape(m.t, m.ports.Addr(id-1)), prefix)
	}
	return total
}

func scrape(t testing.TB, address string) string {
	t.Helper()
	web := &http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := web.Get("http://" + address + "/metrics")
	testkit.Must(t, err)
	page, err := io.ReadAll(response.Body)
	_ = response.Body.Close()
	if err != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("the scrape got %s, %v: %s", response.Status, err, page)
	}
	return string(page)
}

func sumOf(t testing.TB, page, prefix string) (total float64) {
	t.Helper()
	for line := range strings.Lines(page) {
		if strings.HasPrefix(line, "millpond_"+prefix) {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			testkit.Must(t, err)
			total += value
		}
	}
	return total
}

func (m *monitored) awaitSum(prefix string, want float64, ids ...int) {
	m.t.Helper()
	eventually(m.t, prefix, func() error {
		if got := m.sum(prefix, ids...); got != want {
			return fmt.Errorf("it is %v on brokers %v, want %v", got, ids, want)
		}
		return nil
	})
}

// log returns what all brokers have logged, without the harness's notes.
func (m *monitored) log() (lines []string) {
	for _, id := range m.IDs() {
		text, err := os.ReadFile(m.Dir(id) + ".log")
		testkit.Must(m.t, err)
		for line := range strings.Lines(string(text)) {
			if !strings.HasPrefix(line, "---") {
				lines = append(lines, line)
			}
		}
	}
	return lines
}

func (m *monitored) logged(text string) int { return strings.Count(strings.Join(m.log(), ""), text) }

func TestAHealthyClusterLogsOnlyStartsStopsAndChanges(t *testing.T) {
	m := newMonitored(t, cluster.Config{Kafka: true}, nil)
	m.addTopic(client.TopicSpec{Name: "wide", Partitions: 12, Config: map[string]string{"retention.ms": "0"}})
	before := len(m.log())

	m.append(50)
	m.produceTo("wide", 3, "soon gone")
	tp, err := m.client.NewTransactionalProducer(m.ctx, client.TransactionConfig{ID: "steady"})
	testkit.Must(t, err)
	testkit.Must(t, tp.Transact(m.ctx, func(tx *client.Txn) error {
		_, err := tx.Send(m.ctx, client.Record{Topic: topic})
		return err
	}))
	tp.Close()
	g, err := m.client.JoinGroup(m.ctx, client.GroupConfig{Group: group, Topics: []string{topic}, StopAtEnd: true})
	testkit.Must(t, err)
	testkit.Must(t, g.Run(m.ctx, func(context.Context, client.Batch) error { return nil }))
	testkit.Must(t, g.Close(m.ctx))
	m.awaitSum(`removed_records_total{cause="retention",topic="wide"}`, 1, m.IDs()...)
	if len(m.log()) != before {
		t.Errorf("steady work was logged:\n%s", strings.Join(m.log(), ""))
	}
	// Only leaders count, so that the brokers' figures add up.
	m.awaitSum(`produced_records_total{topic="log"}`, 51, m.IDs()...)
	m.awaitSum(`fetched_records_total{topic="log"}`, 51, m.IDs()...)
	m.awaitSum(`leaderships{kind="topic"}`, 13, m.IDs()...)
	m.awaitSum(`replicas{kind="topic"}`, 39, m.IDs()...)
	m.awaitSum("replicas_behind", 0, m.IDs()...)

	for _, id := range m.IDs() {
		testkit.Must(t, m.Stop(m.ctx, id))
		if m.sum(`elections_total{cause="handover"}`, m.IDs(id)...) == 0 {
			t.Errorf("broker %d handed nothing over", id)
		}
		m.restart(id)
	}
	for _, id := range m.IDs() {
		testkit.Must(t, m.Stop(m.ctx, id))
	}
	expected := regexp.MustCompile(`level=INFO msg="?(serving|ready|stopping|created a topic|a broker is (unreachable|reachable again))`)
	for _, line := range m.log() {
		if !expected.MatchString(line) {
			t.Errorf("a healthy broker logged %s", line)
		}
	}
	if lines := m.log(); len(lines) > 60 || m.logged("created a topic") != 2 {
		t.Errorf("six starts and stops and two new topics took %d lines:\n%s", len(lines), strings.Join(lines, ""))
	}
}

func TestFailuresShowInTheMetrics(t *testing.T) {
	m := newMonitored(t, cluster.Config{Machine: &cluster.Machine{ScrubBytesPerSecond: cluster.FastScrub}}, nil)
	m.append(10)
	m.commitEnd()
	victim := m.leader()
	others := m.IDs(victim)
	m.flipText(victim, cluster.Segment, value(5))
	m.awaitSum(`repairs_total{outcome="repaired"}`, 1, victim)
	m.awaitSum(`damage_found_total{part="entries"}`, 1, m.IDs()...)

	const partitions = 8
	wide := m.addTopic(client.TopicSpec{Name: "wide", Partitions: partitions})
	m.awaitHealth()
	m.FailWrites(victim, wide.ID)
	producer := m.newProducer(client.ProducerConfig{Partitioner: client.ExplicitPartition})
	for partition := range int32(partitions) {
		_, err := producer.Enqueue(m.ctx, client.Record{Topic: wide.Name, Partition: partition})
		testkit.Must(t, err)
	}
	testkit.Must(t, producer.Flush(m.ctx))
	eventually(t, "each replica to fail", func() error {
		// A stopped replica is opened again after a pause, so they are seldom all stopped at once.
		if failures := m.sum("replica_failures_total", victim); failures < partitions || m.sum("replicas_stopped", victim) == 0 {
			return fmt.Errorf("%v failures", failures)
		}
		return nil
	})
	if lines := m.logged("the replica has stopped"); lines == 0 || lines > 5 {
		t.Errorf("one bad disk took %d lines", lines)
	}
	m.SetFreeBytes(victim, 1<<40)
	eventually(t, "the free bytes", func() error {
		// A checkpoint may have taken a little since.
		if free := m.sum("disk_free_bytes", victim); free > 1<<40 || free < 1<<40-1<<20 {
			return fmt.Errorf("they are %v", free)
		}
		return nil
	})

	const failovers = `elections_total{cause="no_leader"}`
	m.awaitSum("cluster_partitions_without_leader", 0, others...)
	elections := m.sum(failovers, others...)
	m.Kill(victim)
	m.awaitSum("cluster_brokers_alive", 2, others[0])
	m.awaitSum(`replicas_behind{kind="topic"}`, 1+partitions, others...)
	if m.sum(failovers, others...) == elections {
		t.Error("the failover was not counted")
	}
	m.Kill(others[0])
	m.awaitSum(`cluster_partitions_without_leader{kind="topic"}`, 1+partitions, others[1])
	m.awaitSum(`cluster_partitions_without_leader{kind="metadata"}`, 1, others[1])
	m.awaitSum("leaderships", 0, others[1])
}
