// Importer embeds a broker, and prints a record that it has sent through it.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/client"
)

func main() {
	if err := run(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func run(dir string) (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	node, err := broker.Start(broker.Config{Dir: dir, Listen: "127.0.0.1:0"})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, node.Close()) }()
	c, err := client.New(client.Config{Brokers: []string{node.Addr()}})
	if err != nil {
		return err
	}
	defer c.Close()

	if _, err := c.CreateTopic(ctx, client.TopicSpec{Name: "greetings"}); err != nil {
		return err
	}
	p, err := c.NewProducer(client.ProducerConfig{})
	if err != nil {
		return err
	}
	_, err = p.Send(ctx, client.Record{Topic: "greetings", Value: []byte("hello from another module")})
	if err := errors.Join(err, p.Close(ctx)); err != nil {
		return err
	}
	for record, err := range c.Read(ctx, client.ReadConfig{Topic: "greetings", StopAtEnd: true}) {
		if err != nil {
			return err
		}
		fmt.Printf("%s\n", record.Value)
	}
	return nil
}
