package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/millpond-log/millpond/cmd/client/internal/console"
	"github.com/millpond-log/millpond/internal/testkit"
)

func TestASeparatorInsideAQuoteOrBracketIsRefused(t *testing.T) {
	s := newShell(t)
	s.run("topic create t").succeeds()
	s.pipe("a:1\n"+`{"id":1}:{"qty":2}`+"\n", "produce t -K :").exits(ExitFailure, "line 2", "ambiguous", "--input json", "up to line 1 of")
	s.pipe(`"Mill, North",42`+"\n", "produce t -K ,").exits(ExitFailure, "line 1", "ambiguous", "No line was acknowledged")
	s.pipe("O'Brien,it's\n5\",6\"\n:-(,:-)\n", "produce t -K ,").succeeds()
	s.run("consume t -e -f %k|%v;").prints(`a|1;O'Brien|it's;5"|6";:-(|:-);`)
}

func TestEachFileIsOneRecordByteForByte(t *testing.T) {
	s := newShell(t)
	s.run("topic create t").succeeds()
	const image, document = "\xff\xfe\x00\r\n\x89PNG\n", "\ufeff{\r\n  \"a\": 1\r\n}"
	s.pipe("no\nend", "produce t --input file -k k -H h=1 --txn-id x --json", s.file("image", image), s.file("document", document), "-").reports(`"records":3`)
	s.run("consume t -e -f %k|%h|%v;").prints("k|h=1|" + image + ";k|h=1|" + document + ";k|h=1|no\nend;")

	s.run("topic create empty").succeeds()
	s.run("produce empty --input file", s.file("empty", "")).succeeds()
	s.run("consume empty -e --json").reports(`"value":""`)
	s.run("produce t --input file -K :").exits(ExitMisuse, "-K")
}

type endlessInput struct{}

func (endlessInput) Read(p []byte) (int, error) { return len(p), nil }

func TestAnOversizedFileIsRefusedWithoutBeingReadWhole(t *testing.T) {
	s := newShell(t)
	s.run("topic create t -c max.message.bytes=2048").succeeds()
	fits := s.file("fits", strings.Repeat("x", 2048))
	s.run("produce t --input file", fits, s.file("big", strings.Repeat("x", 2049))).exits(ExitFailure, "nothing was sent", `big"`, "max.message.bytes")
	s.start(&console.Console{In: endlessInput{}}, "produce t --input file", fits, "-").exits(ExitFailure, "standard input: ", "max.message.bytes", `up to the end of "`+fits)
	s.run("consume t -e -f %o;").prints("0;")
}

func TestJSONLoadsInEveryLayout(t *testing.T) {
	s := newShell(t)
	const a, b = `{"key":"a","value":{"n":1}}`, `{"key":"b","value":"}]"}`
	const indented = "{\r\n  \"key\": \"a\",\r\n  \"value\": {\r\n    \"n\": 1\r\n  }\r\n}"
	layouts := []string{indented + "\r\n" + b, "[" + a + "," + b + "]", "[\n" + indented + ",\n" + b + "\n]\n", a + b, "[]\n[" + a + "]\n\ufeff[" + b + "]"}
	s.run("topic create t").succeeds()
	for _, text := range layouts {
		s.pipe(text, "produce t --input json").succeeds()
	}
	s.run("consume t -e -f %k=%v;").prints(strings.Repeat(`a={"n":1};b=}];`, len(layouts)))
}

func TestDumpsOfKcatAndRpkLoad(t *testing.T) {
	s := newShell(t)
	s.run("topic create t").succeeds()
	const kcat = `{"topic":"o","partition":0,"offset":0,"tstype":"create","ts":1798192800123,"broker":1,"headers":["h","1","h",null],"key":"k","payload":"\u0000` + "\xff\"}\n"
	const rpk = `{
  "topic": "o",
  "key": "gone",
  "headers": [
    {
      "key": "h",
      "value": "2"
    }
  ],
  "timestamp": 1798192800124,
  "partition": 3,
  "offset": 9
}
`
	s.pipe(kcat+rpk, "produce t --input json").succeeds()
	s.run("consume t -e --json").reports(
		`"key":"k","value_base64":"AP8=","headers":[{"key":"h","value":"1"},{"key":"h","value":null}],"event_time":"2026-12-25T10:00:00.123Z"`,
		`"key":"gone","value":null,"headers":[{"key":"h","value":"2"}],"event_time":"2026-12-25T10:00:00.124Z"`)
}

func TestABadRecordInAnArraySaysWhereToResume(t *testing.T) {
	s := newShell(t)
	s.run("topic create t").succeeds()
	s.pipe("[\n{\"value\":1},{\"value\":2},{\"valve\":3},{\"value\":4}]", "produce t --input json").
		exits(ExitFailure, "standard input line 2 (record 3)", "valve", "up to record 2 of standard input")
	s.run("consume t -e").prints("1\n2\n")
}

