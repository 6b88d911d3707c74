package brokercmd

import (
	"fmt"
	"net"
)

const (
	defaultKafkaPort = 9092
	defaultHTTPPort  = 8420
)

// localListeners is the Kafka and HTTP listeners of a local cluster. Unlike the layout, they can differ from run to run.
type localListeners struct {
	kafka, http      portRange
	autoCreateTopics bool
}

// portRange is one kind of listener, on every node.
type portRange struct {
	flag         string
	defaultFirst int
	// first is 0 unless the flag was given.
	first int
	addrs []string
}

func newLocalListeners() localListeners {
	return localListeners{
		kafka: portRange{flag: "--kafka-port", defaultFirst: defaultKafkaPort},
		http:  portRange{flag: "--http-port", defaultFirst: defaultHTTPPort},
	}
}

func (k *localListeners) check(nodes int) error {
	for _, r := range []portRange{k.kafka, k.http} {
		if r.first < 0 || r.first > 65536-nodes {
			return fmt.Errorf("%s is %d; with %d nodes it must be from 1 to %d", r.flag, r.first, nodes, 65536-nodes)
		}
	}
	return nil
}

// choosePorts lets a default port that is taken, perhaps by Kafka itself, give way to any free one.
func (k *localListeners) choosePorts(l layout) error {
	ranges := []*portRange{&k.kafka, &k.http}
	if k.kafka.first == 0 { // a port that was asked for comes before a default
		ranges = []*portRange{&k.http, &k.kafka}
	}
	for _, r := range ranges {
		first := r.first
		if first == 0 {
			first = r.defaultFirst + l.Port - defaultLocalPort
		}
		for port := first; port < first+l.Nodes; port++ {
			if port >= l.Port && port < l.Port+l.Nodes {
				return fmt.Errorf("port %d is in the ranges of both --port and %s; move one of them", port, r.flag)
			}
			listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port))
			if err != nil && r.first == 0 {
				listener, err = net.Listen("tcp", "127.0.0.1:0")
			}
			if err != nil {
				return fmt.Errorf("%w; stop what holds the port, or choose another %s", err, r.flag)
			}
			// Held until all are chosen, so that none is chosen twice.
			defer listener.Close()
			r.addrs = append(r.addrs, listener.Addr().String())
		}
	}
	return nil
}

func (k *localListeners) flags(id int) []string {
	flags := []string{"--kafka-listen", k.kafka.addrs[id-1], "--http-listen", k.http.addrs[id-1]}
	if k.autoCreateTopics {
		flags = append(flags, "--auto-create-topics")
	}
	return flags
}
