package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/pflag"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/cmd/client/internal/recordtext"
	"github.com/millpond-log/millpond/internal/position"
)

type produce struct {
	key, separator option[[]byte]
	headers        pairs
	partition      partitionFlag
	jsonInput      option[bool]
	keepEmpty      bool
	keepPartition  bool
	producer       producerFlags
	txnID          option[string]
	txnTimeout     option[time.Duration]
}

func (c *produce) bind(flags *pflag.FlagSet) {
	c.key.bind(flags, "key", "k", "give every record this `KEY`", func(text string) ([]byte, error) { return []byte(text), nil })
	c.separator.bind(flags, "key-separator", "K", "split each line into key and value at the first `SEPARATOR`; \\t is a tab",
		func(text string) ([]byte, error) {
			text, err := nonEmpty(text)
			return []byte(recordtext.Unescape(text)), err
		})
	flags.VarP(&c.headers, "header", "H", "add a header to every record; repeatable")
	c.partition.bind(flags, "send to partition `N`, whatever the key")
	c.jsonInput.bind(flags, "input", "", "`FORM`: lines (the default), or json as 'consume --json' prints it",
		oneOf([]choice[bool]{{"lines", false}, {"json", true}}...))
	flags.BoolVar(&c.keepEmpty, "keep-empty", false, "send empty lines as empty values, instead of skipping them")
	flags.BoolVar(&c.keepPartition, "keep-partition", false, "with --input json, send each record to the partition that it names")
	c.producer.bind(flags)
	c.txnID.bind(flags, "txn-id", "", "send the whole input as one transaction under this `ID`, which fences any earlier producer with it", nonEmpty)
	c.txnTimeout.bind(flags, "txn-timeout", "", "abort the transaction if it is still open this `DURATION` after its first record (default 1m)",
		durationBetween(time.Millisecond, 24*time.Hour))
}

func (c *produce) check() error {
	switch {
	case c.key.given && c.separator.given:
		return misuse("-k and -K both set the key; give one")
	case c.jsonInput.value && (c.separator.given || c.keepEmpty):
		return misuse("-K and --keep-empty apply to plain lines, not to --input json")
	case c.keepPartition && (!c.jsonInput.value || c.partition.given):
		return misuse("--keep-partition needs --input json, and cannot go with -p")
	case c.txnTimeout.given && !c.txnID.given:
		return misuse("--txn-timeout applies to a transaction; add --txn-id")
	case c.txnID.given:
		return c.producer.checkTransactional("--txn-id")
	}
	return nil
}

func (c *produce) run(ctx context.Context, e *env, args []string) error {
	if err := c.check(); err != nil {
		return err
	}
	sources, err := findSources(args[1:])
	if err != nil {
		return fmt.Errorf("nothing was sent: %w", err)
	}
	topic, err := await(ctx, e, e.client.DescribeTopic, args[0])
	if err == nil {
		err = c.partition.check(topic, position.Position{})
	}
	if err != nil {
		return fmt.Errorf("nothing was sent: %w", err)
	}
	f := &feed{
		env: e, sources: sources, topic: topic, maxLineBytes: topic.MaxMessageBytes + len(c.separator.value),
		parse: func(line []byte) (client.Record, error) { return c.record(&topic, line) },
	}
	if c.jsonInput.value {
		f.maxLineBytes = recordtext.MaxJSONBytes(topic.MaxMessageBytes)
	}
	if err := c.send(ctx, f); err != nil {
		return err
	}
	r := produced{Topic: topic.Name, Records: f.records.Load(), SkippedLines: f.skippedLines, TxnID: c.txnID.value}
	if e.json {
		return e.print(r)
	}
	e.Notef("%s", bytes.TrimSpace(render(r)))
	return nil
}

func (c *produce) send(ctx context.Context, f *feed) error {
	if c.txnID.given {
		return f.transact(ctx, client.TransactionConfig{
			ID: c.txnID.value, Timeout: c.txnTimeout.or(time.Minute), Compression: c.producer.compression.value, Partitioner: client.ExplicitPartition,
		})
	}
	cfg := c.producer.config()
	cfg.Partitioner = client.ExplicitPartition
	producer, err := f.env.client.NewProducer(cfg)
	if err != nil {
		return err
	}
	return f.run(ctx, producer)
}

// errBlank marks a line that holds no record.
var errBlank = errors.New("blank line")

// record makes the record for a line, with which it may share memory.
func (c *produce) record(topic *client.Topic, line []byte) (r client.Record, err error) {
	if c.jsonInput.value {
		r, err = c.jsonRecord(topic, line)
	} else {
		r, err = c.plainRecord(line)
	}
	r.Topic, r.Partition = topic.Name, c.partition.or(r.Partition)
	for _, h := range c.headers {
		r.Headers = append(r.Headers, client.Header{Key: h.key, Value: []byte(h.value)})
	}
	return r, err
}

func (c *produce) plainRecord(line []byte) (client.Record, error) {
	r := client.Record{Partition: client.AnyPartition, Key: c.key.value, Value: line}
	if len(line) == 0 && !c.keepEmpty {
		return r, errBlank
	}
	if len(line) > 0 && c.separator.given {
		var found bool
		if r.Key, r.Value, found = bytes.Cut(line, c.separator.value); !found {
			return r, fmt.Errorf("there is no %q to end the key in %.40q; check -K", c.separator.value, line)
		}
	}
	return r, nil
}

func (c *produce) jsonRecord(topic *client.Topic, line []byte) (client.Record, error) {
	// Files joined with cat have their byte-order marks in the middle.
	if line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\ufeff"))); len(line) == 0 {
		return client.Record{}, errBlank
	}
	r, err := recordtext.ParseJSON(line)
	if c.key.given {
		r.Key = c.key.value
	}
	// The record may come from a topic with another number of partitions. A key
	// must still lead to its partition here, and records without one stay in order.
	switch {
	case c.keepPartition || r.Partition == client.AnyPartition:
	case r.Key != nil:
		r.Partition = client.AnyPartition
	default:
		r.Partition %= int32(len(topic.Partitions))
	}
	return r, err
}

type produced struct {
	Topic        string `json:"topic"`
	Records      int64  `json:"records"`
	SkippedLines int64  `json:"skipped_lines"`
	TxnID        string `json:"txn_id,omitempty"`
}

func (r produced) writeText(w io.Writer) {
	fmt.Fprintf(w, "Produced %s to %q", plural(r.Records, "record"), r.Topic)
	if r.TxnID != "" {
		fmt.Fprintf(w, " in committed transaction %q", r.TxnID)
	}
	if r.SkippedLines > 0 {
		fmt.Fprintf(w, " and skipped %s", plural(r.SkippedLines, "blank line"))
	}
	fmt.Fprintln(w, ".")
}
