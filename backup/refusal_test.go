package backup_test

import (
	"context"
	"encoding/binary"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/millpond-log/millpond/backup"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/rawcall"
	"github.com/millpond-log/millpond/internal/testkit"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

func (s *site) restoreFrom(from *site, cfg backup.RestoreConfig) error {
	cfg.From = from.url()
	_, err := backup.Restore(s.Ctx, s.Client, cfg)
	return err
}

func TestDamageToAnyObjectIsRefusedByNameAndLeavesNothing(t *testing.T) {
	t.Parallel()
	s, target := newSite(t), newSite(t)
	s.Create("a", 1)
	for _, value := range []string{"one", "two", "three"} {
		s.write("a", value)
		s.Commit("g", "a", 1)
		s.backUp()
	}
	heads := s.objects("runs/*")
	for _, path := range append(s.objects("log/*/*"), heads[len(heads)-1]) {
		good, err := os.ReadFile(path)
		testkit.Must(t, err)
		flipped := slices.Clone(good)
		flipped[len(good)/2] ^= 4
		for _, spoil := range []func() error{
			func() error { return os.WriteFile(path, flipped, 0o600) },
			func() error { return os.WriteFile(path, good[:len(good)-1], 0o600) },
			func() error { return os.Remove(path) },
		} {
			testkit.Must(t, spoil())
			testkit.WantError(t, target.restoreFrom(s, backup.RestoreConfig{}), backup.ErrDamaged, strings.TrimPrefix(path, s.dir+"/"))
			target.wantTopics()
			target.wantOffsets("g")
		}
		testkit.Must(t, os.WriteFile(path, good, 0o600))
	}
	// Only the latest head is needed.
	for _, path := range heads[:len(heads)-1] {
		testkit.Must(t, os.Remove(path))
	}
	testkit.Must(t, target.restoreFrom(s, backup.RestoreConfig{}))
	target.want("a", "0:one", "1:two", "2:three")
}

func TestDamageSparesTheTimesBeforeIt(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Create("a", 1)
	s.write("a", "one")
	first := s.backUp()
	s.write("a", "two")
	s.backUp()
	s.write("a", "three")
	s.backUp()
	testkit.Must(t, os.Remove(s.objects("log/0000000002-*/*.data")[0]))
	testkit.Must(t, os.Remove(s.objects("log/0000000002-*/*.entry")[0]))
	r, _ := s.restored(first.Newest)
	r.want("a", "0:one")
}

func TestALaterFormatIsRefusedAsSuch(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.backUp()
	path := s.objects("runs/*")[0]
	head, err := os.ReadFile(path)
	testkit.Must(t, err)
	head[8] = 3
	binary.LittleEndian.PutUint32(head[4:], crc32.Checksum(head[8:], crc32.MakeTable(crc32.Castagnoli)))
	testkit.Must(t, os.WriteFile(path, head, 0o600))
	if _, err := backup.ReadStatus(s.Ctx, s.url()); err == nil || !strings.Contains(err.Error(), "format version 3") {
		t.Fatalf("got %v, want a refusal of the version", err)
	}
}

func TestARestoreRefusesWhatItCannotDo(t *testing.T) {
	t.Parallel()
	s, target := newSite(t), newSite(t)
	testkit.WantError(t, target.restoreFrom(s, backup.RestoreConfig{}), backup.ErrNoBackup, s.dir)
	s.Create("a", 1)
	s.write("a", "one")
	status := s.backUp()
	for _, at := range []time.Time{status.Oldest.Add(-time.Millisecond), status.Newest.Add(time.Millisecond)} {
		for _, topic := range []string{"", "a"} {
			testkit.WantError(t, target.restoreFrom(s, backup.RestoreConfig{ToTime: at, Topic: topic}), backup.ErrOutOfRange, status.Newest.Format("15:04:05.000"))
		}
	}
	testkit.WantError(t, target.restoreFrom(s, backup.RestoreConfig{Topic: "b"}), client.ErrUnknownTopic, `"b"`)
	testkit.WantError(t, target.restoreFrom(s, backup.RestoreConfig{Topic: "a", As: "no good"}), client.ErrInvalid, "no good")
	target.Create("mine", 1)
	testkit.WantError(t, target.restoreFrom(s, backup.RestoreConfig{}), client.ErrTopicExists, "not empty", "mine")
	testkit.WantError(t, target.restoreFrom(s, backup.RestoreConfig{Topic: "a", As: "mine"}), client.ErrTopicExists, "mine")
	target.wantTopics("mine")
	target.want("mine")

	before := s.contents()
	_, err := backup.Run(s.Ctx, target.Client, backup.RunConfig{To: s.url()})
	testkit.WantError(t, err, backup.ErrOtherCluster, status.ClusterID)
	if len(s.contents()) != len(before) {
		t.Fatal("the refused run wrote to the backup")
	}
}

func TestAnUnfinishedRestoreIsNeverSeen(t *testing.T) {
	t.Parallel()
	s, target := newSite(t), newSite(t)
	s.Create("a", 1)
	s.write("a", "one")
	s.backUp()

	ctx, cancel := context.WithCancel(s.Ctx)
	_, err := backup.Restore(ctx, target.Client, backup.RestoreConfig{From: s.url(), Progress: func(backup.Progress) { cancel() }})
	testkit.WantError(t, err, context.Canceled)
	target.wantTopics()

	// This one dies without cleaning up.
	dead := &pb.Restore{Id: 1, Topics: []*pb.CatalogTopic{{Name: "a", Id: uuid.NewString(), PartitionsMs: []int64{0}}}}
	_, err = rawcall.Do(s.Ctx, target.Client, "", pb.BrokerServiceClient.BeginRestore, &pb.BeginRestoreRequest{Restore: dead})
	testkit.Must(t, err)
	target.wantTopics()
	_, err = target.DescribeTopic(s.Ctx, "a")
	testkit.WantError(t, err, client.ErrUnknownTopic)

	testkit.Must(t, target.restoreFrom(s, backup.RestoreConfig{}))
	_, err = rawcall.Do(s.Ctx, target.Client, "", pb.BrokerServiceClient.FinishRestore, &pb.FinishRestoreRequest{Restore: dead})
	testkit.WantError(t, err, client.ErrInvalid, "given up")
	target.want("a", "0:one")
}

func TestAnImportTakesEachBatchOnceAndOnlyInARestore(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	restore := &pb.Restore{Id: 1, Topics: []*pb.CatalogTopic{{Name: "a", Id: uuid.NewString(), PartitionsMs: []int64{0}}}}
	_, err := rawcall.Do(s.Ctx, s.Client, "", pb.BrokerServiceClient.BeginRestore, &pb.BeginRestoreRequest{Restore: restore})
	testkit.Must(t, err)
	stored := func(offset int64, value string) *pb.StoredBatch {
		var b batch.Builder
		b.Add(batch.Record{Value: []byte(value)})
		return &pb.StoredBatch{Data: b.Finish(batch.Options{Producer: batch.NoProducer}), Offset: offset, AppendTimeMs: 1}
	}
	send := func(end int64, start *int64, batches ...*pb.StoredBatch) error {
		_, err := rawcall.Do(s.Ctx, s.Client, "", pb.BrokerServiceClient.ImportPartition,
			&pb.ImportPartitionRequest{TopicId: restore.GetTopics()[0].GetId(), EndOffset: end, Batches: batches, StartOffset: start})
		return err
	}
	testkit.Must(t, send(0, nil, stored(3, "three")))
	testkit.Must(t, send(0, nil, stored(3, "three"), stored(7, "seven")))
	if err := send(9, nil, stored(9, "nine")); err == nil || !strings.Contains(err.Error(), "ends at 8") {
		t.Fatalf("got %v for a batch that skips another", err)
	}
	testkit.WantError(t, send(8, nil, stored(7, "again")), client.ErrInvalid)
	corrupt := stored(8, "eight")
	corrupt.Data[len(corrupt.GetData())-1] ^= 1
	testkit.WantError(t, send(8, nil, corrupt), client.ErrDamaged)
	testkit.Must(t, send(8, new(int64(2))))
	_, err = rawcall.Do(s.Ctx, s.Client, "", pb.BrokerServiceClient.FinishRestore, &pb.FinishRestoreRequest{Restore: restore})
	testkit.Must(t, err)
	testkit.WantError(t, send(8, nil, stored(8, "eight")), client.ErrInvalid, "not being restored")
	s.want("a", "3:three", "7:seven")
}

func TestOtherFilesBesideABackupAreLeftAlone(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	for _, name := range []string{"runs/notes.txt", "log/zzz/x"} {
		testkit.Must(t, os.MkdirAll(filepath.Dir(filepath.Join(s.dir, name)), 0o700))
		testkit.Must(t, os.WriteFile(filepath.Join(s.dir, name), []byte("mine"), 0o600))
	}
	s.Create("a", 1)
	s.write("a", "one")
	s.backUp()
	r, _ := s.restored(time.Time{})
	r.want("a", "0:one")
}
