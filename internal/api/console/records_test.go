package console_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

type recordPage struct {
	TopicID, Older, Newer          string
	Before, Covered, After, Hidden string
	Stopped, Complete              bool
	Remarks                        []string
	Records                        []struct {
		Key, Value struct{ Text string }
	}
}

func (v visitor) records(query string) recordPage {
	v.T.Helper()
	return decoded[recordPage](v, "/api/records?"+query)
}

func (p recordPage) keys() (keys []string) {
	for _, r := range p.Records {
		keys = append(keys, r.Key.Text)
	}
	return keys
}

func (p recordPage) expectKeys(t *testing.T, what string, want []string) {
	t.Helper()
	if !slices.Equal(p.keys(), want) {
		t.Errorf("%s shows the keys %v, want %v", what, p.keys(), want)
	}
}

// walk follows Older from the latest page, or Newer from the earliest, and returns every key in the order of the log.
func (v visitor) walk(query string, backward bool) (keys []string) {
	v.T.Helper()
	place := "&at=earliest"
	if backward {
		place = ""
	}
	for range 20 {
		page := v.records(query + place)
		left := page.After
		if backward {
			keys, place, left = append(page.keys(), keys...), "&before="+page.Older, page.Before
		} else {
			keys, place = append(keys, page.keys()...), "&offset="+page.Newer
		}
		if left == "0" {
			return keys
		}
	}
	v.T.Fatalf("the pages of %q do not end", query)
	return nil
}

func (v visitor) expectWalks(query string, want []string) {
	v.T.Helper()
	for _, backward := range []bool{false, true} {
		if got := v.walk(query, backward); !slices.Equal(got, want) {
			v.T.Errorf("the pages of %q, backward=%t, show %v, want %v", query, backward, got, want)
		}
	}
}

// numbers returns the keys that numbered gives.
func numbers(from, to int) (keys []string) {
	for i := from; i < to; i++ {
		keys = append(keys, strconv.Itoa(i))
	}
	return keys
}

func numbered(from, to int) (records []client.Record) {
	for i := from; i < to; i++ {
		records = append(records, client.Record{Key: fmt.Append(nil, i), Value: fmt.Append(nil, "value ", i), EventTime: time.UnixMilli(epochMs + int64(10*i))})
	}
	return records
}

const epochMs = 1_700_000_000_000

// transact writes records in a transaction, and ends it as then says.
func (n *node) transact(topic string, records []client.Record, then func() error) error {
	ctx := testkit.Context(n.client.T)
	producer, err := n.client.NewTransactionalProducer(ctx, client.TransactionConfig{ID: "writer"})
	testkit.Must(n.client.T, err)
	defer producer.Close()
	return producer.Transact(ctx, func(tx *client.Txn) error {
		for _, r := range records {
			r.Topic = topic
			_, err := tx.Send(ctx, r)
			testkit.Must(n.client.T, err)
		}
		return then()
	})
}

func TestTheSeekBoxTakesWhatTheCLITakes(t *testing.T) {
	t.Parallel()
	n := start(t)
	v := visitor{n.Anonymous()}
	n.write("numbers", numbered(0, 200)...)
	_, err := n.client.TrimPartition(testkit.Context(t), "numbers", 0, 20)
	testkit.Must(t, err)

	for query, want := range map[string][]string{
		"":                              numbers(150, 200),
		"at=LATEST":                     numbers(150, 200),
		"at=earliest":                   numbers(20, 70),
		"at=73":                         numbers(73, 123),
		"at=-7":                         numbers(193, 200),
		"at=3":                          numbers(20, 70),
		"at=-1h30m":                     numbers(20, 70),
		"at=@1700000000995&clock=event": numbers(100, 150),
		"at=2023-11-14+23:13:21+%2B0100&clock=event": numbers(100, 150),
		"at=2023-11-15&clock=event":                  nil,
		"offset=190":                                 numbers(190, 200),
		"offset=9223372036854775807":                 nil,
		"offset=73&single":                           {"73"},
		"before=73":                                  numbers(23, 73),
		"before=3":                                   nil,
	} {
		v.records("topic=numbers&"+query).expectKeys(t, query, want)
	}
	v.Expect("/api/records?topic=numbers&at=3", http.StatusOK, "Offset 3 is gone: partition 0 starts at 20")
	// Looking for records that are gone is no reader's loss.
	v.Expect("/metrics", http.StatusOK, `millpond_lost_records_total{topic="numbers"} 0`)

	for query, says := range map[string]string{
		"offset=1e3": "whole number", "offset=-1": "whole number", "offset=1_2": "offsets for 2 partitions", "offset=1&before=1": "not both",
		"partition=4294967296": "must be a number", "partition=-1": "must be a number", "partition=0-500": "at most 500",
		"clock=wall": "append or event", "at=01/02/2026": "ambiguous", "at=soon": "can also be earliest",
	} {
		v.Expect("/api/records?topic=numbers&"+query, http.StatusBadRequest, says)
	}
	v.Expect("/api/records?topic=numbers&partition=1", http.StatusNotFound, `topic "numbers" has partitions 0 to 0`)
}

