package node

import (
	"fmt"
	"net"

	"github.com/millpond-log/millpond/internal/kafka"
)

// kafkaAddress takes a wildcard listener to be reachable wherever the gRPC listener is advertised.
func kafkaAddress(bound *net.TCPAddr, advertised string) string {
	host := bound.IP.String()
	if bound.IP.IsUnspecified() {
		host, _, _ = net.SplitHostPort(advertised)
	}
	return net.JoinHostPort(host, fmt.Sprint(bound.Port))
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
