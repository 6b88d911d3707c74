package cli

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/millpond-log/millpond/internal/testkit"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

var (
	tenOClock     = time.Date(2020, 1, 1, 10, 0, 0, 0, time.UTC)
	exampleEvents = []int{1, 2, 4, 6, 9, 10, 5, 13, 15, 16}
)

// second formats a time as consume does.
func second(n int) string {
	return tenOClock.Add(time.Duration(n) * time.Second).Format("2006-01-02T15:04:05.000Z")
}

// eventLines has each record's event time, in seconds after ten o'clock, as its value too.
func eventLines(seconds ...int) string {
	var lines strings.Builder
	for _, n := range seconds {
		fmt.Fprintf(&lines, `{"value":"%d","event_time":%q}`+"\n", n, second(n))
	}
	return lines.String()
}

func TestWatermarksAndLateRecordsAreShownHoweverTheRecordsWereBatched(t *testing.T) {
	s := newShell(t)
	s.run("topic create together").succeeds()
	s.writeOneBatch("together", exampleEvents)
	s.run("topic create apart").succeeds()
	for _, n := range exampleEvents {
		s.pipe(eventLines(n), "produce apart --input json").succeeds()
	}
	var text, formatted []string
	for i, watermark := range []int{0, 0, 0, 5, 5, 10, 10, 10, 15, 15} {
		verdict := map[bool]string{true: "late", false: "on-time"}[i == 6]
		text = append(text, fmt.Sprintf("%s\t%s\t%d\n", second(watermark), verdict, exampleEvents[i]))
		formatted = append(formatted, fmt.Sprintf("%s/%v;", second(watermark), i == 6))
	}
	for _, topic := range []string{"together", "apart"} {
		consume := "consume " + topic + " -e --watermark 5s "
		for offset := range text {
			s.run(consume + fmt.Sprint("--from ", offset)).prints(strings.Join(text[offset:], ""))
		}
		s.run(consume + "-f %w/%l;").prints(strings.Join(formatted, ""))
		s.run(consume + "-g g -n 6").prints(strings.Join(text[:6], ""))
		s.run(consume + "-g g").prints(strings.Join(text[6:], ""))
		// The record of 10 is left out, and still closes the window.
		s.run(consume + "--clock event --from " + second(5) + " --until " + second(6)).prints(text[6])
		for _, group := range []string{"", " -g patient"} {
			s.run(consume + "--from 6 -n 1 --lateness 1s --idle-after 1h" + group).prints(second(5) + "\ton-time\t5\n")
		}
	}

	lines := s.run("consume apart -e --watermark 5s --json").succeeds()
	if want := fmt.Sprintf(`,"watermark":%q,"late":true}`, second(10)); !strings.HasSuffix(strings.Split(lines, "\n")[6], want) || strings.Count(lines, `"late":false`) != 9 {
		t.Fatalf("the JSON is %s", lines)
	}
	s.run("topic create copy").succeeds()
	s.pipe(lines, "produce copy --input json").succeeds()
	s.run("consume copy -e --watermark 5s").prints(strings.Join(text, ""))
}

func TestAnEventTimeBeyondTheToleranceMovesNothingEvenAfterTheToleranceChanges(t *testing.T) {
	s := newShell(t)
	s.run("topic create t").succeeds()
	ahead := int(time.Since(tenOClock).Seconds()) + 3600
	s.writeOneBatch("t", []int{ahead, 6, ahead, 7})
	want := fmt.Sprintf("-;%s;%[1]s;%s;", second(6), second(7))
	s.run("consume t -e --watermark 1s -f %w;").prints(want)
	s.run("consume t -n 1 --watermark 1s --json").reports(`"watermark":null,"late":false`)

	s.run("topic alter t --config watermark.tolerance.ms=7200000").succeeds()
	s.pipe(eventLines(ahead), "produce t --input json").succeeds()
	s.run("consume t -e --watermark 1s -f %w;").prints(want + second(ahead) + ";")
}

func TestATimeRangeIsReplayedByEitherClockWhenEventTimesAreOutOfOrder(t *testing.T) {
	s := newShell(t)
	s.run("topic create t --config segment.bytes=4KiB").succeeds()
	var appended []string
	const rounds, perRound = 6, 400 // a segment each
	inRange := ""
	for round := range rounds {
		appended = append(appended, s.laterMillisecond())
		var seconds []int
		for i := range perRound {
			n := round*perRound + i
			if n%50 == 49 {
				n /= 2 // a straggler
			}
			seconds = append(seconds, n)
			if n >= 700 && n < 1100 {
				inRange += fmt.Sprintln(n)
			}
		}
		s.pipe(eventLines(seconds...), "produce t --input json").succeeds()
	}
	s.run("consume t --clock event --from " + second(700) + " --until " + second(1100)).prints(inRange)
	s.run(`consume t -f %o\n --from ` + appended[2] + " --until " + appended[4]).prints(numbers(2*perRound, 4*perRound))
}

func TestBadWatermarkFlagsAreMisuse(t *testing.T) {
	s := newShell(t)
	for flags, says := range map[string]string{
		"--watermark 0s":                 "positive duration",
		"--watermark 1500us":             "whole number of milliseconds",
		"--watermark 5s --lateness -1s":  "not negative",
		"--watermark 5s --idle-after 0s": "positive duration",
		"--lateness 1s":                  "add --watermark",
		"--idle-after 1s":                "add --watermark",
	} {
		s.run("consume t "+flags).exits(ExitMisuse, says)
	}
}

// writeOneBatch goes around produce, which does not promise where its batches end.
func (s *shell) writeOneBatch(topic string, seconds []int) {
	s.t.Helper()
	request := &api.ProduceRequest{Topic: topic}
	for _, n := range seconds {
		request.Records = append(request.Records, &api.Record{Value: fmt.Append(nil, n), EventTimeMs: new(tenOClock.UnixMilli() + int64(n)*1000)})
	}
	conn, err := grpc.NewClient(s.address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	testkit.Must(s.t, err)
	defer conn.Close()
	if _, err := api.NewBrokerServiceClient(conn).Produce(s.t.Context(), request); err != nil {
		s.t.Fatal(err)
	}
}
