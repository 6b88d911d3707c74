// Package traffic runs a seeded workload against a cluster and records its history.
// It leaves judging that to package checker, and knows nothing of faults.
//
// The seed fixes what each client does, but not how the clients interleave.
package traffic

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/storage/tier"
	"github.com/millpond-log/millpond/test/cluster/internal/history"
)

const (
	// The patient client outlasts any fault. The hasty one gives up within some,
	// which leaves writes and transactions of unknown outcome.
	patientTimeout = time.Minute
	hastyTimeout   = time.Second
	retryPause     = 25 * time.Millisecond

	eventsTopic = "events"
)

var (
	events   = []history.Partition{{Topic: eventsTopic}, {Topic: eventsTopic, Number: 1}}
	trimmed  = history.Partition{Topic: "trimmed"}
	table    = history.Partition{Topic: "table"} // compacted
	copies   = history.Partition{Topic: "copies"}
	expiring = history.Partition{Topic: "expiring"}
	sources  = []history.Partition{events[0], events[1], trimmed, table}
	// lasting has the partitions that keep their latest record.
	lasting    = []history.Partition{events[0], events[1], trimmed, table, copies}
	partitions = []history.Partition{events[0], events[1], trimmed, table, copies, expiring}
)

// Topics lists the topics that a workload creates.
func Topics() []string { return topicsOf(partitions) }

func topicsOf(partitions []history.Partition) (topics []string) {
	for _, p := range partitions {
		topics = append(topics, p.Topic)
	}
	return slices.Compact(topics)
}

// Config describes a workload.
type Config struct {
	Seed uint64
	// Brokers returns the addresses of the cluster's members at the moment.
	Brokers func() []string
	// KafkaBrokers does the same for their Kafka listeners.
	KafkaBrokers func() []string
	Recorder     *history.Recorder
	// Dial makes every connection, of both protocols. The default is TCP.
	Dial func(ctx context.Context, address string) (net.Conn, error)
	// Pace multiplies the pauses between operations: at 10 there are about a tenth as many,
	// and clients poll less often. The default, and the least, is 1.
	Pace float64
	// OldBrokers leaves out the clients that need the latest feature level from the start, and tiered storage.
	// Without it the brokers need an object store.
	OldBrokers bool
}

// A Workload is the clients of one run.
type Workload struct {
	Config
	patient, hasty *client.Client
	direct         directory
	seeds          *rand.Rand
	conductor      conductor
	groups         []history.Group
	eventsID       uuid.UUID
	// topics has the names of the topics, by id.
	topics map[string]string
	// warm is closed at the end of WarmUp.
	warm chan struct{}

	// The sets stop in this order.
	writers, members, readers actorSet

	mu sync.Mutex
	// acknowledged has the highest offset that a write was given in each partition.
	acknowledged map[history.Partition]int64
	// positions has the next offset that each plain reader is due.
	positions map[cursor]int64
	// lastErrors has each actor's latest error, excused or not.
	lastErrors map[string]history.Failure
	touches    int
}

// An actorSet is actors that are stopped together.
type actorSet struct {
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
}

func (c *actorSet) stop() {
	c.cancel()
	c.running.Wait()
}

