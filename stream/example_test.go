package stream_test

import (
	"context"
	"log"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/stream"
)

func Example() {
	c, err := client.New(client.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	type order struct {
		ID, Shop string
		Cents    int
	}
	p := stream.New(stream.Config{Name: "revenue", Lateness: 5 * time.Second, LateTopic: "orders-late"})
	orders := stream.From(p, stream.DecodeJSON[order], "orders").
		Filter(func(o order) bool { return o.Cents > 0 }).
		Distinct("orders", time.Minute, func(o order) string { return o.ID })
	revenue := stream.Aggregate(orders, "revenue", time.Minute,
		func(o order) string { return o.Shop },
		func(cents int, o order) int { return cents + o.Cents })
	revenue.To("revenue", stream.EncodeJSON)
	log.Print(p.Run(context.Background(), c))
}
