//go:build interop

package interop

import (
	"fmt"
	"strings"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
)

// click is for a control that the Tab key would take long to reach, or would scroll to.
func (c tour) click(selector, text string) {
	c.t.Helper()
	c.evaluate(`((e) => (e.focus({ preventScroll: true }), e.click()))([...document.querySelectorAll(%q)].findLast((e) => e.textContent === %q))`, selector, text)
}

func (c tour) searches() {
	f := c.cluster
	f.createTopic("tickets", 3)
	var records []client.Record
	for i := range 300 {
		value := fmt.Appendf(nil, `{"notes":%q,"ticket":"t-%d."}`, strings.Repeat("All is well. ", 100), i)
		records = append(records, client.Record{Topic: "tickets", Key: fmt.Append(nil, "user-", i%100), Value: value})
	}
	f.produce(records...)
	search := func(by, sought string) {
		c.evaluate(`document.querySelector('[name=by]').value = %q`, by)
		c.fill("[name=sought]", sought)
		c.press("Enter")
	}

	c.visit("records?topic=tickets")
	c.sees(".extent", "50 records of partitions 0 to 2. Other offsets: 250 older.")
	const shownOfFirst = `document.querySelector('td.value').innerText.length`
	c.holds("a long value to be folded", shownOfFirst+" < 250")
	c.follow("… more")
	c.evaluate(`(dispatchEvent(new Event('redraw')), new Promise(requestAnimationFrame))`)
	c.holds("a value to stay unfolded", shownOfFirst+" > 512")
	c.picture("long-records")

	search("key", "user-7")
	c.sees(".extent", "3 matches in the whole of partitions 0 to 2.")
	search("text", "t-123.")
	c.sees("tbody tr:only-child", "user-23", "from byte 1,")
	c.sees("mark", "t-123.")
	c.picture("search")
	search("text", "<u>nothing")
	c.sees(".empty", "No committed record of partitions 0 to 2 matches.")
	search("text", "well")
	c.sees(".extent", "50 matches in 50 offsets", "Not searched for this page: 250 older.")
	c.follow("Search older")
	c.sees(".extent", "Not searched for this page: 200 older, 50 newer.")

	producer, err := f.client.NewTransactionalProducer(f.context(), client.TransactionConfig{ID: "slow"})
	testkit.Must(c.t, err)
	defer producer.Close()
	testkit.Must(c.t, producer.Transact(f.context(), func(tx *client.Txn) error {
		_, err := tx.Send(f.context(), client.Record{Topic: "tickets", Key: []byte("pending")})
		c.visit("records?topic=tickets&key=pending")
		c.sees("main", "1 behind an open transaction", "A transaction is open at offset", "Nothing matches in the part that was searched")
		c.picture("open-transaction")
		return err
	}))
}

func (c tour) lagAndLongNames() {
	f := c.cluster
	topic, group := "wide."+strings.Repeat("payments_eu_west", 12), "wide-"+strings.Repeat("reconciliation", 15)
	_, err := f.client.CreateTopic(f.context(), client.TopicSpec{Name: topic, Config: map[string]string{"retention.ms": "7d", "cleanup.paused": "true"}})
	testkit.Must(c.t, err)
	f.produceValues(topic, numbered("entry %d", 0, 900))
	_, err = f.client.AddHold(f.context(), client.HoldSpec{Name: "<u>audit</u>", Topic: topic})
	testkit.Must(c.t, err)
	for name, offset := range map[string]int64{group: 67, "wide-a": 900, "wide-b": 895} {
		testkit.Must(c.t, f.client.CommitOffsets(f.context(), name, client.GroupOffset{Topic: topic, Offset: offset}))
	}

	const first = "tbody tr:first-child"
	c.visit("groups?filter=wide")
	c.sees("tbody", "wide-a\tcaught up", "wide-b")
	c.sees(first, group+"\tnot reading\t833")
	c.picture("long-groups")
	c.follow("Group")
	c.sees(first, "wide-a")
	c.fill("[name=lag]", "6")
	c.sees("tbody tr:only-child", group)
	// A link to the page that is open changes its entry in the history, and must not stop its updates.
	c.follow("Group")
	testkit.Must(c.t, f.client.CommitOffsets(f.context(), group, client.GroupOffset{Topic: topic, Offset: 100}))
	c.sees(first, "\t800\t")
	c.follow(group)
	c.sees(".heading", group, "not reading")
	c.picture("long-group")

	c.follow(topic)
	c.sees("main", `Hold "<u>audit</u>" keeps every record until it is released`, "retention.ms\n7 d set", "segment.bytes\n64 MiB", "KiB\nin one replica")
	c.sees(".notice", "Retention and compaction are paused")
	c.holds("the settings to be above the partitions", `/Hold "[^]*\nSettings\n[^]*\nPartitions\n/.test(document.querySelector('main').innerText)`)
	c.picture("long-topic")
	c.visit("topics?sort=retained&filter=wide")
	c.sees(first, topic, "paused")
	c.picture("long-topics")
}

func (c tour) placeIsKept() {
	f := c.cluster
	f.createTopic("journal", 1)
	f.produceValues("journal", numbered("entry %d.", 0, 200))
	const first = "tbody tr:first-child"
	c.visit("records?topic=journal")
	c.sees(first, "entry 150.")
	shared := c.evaluate(`location.hash`)
	f.produceValues("journal", numbered("entry %d.", 200, 300))

	c.evaluate(`scrollTo(0, 700)`)
	c.click("td a", "180")
	c.sees("pre", "entry 180.")
	c.evaluate(`history.back()`)
	c.sees(first, "entry 150.")
	c.holds("Back to return to the same place", `scrollY === 700`)

	// The pager at the foot leads to the head of the next page.
	c.evaluate(`scrollTo(0, document.body.scrollHeight)`)
	c.click(".pager a", "Older")
	c.sees(first, "entry 100.")
	c.holds("the page's first row to be in view", `document.querySelector(%q).getBoundingClientRect().top > 0`, first)

	c.open(c.base + "?shared" + shared)
	c.sees(first, "entry 150.")
	c.follow("Latest")
	c.sees(first, "entry 250.")
}

func (c tour) recreatedTopic() {
	f := c.cluster
	c.visit("records?topic=journal&at=7")
	c.sees("tbody tr:first-child", "entry 7.")
	testkit.Must(c.t, f.client.DeleteTopic(f.context(), "journal"))
	f.createTopic("journal", 1)
	f.produceValues("journal", numbered("other %d.", 0, 10))
	c.follow("7")
	c.sees("[role=alert]", `an earlier topic "journal", which has been deleted`)
	c.picture("recreated")
	c.follow("Browse it as it is now")
	c.sees("tbody", "other 7.")
}
