package client

import (
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

// Intercept passes the unary calls of a new client through hook, so that tests
// can lose the requests and answers of real brokers.
func (c *Client) Intercept(hook grpc.UnaryClientInterceptor) error {
	for _, address := range c.brokers.seeds {
		conn, err := grpc.NewClient("passthrough:///"+address,
			grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy(), grpc.WithUnaryInterceptor(hook))
		if err != nil {
			return err
		}
		c.brokers.conns[address] = conn
	}
	return nil
}