func TestRecordsAreShownInExcerpts(t *testing.T) {
	t.Parallel()
	n := start(t)
	v := visitor{n.Anonymous()}
	n.write("odd",
		client.Record{Key: []byte{}, Value: []byte{0xff, 0}, EventTime: time.UnixMilli(1<<53 + 1), Headers: []client.Header{{Key: "\xc3"}}},
		client.Record{Value: []byte("x" + strings.Repeat("é", 400_000) + "?needle"), Headers: make([]client.Header, 1000)},
	)
	for _, says := range []string{
		`"eventTimeMs":"9007199254740993"`, `"key":{"text":"","binary":false,"shown":0,"bytes":0}`, `"key":null`,
		`"value":{"text":"ff00","binary":true`, `"name":{"text":"c3","binary":true`, `é","binary":false,"shown":511,"bytes":800008`, `"headerCount":1000`,
	} {
		if got := v.Expect("/api/records?topic=odd", http.StatusOK, says); len(got.Body) > 2000 {
			t.Fatalf("two records take %d bytes", len(got.Body))
		}
	}
	want := strings.Repeat("é", 32) + "?needle"
	if got := v.records("topic=odd&text=needle").Records; len(got) != 1 || got[0].Value.Text != want {
		t.Errorf("a search shows %v, want the value's end, %q", got, want)
	}
}

func TestLatestAfterAnAbortedTransaction(t *testing.T) {
	t.Parallel()
	n := start(t)
	n.write("orders", numbered(0, 60)...)
	abort := errors.New("abort")
	if err := n.transact("orders", numbered(1000, 1060), func() error { return abort }); !errors.Is(err, abort) {
		t.Fatal(err)
	}
	v := visitor{n.Anonymous()}
	v.Await("/api/topic?name=orders", http.StatusOK, `"stable":"121"`)
	v.records("topic=orders").expectKeys(t, "Latest", numbers(10, 60))
	v.records("topic=orders&at=-2").expectKeys(t, "-2", numbers(58, 60))
	v.expectWalks("topic=orders", numbers(0, 60))
}

func TestOlderOnACompactedTopic(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		n := start(t)
		n.client.Create("state", 1, "cleanup.policy=compact", "max.compaction.lag.ms=1")
		n.produce("state", slices.Concat(numbered(0, 30), slices.Repeat(numbered(30, 31), 500), numbered(30, 80))...)
		v := visitor{n.Anonymous()}
		testkit.Retry(t, "a compaction", func() error {
			if keys := v.records("topic=state&offset=30").keys(); !slices.Equal(keys, numbers(30, 80)) {
				return fmt.Errorf("the keys are %v", keys)
			}
			return nil
		})
		v.records("topic=state&before="+v.records("topic=state").Older).expectKeys(t, "Older", numbers(0, 30))
		v.expectWalks("topic=state", numbers(0, 80))
		// Each record takes some 20 bytes.
		if size := decoded[topicPage](v, "/api/topic?name=state").Bytes; size < 80*10 || size > 80*40 {
			t.Errorf("the 80 records that are left of 580 take %d bytes", size)
		}
	})
}

func TestLargeRecordsArePagedAndSearchedWithinLimits(t *testing.T) {
	t.Parallel()
	n := start(t)
	records, value := numbered(0, 110), noise(600_000)
	for i := range records {
		records[i].Value = value
	}
	n.write("large", records...)
	v := visitor{n.Anonymous()}
	if keys := v.records("topic=large").keys(); !slices.Contains(keys, "109") {
		t.Errorf("Latest shows %v", keys)
	}
	v.expectWalks("topic=large", numbers(0, 110))

	page := v.records("topic=large&key=3")
	if len(page.Records) > 0 || !page.Stopped || page.Complete || page.Before != page.Older || page.Before == "0" {
		t.Errorf("a search of more than its limit gives %+v", page)
	}
	if got := v.walk("topic=large&key=3", true); !slices.Equal(got, []string{"3"}) {
		t.Errorf("a search that goes on finds %v", got)
	}
}

