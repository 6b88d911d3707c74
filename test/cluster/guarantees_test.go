package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"testing"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

const copies = "copies"

func init() { roles["copier"] = runCopier }

// runCopier copies the fixture's topic to another. Its arguments are the
// guarantee, the step at which to stall until it is killed, and the brokers.
func runCopier(ctx context.Context, args []string) error {
	number, err := strconv.Atoi(args[0])
	if err != nil {
		return err
	}
	guarantee := client.Guarantee(number)
	reach := func(step string) {
		fmt.Println(step)
		if step == args[1] {
			<-ctx.Done()
		}
	}
	c, err := client.New(client.Config{Brokers: args[2:]})
	if err != nil {
		return err
	}
	producer, err := c.NewProducer(client.ProducerConfig{Guarantee: guarantee})
	if err != nil {
		return err
	}
	g, err := c.JoinGroup(ctx, client.GroupConfig{Group: group, Topics: []string{topic}, Guarantee: guarantee, StaticID: "copier", SessionTimeout: 10 * patience})
	if err != nil {
		return err
	}
	return g.Run(ctx, func(ctx context.Context, batch client.Batch) error {
		send := producer.Send
		if tx := batch.Txn(); tx != nil {
			send = tx.Send
		}
		for _, r := range batch.Records {
			reach("read " + string(r.Value))
			if _, err := send(ctx, client.Record{Topic: copies, Value: r.Value}); err != nil {
				return err
			}
			reach("wrote " + string(r.Value))
		}
		return nil
	})
}

func (f *fixture) startCopier(guarantee client.Guarantee, stallAt string) *child {
	f.t.Helper()
	return spawn(f.t, exec.Command(os.Args[0], append([]string{"copier", strconv.Itoa(int(guarantee)), stallAt}, f.Addrs()...)...))
}

// awaitCommitted waits for the group to reach an offset in the fixture's partition.
func (f *fixture) awaitCommitted(offset int64) {
	f.t.Helper()
	eventually(f.t, fmt.Sprint("the commit of offset ", offset), func() error {
		offsets, err := f.client.FetchOffsets(f.ctx, group, topic)
		testkit.Must(f.t, err)
		if len(offsets) != 1 || offsets[0].Offset != offset {
			return fmt.Errorf("the group is at %v", offsets)
		}
		return nil
	})
}

// Each guarantee meets the same fault. The first worker to get m2 is killed
// before it writes the copy, and the second, if there is one, just after.
func TestGuaranteesDifferWhenWorkersAreKilledOnM2(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		name      string
		guarantee client.Guarantee
		want      []string
		written   []string // With what was aborted.
	}{
		{"at most once", client.AtMostOnce, []string{"m1", "m3"}, []string{"m1", "m3"}},
		{"at least once", client.AtLeastOnce, []string{"m1", "m2", "m2", "m3"}, []string{"m1", "m2", "m2", "m3"}},
		{"exactly once", client.ExactlyOnce, []string{"m1", "m2", "m3"}, []string{"m1", "m2", "m2", "m3"}},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, loneBroker, nil)
			f.addTopic(copies, 1)

			worker := f.startCopier(test.guarantee, "read m2")
			f.sendValues(topic, "m1")
			f.awaitCommitted(1) // Or m1 would share the fate of m2.
			f.sendValues(topic, "m2")
			worker.stdout.await(t, "read m2")
			worker.Kill()

			worker = f.startCopier(test.guarantee, "wrote m2")
			f.sendValues(topic, "m3")
			if worker.stdout.await(t, "wrote (m2|m3)")[0] == "m2" {
				worker.Kill()
				worker = f.startCopier(test.guarantee, "never")
			}
			worker.stdout.await(t, "wrote m3")
			f.awaitCommitted(3)
			f.awaitNoTransactions()

			f.wantVisible(copies, test.want...)
			testkit.WantEqual(t, "an uncommitted read", f.visible(copies, pb.Isolation_ISOLATION_UNCOMMITTED), test.written...)
		})
	}
}

func TestOnlyAtMostOnceDoesNotResendAfterALostAcknowledgement(t *testing.T) {
	t.Parallel()
	f := newFixture(t, loneBroker, nil)
	for guarantee, want := range map[client.Guarantee]error{client.AtMostOnce: client.ErrOutcomeUnknown, client.AtLeastOnce: nil, client.ExactlyOnce: nil} {
		f.producer = f.newProducer(client.ProducerConfig{Guarantee: guarantee})
		f.append(1)
		f.DropReplies(1)
		unheard := f.enqueue(1)[0]
		eventually(t, "the record to be stored", func() error {
			if stored := len(f.visible(topic, pb.Isolation_ISOLATION_COMMITTED)); stored < len(f.want) {
				return fmt.Errorf("%d of %d records are", stored, len(f.want))
			}
			return nil
		})
		f.restart(1) // Ends the connection, whether or not the reply had set out.
		f.HealAll()
		if _, err := unheard.ack.Wait(f.ctx); !errors.Is(err, want) {
			t.Errorf("guarantee %d: the send gave %v, want %v", guarantee, err, want)
		}
		f.append(1)
	}
	f.wantLog()
}
