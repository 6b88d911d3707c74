package cli

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/cmd/client/internal/console"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

func TestEachFileIsDecodedOnItsOwn(t *testing.T) {
	s := newShell(t)
	s.run("topic create t").succeeds()
	s.pipe("e\n", "produce t",
		s.file("notepad.txt", "\ufeffa\r\n\r\nb"), s.file("powershell.txt", "\xff\xfec\x00\r\x00\n\x00"), s.file("latin1.txt", " d\xe9 \n"), "-",
	).exits(ExitSuccess, "5 records", "1 blank line").prints("")
	s.run("consume t -e").prints("a\nb\nc\n d\xe9 \ne\n")
}

func TestALoneCRIsKeptWithAWarning(t *testing.T) {
	s := newShell(t)
	s.run("topic create t").succeeds()
	s.pipe("a\rb\r", "produce t").exits(ExitSuccess, "warning", "CR", "1 record")
	s.run("consume t -e").prints("a\rb\n")
}

func TestFlagsShapeTheRecords(t *testing.T) {
	s := newShell(t)
	s.run("topic create t -p 4").succeeds()
	s.pipe("k\tv\tw\n", `produce t -K \t -H a=1,2 -H a= --compression zstd`).succeeds()
	s.run("consume t -e -f %p|%k|%v|%h").prints(fmt.Sprintf("%d|k|v\tw|a=1,2,a=", client.PartitionForKey([]byte("k"), 4)))

	s.run("topic create u -p 4").succeeds()
	s.pipe("a\n\nb\n", "produce u -k k -p 3 --keep-empty --json").reports(`"records":3`)
	s.run("consume u -e -f %p%k%v,").prints("3ka,3k,3kb,")
}

func TestWeakerAcksStoreTheRecordsToo(t *testing.T) {
	s := newShell(t)
	for _, acks := range []string{"leader", "none"} {
		s.run("topic create " + acks).succeeds()
		s.pipe(numbers(0, 100), "produce --acks "+acks+" "+acks).succeeds()
		s.run("consume -n 100 " + acks).prints(numbers(0, 100))
	}
}

func TestJSONCopiesATopicWithoutLoss(t *testing.T) {
	s := newShell(t)
	for _, topic := range []string{"from -p 3", "same -p 3", "narrow"} {
		s.run("topic create " + topic).succeeds()
	}
	s.pipe(`{"partition":2,"key_base64":"/w==","value":null,"event_time":"2001-02-03T04:05:06.007Z"}
{"partition":2,"key":"","value":"two\nlines\r"}
{"partition":2,"value_base64":"AP8=","headers":[{"key":"h","value":null},{"key":"h","value":""}]}
`, "produce from --input json --keep-partition").succeeds()
	original := s.run("consume from -e --json").succeeds()
	s.pipe(original, "produce same --input json --keep-partition").succeeds()
	s.pipe(original, "produce narrow --input json").succeeds()

	origin := regexp.MustCompile(`"topic":"\w+","partition":\d,|,"append_time":"[^"]+"`)
	want := origin.ReplaceAllString(original, "")
	if !strings.HasPrefix(want, `{"offset":0,"key_base64":"/w==","value":null,"headers":[],"event_time":"2001-02-03T04:05:06.007Z"}`) {
		t.Fatalf("got %s", want)
	}
	for _, source := range []string{"same -p 2", "narrow"} {
		if got := origin.ReplaceAllString(s.run("consume -e --json "+source).succeeds(), ""); got != want {
			t.Errorf("%s holds\n%s, want\n%s", source, got, want)
		}
	}
}

func TestABadLineIsNamedAndOnlyTheLinesBeforeItAreStored(t *testing.T) {
	s := newShell(t)
	for i, c := range []struct{ flags, good, bad, cause string }{
		{"--input json", `{"value":"ok"}`, `{"value":`, "bad JSON"},
		{"--input json", `{"value":"ok"}`, `{"value":"` + strings.Repeat("x", 2049) + `"}`, "max.message.bytes"},
		{"", "ok", strings.Repeat("x", 2049), "max.message.bytes"},
		{"-K :", "k:ok", "no separator", "check -K"},
	} {
		topic := fmt.Sprint("t", i)
		s.run("topic create -c max.message.bytes=2048 " + topic).succeeds()
		path := s.file("in.txt", c.good+"\n\n"+c.bad+"\n"+c.good+"\n")
		s.run("produce "+topic+" "+c.flags, path).exits(ExitFailure, `in.txt" line 3`, c.cause, "up to line 2 of")
		s.run("consume -e " + topic).prints("ok\n")
	}
}

func TestARecordOfExactlyTheLimitSurvivesAsJSON(t *testing.T) {
	s := newShell(t)
	line := strings.Repeat("\x01", 1<<20) + "\n"
	s.run("topic create t").succeeds()
	s.pipe(line, "produce t").succeeds()
	s.pipe(s.run("consume t -e --json").succeeds(), "produce t --input json").succeeds()
	s.run("consume t -e").prints(line + line)
}

func TestAMistypedFileNameSendsNothing(t *testing.T) {
	s := newShell(t)
	s.run("topic create t").succeeds()
	good := s.file("good.txt", "a\n")
	s.run("produce t", good, good+".missing").exits(ExitFailure, "good.txt.missing", "nothing was sent")
	s.run("produce t", good, t.TempDir()).exits(ExitFailure, "directory")
	s.run("consume t -e").prints("")
}

func TestLinesAreSentAsTheyArriveAndAnInterruptDropsHalfALine(t *testing.T) {
	s := newShell(t)
	s.run("topic create t").succeeds()
	in, write := s.openInput()
	producer := s.start(&console.Console{In: in}, "produce t")
	write("a\nhal")
	s.run("consume t -n 1").prints("a\n")
	close(producer.interrupt)
	producer.exits(ExitFailure, "interrupted", "up to line 1 of standard input")
	s.run("consume t -e").prints("a\n")
}

func TestLosingTheBrokerEndsAnIdleProducerWithTheLastAcknowledgedLine(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newShell(t)
		s.run("topic create t").succeeds()
		in, write := s.openInput()
		producer := s.start(&console.Console{In: in, ErrIsTerminal: true}, "produce t --timeout 2s")
		write("a\nb\n")
		testkit.Eventually(t, "progress to show both", func() bool { return strings.Contains(producer.stderr.String(), "acknowledged 2 records") })
		s.stopBroker()
		write("c\n")
		producer.exits(ExitFailure, "standard input line 3", "up to line 2 of standard input")
	})
}
