package node

import (
	"cmp"
	"fmt"
	"net"

	"github.com/millpond-log/millpond/internal/kafka"
)

func (n *Node) listenForKafka() error {
	o := &n.options
	if o.KafkaListen == "" {
		return nil
	}
	listener, err := new(net.ListenConfig).Listen(n.ctx, "tcp", o.KafkaListen)
	if err != nil {
		return fmt.Errorf("cannot listen on %s: %w; free the port, or choose another with --kafka-listen", o.KafkaListen, err)
	}
	n.kafkaListener = listener
	// A wildcard listener is reachable wherever the gRPC listener is advertised.
	bound := listener.Addr().(*net.TCPAddr)
	host := bound.IP.String()
	if bound.IP.IsUnspecified() {
		host, _, _ = net.SplitHostPort(o.Advertise)
	}
	o.KafkaAdvertise = cmp.Or(o.KafkaAdvertise, net.JoinHostPort(host, fmt.Sprint(bound.Port)))
	return nil
}

func (n *Node) serveKafka() {
	if n.kafkaListener == nil {
		return
	}
	server := kafka.NewServer(kafka.Config{Service: n.service, Guard: n.guard, AutoCreateTopics: n.options.AutoCreateTopics, Logger: n.logger})
	n.logger.Info("serving Kafka clients", "address", n.options.KafkaAdvertise)
	n.tasks.Go(func() { server.Serve(n.ctx, n.kafkaListener) })
}

// KafkaAddr returns the address of the Kafka listener, or "" if there is none.
func (n *Node) KafkaAddr() string {
	if n.kafkaListener == nil {
		return ""
	}
	return n.kafkaListener.Addr().String()
}
