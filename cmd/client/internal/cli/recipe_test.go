package cli

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
)

// recipe returns the grants of a row of the security page, with the names of the library page's example.
func recipe(t *testing.T, row string) (grants []string) {
	t.Helper()
	page, err := os.ReadFile("../../../../docs/security.md")
	testkit.Must(t, err)
	names := strings.NewReplacer(" IN", " orders", " OUT", " invoices", " DEAD", " dead", " T", " orders", " G", " billing")
	line := regexp.MustCompile(`(?m)^\| ` + row + ` \|.*$`).Find(page)
	for _, grant := range regexp.MustCompile("`((?:read|write) --.*?)`").FindAllSubmatch(line, -1) {
		grants = append(grants, names.Replace(string(grant[1])))
	}
	if len(grants) == 0 {
		t.Fatalf("the security page has no grants for %q", row)
	}
	return grants
}

// bill runs the library page's example as a user, to the end of the orders. The order "?" is a bad one.
func (s *shell) bill(user, password string, cfg client.GroupConfig) error {
	ca, err := os.ReadFile(s.variables["MILLPOND_TLS_CA"])
	if err != nil {
		return err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	c, err := client.New(client.Config{Brokers: []string{s.address}, TLS: &tls.Config{RootCAs: roots}, User: user, Password: password})
	if err != nil {
		return err
	}
	defer c.Close()
	ctx, cancel := context.WithTimeout(s.t.Context(), testkit.Patience)
	defer cancel()
	cfg.Group, cfg.Topics, cfg.StopAtEnd, cfg.Logger = "billing", []string{"orders"}, true, testkit.Quiet
	g, err := c.JoinGroup(ctx, cfg)
	if err != nil {
		return err
	}
	defer g.Close(ctx)
	return g.Run(ctx, func(ctx context.Context, batch client.Batch) error {
		return batch.Each(func(order client.Record) (err error) {
			if string(order.Value) == "?" {
				return client.Permanent(errors.New("not an order"))
			}
			if cfg.Guarantee == client.ExactlyOnce {
				_, err = batch.Txn().Enqueue(ctx, client.Record{Topic: "invoices", Key: order.Key, Value: order.Value})
			}
			return err
		})
	})
}

func TestTheLibrarysExamplesRunUnderTheSecurityPagesGrants(t *testing.T) {
	admin, _ := securedShell(t)
	for _, topic := range []string{"orders", "invoices", "dead"} {
		admin.run("topic create " + topic).succeeds()
	}
	newUser := func(name string, rows ...string) (run func(client.GroupConfig) error) {
		password := strings.TrimSpace(admin.run("user create " + name).succeeds())
		for _, row := range rows {
			for _, grant := range recipe(t, row) {
				admin.run("acl grant " + name + " " + grant).succeeds()
			}
		}
		return func(cfg client.GroupConfig) error { return admin.bill(name, password, cfg) }
	}
	exactlyOnce := client.GroupConfig{Guarantee: client.ExactlyOnce}

	admin.pipe("tea\n", "produce orders").succeeds()
	err := newUser("reader", "A consumer")(exactlyOnce)
	if !errors.Is(err, client.ErrDenied) || !strings.Contains(err.Error(), `write --prefix --txn-id "billing/"`) {
		t.Errorf("without the grant: %v", err)
	}
	testkit.Must(t, newUser("processor", "An exactly-once processor")(exactlyOnce))
	admin.run("consume invoices -e").prints("tea\n")

	admin.pipe("?\nmilk\n", "produce orders").succeeds()
	testkit.Must(t, newUser("sorter", "A consumer", "A group's dead letters")(client.GroupConfig{DeadLetterTopic: "dead"}))
	admin.run("consume dead -e").prints("?\n")
}
