package offline_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/internal/storage/vfs/faultfs"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	"github.com/millpond-log/millpond/internal/tools/offline"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

const memoryDir = "/data"

// eachFile visits the files below dir.
func eachFile(t *testing.T, fs vfs.FS, dir string, visit func(path string, data []byte)) {
	names, err := fs.ReadDir(dir)
	testkit.Must(t, err)
	for _, name := range names {
		path := filepath.Join(dir, name)
		if info, _ := fs.Stat(path); info.IsDir {
			eachFile(t, fs, path, visit)
			continue
		}
		data, err := vfs.ReadFile(fs, path)
		testkit.Must(t, err)
		visit(path, data)
	}
}

// halfCommitted returns a disk on which one coordinator has decided a commit, and a later one still
// has the transaction's offset staged. The second record of the topic is damaged.
func halfCommitted(t *testing.T) *faultfs.Disk {
	const id, group = "invoices", "payments"
	disk := faultfs.NewDisk(1)
	segmentWith := func(text string) (found string) {
		eachFile(t, disk.Raw(), memoryDir+"/logs", func(path string, data []byte) {
			if strings.Contains(string(data), text) && filepath.Ext(path) == ".log" {
				found = path
			}
		})
		return found
	}
	process := disk.Boot()
	node := embedded.Start(t, broker.Config{Dir: memoryDir}, embedded.In(broker.Environment{FS: process}), embedded.MayFail)
	c := node.Connect(t, client.Config{})
	raw := node.Plain(t).API
	c.Create("orders", 1)
	c.Send(client.Record{Topic: "orders", Value: []byte(value(0))}, client.Record{Topic: "orders", Value: []byte(value(1))})
	started, err := raw.InitTransactions(c.Ctx, &api.InitTransactionsRequest{TransactionalId: id, Holder: 1})
	testkit.Must(t, err)
	_, err = raw.CommitOffsets(c.Ctx, &api.CommitOffsetsRequest{Group: group, Transaction: started.GetNext(), Offsets: []*api.GroupOffset{{Topic: "orders", Offset: 1}}})
	testkit.Must(t, err)
	staged := segmentWith(group)
	const coordinators = 8
	if coordstate.Of(id, coordinators) >= coordstate.Of(group, coordinators) {
		t.Fatal("the decision's coordinator must come before the group's")
	}

	// The broker dies as it writes the marker.
	ctx, cancel := context.WithCancel(c.Ctx)
	disk.FailWhen(func(op faultfs.Op, path string) error {
		if op == faultfs.OpWrite && path == staged {
			process.Kill()
			cancel()
		}
		return nil
	})
	_, _ = raw.EndTransaction(ctx, &api.EndTransactionRequest{Transaction: started.GetNext(), Commit: true})
	cancel()
	_ = node.Close()

	path := segmentWith(value(1))
	data, err := vfs.ReadFile(disk.Raw(), path)
	testkit.Must(t, err, vfs.WriteFileAtomic(disk.Raw(), path, []byte(strings.Replace(string(data), "record-001", "record-xxx", 1))))
	return disk
}

func TestARecoveryThatIsInterruptedAnywhereKeepsAndReportsTheSame(t *testing.T) {
	t.Parallel()
	const stride = 13 // Less than the calls that rewriting one coordinator takes.
	original := halfCommitted(t)
	for i, mishap := range []faultfs.Mishap{faultfs.CutPower, faultfs.FailOnce} {
		for trial := range faultfs.SweepEvery(1+i*stride/2, stride, mishap, 1) {
			eachFile(t, original.Raw(), memoryDir, func(path string, data []byte) {
				testkit.Must(t, trial.Raw().MkdirAll(filepath.Dir(path)), vfs.WriteFileAtomic(trial.Raw(), path, data))
			})
			trial.Arm()
			salvage, err := offline.RecoverOn(trial.Boot(), memoryDir)
			trial.Heal()
			if err != nil && trial.Struck() {
				salvage, err = offline.RecoverOn(trial.Boot(), memoryDir)
			}
			if err != nil || salvage.Groups != 1 || salvage.LostCoordinators != 0 || salvage.Partitions[0].End != 1 || salvage.Partitions[0].Loss != "a damaged or torn tail was cut off" {
				t.Errorf("%v: it kept %+v (%v)", trial, salvage, err)
			}
		}
	}
}

func TestAReplicaIsMovedAsideBesideThatOfAnEarlierRecovery(t *testing.T) {
	s := newStopped(t)
	earlier := filepath.Join(s.dir, "damaged-"+filepath.Base(s.replica))
	testkit.Must(t, os.CopyFS(earlier, os.DirFS(s.path(s.replica))))
	s.flip(s.path(s.replica, "base"), 12)
	disk := faultfs.New(1, faultfs.SkipRealSync())
	disk.FailWhen(func(op faultfs.Op, path string) error {
		if op == faultfs.OpRename && filepath.Base(path) == "votes.db" {
			return syscall.EIO
		}
		return nil
	})
	_, err := offline.RecoverOn(disk, s.dir)
	testkit.WantError(t, err, syscall.EIO)
	for _, says := range []string{earlier + ".2", "had no replica"} {
		salvage, err := offline.Recover(s.dir)
		if err != nil || !strings.Contains(salvage.Partitions[0].Loss, says) {
			t.Fatalf("it kept %+v (%v), want a loss that says %q", salvage, err, says)
		}
	}
	s.path(filepath.Base(earlier), "base")
}
