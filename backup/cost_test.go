package backup

import (
	"context"
	"errors"
	"testing"

	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/costly"
)

// oneHead is a store that has the same head under every name. It fails once it has been read too often.
type oneHead struct {
	memory
	framed []byte
	reads  int
	cancel context.CancelFunc
}

func (s *oneHead) Get(context.Context, string, int) ([]byte, error) {
	s.reads++
	if s.reads > 100 {
		s.cancel()
		return nil, errors.New("read too often")
	}
	return s.framed, nil
}

func (s *oneHead) String() string { return "the store" }

func storeOf(t *testing.T, head *statepb.BackupHead) (context.Context, *oneHead) {
	framed, err := frame(head)
	testkit.Must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	return ctx, &oneHead{framed: framed, cancel: cancel}
}

func TestAHeadOfMillionsOfEmptyItemsIsRefused(t *testing.T) {
	t.Parallel()
	ctx, objects := storeOf(t, costly.WithEmpty(&statepb.BackupHead{Run: "a"}, "cursors", 2_100_000))
	_, err := readHeadOf(ctx, objects, "a")
	testkit.WantError(t, err, ErrDamaged, "runs/a", "limit of 2000000")
}

func TestAHeadThatIsItsOwnParentIsNotFollowed(t *testing.T) {
	t.Parallel()
	head := &statepb.BackupHead{Run: "a", Parent: "a"}
	ctx, objects := storeOf(t, head)
	_, err := openChain(ctx, view{objects: objects, head: head}, 0)
	if err != nil || objects.reads > 0 {
		t.Fatalf("got %v after %d reads", err, objects.reads)
	}
}