// Start creates the topics and starts the clients. ctx bounds only that. The caller must Close the workload.
func Start(ctx context.Context, config Config) (_ *Workload, err error) {
	config.Pace = max(config.Pace, 1)
	w := &Workload{
		Config: config, seeds: rand.New(rand.NewPCG(config.Seed, 2)),
		acknowledged: map[history.Partition]int64{}, positions: map[cursor]int64{}, lastErrors: map[string]history.Failure{},
		conductor: conductor{active: map[string]bool{}}, topics: map[string]string{}, warm: make(chan struct{}),
		groups: []history.Group{{Name: billingGroup, Partitions: events}, {Name: copyGroup, Partitions: events}, {Name: kafkaGroup, Partitions: events}},
	}
	w.direct = directory{dial: w.Dial, redial: w.stretch(2*retryPause, directTimeout)}
	for _, c := range []*actorSet{&w.writers, &w.members, &w.readers} {
		c.ctx, c.cancel = context.WithCancel(context.Background())
	}
	if w.patient, err = w.newClient(patientTimeout); err != nil {
		return nil, err
	}
	if w.hasty, err = w.newClient(hastyTimeout); err != nil {
		return nil, errors.Join(err, w.patient.Close())
	}
	if err := errors.Join(w.createTopics(ctx), w.prepareConsumerGroup(ctx), w.prepareRacks(ctx)); err != nil {
		w.Close()
		return nil, err
	}
	w.Recorder.With(func(h *history.History) {
		h.Partitions, h.Groups, h.StoreGroups, h.Pace = partitions, w.groups, storeGroups, w.Pace
		h.CopyGroup, h.ExpiringTopic, h.Tiered = copyGroup, expiring.Topic, !w.OldBrokers
	})
	w.startActors()
	return w, nil
}

func (w *Workload) newClient(timeout time.Duration) (*client.Client, error) {
	seeds, dial := w.bootstrap(w.Brokers)
	return client.New(client.Config{Brokers: seeds, Dial: dial, Timeout: timeout})
}

// createTopics makes the segments so small that they roll several times a second, and has
// retention and compaction find work in each of their rounds.
func (w *Workload) createTopics(ctx context.Context) error {
	for _, spec := range w.withTiers([]client.TopicSpec{
		{Name: eventsTopic, Partitions: int32(len(events)), Config: map[string]string{"segment.bytes": fmt.Sprint(4096 << w.seeds.IntN(4))}},
		{Name: trimmed.Topic, Config: map[string]string{"segment.bytes": "4KiB"}},
		{Name: copies.Topic, Config: map[string]string{"segment.bytes": "16KiB"}},
		{Name: expiring.Topic, Config: map[string]string{"segment.bytes": "4KiB", "retention.ms": "500ms"}},
		{Name: table.Topic, Config: map[string]string{
			"segment.bytes": "4KiB", "segment.ms": "200ms", "cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0.1", "delete.retention.ms": "1s",
		}},
	}) {
		spec.Config["message.timestamp.type"] = "LogAppendTime" // Or Kafka's readers would not see append times.
		topic, err := w.patient.CreateTopic(ctx, spec)
		if err != nil {
			return fmt.Errorf("create topic %q: %w", spec.Name, err)
		}
		w.topics[topic.ID] = spec.Name
		if spec.Name == eventsTopic {
			w.eventsID = uuid.MustParse(topic.ID)
		}
	}
	return nil
}

func (w *Workload) startActors() {
	for name, c := range []*client.Client{w.patient, w.hasty} {
		w.startProducer(fmt.Sprint("producer", name), c, sources, 30*time.Millisecond)
		w.startClient(&w.writers, history.Client{Name: fmt.Sprint("transactor", name), Role: history.Transactor}, c, (*actor).transact)
		w.startActor(&w.writers, fmt.Sprint("committer", name), nil, (*actor).useOffsetStore)
		w.startClient(&w.members, history.Client{Name: fmt.Sprint("biller", name), Role: history.Member, Group: billingGroup}, w.patient, (*actor).bill)
		w.startClient(&w.members, history.Client{Name: fmt.Sprint("copier", name), Role: history.Member, Group: copyGroup}, c, (*actor).copyEvents)
		w.startActor(&w.readers, fmt.Sprint("watcher", name), nil, (*actor).watch)
	}
	w.startActor(&w.writers, "trimmer", nil, (*actor).trim)
	w.startProducer("expiring-producer", w.patient, []history.Partition{expiring}, 80*time.Millisecond)
	w.startClient(&w.writers, history.Client{Name: "holder", Role: history.Holder}, w.patient, (*actor).hold)
	for _, p := range partitions {
		w.startReader(cursor{partition: p}, w.patient)
		if slices.Contains(sources, p) {
			w.startReader(cursor{partition: p, uncommitted: true}, w.hasty)
		}
	}
	w.startKafkaActors()
	w.startRackReaders()
	w.startConsumerGroup()
	w.startTierActors()
}

