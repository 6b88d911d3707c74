package brokercmd

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/millpond-log/millpond/internal/security/certs"
)

const certsHelp = `Make a certificate and key for the broker on each HOST, signed by the CA in --dir.
The first run also makes the CA, and an admin certificate that may do everything.

A HOST is the name or IP address that others dial, without the port. Give several
names of one broker with commas between them. Certificates last two years.`

const certsExample = `  broker certs --dir certs localhost
  broker certs --dir certs host1,10.0.0.1 host2,10.0.0.2 host3,10.0.0.3
  broker certs --dir certs --renew host1,10.0.0.1`

// newCertsCommand reads no variables: MILLPOND_DIR is a node's data, which is no place for the CA's key.
func newCertsCommand() *cobra.Command {
	var dir string
	var order certs.Order
	cmd := &cobra.Command{
		Use: "certs [flags] HOST...", Short: "Make the certificates of a secured cluster", Long: certsHelp, Example: certsExample,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			switch {
			case dir == "":
				return errors.New("--dir is empty; name a directory")
			case len(args) == 0 && !order.RenewAdmin:
				return errors.New("name the host of each broker, as in `broker certs localhost`")
			}
			if order.Hosts, err = certs.ParseHosts(args); err != nil {
				return err
			}
			return failed(issue(certs.Directory(dir), order, cmd.OutOrStdout()))
		},
	}
	f := cmd.Flags()
	f.StringVar(&dir, "dir", "certs", "keep the CA and the certificates in `DIR`")
	f.BoolVar(&order.Renew, "renew", false, "replace the files that the hosts already have")
	f.BoolVar(&order.RenewAdmin, "renew-admin", false, "replace the admin certificate; the old one works until it expires")
	return cmd
}

func issue(dir certs.Directory, order certs.Order, out io.Writer) error {
	written, err := dir.Issue(order)
	var added []string
	for _, issued := range written {
		verb := "Made"
		if issued.Replaced {
			verb = "Replaced"
		} else if issued.Name != certs.AuthorityName && issued.Name != certs.AdminName {
			added = append(added, issued.Name)
		}
		fmt.Fprintf(out, "%s %s and %s\n", verb, shellLine(dir.Cert(issued.Name)), shellLine(dir.Key(issued.Name)))
	}
	if err != nil {
		return err
	}
	if order.Renew && len(added) < len(order.Hosts) {
		fmt.Fprintf(out, "\nCopy each renewed pair over the files that its broker uses. It takes them up within a second.\n")
	}
	if len(added) > 0 {
		founding := slices.ContainsFunc(written, func(issued certs.Issued) bool { return issued.Name == certs.AuthorityName })
		printNextSteps(out, dir, added, founding)
	}
	return nil
}

func printNextSteps(out io.Writer, dir certs.Directory, hosts []string, founding bool) {
	addressOf := func(host string) string { return net.JoinHostPort(host, fmt.Sprint(defaultLocalPort)) }
	var peers []string
	for i, host := range hosts {
		peers = append(peers, fmt.Sprintf("%d=%s", i+1, addressOf(host)))
	}
	ca := dir.Cert(certs.AuthorityName)
	fmt.Fprintf(out, "\nGive each host ca.crt and its own two files, and start its broker:\n\n")
	for i, host := range hosts {
		words := []string{os.Args[0], "serve", "--tls-ca", ca, "--tls-cert", dir.Cert(host), "--tls-key", dir.Key(host)}
		if founding {
			words = append(words, "--id", fmt.Sprint(i+1), "--peers", strings.Join(peers, ","))
		} else {
			words = append(words, "--listen", addressOf(host), "--id", "NEW_ID", "--join", "MEMBER:PORT")
		}
		fmt.Fprintf(out, "  %s\n", shellLine(words...))
	}
	if founding {
		fmt.Fprintf(out, "\nThen make the first user:\n\n  %s %s\n", clientCommand(), shellLine("--brokers", addressOf(hosts[0]),
			"--tls-ca", ca, "--tls-cert", dir.Cert(certs.AdminName), "--tls-key", dir.Key(certs.AdminName), "user", "create", "alice"))
		fmt.Fprintf(out, "\nKeep ca.key and admin.key away from the brokers: whoever has either has the cluster.\n")
	}
}
