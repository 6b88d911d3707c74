package main

import "context"

const (
	replicas = 3
	// inFlightBytes is the payload that a producer may have unacknowledged, in every system.
	inFlightBytes = 32 << 20
)

// The names of the systems.
const (
	diskSystem    = "disk" // It stores nothing, and only has figures.
	millpond      = "millpond"
	millpondKafka = "millpond-kafka"
	millpondTLS   = "millpond-tls"
	release       = releaseVersion
	releaseKafka  = releaseVersion + "-kafka"
	kafkaSync     = "kafka-sync"
	kafkaDefault  = "kafka-default"
	jetSync       = "jetstream-sync"
	jetDefault    = "jetstream-default"
)

// A system is a product, its settings and its client.
type system struct {
	name, title string
	// install fetches or builds the programs, if need be, and returns their version.
	install func(context.Context, options) (string, error)
	// start returns three processes that are ready to create topics. The context bounds only that.
	start func(context.Context, options) (*testbed, error)
	// kafkaTopics, set only for Kafka, has the settings of its topics.
	kafkaTopics map[string]*string
	// releaseOf, set in place of start, names the system that this is the last release of.
	releaseOf string
}

func (s system) isKafka() bool { return s.kafkaTopics != nil }

// The settings given to a syncing peer make it sync a write before it acknowledges it.
var systems = []system{
	{name: millpond, title: "Millpond", install: installMillpond, start: startMillpond},
	{name: kafkaSync, title: "Kafka, syncing", install: installKafka, start: startKafka, kafkaTopics: map[string]*string{"flush.messages": new("1")}},
	{name: jetSync, title: "JetStream, syncing", install: installJetStream, start: startJetStream("sync_interval: always")},
	{name: release, title: "Millpond " + releaseVersion, install: installRelease, releaseOf: millpond},
	{name: millpondKafka, title: "Millpond, Kafka client", install: installMillpond, start: startMillpondForKafka},
	{name: releaseKafka, title: releaseVersion + ", Kafka client", install: installRelease, releaseOf: millpondKafka},
	{name: kafkaDefault, title: "Kafka, not syncing", install: installKafka, start: startKafka, kafkaTopics: map[string]*string{}},
	{name: millpondTLS, title: "Millpond, TLS", install: installMillpond, start: startMillpondWithTLS},
	{name: jetDefault, title: "JetStream, not syncing", install: installJetStream, start: startJetStream("")},
}

// servers is the processes of a system, numbered from 1. A [cluster.Cluster] is one.
type servers interface {
	Running() []int
	Pid(id int) int
	Dir(id int) string
	Kill(ids ...int)
	LogTails() string
	Close() error
}

// A driver is a system's client, reduced to what the workloads need.
type driver interface {
	createTopic(context.Context, topic) error
	deleteTopic(context.Context, topic) error
	// inSync returns nil if each partition has a leader, and followers that have caught up.
	inSync(context.Context, topic) error
	// leader returns the server that leads the first partition.
	leader(context.Context, topic) (int, error)
	// count returns how many records the servers say that they hold.
	count(context.Context, topic) (int64, error)
	newProducer(context.Context, topic, tuning) (producer, error)
	newConsumer(context.Context, topic) (consumer, error)
	disconnect()
}

// tuning says what a producer should be good at, where its client makes one choose.
type tuning int

const (
	forThroughput tuning = iota
	forLatency
)

// A producer writes a topic's records by number. It is for one goroutine.
type producer interface {
	// enqueue waits only while inFlightBytes are unacknowledged.
	enqueue(ctx context.Context, n int64) error
	// flush waits until all that was enqueued is acknowledged.
	flush(context.Context) error
	// send waits for the acknowledgement, through the loss of a leader if need be.
	send(ctx context.Context, n int64) error
	close()
}

// A consumer reads a topic from its start, once, until ctx ends or something fails.
// It may call each for several partitions at a time.
type consumer func(ctx context.Context, each func(partition int, value []byte) error) error
