//go:build interop

package interop

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/certstest"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	"github.com/millpond-log/millpond/test/cluster"
)

var screenshots = flag.String("screenshots", "", "save a picture of each of the console's pages in this `directory`, after two minutes of traffic")

// markup would set a variable and make a request, were it ever taken for HTML.
const markup = `<img src=/injected onerror="window.injected=1"><script>window.injected=1</script>`

// A tour is a browser on the console of broker 1, in a cluster of three.
type tour struct {
	*browser
	cluster *fixture
	base    string
	// second is the address of broker 2's console.
	second string
}

func TestConsoleInABrowser(t *testing.T) {
	t.Parallel()
	ports := reservePorts(t, 3)
	f := &fixture{t: t, Cluster: cluster.New(t, cluster.Config{NoProxies: true, Kafka: true, Prepare: func(id int, cmd *exec.Cmd) {
		cmd.Args = append(cmd.Args, "--http-listen", ports.Addr(id-1))
	}})}
	var err error
	f.client, err = client.New(client.Config{Brokers: f.Addrs()})
	testkit.Must(t, err)
	t.Cleanup(func() { _ = f.client.Close() })
	c := tour{newBrowser(t), f, "http://" + ports.Addr(0) + "/", "http://" + ports.Addr(1) + "/"}

	c.emptyPages()
	closeShop := f.openShop()
	c.busyPages()
	closeShop()
	c.recordsStayText()
	c.seeks()
	c.searches()
	c.lagAndLongNames()
	c.placeIsKept()
	c.awkwardShapes()
	c.expectNoComplaints()
	// From here on some requests fail, as they should, and the browser notes each.
	c.badAddresses()
	c.recreatedTopic()
	c.outages()
	c.expectNoComplaints("Failed to load resource")
	c.expectRequestsOnlyTo(c.base)
	c.anotherBroker()
	c.securedBroker()
	c.expectNoComplaints("Failed to load resource")
}

func (c tour) visit(fragment string) { c.open(c.base + "#/" + fragment) }

// picture checks that nothing on the page is out of sight in a wide window or a narrow one.
// If pictures were asked for, it saves each in light and dark.
func (c tour) picture(name string) {
	c.t.Helper()
	for _, width := range []int{400, 1280} {
		c.resize(width, 930)
		if wide := c.evaluate(`[document.documentElement, ...document.querySelectorAll('.scroll:has(table), .figures, td')]
			.find((e) => e.scrollWidth > e.clientWidth + 1)?.outerHTML.slice(0, 300) ?? ''`); wide != "" {
			c.t.Errorf("in a window of %d pixels, %s is too wide: %s", width, name, wide)
		}
		if *screenshots == "" {
			continue
		}
		c.evaluate(`document.activeElement.blur()`)
		for _, colours := range []string{"dark", "light"} {
			c.prefer(colours)
			testkit.Must(c.t, os.WriteFile(filepath.Join(*screenshots, fmt.Sprintf("%s-%d-%s.png", name, width, colours)), c.screenshot(), 0o644))
		}
	}
}

func (c tour) emptyPages() {
	c.open(c.base)
	c.sees("#app", "healthy", "of 3 up", "No topics yet", c.cluster.Addr(2), c.cluster.Addr(3))
	c.picture("empty-overview")
	for _, page := range [][2]string{
		{"Topics", "no topics yet"}, {"Groups", "no groups yet"}, {"Replicas", "no topics yet"}, {"Pipelines", "no pipelines"}, {"Records", "no topics yet"},
	} {
		c.follow(page[0])
		c.sees("nav [aria-current]", page[0])
		c.sees(".empty", page[1])
	}
	c.picture("empty-records")

	const background = `getComputedStyle(document.body).backgroundColor`
	c.prefer("dark")
	dark := c.evaluate(background)
	c.prefer("light")
	if c.evaluate(background) == dark {
		c.t.Errorf("the background is %s in both light and dark", dark)
	}
}

