package broker

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"strconv"
	"time"

	"github.com/millpond-log/millpond/internal/api/listen"
	"github.com/millpond-log/millpond/internal/storage/objectstore"
	"github.com/millpond-log/millpond/internal/storage/vfs"
)

// Config describes one node. The zero value is a single node on 127.0.0.1:7420
// that keeps its data in ./millpond-data.
type Config struct {
	// ID names the node in its cluster. It is at least 1. When it is 0, the node
	// takes the id recorded in Dir, or 1 in a new directory.
	ID int
	// Dir is the data directory. It is created if it does not exist.
	Dir string
	// Listen is the address for clients and other brokers. It defaults to this
	// node's entry in Peers. Port 0 picks a free port.
	Listen string
	// Advertise is the address that others dial. It defaults to this node's
	// entry in Peers, and then to the listener's address, which must not be a wildcard.
	Advertise string
	// Peers lists the founding nodes by id, this one included. A new cluster
	// forms once all of them are running. The same list restarts a member.
	Peers map[int]string
	// Join is the address of any member of a running cluster. It excludes Peers.
	Join string
	// Routes overrides, by id, the address at which this node dials another,
	// to put replication on a network of its own.
	Routes map[int]string
	// Rack names the node's failure domain. A partition's replicas are spread over racks.
	Rack string
	// ObjectStore is where tiered topics keep their older records: a file:// or s3:// URL, the same for every node.
	ObjectStore string
	// KafkaListen is the address for Kafka clients. There is no such listener when it is empty.
	KafkaListen string
	// KafkaAdvertise is the address that Kafka clients are told to dial. It defaults
	// to the Kafka listener's, with the host of Advertise in place of a wildcard.
	KafkaAdvertise string
	// AutoCreateTopics lets a Kafka client create a topic by asking for its metadata.
	AutoCreateTopics bool
	// HTTPListen is the address of the web console, /metrics, /healthz and /readyz.
	// There is no such listener when it is empty.
	HTTPListen string
	// TLSCert, TLSKey and TLSCA are the paths of PEM files: this node's certificate, its key, and
	// the CAs that sign the certificates of brokers and admins. Give all or none. With them every
	// listener speaks TLS, and callers must log in. The files are read again when they change.
	TLSCert string
	TLSKey  string
	TLSCA   string
	// Insecure lets a node without TLS listen on other addresses than loopback, and serve
	// a Dir that has run with TLS. Anyone who can connect may then do anything.
	Insecure bool
	// Logger defaults to slog.Default().
	Logger *slog.Logger
}

const defaultAddress = "127.0.0.1:7420"

type options struct {
	Config
	Environment
}

// Environment is the machine as a node sees it. The zero value is the real one.
// It is there for the project's own fault tests, and may change in any release.
type Environment struct {
	// FS holds the data directory.
	FS  vfs.FS
	Now func() time.Time
	// Bind and Dial are the network.
	Bind func(address string) (net.Listener, error)
	Dial listen.Dialer
	// ReserveBytes of disk are kept free of records, for votes, commits and trims.
	ReserveBytes        int64
	ScrubBytesPerSecond int
	// MaxProducers bounds the producers that the replicas remember.
	MaxProducers int64
	// SleepAfter is how long an idle partition's replica keeps its Raft node.
	SleepAfter time.Duration
	// JournalFileBytes bounds each of the journal's two files.
	JournalFileBytes int64
	// Store takes the place of Config.ObjectStore, and the node does not close it. StorePace scales the pauses in its use.
	Store     objectstore.Store
	StorePace time.Duration
}

func (o options) withDefaults() options {
	o.Dir = cmp.Or(o.Dir, "millpond-data")
	o.Logger = cmp.Or(o.Logger, slog.Default())
	o.ReserveBytes = cmp.Or(o.ReserveBytes, 256<<20)
	o.ScrubBytesPerSecond = cmp.Or(o.ScrubBytesPerSecond, 4<<20)
	o.StorePace = cmp.Or(o.StorePace, 10*time.Second)
	o.SleepAfter = cmp.Or(o.SleepAfter, 5*time.Second)
	if o.FS == nil {
		o.FS = vfs.OS
	}
	if o.Dial == nil {
		o.Dial = listen.TCP
	}
	if o.Now == nil {
		o.Now = time.Now
	}
	return o
}

func (o options) secured() bool { return o.TLSCert != "" || o.TLSKey != "" || o.TLSCA != "" }

func (o options) checkSecurity() error {
	switch {
	case o.secured() && o.Insecure:
		return errors.New("--insecure is for a broker without TLS: give either it, or --tls-cert, --tls-key and --tls-ca")
	case o.secured() && (o.TLSCert == "" || o.TLSKey == "" || o.TLSCA == ""):
		return errors.New("TLS needs all three of --tls-cert, --tls-key and --tls-ca; `broker certs` makes the files")
	}
	return nil
}

func (o options) check() error {
	if o.ID < 0 || o.ID > math.MaxInt32 {
		return fmt.Errorf("broker id %d is not valid: ids are 1 to %d", o.ID, math.MaxInt32)
	}
	if o.Join != "" {
		if len(o.Peers) > 0 {
			return errors.New("--peers founds a cluster and --join joins one: give only one of them")
		}
		if err := checkDialable("--join", o.Join); err != nil {
			return err
		}
	}
	if o.KafkaListen == "" && (o.KafkaAdvertise != "" || o.AutoCreateTopics) {
		return errors.New("--kafka-advertise and --auto-create-topics are for the Kafka listener: turn it on with --kafka-listen")
	}
	if o.KafkaAdvertise != "" {
		if err := checkDialable("--kafka-advertise", o.KafkaAdvertise); err != nil {
			return err
		}
	}
	seen := map[string]int{}
	for id, address := range o.Peers {
		if id < 1 || id > math.MaxInt32 {
			return fmt.Errorf("--peers has broker id %d: ids are 1 to %d", id, math.MaxInt32)
		}
		if other, twice := seen[address]; twice {
			return fmt.Errorf("--peers gives brokers %d and %d the same address, %s", min(id, other), max(id, other), address)
		}
		seen[address] = id
		if err := checkDialable(fmt.Sprintf("the address of broker %d in --peers", id), address); err != nil {
			return err
		}
	}
	for id, address := range o.Routes {
		if err := checkDialable(fmt.Sprintf("the route to broker %d", id), address); err != nil {
			return err
		}
	}
	return o.checkSecurity()
}

func byNode(addresses map[int]string) map[int32]string {
	converted := make(map[int32]string, len(addresses))
	for id, address := range addresses {
		converted[int32(id)] = address
	}
	return converted
}

// checkDialable refuses an address that means nothing to another machine.
func checkDialable(what, address string) error {
	host, port, err := net.SplitHostPort(address)
	if number, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil || number == 0 {
		return fmt.Errorf("%s, %q, is not HOST:PORT with a port from 1 to 65535", what, address)
	}
	if ip := net.ParseIP(host); host == "" || ip.IsUnspecified() {
		return fmt.Errorf("%s, %q, is a wildcard that others cannot dial: name this machine's address, with --advertise if it is this broker's", what, address)
	}
	return nil
}
