package traffic

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/test/cluster/internal/history"
)

const (
	// maxReplayed is about how many records a replay reads.
	maxReplayed = 50
	// maxDoom is how long the doomed topic may outlast the warm-up.
	maxDoom = 5 * time.Second
)

var (
	tiered = []history.Partition{events[0], events[1], trimmed, copies, expiring}
	// doomed is written to until it is deleted, among the faults. Its records are not in the history.
	doomed = history.Partition{Topic: "doomed"}
)

// withTiers has the topics that are not compacted keep little on the brokers, and adds the doomed one.
func (w *Workload) withTiers(specs []client.TopicSpec) []client.TopicSpec {
	if w.OldBrokers {
		return specs
	}
	type limit struct{ key, value string }
	// With the first, even a reader that keeps up often goes to the store. The last leaves a log of many segments to repair and copy.
	limits := []limit{{"local.retention.ms", "0"}, {"local.retention.ms", "300ms"}, {"local.retention.bytes", "4KiB"}, {"local.retention.ms", "5s"}}
	choices := map[string][]limit{
		eventsTopic: limits, trimmed.Topic: limits[:3], copies.Topic: limits[:2], expiring.Topic: limits[:1], doomed.Topic: limits[:1],
	}
	specs = append(specs, client.TopicSpec{Name: doomed.Topic, Config: map[string]string{"segment.bytes": "4KiB"}})
	for _, spec := range specs {
		if from := choices[spec.Name]; from != nil {
			local := pick(w.seeds, from...)
			spec.Config["remote.storage.enable"], spec.Config[local.key] = "true", local.value
		}
	}
	return specs
}

func (w *Workload) startTierActors() {
	if w.OldBrokers {
		return
	}
	w.startActor(&w.readers, "replayer", w.hasty, func(a *actor) { a.replay(a.replayOnce) })
	w.startActor(&w.readers, "kafka-replayer", nil, func(a *actor) { a.replay(a.replayKafka) })
	w.startActor(&w.writers, "doomsayer", w.hasty, (*actor).doom)
}

// replay keeps sending a new reader to some offset that is only in the store, which may be inside a batch or a transaction.
func (a *actor) replay(read func(context.Context, history.Poll)) {
	for a.pace(retryPause) {
		p := pick(a.random, tiered...)
		offsets, _ := a.readEnd(p) // A read that fails says nothing.
		remote := offsets.GetLocalStartOffset() - offsets.GetStartOffset()
		if remote <= 0 {
			continue
		}
		ctx, cancel := context.WithTimeout(a.ctx, 2*hastyTimeout)
		read(ctx, history.Poll{Reader: a.unique(), Partition: p, From: offsets.GetStartOffset() + a.random.Int64N(remote), Uncommitted: a.random.IntN(4) == 0})
		cancel()
		a.linger(hastyTimeout / 2)
	}
}

func (a *actor) replayOnce(ctx context.Context, poll history.Poll) {
	config := cursor{partition: poll.Partition, uncommitted: poll.Uncommitted}.config(client.AtOffset(poll.From))
	config.StopAtStable = !poll.Uncommitted
	config.StopAtEnd = poll.Uncommitted
	poll.Start = a.Recorder.Now()
	for batch, err := range a.client.ReadBatches(ctx, config) {
		if gone, ok := errors.AsType[*client.OutOfRangeError](err); ok && gone.Lost() > 0 && (poll.Partition == trimmed || poll.Partition == expiring) {
			return
		} else if err != nil {
			a.note(err)
			return
		}
		poll.Start = a.record(poll, batch).End
		if batch.Next.Offset > poll.From+maxReplayed {
			return
		}
	}
}

func (a *actor) replayKafka(ctx context.Context, poll history.Poll) {
	isolation := kgo.ReadCommitted()
	if poll.Uncommitted {
		isolation = kgo.ReadUncommitted()
	}
	k, err := a.dialKafka(kgo.FetchIsolationLevel(isolation), kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{poll.Partition.Topic: {poll.Partition.Number: kgo.NewOffset().At(poll.From)}}))
	if err != nil {
		a.surprise(err)
		return
	}
	defer k.close()
	for polled := 0; polled < maxReplayed && ctx.Err() == nil; {
		for _, got := range a.pollKafka(ctx, k, poll) {
			polled += len(got.Records)
		}
	}
}

// probe writes a record and reads it back, again and again. It needs no store, even if every other reader of the partition does.
func (a *actor) probe(p history.Partition) {
	producer, err := a.client.NewProducer(client.ProducerConfig{Partitioner: client.ExplicitPartition, DeliveryTimeout: hastyTimeout})
	if err != nil {
		a.surprise(err)
		return
	}
	defer producer.Close(a.ctx)
	for a.pace(retryPause) {
		_, _ = a.readEnd(p) // This tells the checker which readers are behind the local start.
		if offset, err := a.send(a.ctx, producer, history.Write{Partition: p})(); err == nil {
			ctx, cancel := context.WithTimeout(a.ctx, hastyTimeout)
			a.replayOnce(ctx, history.Poll{Reader: a.unique(), Partition: p, From: offset, Uncommitted: true})
			cancel()
		}
	}
}

// doom deletes a topic while its leader is storing objects.
func (a *actor) doom() {
	producer, err := a.client.NewProducer(client.ProducerConfig{DeliveryTimeout: hastyTimeout})
	if err != nil {
		a.surprise(err)
		return
	}
	defer producer.Close(a.ctx)
	for life, warmAt := a.upTo(maxDoom), time.Now(); a.pace(retryPause); {
		if !wait.Closed(a.warm) {
			warmAt = time.Now()
		} else if time.Since(warmAt) > life && a.deleteDoomed() == nil {
			return
		}
		_, _ = producer.Send(a.ctx, client.Record{Topic: doomed.Topic}) // The topic may have gone.
	}
}

func (a *actor) deleteDoomed() error {
	err := a.client.DeleteTopic(a.ctx, doomed.Topic)
	if errors.Is(err, client.ErrUnknownTopic) { // An earlier attempt took effect.
		return nil
	}
	a.note(err)
	return err
}

func (a *actor) awaitDoomedObjects() error {
	if a.OldBrokers {
		return nil
	}
	return a.await(fmt.Sprintf("an object of %v", doomed), func() error {
		offsets, err := a.readEnd(doomed)
		if err == nil && offsets.GetRemoteEndOffset() == 0 {
			return errors.New("it has none")
		}
		return err
	})
}
