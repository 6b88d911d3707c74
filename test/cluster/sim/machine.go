package sim

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"google.golang.org/grpc"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/internal/storage/vfs/faultfs"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/test/cluster"
	"github.com/millpond-log/millpond/test/cluster/internal/damage"
	"github.com/millpond-log/millpond/test/cluster/internal/probe"
)

// dataDir is where every machine has its data directory.
const dataDir = "/data"

// A machine runs one broker, through all its processes.
type machine struct {
	id int
	// broker is the id on its command line, which differs from id only on a machine with a copy.
	broker int
	conn   *grpc.ClientConn // the operator's
	skew   atomic.Int64

	role       role
	host       string
	disk       *faultfs.Disk
	registered bool
	// process is nil while the broker is down; last is not, once it has started.
	process, last               *process
	paused, supervised, mayStop bool

	syncTime              time.Duration
	freeBytes             int64
	failWrites, failSyncs []string
}

func (c *Cluster) addMachine(broker int) *machine {
	c.mu.Lock()
	defer c.mu.Unlock()
	m := &machine{id: len(c.machines) + 1, broker: broker, syncTime: c.config.SyncTime, freeBytes: -1}
	m.disk = c.newDisk(m)
	c.machines = append(c.machines, m)
	c.network.Assign(name(m.id), m.id)
	c.assignNewHost(m)
	var err error
	m.conn, err = probe.Connect(c.Addr(m.id), c.operator.Dial)
	testkit.Must(c.t, err)
	return m
}

func (c *Cluster) newDisk(m *machine) *faultfs.Disk {
	return faultfs.NewDisk(c.config.Seed*31 + uint64(m.id))
}

// brokerConfig returns a broker's command line, with the addresses of the moment.
func (c *Cluster) brokerConfig(id int) broker.Config {
	c.mu.Lock()
	m := c.machines[id-1]
	config := broker.Config{ID: m.broker, Dir: dataDir, Listen: m.host + grpcPort, Advertise: m.host + grpcPort, KafkaListen: m.host + kafkaPort}
	if m.broker <= c.config.Brokers {
		config.Peers = map[int]string{}
		for _, founder := range c.machines[:c.config.Brokers] {
			config.Peers[founder.id] = founder.host + grpcPort
		}
		config.Peers[m.broker] = config.Advertise
	} else {
		config.Join = c.sponsor(m).host + grpcPort
	}
	c.mu.Unlock()
	if c.config.Prepare != nil {
		c.config.Prepare(&config)
	}
	return config
}

// sponsor returns the machine that a broker's --join names. The flags must connect all brokers, in whatever order
// they start, so it is an earlier member, even one that is down: two that named each other could be an island. It needs c.mu held.
func (c *Cluster) sponsor(m *machine) *machine {
	members := slices.DeleteFunc(slices.Clone(c.machines), func(other *machine) bool { return other.role != member || other.id == m.broker })
	if len(members) == 0 {
		return c.machines[0]
	}
	running := slices.IndexFunc(members, func(other *machine) bool { return other.id < m.broker && other.process != nil && !other.paused })
	return members[max(running, 0)]
}

// SkewClock sets a broker's wall clock ahead, or behind if skew is negative. Its timers are not affected.
func (c *Cluster) SkewClock(id int, skew time.Duration) {
	c.alter(id, fmt.Sprint("clock skew ", skew), func(m *machine) { m.skew.Store(int64(skew)) })
}

// Leap sets every broker's wall clock ahead, as if so much time had passed at once. Their timers
// are not affected, but the clients lose their connections, as they would to an idle timeout.
func (c *Cluster) Leap(d time.Duration) {
	c.trace.Note("all clocks leap by %v", d)
	c.leapt.Add(int64(d))
	c.clients.ResetConnections()
}

func (c *Cluster) now(m *machine) time.Time {
	return time.Now().Add(time.Duration(c.leapt.Load() + m.skew.Load()))
}

// Dir returns the path of a broker's data directory on its [Cluster.Disk].
func (c *Cluster) Dir(int) string { return dataDir }

// Disk returns a broker's files, to read or change behind its back. Changes are durable at once.
func (c *Cluster) Disk(id int) vfs.FS {
	return read(c, id, func(m *machine) vfs.FS { return m.disk.Raw() })
}

// FlipBit changes one bit, 0 to 7, of the byte at offset in a broker's file. A negative offset counts from the end.
func (c *Cluster) FlipBit(id int, path string, offset int64, bit int) (cluster.Flip, error) {
	c.trace.Note("flip bit %d of byte %d of %s: broker %d", bit, offset, path, id)
	flip, err := damage.FlipBit(c.Disk(id), path, offset, bit)
	return cluster.Flip(flip), err
}

