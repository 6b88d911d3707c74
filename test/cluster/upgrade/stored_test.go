//go:build upgrade

package upgrade_test

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/replication/boltlog"
)

// The release ignores a field that it does not know, and so diverges in silence. So the test reads what the brokers
// have stored with the release's own protos, in which whatever is new is an unknown field.
const releaseProtos = "../../compat/baseline/protos.binpb"

// commandKind is the kind of entry that a state machine applies.
const commandKind = 1

// releaseVersions has the latest version of each state that the release reads.
var releaseVersions = map[string]uint64{"ReplicaSnapshot": 1, "MetadataState": 1, "CoordinatorState": 1, "PartitionState": 2}

// newEntries is what the traffic must make the brokers store once all are upgraded. It lacks ForgetProducers, which
// takes 500,000 producers and 15 minutes, and the metadata's commands, whose log is shortened at each checkpoint.
var newEntries = []string{
	"CoordinatorCommand field 23", // Subscribe
	"CoordinatorCommand field 25", // Assign
	"CoordinatorCommand field 26", // keep_recent
	"CoordinatorCommand field 27", // ConfirmRewinds
	"CommitOffsets field 8",       // ordered
	"CommitOffsets field 9",       // note_rewinds
	"EndTransaction field 7",      // bumps_epoch
	"PartitionCommand field 10",   // keep_recent_producers
	"CoordinatorState version 2",
}

func (r *rollout) wantNewEntries(t *testing.T) {
	for _, id := range r.IDs() {
		found := novelties(t, r.Dir(id))
		t.Logf("broker %d has stored %q", id, found)
		for _, want := range newEntries {
			if !slices.Contains(found, want) {
				t.Errorf("after the upgrade, broker %d has stored no %s", id, want)
			}
		}
	}
}

// novelties lists what the release does not know in the entries and checkpoints of a stopped broker.
func novelties(t *testing.T, dir string) []string {
	t.Helper()
	image, err := os.ReadFile(releaseProtos)
	set := new(descriptorpb.FileDescriptorSet)
	testkit.Must(t, err, proto.Unmarshal(image, set))
	s := scan{t: t, found: map[string]bool{}}
	s.protos, err = protodesc.NewFiles(set)
	testkit.Must(t, err)

	// Opening a log may write to it.
	scratch := t.TempDir()
	testkit.Must(t, os.CopyFS(scratch, os.DirFS(dir)))
	metadata, recovery, err := boltlog.NewStorage(vfs.OS, filepath.Join(scratch, "metadata.db")).Open()
	testkit.Must(t, err)
	s.log("Metadata", metadata, recovery.Checkpoint)
	replicas, err := os.ReadDir(filepath.Join(scratch, "logs"))
	testkit.Must(t, err)
	pool := segment.NewPool(segment.PoolConfig{})
	for _, replica := range replicas {
		log, recovery, err := pool.Open(filepath.Join(scratch, "logs", replica.Name()))
		testkit.Must(t, err)
		machine := "Partition"
		if strings.HasPrefix(replica.Name(), "coordinator-") {
			machine = "Coordinator"
		}
		s.log(machine, log, recovery.Checkpoint)
	}
	return slices.Sorted(maps.Keys(s.found))
}

type scan struct {
	t      *testing.T
	protos *protoregistry.Files
	found  map[string]bool
}

type storedLog interface {
	Base() segment.Checkpoint
	Last() segment.Position
	Read(from, to uint64, maxBytes int) ([]segment.Entry, error)
	Close() error
}

// log reads a log and closes it. The machine's name begins those of its messages.
func (s scan) log(machine string, log storedLog, latest segment.Checkpoint) {
	for _, checkpoint := range []segment.Checkpoint{log.Base(), latest} {
		snapshot := s.state("ReplicaSnapshot", checkpoint.State)
		s.state(machine+"State", snapshot.Get(snapshot.Descriptor().Fields().ByName("machine")).Bytes())
	}
	command := s.message(machine + "Command")
	for next := log.Base().Index + 1; next <= log.Last().Index; {
		entries, err := log.Read(next, log.Last().Index, 1<<20)
		testkit.Must(s.t, err)
		for _, entry := range entries {
			if entry.Kind == commandKind {
				s.fields(command, entry.Head)
			}
		}
		next += uint64(len(entries))
	}
	testkit.Must(s.t, log.Close())
}

func (s scan) message(name string) protoreflect.MessageDescriptor {
	descriptor, err := s.protos.FindDescriptorByName(protoreflect.FullName("millpond.state.v1." + name))
	testkit.Must(s.t, err)
	return descriptor.(protoreflect.MessageDescriptor)
}

// state reads a message that has a version.
func (s scan) state(name string, data []byte) protoreflect.Message {
	state := dynamicpb.NewMessage(s.message(name))
	testkit.Must(s.t, proto.Unmarshal(data, state))
	if version := state.Get(state.Descriptor().Fields().ByName("version")).Uint(); version > releaseVersions[name] {
		s.found[fmt.Sprintf("%s version %d", name, version)] = true
	}
	s.fields(state.Descriptor(), data)
	return state
}

// fields notes the unknown ones, at any depth. It reads the encoding, since to decode every entry is slow.
func (s scan) fields(message protoreflect.MessageDescriptor, data []byte) {
	for len(data) > 0 {
		number, _, size := protowire.ConsumeField(data)
		if size < 0 {
			s.t.Fatalf("a %s is garbled: %v", message.Name(), protowire.ParseError(size))
		}
		if field := message.Fields().ByNumber(number); field == nil {
			s.found[fmt.Sprintf("%s field %d", message.Name(), number)] = true
		} else if field.Message() != nil {
			nested, _ := protowire.ConsumeBytes(data[protowire.SizeTag(number):])
			s.fields(field.Message(), nested)
		}
		data = data[size:]
	}
}
