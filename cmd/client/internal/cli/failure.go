package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/millpond-log/millpond/backup"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/cmd/client/internal/console"
	"github.com/millpond-log/millpond/cmd/client/internal/input"
	"github.com/millpond-log/millpond/stream"
)

// The kinds of failure that only this program has.
var (
	errBadInput         = errors.New("bad input")
	errChangedMeanwhile = errors.New("changed meanwhile")
	errGap              = errors.New("the backup has a gap")
)

// ofKind returns an error that reads as err does, and also matches kind.
func ofKind(kind, err error) error { return fmt.Errorf("%w%.0w", err, kind) }

// The words that belong to no error.
const (
	wordUsage  = "usage"
	wordFailed = "failed"
)

// failureKinds gives each error its word, on which scripts rely, and a next step for people.
// An error can match several, and the first counts. So an unknown outcome leads: whatever
// caused it, a script must not take it for a refusal.
var failureKinds = []struct {
	err        error
	word, step string
}{
	{client.ErrOutcomeUnknown, "outcome_unknown", ""},
	{client.ErrGroupBehind, "group_behind", "See the group with 'client group describe NAME'. Start its consumers, wait longer with --timeout, or raise the topic's protect.max.lag."},
	{client.ErrGroupProtected, "protected", "Name only the other groups, or none, with 'client topic alter NAME -c protect.groups=GROUPS'."},
	{client.ErrHeld, "held", "See who placed the hold with 'client hold list'. It ends with 'client hold release NAME'."},
	{client.ErrUnknownHold, "not_found", "See the holds with 'client hold list'."},
	{client.ErrUnauthenticated, "unauthenticated", "Log in with --user and MILLPOND_PASSWORD, or with the admin certificate in --tls-cert and --tls-key."},
	{client.ErrDenied, "denied", "An admin of the cluster can allow it with 'client acl grant', unless 'client acl list' shows a denial, which overrides every grant."},
	{client.ErrUnknownUser, "not_found", "See the users with 'client user list', or make one with 'client user create NAME'."},
	{client.ErrUserExists, "exists", "Give it a new password with 'client user password NAME'."},
	{client.ErrUnknownACL, "not_found", "See the ACLs with 'client acl list USER'. 'acl revoke' takes back a grant, 'acl remove' an allow, and 'acl remove --deny' a deny."},
	{client.ErrOpenTransaction, "open_transaction", "Wait longer with --timeout, or see it with 'client txn list' and end it with 'client txn abort ID'."},
	{context.Canceled, "interrupted", ""},
	{input.ErrInterrupted, "interrupted", ""},
	{client.ErrNoBroker, "unavailable", "Start a cluster with 'broker local', or name a running one with -b or MILLPOND_BROKERS. One with TLS needs its CA in --tls-ca."},
	{client.ErrUnavailable, "unavailable", "See what is down with 'client cluster status', or wait longer with --timeout."},
	{stream.ErrUnknownPipeline, "not_found", ""},
	{client.ErrUnknownTopic, "not_found", "See the topics with 'client topic list', or make one with 'client topic create NAME'."},
	{client.ErrTopicExists, "exists", "See it with 'client topic describe NAME', or change it with 'client topic alter NAME'."},
	{client.ErrUnknownPartition, "not_found", "See the partitions and their offsets with 'client topic describe NAME'."},
	{client.ErrOutOfRange, "out_of_range", "See the partitions and their offsets with 'client topic describe NAME'."},
	{client.ErrUnknownGroup, "not_found", "See the groups with 'client group list'. A group exists while it has members or offsets."},
	{client.ErrUnknownBroker, "not_found", ""},
	{client.ErrGroupInUse, "in_use", "See its members with 'client group describe NAME', and open transactions with 'client txn list'."},
	{client.ErrFenced, "fenced", "Give each process an id of its own."},
	{client.ErrNotOwner, "fenced", ""},
	{client.ErrUnknownTransaction, "not_found", "See the open transactions with 'client txn list'."},
	{client.ErrTooLarge, "too_large", "Send smaller records, or raise the limit with 'client topic alter NAME -c max.message.bytes=BYTES'."},
	{client.ErrDiskFull, "disk_full", "Make room with 'client topic trim' or 'client topic delete'."},
	{client.ErrDamaged, "damaged", "See what is damaged with 'client cluster status'. If it names a broker's --object-store, correct that before you skip or trim: the records may be whole in the right store."},
	{client.ErrTwoClusters, "invalid", "Name the brokers of one cluster in -b or MILLPOND_BROKERS. If these should be one, see their logs."},
	{client.ErrInvalid, "invalid", ""},
	{client.ErrUnfinished, "invalid", ""},
	{client.ErrAborted, "aborted", ""},
	{client.ErrTransactionEnded, "conflict", ""},

	{backup.ErrBadURL, "invalid", ""},
	{backup.ErrNoBackup, "not_found", ""},
	{backup.ErrDamaged, "damaged", ""},
	{backup.ErrOutOfRange, "out_of_range", ""},
	{backup.ErrOtherCluster, "conflict", ""},
	{backup.ErrTakenOver, "fenced", ""},
	{stream.ErrStateTooLarge, "too_large", ""},
	{stream.ErrSourceGone, "out_of_range", ""},
	{stream.ErrResetAhead, "out_of_range", ""},
	{stream.ErrLateRecords, "out_of_range", ""},
	{stream.ErrChanged, "conflict", ""},
	{stream.ErrRunning, "in_use", ""},

	{console.ErrNotConfirmed, "not_confirmed", ""},
	{errUnhealthy, "unhealthy", ""},
	{errChangedMeanwhile, "conflict", ""},
	{errGap, "gap", ""},
	{fs.ErrNotExist, "not_found", ""},
	{fs.ErrPermission, "denied", ""},
	{syscall.ENOSPC, "disk_full", ""},
	{context.DeadlineExceeded, "unavailable", ""},
	{errBadInput, "invalid", ""},

	// These say nothing of the cause.
	{client.ErrStopped, "failed", ""},
	{client.ErrClosed, "failed", ""},
	{stream.ErrSkip, "failed", ""},
}