func TestPartitionsAreMergedByTimeAndSearched(t *testing.T) {
	t.Parallel()
	n := start(t)
	v := visitor{n.Anonymous()}
	n.client.Create("orders", 4)
	n.produce("orders", numbered(0, 130)...)
	// The second half begins in a later millisecond, and each of its records in a later one still.
	producer, err := n.client.NewProducer(client.ProducerConfig{})
	testkit.Must(t, err)
	defer producer.Close(testkit.Context(t))
	var between int64
	for i, r := range numbered(130, 190) {
		for began := time.Now().UnixMilli(); time.Now().UnixMilli() == began; {
			time.Sleep(100 * time.Microsecond)
		}
		if i == 0 {
			between = time.Now().UnixMilli()
		}
		r.Topic, r.Headers = "orders", []client.Header{{Key: "trace", Value: fmt.Append(nil, "t-", r.Key[2]-'0')}}
		_, err := producer.Send(testkit.Context(t), r)
		testkit.Must(t, err)
	}

	v.records(fmt.Sprint("topic=orders&at=@", between)).expectKeys(t, "a seek by time", numbers(130, 180))
	v.records("topic=orders").expectKeys(t, "Latest", numbers(140, 190))
	v.records("topic=orders&clock=event&at=@1700000001800").expectKeys(t, "a seek by event time", numbers(180, 190))
	all := v.walk("topic=orders", false)
	if !slices.Equal(slices.Sorted(slices.Values(all)), slices.Sorted(slices.Values(numbers(0, 190)))) {
		t.Errorf("the pages show %v", all)
	}
	v.expectWalks("topic=orders", all)
	v.expectWalks("topic=orders&text=value", all)
	if parts := slices.Concat(v.walk("topic=orders&partition=0", true), v.walk("topic=orders&partition=1-3", true)); len(parts) != len(all) {
		t.Errorf("partitions 0 and 1-3 show %d records, of %d", len(parts), len(all))
	}
	v.Expect("/api/records?topic=orders&at=5", http.StatusBadRequest, "choose one")

	for query, want := range map[string][]string{
		"key=18": {"18"}, "key=none": nil, "text=ue+189": {"189"}, "text=t-7": {"137", "147", "157", "167", "177", "187"}, "text=t-7&key=147": {"147"},
	} {
		page := v.records("topic=orders&" + query)
		page.expectKeys(t, query, want)
		if !page.Complete || page.Covered != "190" {
			t.Errorf("%q has looked at everything, and gives %+v", query, page)
		}
	}
	if page := v.records(fmt.Sprint("topic=orders&key=18&at=@", between)); page.Complete || page.Before != "130" {
		t.Errorf("a search from the middle gives %+v", page)
	}
}

func TestRecordsBehindAnOpenTransactionAreSaidToBeHidden(t *testing.T) {
	t.Parallel()
	n := start(t)
	v := visitor{n.Anonymous()}
	n.write("orders", numbered(0, 1)...)
	var latest recordPage
	testkit.Must(t, n.transact("orders", numbered(1, 2), func() error {
		n.produce("orders", numbered(2, 12)...)
		latest = v.records("topic=orders")
		for _, query := range []string{"", "key=7", "at=-3", "offset=7&single"} {
			page := v.records("topic=orders&" + query)
			if page.Complete || page.Hidden != "11" || !strings.Contains(fmt.Sprint(page.Remarks), "open at offset 1 of partition 0") {
				t.Errorf("%q gives %+v", query, page)
			}
		}
		return nil
	}))
	latest.expectKeys(t, "Latest", numbers(0, 1))
	v.Await("/api/records?topic=orders", http.StatusOK, `"hidden":"0"`)
	v.records("topic=orders&offset="+latest.Newer).expectKeys(t, "Newer, after the commit,", numbers(1, 12))
}

func TestALinkNoticesThatItsTopicWasCreatedAgain(t *testing.T) {
	t.Parallel()
	n := start(t)
	v := visitor{n.Anonymous()}
	n.write("orders", numbered(0, 1)...)
	link := "/api/records?topic=orders&offset=0&single&id=" + v.records("topic=orders").TopicID
	v.Expect(link, http.StatusOK, "value 0")
	testkit.Must(t, n.client.DeleteTopic(testkit.Context(t), "orders"))
	n.write("orders", numbered(7, 8)...)
	v.Expect(link, http.StatusNotFound, `an earlier topic "orders"`)
}