// plots waits until a plot's legend has a figure above zero for a series, and the plot a line.
func (c tour) plots(title, series string) {
	c.t.Helper()
	eventually(c.t, title+" to plot "+series, func() error {
		if got := c.evaluate(`[...document.querySelectorAll('.plot')].filter((plot) => plot.querySelector('h2').textContent === %q).some((plot) =>
			[...plot.querySelectorAll('.legend li')].some((li) => li.firstChild.textContent === %q && /[1-9]/.test(li.lastChild.textContent)
				&& plot.querySelector('.' + li.className + ' .trace').getTotalLength() > 0))`, title, series); got != "true" {
			return fmt.Errorf("the page shows %q", c.evaluate(`document.body.innerText`))
		}
		return nil
	})
}

func (c tour) busyPages() {
	c.visit("")
	if *screenshots != "" {
		time.Sleep(112 * time.Second)
	}
	c.plots("Throughput", "orders")
	c.plots("Lag", "search-index")
	c.sees(".lineage title", "pipeline shop-revenue")
	c.picture("overview")
	c.evaluate(`document.querySelector('.area').focus()`)
	c.press("ArrowLeft")
	c.sees("figcaption", "busiest topics now at ")

	c.visit("topics")
	c.sees("tbody", "orders\tin sync\tforever\t6\t3", "__pipeline.clean-orders\tin sync\tcompacted")
	c.picture("topics")
	c.fill(".filter", "ORDERS-")
	c.sees("tbody tr:only-child", "orders-late")
	c.visit("topic?name=orders")
	c.sees("main", "billing", "clean-orders", "cleanup.policy\ndelete")
	c.plots("Throughput", "appended")
	c.picture("topic")

	c.visit("placement")
	for partition := range 6 {
		leader, err := c.cluster.Leader(c.cluster.context(), "orders", partition)
		testkit.Must(c.t, err)
		c.sees(fmt.Sprintf(`td:nth-child(%d) .chip.leader[title^="orders partition"]`, leader+1), fmt.Sprint(partition))
	}
	c.picture("replicas")

	c.visit("groups?sort=name")
	c.sees("tbody", "billing", "search-index", "shop-revenue pipeline")
	c.picture("groups")
	c.follow("search-index")
	c.sees("main", "search-index-1", "clicks\t3")
	c.plots("Pace", "processed")
	c.picture("group")

	c.visit("pipelines")
	c.sees("tbody", "clean-orders\trunning", "\torders\torders-late, paid-orders", "shop-revenue\trunning", "\tpaid-orders\trevenue")
	c.picture("pipelines")
	c.follow("shop-revenue")
	c.sees(".steps", "from paid-orders", "aggregate cents 5s", "to revenue")
	c.sees(".lineage title", "topic orders\n", "pipeline clean-orders", "topic paid-orders", "pipeline shop-revenue", "topic revenue")
	c.sees("thead", "Outputs")
	c.sees(".figures", "Final up to", "kept in __late.shop-revenue")
	c.picture("pipeline")

	c.visit("records")
	c.sees("tbody", "clicks")
	c.follow("orders")
	c.sees("tbody", `"cents":`)
	c.picture("records")
}

func (c tour) recordsStayText() {
	f := c.cluster
	f.createTopic("odd", 1)
	f.produce(
		client.Record{Topic: "odd", Key: []byte(markup), Value: []byte(markup), Headers: []client.Header{{Key: "<b>name</b>", Value: []byte("<u>value</u>")}}},
		client.Record{Topic: "odd", Key: []byte{}, Value: []byte{0xff, 0xfe, 0, 1}},
		client.Record{Topic: "odd", Value: []byte(strings.Repeat("é", 400_000))},
		client.Record{Topic: "odd", Key: []byte("a\x00b\u202ec")},
	)
	const farOffset = 1<<53 + 1 // the first that JavaScript rounds
	group := markup + "/?#&%"
	testkit.Must(c.t, f.client.CommitOffsets(f.context(), group, client.GroupOffset{Topic: "odd", Offset: farOffset}))
	inert := func() {
		c.t.Helper()
		if got := c.evaluate(`[window.injected, document.querySelectorAll('main :is(img, script, u), :is(td, pre) b').length]`); got != ",0" {
			c.t.Errorf("markup has taken effect: %s", got)
		}
	}

	c.visit("records?topic=odd")
	c.sees("tbody", "\t"+markup, "<b>name</b>: <u>value</u>", "empty\tnot UTF-8 ff fe 00 01", "(first 512 B of 781.3 KiB)", `a\u0000b\u202ec`+"\tnull")
	inert()
	c.picture("odd-records")
	c.follow("0")
	c.sees("pre", markup, "<b>name</b>: <u>value</u>")
	inert()
	c.picture("record")

	c.visit("groups?filter=img")
	c.sees("tbody", group)
	inert()
	c.follow(group)
	c.sees("h1", group)
	c.sees("tbody", "9,007,199,254,740,993")
	inert()
}

