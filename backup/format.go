package backup

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/format/protoitems"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/objectstore"
	"github.com/millpond-log/millpond/internal/wait"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// A backup is a chain of numbered entries. Each run adds to it under a name of its
// own, and overwrites nothing but its own head, so no run can spoil what another wrote.
//
//	runs/RUN               a BackupHead: the entries up to here are whole
//	log/RUN/NUMBER.entry   a BackupEntry
//	log/RUN/NUMBER.data    its sections, back to back
//
// Heads and entries are framed:
//
//	"MPBK" | CRC-32C of the rest (4) | version (4) | message
const (
	magic         = "MPBK"
	frameBytes    = 12
	formatVersion = 2 // the latest: see versionFor
	maxFrameBytes = 256 << 20
	runsPrefix    = "runs/"
	logPrefix     = "log/"
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	// A run is named by its place in the chain and a random number, so the latest sorts last.
	headName = regexp.MustCompile(`^runs/(\d{10}-[0-9a-f]{16})$`)
	logName  = regexp.MustCompile(`^log/(\d{10}-[0-9a-f]{16})/\d{12}\.(entry|data)$`)
)

func runAfter(run string) string {
	generation, _ := strconv.Atoi(run[:min(len(run), 10)]) // 0 for no run
	return fmt.Sprintf("%010d-%016x", generation+1, rand.Uint64())
}

func entryName(run string, number uint64) string {
	return fmt.Sprintf("%s%s/%012d.entry", logPrefix, run, number)
}

func dataName(run string, number uint64) string {
	return fmt.Sprintf("%s%s/%012d.data", logPrefix, run, number)
}

// versionFor returns the version of a head or an entry. The two have one layout, but a reader of version 1 would restore
// users without their denials, and topics without the defaults that they were written under. It must refuse instead.
func versionFor(catalog *pb.Catalog) uint32 {
	if slices.ContainsFunc(catalog.GetBindings(), (*pb.AclBinding).GetDeny) ||
		slices.ContainsFunc(catalog.GetConfigs(), ofCluster) ||
		slices.ContainsFunc(catalog.GetTopics(), func(t *pb.CatalogTopic) bool { return len(t.GetInherited()) > 0 }) {
		return 2
	}
	return 1
}

// frameable is a head or an entry.
type frameable interface {
	proto.Message
	GetCatalog() *pb.Catalog
}

func frame(m frameable) ([]byte, error) {
	data := binary.LittleEndian.AppendUint32([]byte(magic+"crc."), versionFor(m.GetCatalog()))
	data, err := proto.MarshalOptions{}.MarshalAppend(data, m)
	if err == nil {
		binary.LittleEndian.PutUint32(data[4:], checksum(data[8:]))
	}
	return data, err
}

func errDamaged(objects objectstore.Store, name, problem string) error {
	return fmt.Errorf("%w: %s of %s %s", ErrDamaged, name, objects, problem)
}

// readError tells an object that is gone or cut short from a store that does not answer.
func readError(objects objectstore.Store, name string, err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return errDamaged(objects, name, "is missing")
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, objectstore.ErrTooLarge):
		return errDamaged(objects, name, "has the wrong length")
	}
	return err
}

func readFrame(ctx context.Context, objects objectstore.Store, name string, into proto.Message) error {
	var data []byte
	err := retry(ctx, readTimeout, nil, func() (err error) {
		data, err = objects.Get(ctx, name, maxFrameBytes)
		return err
	})
	if err != nil {
		return readError(objects, name, err)
	}
	if len(data) < frameBytes || string(data[:4]) != magic || binary.LittleEndian.Uint32(data[4:]) != checksum(data[8:]) {
		return errDamaged(objects, name, "fails its checksum")
	}
	if version := binary.LittleEndian.Uint32(data[8:]); version < 1 || version > formatVersion {
		return fmt.Errorf("%s of %s has format version %d, and this program reads only versions 1 to %d: upgrade it", name, objects, version, formatVersion)
	}
	if err := protoitems.UnmarshalOwn(data[frameBytes:], into); err != nil {
		return errDamaged(objects, name, "cannot be decoded: "+err.Error())
	}
	return nil
}

// lastRun returns the latest run that has an object of a kind, beyond a name. It passes over other people's files.
func lastRun(ctx context.Context, objects objectstore.Store, prefix, after string, kind *regexp.Regexp) (run string, err error) {
	err = retry(ctx, listTimeout, nil, func() error {
		for name, err := range objects.List(ctx, prefix, after) {
			if err != nil {
				return err
			}
			if match := kind.FindStringSubmatch(name); match != nil {
				run = match[1]
			}
		}
		return nil
	})
	return run, err
}

// readHead returns the head of the latest run.
func readHead(ctx context.Context, objects objectstore.Store) (*statepb.BackupHead, error) {
	run, err := lastRun(ctx, objects, runsPrefix, "", headName)
	if err != nil {
		return nil, err
	}
	after := ""
	if run != "" {
		after = logPrefix + run + "/~"
	}
	// A run writes its head first. So later entries are of one that has just begun, or has lost its head.
	later, err := lastRun(ctx, objects, logPrefix, after, logName)
	if err != nil {
		return nil, err
	}
	if run = max(run, later); run == "" {
		return nil, failure(ErrNoBackup, "there is no backup at %s", objects)
	}
	return readHeadOf(ctx, objects, run)
}

func readHeadOf(ctx context.Context, objects objectstore.Store, run string) (*statepb.BackupHead, error) {
	head := new(statepb.BackupHead)
	if err := readFrame(ctx, objects, runsPrefix+run, head); err != nil {
		return nil, err
	}
	if head.GetRun() != run {
		return nil, errDamaged(objects, runsPrefix+run, "is the head of another run")
	}
	return head, nil
}

const (
	readTimeout = 30 * time.Second
	// listTimeout is short, since a wrong address first shows in a listing.
	listTimeout = 2 * time.Second
	firstPause  = 100 * time.Millisecond
	maxPause    = 5 * time.Second
)

// retry repeats a call of a store until it succeeds, cannot succeed, or has failed for longer than timeout.
func retry(ctx context.Context, timeout time.Duration, failed func(error), call func() error) error {
	began, backoff := time.Now(), wait.Backoff{First: firstPause, Max: maxPause}
	for {
		err := call()
		if err == nil || objectstore.Permanent(err) || ctx.Err() != nil || time.Since(began) > timeout {
			return err
		}
		if failed != nil {
			failed(err)
		}
		if !backoff.Sleep(ctx) {
			return err
		}
	}
}
