package backup

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/millpond-log/millpond/internal/storage/objectstore"
)

// memory is a store for more objects than a test has time to sync.
type memory struct {
	mu sync.Mutex
	// folders are by the first segment of a name, so that listing the heads does not cost as much as listing the log.
	folders map[string]map[string][]byte
}

func newMemory() *memory { return &memory{folders: map[string]map[string][]byte{}} }

func (m *memory) folder(name string) map[string][]byte {
	top, _, _ := strings.Cut(name, "/")
	if m.folders[top] == nil {
		m.folders[top] = map[string][]byte{}
	}
	return m.folders[top]
}

func (m *memory) clone() *memory {
	other := newMemory()
	for top, folder := range m.folders {
		other.folders[top] = maps.Clone(folder)
	}
	return other
}

func (m *memory) Put(_ context.Context, name string, parts ...[]byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.folder(name)[name] = slices.Concat(parts...)
	return nil
}

func (m *memory) Delete(_ context.Context, name string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.folder(name), name)
	return nil
}

// errNoObject is permanent, as a real store's error is.
var errNoObject = func() error {
	s, err := objectstore.Open("/nonexistent")
	if err == nil {
		_, err = s.Get(context.Background(), "object", 0)
	}
	if !objectstore.Permanent(err) || !errors.Is(err, fs.ErrNotExist) {
		panic(err)
	}
	return err
}()

func (m *memory) Get(_ context.Context, name string, _ int) ([]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if data, ok := m.folder(name)[name]; ok {
		return data, nil
	}
	return nil, errNoObject
}

func (m *memory) ReadAt(ctx context.Context, name string, into []byte, offset int64) error {
	data, err := m.Get(ctx, name, 0)
	if err == nil && copy(into, data[min(offset, int64(len(data))):]) < len(into) {
		return io.ErrUnexpectedEOF
	}
	return err
}

func (m *memory) names(prefix string) []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(m.folder(prefix))), func(name string) bool { return !strings.HasPrefix(name, prefix) })
}

func (m *memory) List(_ context.Context, prefix, after string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for _, name := range m.names(prefix) {
			if name > after && !yield(name, nil) {
				return
			}
		}
	}
}

func (*memory) String() string { return "memory" }

func (*memory) Close() {}

// process is one program's way to a store. It can be slow, and it can be killed.
type process struct {
	*memory
	// life is how many requests it makes. Its context then ends, and no later request has an effect.
	life     int64
	requests atomic.Int64
	kill     context.CancelFunc
	// delay, if set, is called before and after each request takes effect.
	delay func(name string)
}

func (m *memory) process(ctx context.Context, life int64) (context.Context, *process) {
	ctx, kill := context.WithCancel(ctx)
	return ctx, &process{memory: m, life: life, kill: kill}
}

func (p *process) killed() bool { return p.requests.Load() > p.life }

func (p *process) request(name string, effect func() error) error {
	if p.requests.Add(1) > p.life {
		p.kill()
		return context.Canceled
	}
	if p.delay != nil {
		p.delay(name)
		defer p.delay(name)
	}
	return effect()
}

func (p *process) Put(ctx context.Context, name string, parts ...[]byte) error {
	return p.request(name, func() error { return p.memory.Put(ctx, name, parts...) })
}

func (p *process) Delete(ctx context.Context, name string) error {
	return p.request(name, func() error { return p.memory.Delete(ctx, name) })
}

func (p *process) Get(ctx context.Context, name string, maxBytes int) (data []byte, err error) {
	err = p.request(name, func() error {
		data, err = p.memory.Get(ctx, name, maxBytes)
		return err
	})
	return data, err
}

func (p *process) ReadAt(ctx context.Context, name string, into []byte, offset int64) error {
	return p.request(name, func() error { return p.memory.ReadAt(ctx, name, into, offset) })
}

// List asks for a few names at a time, so a listing is no snapshot.
func (p *process) List(_ context.Context, prefix, after string) iter.Seq2[string, error] {
	const pageNames = 8
	return func(yield func(string, error) bool) {
		for {
			var page []string
			if err := p.request(prefix, func() error {
				page = slices.DeleteFunc(p.names(prefix), func(name string) bool { return name <= after })
				return nil
			}); err != nil {
				yield("", err)
				return
			}
			for _, after = range page[:min(len(page), pageNames)] {
				if !yield(after, nil) {
					return
				}
			}
			if len(page) <= pageNames {
				return
			}
		}
	}
}