// Close stops the clients, after which the history is complete.
func (w *Workload) Close() {
	for _, c := range []*actorSet{&w.writers, &w.members, &w.readers} {
		c.cancel()
	}
	// This ends the waits that outlast a context. What it fails is in the history.
	_, _ = w.patient.Close(), w.hasty.Close()
	for _, c := range []*actorSet{&w.writers, &w.members, &w.readers} {
		c.stop()
	}
	w.direct.close()
}

// An actor is one client's goroutine.
type actor struct {
	*Workload
	ctx    context.Context
	name   string
	client *client.Client
	random *rand.Rand
	serial int
	turns  int
	// answering is the broker that answered the last direct call, if one did.
	answering string
}

func (w *Workload) newActor(ctx context.Context, name string, c *client.Client) *actor {
	return &actor{Workload: w, ctx: ctx, name: name, client: c, random: rand.New(rand.NewPCG(w.seeds.Uint64(), 0))}
}

func (w *Workload) startActor(into *actorSet, name string, c *client.Client, work func(*actor)) {
	a := w.newActor(into.ctx, name, c)
	w.conductor.setActive(name, true)
	into.running.Go(func() {
		defer w.conductor.setActive(name, false)
		work(a)
	})
}

// startClient starts an actor that must make progress whenever that is demanded.
func (w *Workload) startClient(into *actorSet, as history.Client, c *client.Client, work func(*actor)) {
	w.Recorder.With(func(h *history.History) { h.Clients = append(h.Clients, as) })
	w.startActor(into, as.Name, c, work)
}

// unique returns a name that no other call in the run returns.
func (a *actor) unique() string {
	a.serial++
	return fmt.Sprintf("%s-%d", a.name, a.serial)
}

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

// choose is pick, except that it takes each in turn while progress is urgent, so that none is left out by chance.
func choose[T any](a *actor, from []T) T {
	if !a.conductor.in(urgent) {
		return pick(a.random, from...)
	}
	a.turns++
	return from[a.turns%len(from)]
}

// excused are the errors that a fault, or the end of the run, can cause.
var excused = []error{
	context.Canceled, context.DeadlineExceeded, client.ErrClosed, errOnPurpose,
	client.ErrUnavailable, client.ErrOutcomeUnknown, client.ErrDiskFull,
	client.ErrDamaged, // while the peers that could repair it are out of reach
	client.ErrAborted, client.ErrTransactionEnded, client.ErrStopped, client.ErrNotOwner,
}

var errOnPurpose = errors.New("the workload chose to fail")

// note records an error unless a fault can cause it.
func (a *actor) note(err error) {
	a.remember(err)
	if err != nil && strings.Contains(err.Error(), tier.ErrDamaged.Error()) { // No fault harms an object.
		a.surprise(err)
		return
	}
	for _, excuse := range excused {
		if err == nil || errors.Is(err, excuse) {
			return
		}
	}
	a.surprise(err)
}

// remember keeps an error that may explain why the actor is stuck.
func (a *actor) remember(err error) {
	if err == nil || errors.Is(err, errOnPurpose) || errors.Is(err, context.Canceled) {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.lastErrors[a.name] = history.Failure{At: a.Recorder.Now(), Error: err.Error()}
}

func (a *actor) surprise(err error) {
	a.Recorder.With(func(h *history.History) {
		h.Surprises = append(h.Surprises, fmt.Sprintf("%s at %v: %v", a.name, a.Recorder.Now(), err))
	})
}

func outcomeOf(err error) (outcome history.Outcome, reason string) {
	switch {
	case err == nil:
		return history.Done, ""
	case errors.Is(err, client.ErrOutcomeUnknown):
		return history.Unknown, err.Error()
	}
	return history.Refused, err.Error()
}