// A Snapshot is a copy of a disk. It can be restored any number of times.
type Snapshot struct{ disk *faultfs.Disk }

// Snapshot copies a broker's disk at one instant, as a power cut would leave it.
func (c *Cluster) Snapshot(id int) (s Snapshot) {
	var err error
	c.alter(id, "snapshot", func(m *machine) {
		s.disk, err = m.disk.CrashClone()
	})
	testkit.Must(c.t, err)
	return s
}

// Restore kills a broker and gives it a snapshot, its own or another's, in place of its disk.
func (c *Cluster) Restore(id int, s Snapshot) {
	c.replaceDisk(id, "restore a snapshot", func(*machine) *faultfs.Disk { return s.disk.Clone() })
}

// Wipe kills a broker and empties its disk.
func (c *Cluster) Wipe(id int) error {
	c.replaceDisk(id, "wipe", c.newDisk)
	return nil
}

func (c *Cluster) replaceDisk(id int, event string, replacement func(*machine) *faultfs.Disk) {
	c.Kill(id)
	c.alter(id, event, func(m *machine) {
		testkit.Must(c.t, m.disk.Close())
		m.disk, m.registered = replacement(m), false
		m.setFreeBytes(m.freeBytes)
	})
}

// Copy returns a new machine, forgotten and down, that has a snapshot of a broker's disk
// and, but for the address, its command line.
func (c *Cluster) Copy(id int) (machineID int) {
	machineID = c.addMachine(id).id
	c.Forget(machineID)
	c.store.noteCopy()
	c.Restore(machineID, c.Snapshot(id))
	return machineID
}

// SetFreeBytes leaves n bytes free on a broker's disk. A negative n lifts the limit.
func (c *Cluster) SetFreeBytes(id int, n int64) {
	c.alter(id, fmt.Sprint("free bytes ", n), func(m *machine) { m.setFreeBytes(n) })
}

func (m *machine) setFreeBytes(n int64) {
	m.freeBytes = n
	m.disk.SetFreeBytes(n)
}

// FailWrites makes a broker's writes to the paths that contain pathPart fail, until [Cluster.HealDisk].
func (c *Cluster) FailWrites(id int, pathPart string) {
	c.alter(id, fmt.Sprintf("fail writes to %q", pathPart), func(m *machine) { m.failWrites = append(m.failWrites, pathPart) })
}

// FailSyncs is [Cluster.FailWrites] for syncs of files and directories.
func (c *Cluster) FailSyncs(id int, pathPart string) {
	c.alter(id, fmt.Sprintf("fail syncs of %q", pathPart), func(m *machine) { m.failSyncs = append(m.failSyncs, pathPart) })
}

// SlowDisk makes each of a broker's syncs take this long, until [Cluster.HealDisk].
func (c *Cluster) SlowDisk(id int, syncTime time.Duration) {
	c.alter(id, fmt.Sprint("syncs take ", syncTime), func(m *machine) { m.syncTime = syncTime })
	c.changed.Broadcast()
}

// HealDisk undoes SetFreeBytes, FailWrites, FailSyncs and SlowDisk.
func (c *Cluster) HealDisk(id int) {
	c.alter(id, "heal the disk", func(m *machine) {
		m.setFreeBytes(-1)
		m.failWrites, m.failSyncs, m.syncTime = nil, nil, c.config.SyncTime
	})
	c.changed.Broadcast()
}

func (c *Cluster) beforeDiskCall(m *machine, p *process, op faultfs.Op, path string) error {
	isSync := op == faultfs.OpSync || op == faultfs.OpSyncDir
	if isSync {
		c.awaitSync(m, p)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	matches := func(part string) bool { return strings.Contains(path, part) }
	fails := isSync && slices.ContainsFunc(m.failSyncs, matches) || op == faultfs.OpWrite && slices.ContainsFunc(m.failWrites, matches)
	p.diskFailed = p.diskFailed || fails || m.freeBytes >= 0
	if fails {
		return syscall.EIO
	}
	return nil
}

// awaitSync returns once a sync has taken its time and the process is not paused, or once the process has ended.
func (c *Cluster) awaitSync(m *machine, p *process) {
	for began := time.Now(); ; {
		changed := c.changed.Next()
		c.mu.Lock()
		left, paused := m.syncTime-time.Since(began), m.paused
		c.mu.Unlock()
		switch {
		case wait.Closed(p.ended) || left <= 0 && !paused:
			return
		case paused:
			<-changed
		default:
			timer := time.NewTimer(left)
			select {
			case <-changed:
			case <-timer.C:
			}
			timer.Stop()
		}
	}
}
