package sim_test

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/test/cluster/sim"
)

// site is a cluster whose command lines a test can edit.
type site struct {
	*sim.Cluster
	t *testing.T
	// d is a client of the founders.
	d *embedded.Driver

	mu   sync.Mutex
	edit func(*broker.Config)
}

// onSite runs a test once the topic "orders" has the record "before".
func onSite(t *testing.T, config sim.Config, test func(*testing.T, *site)) {
	t.Parallel()
	s := new(site)
	config.Prepare = func(config *broker.Config) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.edit != nil {
			s.edit(config)
		}
	}
	sim.Test(t, config, func(t *testing.T, c *sim.Cluster) {
		s.Cluster, s.t, s.d = c, t, c.Connect(client.Config{})
		s.d.Create("orders", 1)
		s.write("orders", "before")
		awaitCheckpoint()
		test(t, s)
	})
}

// awaitCheckpoint lets the brokers store their views of the metadata, which are what they believe when they start.
func awaitCheckpoint() { time.Sleep(2 * time.Second) }

// startWith starts one machine with an edited command line.
func (s *site) startWith(id int, edit func(*broker.Config)) {
	set := func(edit func(*broker.Config)) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.edit = edit
	}
	set(edit)
	defer set(nil)
	s.Launch(id)
}

func joining(address string) func(*broker.Config) {
	return func(config *broker.Config) { config.Peers, config.Join = nil, address }
}

func as(id int) func(*broker.Config) { return func(config *broker.Config) { config.ID = id } }

func onItsOwn(id int) func(*broker.Config) {
	return func(config *broker.Config) { config.ID, config.Peers, config.Join = id, nil, "" }
}

func (s *site) start(ids ...int) {
	s.t.Helper()
	testkit.Must(s.t, s.Restart(s.d.Ctx, ids...))
}

func (s *site) only(id int) *embedded.Driver {
	return s.Connect(client.Config{Brokers: []string{s.Addr(id)}})
}

// grow adds brokers, and gives all of them a replica of "orders".
func (s *site) grow(ids ...int) {
	s.t.Helper()
	testkit.Must(s.t, s.Join(s.d.Ctx, ids...))
	_, err := s.d.AlterTopic(s.d.Ctx, client.TopicChange{Name: "orders", ReplicationFactor: int32(len(s.IDs()))})
	testkit.Must(s.t, err)
	s.wantHealth()
	awaitCheckpoint()
}

func (s *site) wantHealth() {
	s.t.Helper()
	testkit.Must(s.t, s.WaitHealthy(testkit.ContextFor(s.t, 10*time.Second)))
}

func (s *site) wantReady(ids ...int) {
	s.t.Helper()
	ctx := testkit.ContextFor(s.t, 10*time.Second)
	for _, id := range ids {
		if err := s.Node(id).Ready(ctx); err != nil {
			s.t.Fatalf("broker %d is not ready: %v", id, err)
		}
	}
}

func (s *site) write(topic, value string) {
	s.t.Helper()
	s.d.Send(client.Record{Topic: topic, Value: []byte(value)})
}

func wantValues(d *embedded.Driver, topic string, want ...string) {
	d.T.Helper()
	var got []string
	for _, record := range d.Records(topic) {
		got = append(got, string(record.Value))
	}
	slices.Sort(got)
	testkit.WantEqual(d.T, "the records of "+topic, got, slices.Sorted(slices.Values(want))...)
}

// wantWhole expects one healthy cluster, that has kept the first record and takes another.
func (s *site) wantWhole() {
	s.t.Helper()
	s.wantHealth()
	s.write("orders", "after")
	for _, id := range s.Running() {
		wantValues(s.only(id), "orders", "before", "after")
	}
}

func (s *site) wantStop(id int, kind error, says ...string) {
	s.t.Helper()
	wait.For(s.t.Context(), s.Exited(id), 10*time.Second)
	if s.Err(id) == nil {
		s.t.Fatalf("broker %d is still running", id)
	}
	if kind == nil {
		kind = s.Err(id)
	}
	testkit.WantError(s.t, s.Err(id), kind, says...)
}

// wantRunning outlasts every wait after which a broker gives up.
func (s *site) wantRunning(ids ...int) {
	s.t.Helper()
	time.Sleep(8 * time.Second)
	for _, id := range ids {
		testkit.Must(s.t, s.Err(id))
	}
}

func (s *site) decommission(id int) {
	s.t.Helper()
	s.Forget(id)
	_, err := s.d.DecommissionBroker(s.d.Ctx, client.Decommission{Broker: int32(id)})
	testkit.Must(s.t, err)
	s.wantHealth()
}
