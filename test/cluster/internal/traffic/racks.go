package traffic

import (
	"context"
	"fmt"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/cluster/clusterconfig"
	"github.com/millpond-log/millpond/test/cluster/internal/history"
)

// RackOf returns the rack to give a broker, so that some readers read from followers. Each has
// its own, which leaves placement as it is without racks. Where brokers have none, all read from leaders.
func RackOf(broker int) string { return fmt.Sprint("rack", broker) }

// prepareRacks lets Kafka's readers go to followers.
func (w *Workload) prepareRacks(ctx context.Context) error {
	if w.OldBrokers {
		return nil
	}
	_, err := w.patient.AlterConfig(ctx, client.ConfigChange{Config: map[string]string{clusterconfig.SelectorKey: clusterconfig.RackSelector}})
	return err
}

// startRackReaders starts readers of both protocols in the racks of two founders. The checker holds them to the same as any other.
func (w *Workload) startRackReaders() {
	const founders = 3
	first := w.seeds.IntN(founders)
	rack, kafkaRack := RackOf(1+first), RackOf(1+(first+1)%founders)
	for _, p := range lasting {
		w.advance(cursor{partition: p, kafka: true, rack: kafkaRack}, 0)
	}
	w.startClient(&w.readers, history.Client{Name: "kafka-reader in " + kafkaRack, Role: history.Reader, Partitions: lasting}, nil,
		func(a *actor) { a.readKafkaIn(kafkaRack) })

	seeds, dial := w.bootstrap(w.Brokers)
	near, err := client.New(client.Config{Brokers: seeds, Dial: dial, Timeout: patientTimeout, Rack: rack})
	if err != nil {
		w.newActor(w.readers.ctx, "reader in "+rack, nil).surprise(err)
		return
	}
	for _, p := range sources {
		w.startReader(cursor{partition: p, rack: rack}, near)
	}
	w.readers.running.Go(func() { closeAfter(w.readers.ctx, near) })
}

func closeAfter(ctx context.Context, c *client.Client) {
	<-ctx.Done()
	_ = c.Close() // What it fails is in the history.
}
