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
	"strings"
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
//	runs/RUN                     a BackupHead: the entries up to here are whole
//	log/RUN/NUMBER.entry         a BackupEntry
//	log/RUN/NUMBER.data          its sections, back to back
//	prunes/PRUNE                 a BackupPrune: an archive stands for the chain's first entries
//	archive/PRUNE/NUMBER.entry   a BackupEntry, which names the objects that have its sections
//	archive/PRUNE/NUMBER.data    one of those
//
// A run or a prune begins with a BackupClaim, under the name of its head or record and ".claim".
// All but data is framed:
//
//	"MPBK" | CRC-32C of the rest (4) | version (4) | message
const (
	magic         = "MPBK"
	frameBytes    = 12
	formatVersion = 2 // the latest: see versionFor
	maxFrameBytes = 256 << 20
	runsPrefix    = "runs/"
	logPrefix     = "log/"
	prunesPrefix  = "prunes/"
	archivePrefix = "archive/"
	claimSuffix   = ".claim"
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	// A run or a prune is named by a counter and a random number, so the latest sorts last.
	rootName  = regexp.MustCompile(`^(?:runs|prunes)/(\d{10}-[0-9a-f]{16})(\.claim)?$`)
	entryPath = regexp.MustCompile(`^((?:log|archive)/)(\d{10}-[0-9a-f]{16})/(\d{12})\.(entry|data)$`)
)

// idAfter returns a name for a run or a prune that takes over from another.
func idAfter(id string) string {
	counter, _ := strconv.Atoi(id[:min(len(id), 10)]) // 0 for none
	return fmt.Sprintf("%010d-%016x", counter+1, rand.Uint64()>>1)
}

// nextName returns the name under which a long run goes on. It sorts before that of any run that takes over.
func nextName(run string) string {
	counter, random, _ := strings.Cut(run, "-")
	n, _ := strconv.ParseUint(random, 16, 64) // idAfter made it
	return fmt.Sprintf("%s-%016x", counter, n+1)
}

// slot is where an entry is stored.
type slot struct {
	// prefix is logPrefix or archivePrefix, and owner the run or the prune that wrote it.
	prefix, owner string
	number        uint64
}

func (s slot) entryName() string { return fmt.Sprintf("%s%s/%012d.entry", s.prefix, s.owner, s.number) }

func (s slot) dataName() string { return fmt.Sprintf("%s%s/%012d.data", s.prefix, s.owner, s.number) }

// slotOf parses the name of an entry or of data. It is not ok for other people's files.
func slotOf(name string) (s slot, isData, ok bool) {
	match := entryPath.FindStringSubmatch(name)
	if match == nil {
		return slot{}, false, false
	}
	number, _ := strconv.ParseUint(match[3], 10, 64) // twelve digits fit
	return slot{match[1], match[2], number}, match[4] == "data", true
}

// versionFor returns the version of a message. The two have one layout, but a reader of version 1 would restore users
// without their denials, and topics without the defaults that they were written under. It must refuse instead. Of a
// pruned backup it can only find entries missing, but version 2 tells its user what to do.
func versionFor(m proto.Message) uint32 {
	var catalog *pb.Catalog
	var known bool
	switch m := m.(type) {
	case *statepb.BackupHead:
		catalog, known = m.GetCatalog(), !m.GetPruned()
	case *statepb.BackupEntry:
		catalog, known = m.GetCatalog(), len(m.GetObjects()) == 0
	}
	if !known || slices.ContainsFunc(catalog.GetBindings(), (*pb.AclBinding).GetDeny) ||
		slices.ContainsFunc(catalog.GetConfigs(), ofCluster) ||
		slices.ContainsFunc(catalog.GetTopics(), func(t *pb.CatalogTopic) bool { return len(t.GetInherited()) > 0 }) {
		return 2
	}
	return 1
}

