package broker

import "log/slog"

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
