package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/test/cluster"
)

// TestMain lets this binary be a worker, as the example's own is.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "-worker" {
		main()
		return
	}
	m.Run()
}

func TestPaymentsAddUpAfterARestoreToBeforeADisaster(t *testing.T) {
	t.Parallel()
	ctx, seed := t.Context(), rand.Uint64N(1e6)
	t.Log("seed", seed)
	dir, err := cluster.TempDir()
	testkit.Must(t, err)
	url := "file://" + dir

	old := newBank(t, 3)
	testkit.Must(t, old.createTopics(ctx))
	follower := old.startCLI(t, "backup", "run", "--to", url, "--follow", "--interval", "200ms")
	testkit.Must(t, old.startWorkers(ctx))
	old.awaitBackup(t, url, time.Now())
	sent, noted := old.payAndNoteATime(t, seed)
	storedByThen := old.readTransfers(t, noted)

	// The backup copies the mistake too, and then loses its cluster.
	old.stopWorkers()
	old.runCLI(t, "topic", "delete", ledgerTopic, "--yes")
	if topics := old.awaitBackup(t, url, time.Now()); slices.Contains(topics, ledgerTopic) {
		t.Fatalf("after the delete, the backup's newest topics are %v", topics)
	}
	old.brokers.Kill(old.brokers.IDs()...)
	follower.Kill()
	for _, id := range old.brokers.IDs() {
		testkit.Must(t, os.RemoveAll(old.brokers.Dir(id)))
	}

	b := newBank(t, 4)
	t.Log(b.runCLI(t, "backup", "restore", "--from", url, "--to-time", noted.Format(time.RFC3339Nano)))
	restored := b.readTransfers(t, time.Now())
	if !maps.Equal(restored, storedByThen) {
		t.Fatalf("the %d restored transfers are not the %d that were stored by %v", len(restored), len(storedByThen), noted)
	}
	ledger, err := readLedger(ctx, b.client, client.ReadCommitted)
	testkit.Must(t, err)
	if len(ledger) == 0 || len(ledger) >= 2*len(restored) || len(restored) >= len(sent) {
		t.Fatalf("the cut is not in mid-work: %d entries for %d of %d transfers", len(ledger), len(restored), len(sent))
	}
	t.Logf("restored %d entries for %d of %d transfers", len(ledger), len(restored), len(sent))

	// The workers find their place by themselves. The sender is outside the cluster, and must look.
	testkit.Must(t, b.startWorkers(ctx))
	producer, err := b.client.NewProducer(client.ProducerConfig{})
	testkit.Must(t, err)
	for _, lost := range sent {
		if _, found := restored[lost]; !found {
			_, err := producer.Enqueue(ctx, record(transfersTopic, lost.From, lost))
			testkit.Must(t, err)
		}
	}
	testkit.Must(t, producer.Close(ctx))
	testkit.Must(t, b.awaitIdle(ctx))
	ledger, err = readLedger(ctx, b.client, client.ReadCommitted)
	testkit.Must(t, err)
	testkit.Must(t, audit(t.Output(), sent, ledger))
}

// payAndNoteATime notes a time between kills, at which two workers are busy and the third has left work undone.
func (b *bank) payAndNoteATime(t *testing.T, seed uint64) (sent []transfer, noted time.Time) {
	t.Helper()
	tasks, ctx := errgroup.WithContext(t.Context())
	enough := make(chan struct{})
	tasks.Go(func() (err error) {
		sent, err = sendTransfers(ctx, b.client, seed, enough)
		return err
	})
	tasks.Go(func() error {
		defer close(enough)
		for turn, name := range workerNames {
			if _, err := b.awaitOpenTransaction(ctx, name); err != nil {
				return err
			}
			b.killWorker(name)
			if turn == 1 {
				if err := b.awaitBacklog(ctx, name); err != nil {
					return err
				}
				noted = time.Now().Truncate(time.Millisecond)
			}
			if err := b.startWorkers(ctx); err != nil {
				return err
			}
			if err := b.awaitCaughtUp(ctx); err != nil {
				return err
			}
		}
		return nil
	})
	testkit.Must(t, tasks.Wait())
	return sent, noted
}