func (c tour) seeks() {
	f := c.cluster
	f.createTopic("hours", 1)
	noon := time.Date(2020, 3, 1, 12, 0, 0, 0, time.UTC)
	write := func(from, to int) {
		var records []client.Record
		for i := from; i < to; i++ {
			records = append(records, client.Record{Topic: "hours", Value: fmt.Append(nil, "hour ", i, "."), EventTime: noon.Add(time.Duration(i) * time.Hour)})
		}
		f.produce(records...)
	}
	write(0, 60)
	between := f.read("hours")[59].AppendTime.Add(time.Millisecond)
	time.Sleep(time.Until(between.Add(time.Millisecond)))
	write(60, 200)

	const first = "tbody tr:first-child"
	seek := func(clock, to string) {
		c.evaluate(`document.querySelector('[name=clock]').value = %q`, clock)
		c.fill("[name=at]", to)
		c.press("Enter")
	}
	c.visit("records?topic=hours")
	c.sees(first, "hour 150.")
	seek("", between.In(time.FixedZone("", 2*3600)).Format(time.RFC3339Nano))
	c.sees(first, "hour 60.")
	seek("event", "2020-03-02 11:30")
	c.sees(first, "hour 24.", "2020-03-02 12:00:00.000")

	// The address alone brings the same view back.
	c.open(c.base + "?afresh" + c.evaluate(`location.hash`))
	c.sees(first, "hour 24.")
	c.follow("Newer")
	c.sees(first, "hour 74.")
	c.follow("Oldest")
	c.sees(first, "hour 0.")
	seek("", "-3")
	c.sees(first, "hour 197.")
	seek("", "123")
	c.sees(first, "hour 123.")
	c.follow("Older")
	c.sees(first, "hour 73.")
	c.follow("Latest")
	c.sees(first, "hour 150.")
	if got := c.evaluate(`document.querySelector('[name=at]').value`); got != "" {
		c.t.Errorf("the form still says that the page is at %q", got)
	}
	seek("event", "2030-01-01")
	c.sees(".empty", "No record is at or after 2030-01-01 00:00:00.000")
}

// awkwardShapes gives the page's own modules what would be slow to build in a cluster.
func (c tour) awkwardShapes() {
	places := c.evaluate(`import('./console/lineage.js').then(({ lineage }) => new Set([...lineage([
		{ name: 'retry', reads: ['a'], writes: ['a', 'b'] }, { name: 'back', reads: ['b', 'c'], writes: ['a'] },
	]).querySelectorAll('rect')].map((r) => r.x.baseVal.value + ' ' + r.y.baseVal.value)).size)`)
	if places != "5" {
		c.t.Errorf("the five nodes of a lineage with cycles are in %s places", places)
	}
	stopped := c.evaluate(`import('./console/records.js').then(({ records }) => records.draw({
		partitions: 600, first: 0, last: 499, records: null, before: '9000', covered: '1000', after: '0', hidden: '0', stopped: true, reachedMs: '0',
	}, null, { topic: 'wide', key: 'k' }).flat().map((part) => part.textContent).join())`)
	for _, want := range []string{"No matches in 1,000 offsets", "stopped at its limit, at 1970-01-01", "9,000 older", "Go on with 500-599"} {
		if !strings.Contains(stopped, want) {
			c.t.Errorf("a search that has stopped early shows %q, without %q", stopped, want)
		}
	}
	c.visit("topics?from=600")
	c.sees("h1", "Topics")
	rows := c.evaluate(`import('./console/parts.js').then(({ table }) =>
		['td', '.quiet'].map((part) => table([['n', (n) => n]], [...Array(450).keys()]).querySelector(part).textContent))`)
	if want := "400,Rows 401 to 450 of 450"; rows != want {
		c.t.Errorf("the last page of a long table has %q, want %q", rows, want)
	}
}

