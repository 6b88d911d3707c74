package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/cluster/setting"
)

// holdsTimeout keeps a metadata group without a leader from holding up a command that can do without it.
const holdsTimeout = 2 * time.Second

type holdAdd struct {
	topic option[string]
	until option[time.Time]
}

func (c *holdAdd) bind(flags *pflag.FlagSet) {
	c.topic.bind(flags, "topic", "", "the `TOPIC` to hold", nonEmpty)
	c.until.bind(flags, "until", "", "end by itself at this `TIME`, or after a span such as 30d, 6mo or 10y", parseUntil)
}

func parseUntil(text string) (time.Time, error) {
	now := time.Now()
	if ms, ok := setting.ParseSpan(strings.TrimSpace(text)); ok {
		return time.UnixMilli(now.UnixMilli() + min(ms, math.MaxInt64-now.UnixMilli())), nil
	}
	t, err := parseTime(text)
	switch {
	case err != nil:
		return t, fmt.Errorf("%w; or a span ahead such as 30d, 6mo or 10y", err)
	case !t.After(now):
		return t, errors.New("that time has passed; give a later one, or a span ahead such as 30d, 6mo or 10y")
	}
	return t, nil
}

func (c *holdAdd) run(ctx context.Context, e *env, args []string) error {
	if !c.topic.given {
		return misuse("--topic is missing")
	}
	hold, err := await(ctx, e, e.client.AddHold, client.HoldSpec{Name: args[0], Topic: c.topic.value, Until: c.until.value})
	if errors.Is(err, client.ErrOutcomeUnknown) {
		return advisedError{err, "Do not rely on the hold yet. See what is down with 'client cluster status', and run this command again."}
	} else if err != nil {
		return err
	}
	return e.print(addedHold{recordHold(hold)})
}

type addedHold struct{ holdRecord }

func (r addedHold) writeText(w io.Writer) {
	fmt.Fprintf(w, "Topic %q is under hold %q, in every partition. Nothing is removed until %s.\n", r.Topic, r.Name, r.end())
}

// holdRecord has null for what has not happened, and for no end.
type holdRecord struct {
	Name       string           `json:"name"`
	Topic      string           `json:"topic"`
	TopicID    string           `json:"topic_id"`
	State      client.HoldState `json:"state"`
	Until      *time.Time       `json:"until"`
	PlacedBy   string           `json:"placed_by"`
	Placed     time.Time        `json:"placed"`
	ReleasedBy *string          `json:"released_by"`
	Released   *time.Time       `json:"released"`
}

func recordHold(h client.Hold) holdRecord {
	r := holdRecord{Name: h.Name, Topic: h.Topic, TopicID: h.TopicID, State: h.State, PlacedBy: h.PlacedBy, Placed: h.Placed}
	if !h.Until.IsZero() {
		r.Until = &h.Until
	}
	if h.State == client.HoldReleased {
		r.ReleasedBy, r.Released = &h.ReleasedBy, &h.Released
	}
	return r
}

// end completes "until".
func (r holdRecord) end() string {
	if r.Until == nil {
		return "it is released"
	}
	return r.Until.Format(time.RFC3339)
}

type holdRecords []holdRecord

// inForce returns those in force that match, and never nil.
func (r holdRecords) inForce(match func(holdRecord) bool) holdRecords {
	return slices.DeleteFunc(append(holdRecords{}, r...), func(h holdRecord) bool { return h.State != client.HoldInForce || !match(h) })
}

func (r holdRecords) String() string {
	var holds []string
	for _, h := range r {
		holds = append(holds, fmt.Sprintf("hold %q until %s", h.Name, h.end()))
	}
	return strings.Join(holds, ", and ")
}

func (r holdRecords) writeText(w io.Writer) {
	fmt.Fprintln(w, "NAME\tTOPIC\tSTATE\tUNTIL\tPLACED\tRELEASED")
	for _, h := range r {
		until, released := "-", "-"
		if h.Until != nil {
			until = h.end()
		}
		if h.Released != nil {
			released = h.Released.Format(time.RFC3339) + " by " + printable(*h.ReleasedBy)
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s by %s\t%s\n", printable(h.Name), h.Topic, strings.ReplaceAll(string(h.State), "_", " "),
			until, h.Placed.Format(time.RFC3339), printable(h.PlacedBy), released)
	}
}

func holdList(ctx context.Context, e *env, _ []string) (report, error) {
	return listHolds(ctx, e)
}

func listHolds(ctx context.Context, e *env) (holdRecords, error) {
	holds, err := awaitList(ctx, e, e.client.ListHolds)
	return listOf(holds, recordHold), err
}

// holdsOn returns the holds in force on a topic. If the cluster cannot say, it warns and returns nil.
func holdsOn(ctx context.Context, e *env, topic client.Topic) holdRecords {
	ctx, cancel := context.WithTimeout(ctx, holdsTimeout)
	defer cancel()
	holds, err := listHolds(ctx, e)
	if err != nil {
		e.Notef("warning: cannot tell whether topic %q is held: %v", topic.Name, err)
		return nil
	}
	return holds.inForce(func(h holdRecord) bool { return h.TopicID == topic.ID })
}

// checkNotHeld spares the user a question whose answer could not matter. The brokers refuse in any case.
func checkNotHeld(ctx context.Context, e *env, topic client.Topic) error {
	if holds := holdsOn(ctx, e, topic); len(holds) > 0 {
		return fmt.Errorf("%w: nothing can be removed from %q, which is under %s", client.ErrHeld, topic.Name, holds)
	}
	return nil
}
