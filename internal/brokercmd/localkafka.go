package brokercmd

import (
	"fmt"
	"net"
)

const defaultKafkaPort = 9092

// localKafka is the Kafka listeners of a local cluster. Unlike the layout, they can differ from run to run.
type localKafka struct {
	port             int
	autoCreateTopics bool
	addrs            []string
}

// choosePorts lets a default port that is taken, perhaps by Kafka itself, give way to any free one.
func (k *localKafka) choosePorts(l layout) error {
	first := k.port
	if first == 0 {
		first = defaultKafkaPort + l.Port - defaultLocalPort
	}
	for port := first; port < first+l.Nodes; port++ {
		if port >= l.Port && port < l.Port+l.Nodes {
			return fmt.Errorf("port %d is in the ranges of both --port and --kafka-port; move one of them", port)
		}
		listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port))
		if err != nil && k.port == 0 {
			listener, err = net.Listen("tcp", "127.0.0.1:0")
		}
		if err != nil {
			return fmt.Errorf("%w; stop what holds the port, or choose another --kafka-port", err)
		}
		// Held until all are chosen, so that none is chosen twice.
		defer listener.Close()
		k.addrs = append(k.addrs, listener.Addr().String())
	}
	return nil
}

func (k *localKafka) flags(id int) []string {
	flags := []string{"--kafka-listen", k.addrs[id-1]}
	if k.autoCreateTopics {
		flags = append(flags, "--auto-create-topics")
	}
	return flags
}
