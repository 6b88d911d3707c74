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

// inputForm is what makes one record of the input.
type inputForm int

const (
	linesForm inputForm = iota
	jsonForm
	fileForm
)

type produce struct {
	key, separator option[[]byte]
	headers        pairs
	partition      partitionFlag
	form           option[inputForm]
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
	c.form.bind(flags, "input", "", "`FORM`: lines (the default), json as 'consume --json', kcat or rpk prints it, or file for one record from each file",
		oneOf([]choice[inputForm]{{"lines", linesForm}, {"json", jsonForm}, {"file", fileForm}}...))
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
	case c.form.value != linesForm && (c.separator.given || c.keepEmpty):
		return misuse("-K and --keep-empty apply to plain lines, not to --input %s", c.form.text)
	case c.keepPartition && (c.form.value != jsonForm || c.partition.given):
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
	sources, err := findSources(args[1:], e.In)
	if err != nil {
		return fmt.Errorf("nothing was sent: %w", err)
	}
	topic, err := await(ctx, e, e.client.DescribeTopic, args[0])
	if err == nil {
		err = c.partition.check(topic, position.Position{})
	}
	if err == nil && c.form.value == fileForm {
		err = c.checkFileSizes(topic, sources)
	}
	if err != nil {
		return fmt.Errorf("nothing was sent: %w", err)
	}
	f := &feed{
		env: e, sources: sources, topic: topic, form: c.form.value, maxTextBytes: c.maxTextBytes(topic),
		parse: func(text []byte) (client.Record, error) { return c.record(&topic, text) },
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

// maxTextBytes is the most input that can make a record within the topic's limit.
func (c *produce) maxTextBytes(topic client.Topic) int {
	if c.form.value == jsonForm {
		return recordtext.MaxJSONBytes(topic.MaxMessageBytes)
	}
	return topic.MaxMessageBytes + len(c.separator.value)
}

func (c *produce) checkFileSizes(topic client.Topic, sources []source) error {
	for _, s := range sources {
		if s.sizeBytes > int64(topic.MaxMessageBytes) {
			return fmt.Errorf("%v is %w: it has %d bytes, and max.message.bytes is %d for topic %q",
				s, client.ErrTooLarge, s.sizeBytes, topic.MaxMessageBytes, topic.Name)
		}
	}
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

// record makes the record for a text, with which it may share memory.
func (c *produce) record(topic *client.Topic, text []byte) (r client.Record, err error) {
	switch c.form.value {
	case linesForm:
		r, err = c.plainRecord(text)
	case jsonForm:
		r, err = c.jsonRecord(topic, text)
	case fileForm:
		r = client.Record{Partition: client.AnyPartition, Key: c.key.value, Value: text}
	}
	r.Topic, r.Partition = topic.Name, c.partition.or(r.Partition)
	for _, h := range c.headers {
		r.Headers = append(r.Headers, client.Header{Key: h.key, Value: []byte(h.value)})
	}
	return r, err
}

func (c *produce) plainRecord(line []byte) (r client.Record, err error) {
	r = client.Record{Partition: client.AnyPartition, Key: c.key.value, Value: line}
	if len(line) == 0 && !c.keepEmpty {
		return r, errBlank
	}
	if len(line) > 0 && c.separator.given {
		r.Key, r.Value, err = recordtext.CutKey(line, c.separator.value)
	}
	return r, err
}

func (c *produce) jsonRecord(topic *client.Topic, object []byte) (client.Record, error) {
	if len(object) == 0 {
		return client.Record{}, errBlank
	}
	r, err := recordtext.ParseJSON(object)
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
