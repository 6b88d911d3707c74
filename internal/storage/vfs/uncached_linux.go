package vfs

import (
	"errors"
	"io"
	"os"
	"strconv"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// directBlockBytes is the alignment of direct I/O. A device that needs more refuses, and gets ordinary writes.
	directBlockBytes = 4096
	// stageBytes is one huge page, which the kernel pins and maps for a device far more cheaply than 512 small ones.
	stageBytes = 2 << 20
	// maxStages bounds the process's direct writes, and so their memory and descriptors.
	maxStages = 6
)

// WriteUncached writes whole blocks with O_DIRECT, and the rest after the last with an ordinary write.
//
// It begins with the block that holds offset, whose earlier bytes it reads back. An ordinary write of that
// block's end would still be in the cache when the direct one grew the file, and a power cut would leave a hole.
func (f osFile) WriteUncached(buffers [][]byte, offset int64) error {
	stage, err := stages.take()
	if err != nil {
		return f.WriteAt(buffers, offset)
	}
	defer stages.give(stage)
	var direct *os.File
	err = f.control("open", func(fd int) (err error) {
		// O_DIRECT belongs to an open file, and readers share this one. Its path may name another by now.
		direct, err = os.OpenFile("/proc/self/fd/"+strconv.Itoa(fd), os.O_WRONLY|unix.O_DIRECT, 0)
		return err
	})
	if err != nil {
		return f.WriteAt(buffers, offset)
	}
	defer func() { _ = direct.Close() }() // Sync reports on the file, through whichever descriptor.

	at := offset - offset%directBlockBytes
	staged, err := f.ReadAt(stage[:offset-at], at)
	if errors.Is(err, io.EOF) {
		return f.WriteAt(buffers, offset)
	} else if err != nil {
		return err
	}
	flush := func() error {
		whole := staged - staged%directBlockBytes
		_, err := direct.WriteAt(stage[:whole], at)
		if errors.Is(err, unix.EINVAL) {
			whole = 0
		} else if err != nil {
			return &os.PathError{Op: "write", Path: f.Name(), Err: errors.Unwrap(err)}
		}
		err = f.WriteAt([][]byte{stage[whole:staged]}, at+int64(whole))
		at, staged = at+int64(staged), 0
		return err
	}
	for _, b := range buffers {
		for len(b) > 0 {
			n := copy(stage[staged:], b)
			b, staged = b[n:], staged+n
			if staged < len(stage) {
				continue
			}
			if err := flush(); err != nil {
				return err
			}
		}
	}
	return flush()
}

// stagePool holds the aligned buffers of direct writes. They are mapped when first needed, and kept.
type stagePool struct {
	mu     sync.Mutex
	given  sync.Cond
	mapped int
	free   [][]byte
}

var stages = func() *stagePool {
	p := new(stagePool)
	p.given.L = &p.mu
	return p
}()

func (p *stagePool) take() ([]byte, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.free) == 0 && p.mapped == maxStages {
		p.given.Wait()
	}
	if last := len(p.free) - 1; last >= 0 {
		stage := p.free[last]
		p.free = p.free[:last]
		return stage, nil
	}
	// Twice the size holds one huge page wherever it starts. What is never touched takes no memory.
	mapped, err := unix.Mmap(-1, 0, 2*stageBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return nil, err
	}
	p.mapped++
	skip := -uintptr(unsafe.Pointer(&mapped[0])) % stageBytes
	stage := mapped[skip : skip+stageBytes]
	_ = unix.Madvise(stage, unix.MADV_HUGEPAGE) // It is only advice.
	return stage, nil
}

func (p *stagePool) give(stage []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.free = append(p.free, stage)
	p.given.Signal()
}
