package cli

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/position"
)

// option is a flag that is checked as it is read, and that knows whether it was given.
type option[T any] struct {
	value T
	given bool
	text  string
	parse func(string) (T, error)
}

func (o *option[T]) bind(flags *pflag.FlagSet, name, short, usage string, parse func(string) (T, error)) {
	o.parse = parse
	flags.VarP(o, name, short, usage)
}

func (o *option[T]) Set(text string) (err error) {
	if o.given && text != o.text {
		return fmt.Errorf("it was already given as %q", o.text)
	}
	o.value, err = o.parse(text)
	o.given, o.text = true, text
	return err
}

func (o *option[T]) String() string { return o.text }
func (o *option[T]) Type() string   { return "value" }

func (o *option[T]) or(fallback T) T {
	if o.given {
		return o.value
	}
	return fallback
}

func between[T int32 | int64](least, most T) func(string) (T, error) {
	return func(text string) (T, error) {
		n, err := strconv.ParseInt(text, 10, 64)
		switch {
		case errors.Is(err, strconv.ErrSyntax) || n < int64(least):
			return 0, fmt.Errorf("it must be a whole number, at least %d", least)
		case err != nil || n > int64(most):
			return 0, fmt.Errorf("it must be at most %d", most)
		}
		return T(n), nil
	}
}

var (
	partitionNumber = between[int32](0, math.MaxInt32)
	positiveCount   = between[int32](1, math.MaxInt32)
)

type choice[T any] struct {
	name  string
	value T
}

func oneOf[T any](choices ...choice[T]) func(string) (T, error) {
	return func(text string) (none T, err error) {
		var names []string
		for _, c := range choices {
			if strings.EqualFold(text, c.name) {
				return c.value, nil
			}
			names = append(names, c.name)
		}
		return none, fmt.Errorf("it must be one of %s", strings.Join(names, ", "))
	}
}

func positiveDuration(text string) (time.Duration, error) {
	if d, err := time.ParseDuration(text); err == nil && d > 0 {
		return d, nil
	}
	return 0, errors.New("it must be a positive duration, such as 10s")
}

func durationBetween(least, most time.Duration) func(string) (time.Duration, error) {
	return func(text string) (time.Duration, error) {
		d, err := positiveDuration(text)
		if err == nil && (d < least || d > most) {
			err = fmt.Errorf("it must be from %v to %v", least, most)
		}
		return d, err
	}
}

// nonEmpty catches an unset shell variable.
func nonEmpty(text string) (string, error) {
	if text == "" {
		return "", errors.New("it cannot be empty")
	}
	return text, nil
}

func parsePosition(text string) (position.Position, error) { return position.Parse(text, time.Now()) }
func parseTime(text string) (time.Time, error)             { return position.ParseTime(text, time.Now()) }

// clockSkew is how far ahead of this machine's clock a time may be and still have come.
const clockSkew = time.Minute

// parsePastPosition is for a change that takes effect at once. A time that has not
// come would stand for the end of the log, so a mistyped year would take every record.
func parsePastPosition(text string) (position.Position, error) {
	p, err := parsePosition(text)
	if err == nil && time.Until(p.Time) > clockSkew {
		err = fmt.Errorf("%s is in the future; give a time that has passed, or latest for the end of the log", p.Time.Format(time.RFC3339))
	}
	return p, err
}

// pairs is a repeatable key=value flag.
type pairs []struct{ key, value string }

func (p *pairs) Set(text string) error {
	key, value, found := strings.Cut(text, "=")
	if !found || key == "" {
		return errors.New("write it as key=value")
	}
	*p = append(*p, struct{ key, value string }{key, value})
	return nil
}

func (p *pairs) String() string { return "" }
func (p *pairs) Type() string   { return "key=value" }

// producerFlags are shared by the commands that write records.
type producerFlags struct {
	acks        option[client.Acks]
	compression option[client.Compression]
}

func (f *producerFlags) bind(flags *pflag.FlagSet) {
	f.acks.bind(flags, "acks", "", "`MODE`: all (synced on a majority; the default), leader or none",
		oneOf([]choice[client.Acks]{{"all", client.AcksAll}, {"leader", client.AcksLeader}, {"none", client.AcksNone}}...))
	var codecs []choice[client.Compression]
	for _, codec := range []client.Compression{client.NoCompression, client.Gzip, client.Snappy, client.LZ4, client.Zstd} {
		codecs = append(codecs, choice[client.Compression]{string(codec), codec})
	}
	f.compression.bind(flags, "compression", "", "`CODEC`: none (the default), gzip, snappy, lz4 or zstd", oneOf(codecs...))
}

func (f *producerFlags) config() client.ProducerConfig {
	return client.ProducerConfig{Acks: f.acks.value, Compression: f.compression.value, StopOnFailure: true}
}

// checkTransactional refuses what cannot go with the flag that asks for transactions.
func (f *producerFlags) checkTransactional(flag string) error {
	if f.acks.value != client.AcksAll {
		return misuse("a transaction needs every record on a majority, so %s cannot go with --acks %s", flag, f.acks.text)
	}
	return nil
}

// partitionFlag is -p where it picks a partition.
type partitionFlag struct{ option[int32] }

func (f *partitionFlag) bind(flags *pflag.FlagSet, usage string) {
	f.option.bind(flags, "partition", "p", usage, partitionNumber)
}

// list is empty when every partition is meant.
func (f *partitionFlag) list() []int32 {
	if !f.given {
		return nil
	}
	return []int32{f.value}
}

// check refuses a partition that the topic lacks, an offset that could be in any
// of several, and an epoch time in place of an offset.
func (f *partitionFlag) check(topic client.Topic, at position.Position) error {
	count := len(topic.Partitions)
	switch {
	case f.given && int(f.value) >= count:
		return fmt.Errorf("%w %d: topic %q has %s, numbered from 0", client.ErrUnknownPartition, f.value, topic.Name, plural(count, "partition"))
	case isEpochTime(topic, at):
		return misuse("topic %q has no offset %d; %s", topic.Name, at.N, position.EpochAdvice(at.N))
	case !f.given && count > 1 && at.Kind == position.Offset:
		return misuse("topic %q has %d partitions, each with its own offsets; add -p to say which one offset %d is in", topic.Name, count, at.N)
	}
	return nil
}

// isEpochTime reports whether an offset looks like a time, and is past the end of every partition.
func isEpochTime(topic client.Topic, at position.Position) bool {
	mayHoldIt := func(p client.Partition) bool { return p.EndOffset < 0 || p.EndOffset >= at.N }
	return at.Kind == position.Offset && position.EpochAdvice(at.N) != "" && !slices.ContainsFunc(topic.Partitions, mayHoldIt)
}