func (c tour) badAddresses() {
	c.visit("records?topic=hours")
	c.sees("tbody", "hour 199.")
	c.fill("[name=at]", "2020-02-31")
	c.press("Enter")
	c.sees("[role=alert]", `"2020-02-31" is not a time`)
	c.holds("the box to keep what was typed", `document.querySelector('[name=at]').value === '2020-02-31'`)
	c.picture("bad-seek")
	for _, page := range [][2]string{
		{"topic?name=nothing", `there is no topic "nothing"`},
		{"group?name=nothing", `there is no group "nothing"`},
		{"pipeline?name=nothing", `no pipeline "nothing"`},
		{"records?topic=hours&partition=7", "partitions 0 to 0"},
		{"records?topic=hours&at=soon", "is not a time"},
		{"record?topic=hours&offset=999", "past the end of partition 0"},
		{"constructor", "No such page"},
	} {
		c.visit(page[0])
		c.sees("main", page[1])
	}
}

func (c tour) outages() {
	f := c.cluster
	_, err := f.client.CreateTopic(f.context(), client.TopicSpec{Name: "single", Partitions: 3, ReplicationFactor: 1})
	testkit.Must(c.t, err)
	f.produceValues("single", numbered("value %d", 0, 30))
	remote := -1
	for partition := range 3 {
		leader, err := f.Leader(f.context(), "single", partition)
		testkit.Must(c.t, err)
		if leader == 3 {
			remote = partition
		}
	}
	// Broker 1 has no replica of it.
	records := fmt.Sprint("records?topic=single&partition=", remote)
	c.visit(records)
	c.sees("tbody", "value ")

	f.Kill(3)
	c.visit("")
	c.sees("#app", "1 broker down", "broker 3 is down", fmt.Sprintf(`partition %d of "single"`, remote), "3\tdown", "1 without a leader", "incomplete")
	c.picture("outage-overview")
	c.visit("placement")
	c.sees(`td:nth-child(4) .chip.leaderless[title^="single "]`, fmt.Sprint(remote))
	c.sees(`td:nth-child(4) .chip.behind[title^="orders "]`, "0", "5")
	c.picture("outage-replicas")
	c.visit(records)
	c.sees(".empty", fmt.Sprintf(`topic "single" partition %d cannot be read`, remote), "Try this page on broker 2.")
	c.picture("outage-partition")
	c.visit("records?topic=single&text=value")
	c.sees(".notice.bad", fmt.Sprintf(`topic "single" partition %d cannot be read`, remote))
	c.sees(".extent", "Not searched for this page: those of 1 unreadable partition")
	c.picture("outage-search")
	c.visit(records)
	c.sees(".empty", "cannot be read")
	f.revive(3)
	c.sees("#app", "healthy", "value ")

	f.Kill(1)
	c.sees("#app", "no connection", "Try this page on broker 2", "value ")
	c.picture("outage-own")
}

// anotherBroker follows the link that the console of a dead broker offers.
func (c tour) anotherBroker() {
	view := c.evaluate(`location.hash`)
	c.follow("broker 2")
	// Evaluating in a page that is being replaced would fail.
	eventually(c.t, "the other console", func() error { return c.requestedFrom(c.second + "api/records") })
	c.sees("#app", "broker 2", "1 broker down", "value ")
	if got := c.evaluate(`location.href`); got != c.second+view {
		c.t.Errorf("the link leads to %s, want %s", got, c.second+view)
	}
}

func (c tour) securedBroker() {
	node := embedded.Start(c.t, broker.Config{Dir: tempDir(c.t)}, embedded.HTTP, embedded.TLS(certstest.New(c.t)))
	defer node.Stop()
	admin := node.Connect(c.t, client.Config{})
	admin.Create("payroll", 1)
	const password = "a-long-enough-password"
	testkit.Must(c.t, admin.CreateUser(admin.Ctx, "watcher", password))
	testkit.Must(c.t, admin.Grant(admin.Ctx, "watcher", client.ACL{Permission: client.PermissionRead, Kind: client.ResourceCluster}))

	c.call("Security.setIgnoreCertificateErrors", params{"ignore": true}, nil) // The browser does not know the test's CA.
	c.open("https://watcher:" + password + "@" + node.HTTPAddr() + "/#/topic?name=payroll")
	c.sees("#app", "watcher at broker 1", "Browse records")
	c.follow("Browse records")
	c.sees(".empty", `lacks the read permission on topic "payroll"`)
	c.picture("denied")
}
