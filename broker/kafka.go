package broker

import "github.com/millpond-log/millpond/internal/api/kafka"

func (n *Node) serveKafka() {
	if n.kafkaListener == nil {
		return
	}
	server := kafka.NewServer(kafka.Config{Service: servicesOf(n, func(m *member) *kafka.Services { return m.kafka }), Chain: n.chain, AutoCreateTopics: n.options.AutoCreateTopics, Logger: n.logger})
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
