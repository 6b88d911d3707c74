package traffic

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/tier"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/test/cluster/internal/checker"
	"github.com/millpond-log/millpond/test/cluster/internal/history"
)

const (
	// tidying is how long the brokers get to store their backlog and delete their garbage, stragglers aside.
	tidying       = 20 * time.Second
	inventoryPoll = 500 * time.Millisecond
)

// A Store is the brokers' object store, as a simulation sees it.
type Store interface {
	Objects() map[string][]byte
	Quiet() bool
	Straggled(name string) bool
}

// TakeInventory has every record moved to the store after Drain, and records what that holds once it is tidy, or
// should have been. Only the daily listing finds a straggler, so the wait for those lasts as long as ctx.
func (w *Workload) TakeInventory(ctx context.Context, store Store) error {
	a := w.newActor(ctx, "inventory", w.patient)
	if err := a.await("a deletion", a.deleteDoomed); err != nil {
		return err
	}
	for _, topic := range topicsOf(tiered) {
		if err := a.await(fmt.Sprintf("a change to %q", topic), func() error {
			_, err := a.client.AlterTopic(ctx, client.TopicChange{Name: topic, Config: map[string]string{"local.retention.ms": "0"}})
			return err
		}); err != nil {
			return err
		}
	}
	for start := w.Recorder.Now(); ; {
		inventory := new(history.Inventory)
		if err := a.await("an inventory", func() error { return a.fill(inventory, store) }); err != nil {
			return err
		}
		inventory.Span = w.Recorder.Since(start)
		w.Recorder.With(func(h *history.History) { h.Inventory = inventory })
		pause, overdue := inventoryPoll, inventory.End-start > tidying
		if overdue {
			pause = tidying
		}
		if len(checker.Audit(inventory, false)) == 0 || overdue && len(checker.Audit(inventory, true)) > 0 || !wait.Sleep(ctx, pause) {
			return nil // The checker judges it.
		}
	}
}

func (a *actor) fill(inventory *history.Inventory, store Store) error {
	*inventory = history.Inventory{}
	status, err := a.client.ClusterStatus(a.ctx)
	if err != nil {
		return err
	}
	inventory.Problems = slices.DeleteFunc(status.Problems, func(problem string) bool {
		return !strings.Contains(problem, "object store") && !strings.Contains(problem, "a copy of this cluster")
	})
	for _, p := range tiered {
		var end history.EndRead
		if err := a.await(fmt.Sprint("the end of ", p), func() error {
			offsets, err := a.readEnd(p)
			end = endReadOf(history.Span{}, p, offsets)
			return err
		}); err != nil {
			return err
		}
		inventory.Ends = append(inventory.Ends, end)
	}
	if !store.Quiet() {
		return errors.New("requests are on their way to the store")
	}
	objects := store.Objects()
	for _, text := range slices.Sorted(maps.Keys(objects)) {
		if name, ours := tier.ParseName(text); ours {
			object, err := a.describe(name, objects[text])
			if err != nil {
				return fmt.Errorf("object %q: %w", text, err)
			}
			object.Straggler = store.Straggled(text)
			inventory.Objects = append(inventory.Objects, object)
		}
	}
	return nil
}

// describe goes by the format in docs/storage.md: a folder is CLUSTER/TOPIC/PARTITION/, and an object ends with its index and the length of that.
func (w *Workload) describe(name tier.Name, data []byte) (history.Object, error) {
	folder := strings.Split(name.Folder, "/")
	number, err := strconv.Atoi(folder[2])
	end, index := len(data)-4, new(statepb.TierNode)
	if err := errors.Join(err, proto.Unmarshal(data[end-int(binary.LittleEndian.Uint32(data[end:])):end], index)); err != nil {
		return history.Object{}, err
	}
	return history.Object{
		Name: name.String(), Partition: history.Partition{Topic: w.topics[folder[1]], Number: int32(number)},
		First: index.GetExtents()[0].GetFirstOffset(), End: name.EndOffset, Page: name.Page,
	}, nil
}