func TestEachElementOfAnArrayIsSentAsItArrives(t *testing.T) {
	s := newShell(t)
	s.run("topic create t").succeeds()
	in, write := s.openInput()
	producer := s.start(&console.Console{In: in}, "produce t --input json")
	write("[{\n\"value\": 1\n}")
	s.run("consume t -n 1").prints("1\n")
	close(producer.interrupt)
	producer.exits(ExitFailure, "interrupted", "up to record 1 of")
}

func TestATransactionFromAPipeThatWasCutShortAborts(t *testing.T) {
	s := newShell(t)
	s.run("topic create t").succeeds()
	for _, c := range []struct{ text, flags, cause string }{
		{"a,1000\nb,25", "", "line 2: the line has no end"},
		{"a,1000\r\nb,25\r", "", "line 2: the line has no end"},
		{"\xff\xfea\x00\n\x00b\x00\n", "", "line 2: the input ends in the middle of a UTF-16 character"},
		{"{\"value\":1}\n{\"value\":2", "--input json", "line 2: bad JSON: the input ends inside"},
		{`[{"value":1}`, "--input json", "the input ends inside"},
		{"[{\"value\":1},\n", "--input json", "the input ends inside"},
	} {
		s.pipe(c.text, "produce t --txn-id x "+c.flags).exits(ExitFailure, c.cause, "was committed")
	}

	fifo := filepath.Join(t.TempDir(), "fifo")
	testkit.Must(t, syscall.Mkfifo(fifo, 0o600))
	producer := s.run("produce t --txn-id x", fifo, s.file("after", "c\n"))
	testkit.Must(t, os.WriteFile(fifo, []byte("a\nb"), 0o600))
	producer.exits(ExitFailure, `fifo" line 2: the line has no end`)
	s.run("consume t -e").prints("")
}

func TestATransactionFromARegularFileNeedsNoFinalNewline(t *testing.T) {
	s := newShell(t)
	s.run("topic create t").succeeds()
	path := s.file("in", "a\nb")
	redirected, err := os.Open(path)
	testkit.Must(t, err)
	defer redirected.Close()
	s.start(&console.Console{In: redirected}, "produce t --txn-id x", path, "-").succeeds()
	s.pipe(`[{"value":"c"}]`, "produce t --txn-id x --input json").succeeds()
	s.run("consume t -e").prints("a\nb\na\nb\nc\n")
}

func TestAnEpochTimeInAnotherUnitIsRefusedWhereverATimeIsRead(t *testing.T) {
	s := newShell(t)
	s.fill("t", 3)
	for number, unit := range map[string]string{"1798192800": "seconds", "1798192800000000": "microseconds", "1798192800000000000": "nanoseconds"} {
		for _, line := range []string{
			"consume t -e --from", "consume t -e --until", "topic trim t --yes --before", "group seek g --topic t --yes --to",
			"hold add h --topic t --until", "backup restore --from " + t.TempDir() + " --to-time", "pipeline reset p --yes --to",
		} {
			s.run(line, "@"+number).exits(ExitMisuse, "epoch "+unit, "@1798192800000 ")
		}
		for _, field := range []string{`"event_time":"@%s"`, `"ts":%s`, `"timestamp":%s`} {
			s.pipe(`{"value":1,`+fmt.Sprintf(field, number)+"}", "produce t --input json").exits(ExitFailure, "epoch "+unit, "@1798192800000 ")
		}
	}
	s.run("consume t -e").prints(numbers(0, 3))
}

func TestABareEpochTimeIsNotTakenForAnOffset(t *testing.T) {
	s := newShell(t)
	s.fill("t", 3)
	s.run("topic create wide -p 2").succeeds()
	for _, line := range []string{
		"consume t -e --on-data-loss latest --from", "consume t -e -g g --from", "consume wide -e --from", "topic trim t --yes --before", "group seek g --topic t --yes --to",
	} {
		for _, number := range []string{"1798192800", "1798192800000"} {
			s.run(line, number).exits(ExitMisuse, "@1798192800000 ")
		}
	}
}

func TestATrimOrSeekToATimeThatHasNotComeIsRefused(t *testing.T) {
	s := newShell(t)
	s.fill("t", 3)
	s.run("topic trim t --yes --before 2926-12-25").exits(ExitMisuse, "in the future", "latest")
	s.run("group seek g --topic t --yes --to 2926-12-25").exits(ExitMisuse, "in the future", "latest")
	s.run("consume t -e -g g").prints(numbers(0, 3))
}
