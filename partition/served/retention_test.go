package served_test

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

const largeBytes = 10_000

// filled returns a node with 50 records in a topic, all still on disk.
func filled(t *testing.T, settings ...string) (n *embedded.Plain, topic *api.Topic, values []string) {
	virtual.Parallel(t)
	n = embedded.StartPlain(t, broker.Config{})
	topic = n.Create(t, "t", 1, settings...)
	for i := range 50 {
		values = append(values, fmt.Sprintf("%-*d", largeBytes, i))
		n.Write(t, "t", values[i])
	}
	if size := diskBytes(n, topic); size < 50*largeBytes {
		t.Fatalf("the topic takes only %d bytes", size)
	}
	return n, topic, values
}

func alter(t *testing.T, n *embedded.Plain, key, value string, dryRun bool) int64 {
	response, err := n.API.AlterTopic(testkit.Context(t), &api.AlterTopicRequest{Name: "t", Config: map[string]string{key: value}, DryRun: dryRun})
	testkit.Must(t, err)
	return response.GetRecordsExpiring()
}

func TestRetentionByBytesKeepsTheNewestAndFreesTheRest(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		n, topic, values := filled(t, "segment.bytes=32KiB")
		if expiring := alter(t, n, "retention.bytes", "1", true); expiring != 49 {
			t.Errorf("the dry run counts %d records", expiring)
		}
		alter(t, n, "retention.bytes", fmt.Sprint(10*largeBytes), false)
		testkit.Eventually(t, "the disk is freed", func() bool { return diskBytes(n, topic) < 16*largeBytes })
		if got := n.Offsets(t, "t"); got.GetStartOffset() != 40 {
			t.Errorf("the offsets are %v", got)
		}
		n.WantLog(t, "t", 40, values[40:]...)
	})
}

func TestRetentionByTimeFreesEvenTheActiveSegment(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		n, topic, _ := filled(t)
		if expiring := alter(t, n, "retention.ms", "1h", true); expiring != 0 {
			t.Errorf("an hour's retention would remove %d new records", expiring)
		}
		alter(t, n, "retention.ms", "100", false)
		testkit.Eventually(t, "the disk is freed", func() bool { return diskBytes(n, topic) < largeBytes })
		alter(t, n, "retention.ms", "", false)
		testkit.Must(t, n.Close())

		n = embedded.StartPlain(t, broker.Config{Dir: n.Config.Dir})
		if got := n.Write(t, "t", "next"); got.GetOffset() != 50 {
			t.Errorf("the emptied partition went on at %d", got.GetOffset())
		}
		n.WantLog(t, "t", 50, "next")
	})
}

func TestDeletingATopicFreesItsDiskAndItsName(t *testing.T) {
	n, topic, _ := filled(t)
	_, err := n.API.DeleteTopic(testkit.Context(t), &api.DeleteTopicRequest{Name: "t"})
	testkit.Must(t, err)
	n.Create(t, "t", 1)
	n.Write(t, "t", "new")
	n.WantLog(t, "t", 0, "new")
	testkit.Eventually(t, "the disk is freed", func() bool { return diskBytes(n, topic) == 0 })
}

// diskBytes returns the size of a topic's files.
func diskBytes(n *embedded.Plain, topic *api.Topic) (total int64) {
	_ = filepath.WalkDir(n.Config.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && strings.Contains(path, topic.GetId()) {
			if info, err := entry.Info(); err == nil { // it may have just been removed
				total += info.Size()
			}
		}
		return nil
	})
	return total
}