func wordFor(err error) string {
	for _, kind := range failureKinds {
		if errors.Is(err, kind.err) {
			return kind.word
		}
	}
	return wordFailed
}

// advisedError carries a next step that suits it better than the one for its kind.
type advisedError struct {
	error
	step string
}

func (e advisedError) Unwrap() error { return e.error }

func nextStep(err error) string {
	if advised, ok := errors.AsType[advisedError](err); ok {
		return advised.step
	}
	for _, kind := range failureKinds {
		if kind.step != "" && errors.Is(err, kind.err) {
			return kind.step
		}
	}
	return ""
}

// failure is the last thing that a command says when it fails.
type failure struct {
	Word    string `json:"error"`
	Message string `json:"message"`
	Hint    string `json:"hint,omitempty"`
}

func failureOf(err error) failure {
	message := err.Error()
	if errors.Is(err, context.Canceled) {
		message = strings.ReplaceAll(message, context.Canceled.Error(), "interrupted")
	}
	return failure{wordFor(err), message, nextStep(err)}
}

func (e *env) fail(f failure) {
	if e.json {
		e.NoteJSON(f)
		return
	}
	e.Notef("client: %s", f.Message)
	if f.Hint != "" {
		e.Notef("%s", f.Hint)
	}
}

// asksForJSON finds --json in a command line whose parsing may have stopped short of it.
func asksForJSON(args []string) (asks bool) {
	if end := slices.Index(args, "--"); end >= 0 {
		args = args[:end]
	}
	for _, arg := range args {
		if value, ok := strings.CutPrefix(arg, "--json="); ok {
			asks, _ = strconv.ParseBool(value) // a value that is neither counts as false
		} else if arg == "--json" {
			asks = true
		}
	}
	return asks
}
