package cluster

// KafkaAddrs returns the addresses at which Kafka's clients reach the brokers. It panics without [Config.Kafka].
func (c *Cluster) KafkaAddrs() []string {
	if !c.config.Kafka {
		panic("cluster: there are no Kafka listeners without Config.Kafka")
	}
	var addrs []string
	for _, id := range c.IDs() {
		addrs = append(addrs, c.kafkaAddr(id))
	}
	return addrs
}

func (c *Cluster) kafkaAddr(id int) string {
	if c.network == nil {
		return c.kafkaListen(id)
	}
	return c.network.kafka[id].addr()
}

// portCount is a port for each broker's gRPC listener, followed by one for each Kafka listener.
func (config Config) portCount() int {
	if config.Kafka {
		return 2 * (config.Brokers + config.Spares)
	}
	return config.Brokers + config.Spares
}

func (c *Cluster) kafkaListen(id int) string {
	return c.ports.Addr(len(c.brokers) + id - 1)
}

func (c *Cluster) linkKafka() error {
	for _, id := range c.allIDs() {
		l, err := newLink(c.kafkaListen(id))
		if err != nil {
			return err
		}
		c.network.kafka[id] = l
	}
	return nil
}