func frame(m proto.Message) ([]byte, error) {
	data := binary.LittleEndian.AppendUint32([]byte(magic+"crc."), versionFor(m))
	data, err := proto.MarshalOptions{}.MarshalAppend(data, m)
	if err == nil {
		binary.LittleEndian.PutUint32(data[4:], checksum(data[8:]))
	}
	return data, err
}

// damage is an error that matches ErrDamaged.
type damage struct {
	Problem
	store string
}

func (d damage) Error() string {
	return fmt.Sprintf("%v: %s of %s %s", ErrDamaged, d.Object, d.store, d.Fault)
}

func (d damage) Unwrap() error { return ErrDamaged }

func errDamaged(objects objectstore.Store, name, fault string) error {
	return damage{Problem{name, fault}, objects.String()}
}

// isGone reports whether an error is about an object that is missing.
func isGone(err error) bool {
	d, ok := errors.AsType[damage](err)
	return ok && d.Fault == isMissing
}

const (
	isMissing      = "is missing"
	hasWrongLength = "has the wrong length"
)

// readError tells an object that is gone or cut short from a store that does not answer.
func readError(objects objectstore.Store, name string, err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return errDamaged(objects, name, isMissing)
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, objectstore.ErrTooLarge):
		return errDamaged(objects, name, hasWrongLength)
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

// putFrame stores a message, and puts up with failures for as long as a run does.
func putFrame(ctx context.Context, objects objectstore.Store, name string, m proto.Message) error {
	framed, err := frame(m)
	if err != nil {
		return err
	}
	return retry(ctx, runTimeout, nil, func() error { return objects.Put(ctx, name, framed) })
}

// eachName passes the names under a prefix and beyond a name to use, until that returns false. After a failure it goes on where it was.
func eachName(ctx context.Context, objects objectstore.Store, prefix, after string, use func(string) bool) error {
	for timeout := listTimeout; ; timeout = readTimeout {
		from, done := after, false
		err := retry(ctx, timeout, nil, func() error {
			for name, err := range objects.List(ctx, prefix, after) {
				if err != nil && after != from && !objectstore.Permanent(err) {
					return nil // it got somewhere, so the next failure has its own time
				} else if err != nil {
					return err
				}
				after = name
				if !use(name) {
					break
				}
			}
			done = true
			return nil
		})
		if done || err != nil {
			return err
		}
	}
}

// roots are the ids in runs/ or in prunes/, in order: of heads or records, and of claims.
type roots struct{ stored, claimed []string }

// listRoots returns those after an id. It passes over other people's files.
func listRoots(ctx context.Context, objects objectstore.Store, prefix, after string) (r roots, err error) {
	err = eachName(ctx, objects, prefix, prefix+after, func(name string) bool {
		switch match := rootName.FindStringSubmatch(name); {
		case match == nil || match[1] <= after:
		case match[2] == claimSuffix:
			r.claimed = append(r.claimed, match[1])
		default:
			r.stored = append(r.stored, match[1])
		}
		return true
	})
	return r, err
}

// latest counts claims too.
func (r roots) latest() string { return max(last(r.stored), last(r.claimed)) }

func last(ids []string) string {
	if len(ids) == 0 {
		return ""
	}
	return ids[len(ids)-1]
}

// readHead returns the head of the latest run.
func readHead(ctx context.Context, objects objectstore.Store) (*statepb.BackupHead, error) {
	runs, err := listRoots(ctx, objects, runsPrefix, "")
	if err != nil {
		return nil, err
	}
	run, after := last(runs.stored), ""
	if run != "" {
		after = logPrefix + run + "/~"
	}
	// A run writes its head first. So later entries are of one that has just begun, or has lost its head.
	err = eachName(ctx, objects, logPrefix, after, func(name string) bool {
		if s, _, ok := slotOf(name); ok {
			run = s.owner
		}
		return true
	})
	if err != nil {
		return nil, err
	}
	if run == "" {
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