// awaitBacklog waits until a dead worker lags by more than the transaction that it may have committed as it died.
func (b *bank) awaitBacklog(ctx context.Context, worker string) error {
	first := int64(-1)
	return b.await(ctx, "a backlog for "+worker, func(ctx context.Context) error {
		description, err := b.client.DescribeGroup(ctx, group)
		var owned, lag int64
		for _, m := range description.Members {
			for _, p := range description.Partitions {
				if m.StaticID == worker && p.Owner == m.ID {
					owned, lag = owned+1, lag+max(p.Lag, 0)
				}
			}
		}
		if err != nil || owned == 0 { // On a slow machine its session may be over, and the others have the backlog.
			return err
		}
		if first < 0 {
			first = lag
		}
		if lag < first+transfersPerSend {
			return fmt.Errorf("it lags by %d", lag)
		}
		return nil
	})
}

// A place is where and when a transfer was stored.
type place struct {
	partition                 int32
	offset, appendMs, eventMs int64
}

func (b *bank) readTransfers(t *testing.T, upTo time.Time) map[transfer]place {
	t.Helper()
	places := map[transfer]place{}
	for r, err := range b.client.Read(t.Context(), client.ReadConfig{Topic: transfersTopic, StopAtEnd: true}) {
		testkit.Must(t, err)
		var stored transfer
		testkit.Must(t, json.Unmarshal(r.Value, &stored))
		if !r.AppendTime.After(upTo) {
			places[stored] = place{r.Partition, r.Offset, r.AppendTime.UnixMilli(), r.EventTime.UnixMilli()}
		}
	}
	return places
}

// awaitBackup waits until a time can be restored, and returns the backup's newest topics.
func (b *bank) awaitBackup(t *testing.T, url string, at time.Time) []string {
	t.Helper()
	var status struct {
		Newest time.Time `json:"newest_time"`
		Topics []string  `json:"topics"`
	}
	testkit.Must(t, b.await(t.Context(), "the backup to follow", func(ctx context.Context) error {
		out, err := b.startCLI(t, "--json", "backup", "status", "--from", url).output(ctx)
		if err == nil {
			err = json.Unmarshal([]byte(out), &status)
		}
		if err == nil && status.Newest.Before(at) {
			err = fmt.Errorf("it has got to %v, and not to %v", status.Newest, at)
		}
		return err
	}))
	return status.Topics
}

func newBank(t *testing.T, size int) *bank {
	t.Helper()
	brokers := cluster.New(t, cluster.Config{Brokers: size, NoProxies: true})
	c, err := client.New(client.Config{Brokers: brokers.Addrs()})
	testkit.Must(t, err)
	b := &bank{brokers: brokers, client: c, workers: map[string]*cluster.Process{}}
	t.Cleanup(func() {
		b.stopWorkers()
		_ = c.Close()
	})
	return b
}

// A cli is a process of the client program.
type cli struct {
	*cluster.Process
	stdout, stderr bytes.Buffer
}

func (b *bank) startCLI(t *testing.T, args ...string) *cli {
	t.Helper()
	program, err := cluster.Build("./cmd/client")
	testkit.Must(t, err)
	c, cmd := new(cli), exec.Command(program, append([]string{"-b", strings.Join(b.brokers.Addrs(), ",")}, args...)...)
	cmd.Stdout, cmd.Stderr = &c.stdout, &c.stderr
	c.Process, err = cluster.StartProcess(cmd)
	testkit.Must(t, err)
	t.Cleanup(func() {
		c.Kill()
		if t.Failed() && c.stderr.Len() > 0 {
			t.Logf("stderr of %q:\n%s", args, &c.stderr)
		}
	})
	return c
}

func (c *cli) output(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := c.Wait(ctx); err != nil {
		return "", err
	}
	return c.stdout.String(), nil
}

func (b *bank) runCLI(t *testing.T, args ...string) string {
	t.Helper()
	out, err := b.startCLI(t, args...).output(t.Context())
	testkit.Must(t, err)
	return out
}
