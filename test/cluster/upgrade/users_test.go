//go:build upgrade

package upgrade_test

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/millpond-log/millpond/backup"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/stream"
	"github.com/millpond-log/millpond/test/cluster"
)

// oldUsers are programs of the release that run through the whole upgrade, and must never fail.
type oldUsers struct {
	*rollout
	app *child
	// The consumer's output is the producer's input.
	consumer, producer *child
}

func (r *rollout) startOldUsers(t *testing.T) *oldUsers {
	c := command{oldProgram("client"), strings.Join(r.Addrs(), ",")}
	for topic, partitions := range map[string]int{"readings": 3, "relayed": 3, "tens": 1, "piped": 1} {
		c.run(t, "topic create %s -p %d", topic, partitions)
	}
	u := &oldUsers{rollout: r, producer: c.start(t, "produce piped")}
	u.consumer = c.pipe(t, u.producer.stdin, "consume readings -g printers")
	u.app = spawn(t, io.Discard, oldProgram("app"), c.brokers)
	return u
}

// finish checks what the programs have made of the readings, and returns how many there are.
func (u *oldUsers) finish(t *testing.T) (written int) {
	u.app.wantRunning(t)
	testkit.Must(t, u.app.stdin.Close())
	testkit.Retry(t, "the count of readings", func() error {
		u.app.wantRunning(t)
		_, err := fmt.Sscanln(u.app.stdout.String(), &written)
		return err
	})
	if written < 100 {
		t.Fatalf("there are only %d readings", written)
	}
	u.awaitConsumer(t, written)
	testkit.Retry(t, "the readings have gone through", func() error {
		u.app.wantRunning(t)
		relayed, sums := len(read(t, u.client, "relayed")), len(read(t, u.client, "tens"))
		if relayed < written || sums < closedWindows(written) {
			return fmt.Errorf("of %d, %d are relayed, and there are %d sums:\n%s", written, relayed, sums, &u.app.stderr)
		}
		return nil
	})
	u.app.Kill()
	u.consumer.terminate(t)
	testkit.Must(t, u.producer.finish(t))

	wantResults(t, u.client, written)
	// The group reads at least once, and the producer writes exactly what it is given.
	printed := strings.Fields(u.consumer.stdout.String())
	wantReadings(t, "what was printed", firstOfEach(printed), written)
	testkit.WantEqual(t, "piped", read(t, u.client, "piped"), printed...)
	return written
}

// awaitConsumer asks only for progress. The release's consumer commits each batch as it was fetched, often
// a single record, so on a slow machine it falls far behind.
func (u *oldUsers) awaitConsumer(t *testing.T, written int) {
	count := func() int { return len(firstOfEach(strings.Fields(u.consumer.stdout.String()))) }
	t.Logf("the release's consumer is %d readings behind", written-count())
	for printed := count(); printed < written; printed = count() {
		testkit.Retry(t, "the consumer goes on", func() error {
			u.consumer.wantRunning(t)
			if count() > printed {
				return nil
			}
			return fmt.Errorf("it has printed %d of %d:\n%s", printed, written, &u.consumer.stderr)
		})
	}
}

// closedWindows counts those that all three partitions have passed.
func closedWindows(written int) int { return (written - 3) / 10 }

// wantResults checks the topics of testdata/app.
func wantResults(t *testing.T, c *client.Client, written int) {
	t.Helper()
	wantReadings(t, "readings", read(t, c, "readings"), written)
	wantReadings(t, "relayed", read(t, c, "relayed"), written)
	var got, want []int
	for _, value := range read(t, c, "tens") {
		var window stream.Window[int]
		testkit.Must(t, json.Unmarshal([]byte(value), &window))
		got = append(got, window.Value)
	}
	for i := range closedWindows(written) {
		want = append(want, 100*i+45)
	}
	testkit.WantEqual(t, "tens", got, want...)
}

// wantReadings requires each reading once, and those of each partition in order.
func wantReadings(t *testing.T, what string, values []string, written int) {
	t.Helper()
	next := []int{0, 1, 2}
	for _, value := range values {
		n, err := strconv.Atoi(value)
		testkit.Must(t, err)
		if due := next[n%3]; n != due {
			t.Fatalf("%s has %d where %d is due", what, n, due)
		}
		next[n%3] += 3
	}
	if len(values) != written {
		t.Fatalf("%s has %d readings, want %d", what, len(values), written)
	}
}

func firstOfEach(values []string) []string {
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Clone(values), func(value string) bool {
		repeat := seen[value]
		seen[value] = true
		return repeat
	})
}

func read(t *testing.T, c *client.Client, topic string) (values []string) {
	t.Helper()
	for record, err := range c.Read(testkit.Context(t), client.ReadConfig{Topic: topic, StopAtEnd: true}) {
		testkit.Must(t, err)
		values = append(values, string(record.Value))
	}
	return values
}

// backups are a following backup of each version, by the URL that it writes to.
type backups map[string]*child

func (r *rollout) startBackups(t *testing.T) backups {
	b := backups{}
	for _, program := range []string{oldProgram("client"), r.newClient} {
		url := "file://" + t.TempDir()
		b[url] = command{program, strings.Join(r.Addrs(), ",")}.start(t, "backup run --follow --to %s", url)
	}
	return b
}

// finish restores each backup, once it has caught up, into a new cluster.
func (b backups) finish(t *testing.T, written int) {
	now := time.Now()
	for url, follower := range b {
		testkit.Retry(t, "the backup catches up", func() error {
			follower.wantRunning(t)
			status, err := backup.ReadStatus(t.Context(), url)
			if err == nil && status.Newest.Before(now) {
				return fmt.Errorf("it is at %v:\n%s", status.Newest, &follower.stderr)
			}
			return err
		})
		follower.Kill()
		target := connect(t, cluster.New(t, cluster.Config{Brokers: 1}))
		_, err := backup.Restore(testkit.Context(t), target, backup.RestoreConfig{From: url})
		testkit.Must(t, err)
		wantResults(t, target, written)
	}
}
