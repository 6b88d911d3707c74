package sim

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"slices"
	"time"

	"github.com/millpond-log/millpond/internal/testkit/memstore"
	"github.com/millpond-log/millpond/internal/wait"
)

var (
	errRefused   = errors.New("the store has refused the request")
	errReplyLost = errors.New("the store's reply was lost")
)

// A storeClient is one process's objectstore.Store. A process that is paused or has
// ended sends nothing and hears nothing, but the puts and deletes that it has sent go on.
type storeClient struct {
	cluster *Cluster
	machine *machine
	process *process
}

// awake returns once the process is not paused.
func (c storeClient) awake(ctx context.Context) error {
	err := c.cluster.changed.Until(ctx, func() bool {
		return wait.Closed(c.process.ended) || !read(c.cluster, c.machine.id, func(m *machine) bool { return m.paused })
	})
	if wait.Closed(c.process.ended) {
		return errKilled
	}
	return errors.Join(err, ctx.Err())
}

// reply brings a request's result back, or fails to.
func (c storeClient) reply(ctx context.Context, result error) error {
	s := c.cluster.store
	if err := errors.Join(s.travel(ctx, c.machine.id), c.awake(ctx)); err != nil {
		return err
	}
	if s.faultOf(c.machine.id) == StoreLossy && s.everyOther() {
		return errReplyLost
	}
	return result
}

// query makes a request that changes nothing.
func (c storeClient) query(ctx context.Context, do func(*memstore.Store) error) error {
	s := c.cluster.store
	if err := c.awake(ctx); err != nil {
		return err
	}
	if err := s.travel(ctx, c.machine.id); err != nil {
		return err
	}
	if s.faultOf(c.machine.id) == StoreDown {
		return errRefused
	}
	return c.reply(ctx, do(&s.objects))
}

// change sends a put or a delete. do is told whether its sender has stopped waiting.
func (c storeClient) change(ctx context.Context, op memstore.Op, name string, do func(abandoned bool) error) error {
	s, id := c.cluster.store, c.machine.id
	if err := c.awake(ctx); err != nil {
		return err
	}
	fault := s.faultOf(id)
	if fault == StoreDown || fault == StoreFull && op == memstore.Put {
		return c.reply(ctx, errRefused)
	}
	late, result := fault == StoreLate && s.everyOther(), make(chan error, 1)
	s.countUnlanded(1)
	s.inFlight.Go(func() {
		defer s.countUnlanded(-1)
		_ = s.travel(context.Background(), id) // Only a context can fail it.
		if late || wait.Closed(c.process.ended) && s.everyOther() {
			time.Sleep(s.upTo(maxLateness))
		}
		s.trace.add(event{machine: id, record: slog.NewRecord(time.Now(), slog.LevelDebug, fmt.Sprintf("its %s of %s lands", op, name), 0)})
		result <- do(late || ctx.Err() != nil || wait.Closed(c.process.ended))
	})
	if late {
		return c.reply(ctx, errReplyLost)
	}
	select {
	case err := <-result:
		return c.reply(ctx, err)
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c storeClient) Put(ctx context.Context, name string, parts ...[]byte) error {
	s, data := c.cluster.store, slices.Concat(parts...)
	return c.change(ctx, memstore.Put, name, func(abandoned bool) error {
		s.notePut(name, c.process, abandoned)
		return s.objects.Put(context.Background(), name, data)
	})
}

func (c storeClient) Delete(ctx context.Context, name string) error {
	return c.change(ctx, memstore.Delete, name, func(bool) error { return c.cluster.store.objects.Delete(context.Background(), name) })
}

func (c storeClient) Get(ctx context.Context, name string, maxBytes int) (data []byte, _ error) {
	if err := c.query(ctx, func(objects *memstore.Store) (err error) {
		data, err = objects.Get(ctx, name, maxBytes)
		return err
	}); err != nil {
		return nil, err
	}
	return data, nil
}

func (c storeClient) ReadAt(ctx context.Context, name string, into []byte, offset int64) error {
	return c.query(ctx, func(objects *memstore.Store) error { return objects.ReadAt(ctx, name, into, offset) })
}

func (c storeClient) List(ctx context.Context, prefix, after string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		var names []string
		if err := c.query(ctx, func(objects *memstore.Store) error {
			c.cluster.store.noteListing(prefix, c.process)
			for name, err := range objects.List(ctx, prefix, after) {
				if err != nil {
					return err
				}
				names = append(names, name)
			}
			return nil
		}); err != nil {
			yield("", fmt.Errorf("list %q: %w", prefix, err))
			return
		}
		for _, name := range names {
			if !yield(name, nil) {
				return
			}
		}
	}
}

func (storeClient) String() string { return "the simulated store" }
func (storeClient) Close()         {}
