//go:build interop

package interop

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
)

// workerConfig is a distributed worker with small topics of its own, which takes over from a dead one without delay.
const workerConfig = `
bootstrap.servers=%s
listeners=http://%s
plugin.discovery=service_load
group.id=connect
exactly.once.source.support=enabled
key.converter=org.apache.kafka.connect.storage.StringConverter
value.converter=org.apache.kafka.connect.storage.StringConverter
config.storage.topic=connect-configs
offset.storage.topic=connect-offsets
offset.storage.partitions=2
status.storage.topic=connect-status
status.storage.partitions=1
session.timeout.ms=6000
heartbeat.interval.ms=1000
scheduled.rebalance.max.delay.ms=0
`

func TestConnectCopiesAFileExactlyOnceIntoAnLZ4TopicThroughKills(t *testing.T) {
	f, rest, dir := newFixture(t), reservePorts(t, 1).Addr(0), tempDir(t)
	properties := filepath.Join(dir, "worker.properties")
	testkit.Must(t, os.WriteFile(properties, fmt.Appendf(nil, workerConfig, f.bootstrap, rest), 0o600))
	startWorker := func() *child {
		cmd := java(t, "org.apache.kafka.connect.cli.ConnectDistributed", properties)
		cmd.Args[slices.Index(cmd.Args, "-classpath")+1] = filepath.Join(installed(t, "connect"), "*")
		return spawn(t, cmd)
	}
	file, err := os.Create(filepath.Join(dir, "lines.txt"))
	testkit.Must(t, err)
	defer file.Close()
	var written []string
	write := func() {
		part := numbered("line-%06d", len(written), len(written)+500)
		_, err := fmt.Fprintln(file, strings.Join(part, "\n"))
		testkit.Must(t, err)
		written = append(written, part...)
	}
	worker := startWorker()
	awaitCopy := func() {
		worker.await(t, "the file to be copied", func() error {
			if _, err := f.client.DescribeTopic(f.context(), "lines"); err != nil {
				return err
			}
			if got := len(f.readValues("lines")); got < len(written) {
				return fmt.Errorf("%d of %d lines are committed", got, len(written))
			}
			return nil
		})
	}

	write()
	worker.await(t, "the connector to be created", func() error {
		return putJSON(f, "http://"+rest+"/connectors/lines/config", map[string]string{
			"connector.class": "FileStreamSource", "file": file.Name(), "topic": "lines",
			"exactly.once.support": "required", "transaction.boundary": "interval", "transaction.boundary.interval.ms": "3000",
			"topic.creation.default.partitions": "1", "topic.creation.default.replication.factor": "3",
			"topic.creation.default.compression.type": "lz4", "topic.creation.default.min.insync.replicas": "2",
		})
	})
	awaitCopy()

	write()
	killed := f.killLeader("lines", 0)
	awaitCopy()
	f.revive(killed)

	// The worker dies with lines in an open transaction, which its successor must abort and send again.
	worker.await(t, "an open transaction", func() error {
		if at := f.partitionOffsets("lines"); at.StableOffset < at.EndOffset {
			return nil
		}
		if len(f.readValues("lines")) == len(written) {
			write()
		}
		return fmt.Errorf("%d lines are written", len(written))
	})
	worker.Kill()
	write()
	worker = startWorker()
	awaitCopy()
	wantLines(t, "the committed records", f.readValues("lines"), written)
	t.Logf("%d offsets are markers or aborted records", f.partitionOffsets("lines").EndOffset-int64(len(written)))

	// The worker's producer does not compress, so this is the topic's doing.
	const codecBits, lz4 = 7, 3
	leader, err := f.Leader(f.context(), "lines", 0)
	testkit.Must(t, err)
	first := exchange[*kmsg.FetchResponse](dial(t, f.kafkaAddr(leader)), 12, &kmsg.FetchRequest{
		ReplicaID: -1, MaxBytes: 1, SessionEpoch: -1,
		Topics: []kmsg.FetchRequestTopic{{Topic: "lines", Partitions: []kmsg.FetchRequestTopicPartition{{CurrentLeaderEpoch: -1, LastFetchedEpoch: -1, PartitionMaxBytes: 1}}}},
	}).Topics[0].Partitions[0]
	var stored kmsg.RecordBatch
	if err := stored.ReadFrom(first.RecordBatches); err != nil || stored.Attributes&codecBits != lz4 {
		t.Errorf("the first batch has the attributes %#x (%s, %v)", stored.Attributes, codeName(first.ErrorCode), err)
	}
}

func (f *fixture) partitionOffsets(topic string) client.PartitionOffsets {
	f.t.Helper()
	offsets, err := f.client.ListOffsets(f.context(), client.OffsetQuery{Topic: topic})
	testkit.Must(f.t, err)
	return offsets[0]
}

func putJSON(f *fixture, url string, config map[string]string) error {
	body, err := json.Marshal(config)
	testkit.Must(f.t, err)
	request, err := http.NewRequestWithContext(f.context(), http.MethodPut, url, bytes.NewReader(body))
	testkit.Must(f.t, err)
	request.Header.Set("Content-Type", "application/json")
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s: %s", response.Status, answer)
	}
	return err
}
