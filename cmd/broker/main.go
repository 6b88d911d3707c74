// Broker runs a Millpond node, or a whole cluster on one machine.
package main

import (
	"os"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/tools/brokercmd"
)

func main() {
	os.Exit(brokercmd.Main(func(config broker.Config) (brokercmd.Node, error) {
		return broker.Start(config)
	}))
}
