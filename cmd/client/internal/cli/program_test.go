package cli

import (
	"net"
	"testing"

	"github.com/millpond-log/millpond/cmd/client/internal/console"
	"github.com/millpond-log/millpond/internal/testkit"
)

// silentShell points at a port that accepts connections and never answers.
func silentShell(t *testing.T) *shell {
	t.Helper()
	t.Parallel()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	t.Cleanup(func() { l.Close() })
	return &shell{t: t, address: l.Addr().String()}
}

func TestMisuseExitsWith2AndNamesTheMistake(t *testing.T) {
	s := silentShell(t)
	for line, want := range map[string]string{
		"":                                              "name a command",
		"prodcue t -k a":                                `unknown command "prodcue"`,
		"topic":                                         "create, list",
		"topic make t":                                  `unknown command "make"`,
		"topic create":                                  "NAME is missing",
		"topic create a b":                              `unexpected argument "b"`,
		"topic create t -p 0":                           "at least 1",
		"topic create t -p 4294967297":                  "at most",
		"topic create t -c retention.ms":                "key=value",
		"topic alter t":                                 "nothing to change",
		"topic trim t":                                  "--before is missing",
		"topic trim t --before -7":                      "-7d",
		"topic list --nope":                             "--nope",
		"topic list -b nowhere":                         "HOST:PORT",
		"topic list --timeout 0s":                       "positive",
		"produce t -k a -K :":                           "give one",
		"produce t --acks 1":                            "all, leader, none",
		"produce t --compression brotli":                "zstd",
		"produce t --input json -K :":                   "plain lines",
		"produce t --keep-partition":                    "--input json",
		"consume":                                       "TOPIC is missing",
		"consume t --group=":                            "cannot be empty",
		"consume t -p 0 -p 1":                           "already given",
		"consume t --from 01/02/2026":                   "ambiguous",
		"consume t --from -1h --until -2h":              "is after",
		"consume t -f %v --json":                        "give one",
		"consume t -f %z":                               "%k key",
		"consume t -g g --clock event --until -15m":     "not in order",
		"consume t --delivery at-most-once":             "add -g",
		"consume t -g g --delivery exactly-once":        "cannot be part of a transaction",
		"consume t --isolation serial":                  "committed, uncommitted",
		"consume t --static-id a":                       "need -g",
		"consume t -g g -p 0 --session-timeout 1s":      "cannot go with -p",
		"consume t -g g --session-timeout 1ms":          "from 500ms",
		"produce t --txn-id=":                           "cannot be empty",
		"produce t --txn-timeout 1s":                    "add --txn-id",
		"produce t --txn-id x --acks leader":            "majority",
		"bench produce t --txn-interval 1s --acks none": "majority",
		"txn abort":                                     "ID is missing",
		"group seek g --topic t":                        "--to",
		"bench produce t --duration 10":                 "such as 10s",
		"bench produce t -p 6":                          "--create",
	} {
		if j := s.run(line).exits(ExitMisuse, want, "--help"); j.stdout.String() != "" {
			t.Errorf("%s: printed %q", line, &j.stdout)
		}
	}
}

func TestHelpIsDataAndNeedsNoBroker(t *testing.T) {
	silentShell(t).run("consume --help").reports("--on-data-loss")
}

func TestNoBrokerIsAFailureThatNamesTheAddress(t *testing.T) {
	s := silentShell(t)
	for _, line := range []string{"topic list", "produce t", "consume t", "cluster status"} {
		s.pipe("a\n", line+" --timeout 100ms").exits(ExitFailure, s.address, "MILLPOND_BROKERS")
	}
}

func TestALongWaitShowsOnATerminalAndCanBeInterrupted(t *testing.T) {
	j := silentShell(t).start(&console.Console{ErrIsTerminal: true}, "topic list")
	testkit.Eventually(t, "progress", func() bool { return j.stderr.String() != "" })
	close(j.interrupt)
	j.exits(ExitFailure, "waiting for the cluster", "interrupted")
}
