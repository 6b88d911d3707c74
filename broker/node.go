// Package broker runs a Millpond node inside a Go program or test.
//
//	node, err := broker.Start(broker.Config{Dir: dir, Listen: "127.0.0.1:0"})
//	if err != nil { ... }
//	defer node.Close()
//	c, err := client.New(client.Config{Brokers: []string{node.Addr()}})
package broker

import (
	"context"

	"github.com/millpond-log/millpond/internal/node"
)

// ErrDecommissioned is the Err of a node that has been removed from its cluster.
var ErrDecommissioned = node.ErrDecommissioned

// Node is a running broker.
type Node struct{ node *node.Node }

// Start opens the data directory and returns once the node listens. The node
// then forms or joins its cluster; clients that come sooner wait for that.
func Start(config Config) (*Node, error) {
	started, err := node.Start(node.Options{Config: node.Config(config)})
	if err != nil {
		return nil, err
	}
	return &Node{started}, nil
}

// Addr returns the address that the node listens on.
func (n *Node) Addr() string { return n.node.Addr() }

// KafkaAddr returns the address of the Kafka listener, or "" if there is none.
func (n *Node) KafkaAddr() string { return n.node.KafkaAddr() }

// HTTPAddr returns the address of the HTTP listener, or "" if there is none.
func (n *Node) HTTPAddr() string { return n.node.HTTPAddr() }

// Ready waits until the node is a registered member of a cluster that has a majority.
func (n *Node) Ready(ctx context.Context) error { return n.node.Ready(ctx) }

// Done is closed when the node is closed, or finds that it cannot go on. It must still be closed then.
func (n *Node) Done() <-chan struct{} { return n.node.Done() }

// Err returns why the node cannot go on, or nil.
func (n *Node) Err() error { return n.node.Err() }

// Close hands the node's leaderships to other nodes, stops it and unlocks its directory.
func (n *Node) Close() error { return n.node.Close() }
