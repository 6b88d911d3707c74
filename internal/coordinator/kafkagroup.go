package coordinator

import (
	"maps"
	"slices"
	"time"

	"github.com/millpond-log/millpond/internal/coordinator/classic"
	"github.com/millpond-log/millpond/internal/coordinator/consumer"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/wait"
)

// maxKafkaGroups bounds those that one coordinator runs at a time.
const maxKafkaGroups = 100_000

// kafkaGroup runs a group of Kafka's clients for one term, under whichever protocol it has.
type kafkaGroup struct {
	// mu is held while a record is replicated, so that nobody hears of a state that could be lost.
	mu   wait.Lock
	name string
	// consumers is nil unless it has members, and then classic has none.
	classic   *classic.Group
	consumers *consumer.Group
	waiting   map[classic.Ticket]chan<- classic.Answer
	tickets   classic.Ticket
	// answers has those that consumers has given to classic members since the last flush.
	answers []classic.Answer
	// retired says that the runtime has let go of it.
	retired bool
}

func (g *kafkaGroup) restore(machine *coordstate.Machine, now time.Time) {
	g.classic, g.consumers = classic.Restore(machine.Classic(g.name), now), nil
	if record := machine.Consumers(g.name); len(record.GetMembers()) > 0 {
		g.consumers = consumer.Restore(record, now)
	}
}

// flush returns the command that records a change, or nil, and the answers that wait for it.
func (g *kafkaGroup) flush(now time.Time) (*statepb.CoordinatorCommand, []classic.Answer) {
	record, answers := g.classic.Flush()
	answers, g.answers = append(answers, g.answers...), nil
	if consumers := g.consumers; consumers != nil {
		record = consumers.Downgrade()
		if record != nil || consumers.Idle() {
			g.classic, g.consumers = classic.Restore(record, now), nil
		}
		if change := consumers.Flush(); record == nil && change != nil {
			change.Group = g.name
			return &statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_RecordConsumers{RecordConsumers: change}}, answers
		}
	}
	if record == nil {
		return nil, answers
	}
	return &statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_RecordClassic{RecordClassic: &statepb.RecordClassic{Group: g.name, Classic: record}}}, answers
}

func (g *kafkaGroup) answer(ticket classic.Ticket, a classic.Answer) {
	a.To = ticket
	g.answers = append(g.answers, a)
}

// These four take the requests of classic members.

func (g *kafkaGroup) join(ticket classic.Ticket, j classic.Join, in consumer.Input) {
	if g.consumers != nil {
		g.answer(ticket, g.consumers.Join(j, in))
		return
	}
	g.classic.Join(ticket, j, in.Now)
}

func (g *kafkaGroup) sync(ticket classic.Ticket, s classic.Sync, in consumer.Input) {
	if g.consumers != nil {
		g.answer(ticket, g.consumers.Sync(s, in.Now))
		return
	}
	g.classic.Sync(ticket, s, in.Now)
}

func (g *kafkaGroup) heartbeat(caller *statepb.ClassicCaller, in consumer.Input) error {
	if g.consumers != nil {
		return g.consumers.ClassicHeartbeat(caller, in)
	}
	return g.classic.Heartbeat(caller, in.Now)
}

func (g *kafkaGroup) leave(leavers []*statepb.ClassicCaller, in consumer.Input) []error {
	if g.consumers != nil {
		return g.consumers.Leave(leavers, in)
	}
	return g.classic.Leave(leavers, in.Now)
}

// lockKafkaGroup returns a group's runner, locked.
func (r *runtime) lockKafkaGroup(name string) (*kafkaGroup, error) {
	for {
		r.mu.Lock()
		g := r.kafkaGroups[name]
		if g == nil && len(r.kafkaGroups) < maxKafkaGroups {
			g = &kafkaGroup{name: name, waiting: map[classic.Ticket]chan<- classic.Answer{}}
			r.kafkaGroups[name] = g
		}
		r.mu.Unlock()
		if g == nil {
			return nil, errcode.New(errcode.Unavailable, "a coordinator runs at most %d groups", maxKafkaGroups)
		}
		g.mu.Lock()
		if !g.retired {
			if g.classic == nil {
				g.restore(r.leader.Applied(), time.Now())
			}
			return g, nil
		}
		g.mu.Unlock()
	}
}

// changeKafkaGroup changes a group, replicates what must be, and then gives the answers that are due.
func (r *runtime) changeKafkaGroup(name string, change func(*kafkaGroup, consumer.Input)) error {
	g, err := r.lockKafkaGroup(name)
	if err != nil {
		return err
	}
	defer g.mu.Unlock()
	return r.changeLocked(g, change)
}

func (r *runtime) changeLocked(g *kafkaGroup, change func(*kafkaGroup, consumer.Input)) (err error) {
	change(g, consumer.Input{Now: time.Now(), View: r.Metadata.View(), Crowded: !r.leader.Applied().HasRoomForMember()})
	command, answers := g.flush(time.Now())
	if command != nil {
		// Not the request's context: other members depend on the outcome.
		_, err = r.commit(r.Tasks.Context(), command)
	}
	if err != nil {
		g.restore(r.leader.Applied(), time.Now())
		answers = nil
		for ticket := range g.waiting {
			answers = append(answers, classic.Answer{To: ticket, Err: err})
		}
	}
	for _, answer := range answers {
		g.waiting[answer.To] <- answer
		delete(g.waiting, answer.To)
	}
	g.retired = g.classic.Idle() && g.consumers == nil
	if g.retired {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.kafkaGroups, g.name)
	}
	return err
}

// adoptKafkaGroups starts the sessions of the members that a new leader finds recorded.
func (r *runtime) adoptKafkaGroups() {
	for _, group := range r.leader.Applied().Summaries() {
		if len(group.Classic.GetMembers())+len(group.Consumers.GetMembers()) > 0 {
			_ = r.changeKafkaGroup(group.Name, func(*kafkaGroup, consumer.Input) {}) // there is nothing to record
		}
	}
}

// tickKafkaGroups leaves a busy group to the next round, so that one with a costly pattern holds up no other's timeouts.
func (r *runtime) tickKafkaGroups() {
	r.mu.Lock()
	groups := slices.Collect(maps.Values(r.kafkaGroups))
	r.mu.Unlock()
	for _, g := range groups {
		if g.mu.TryLock() {
			r.tickLocked(g)
			g.mu.Unlock()
		}
	}
}

func (r *runtime) tickLocked(g *kafkaGroup) {
	if g.retired || g.classic == nil { // it has gone, or its first request has yet to restore it
		return
	}
	var evicted []string
	// After a failure the group is back at its last record, and the timeout comes round again.
	err := r.changeLocked(g, func(g *kafkaGroup, in consumer.Input) {
		g.classic.Tick(in.Now)
		if g.consumers != nil {
			evicted = g.consumers.Tick(in, time.Duration(in.View.GroupSettings(g.name).SessionMs)*time.Millisecond)
		}
	})
	if err == nil && len(evicted) > 0 {
		r.Logger.Info("evicted members that were silent or stuck", "group", g.name, "members", evicted)
	}
}
