package broker

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"strconv"
	"time"

	"github.com/millpond-log/millpond/internal/storage/vfs"
)

const defaultAddress = "127.0.0.1:7420"

type options struct {
	Config
	Environment
}

// Environment is the machine as a node sees it. The zero value is the real one.
// It is there for the project's own fault tests, and may change in any release.
type Environment struct {
	// FS holds the segment files.
	FS  vfs.FS
	Now func() time.Time
	// ReserveBytes of disk are kept free of records, for votes, commits and trims.
	ReserveBytes        int64
	ScrubBytesPerSecond int
}

func (o options) withDefaults() options {
	o.Dir = cmp.Or(o.Dir, "millpond-data")
	o.Logger = cmp.Or(o.Logger, slog.Default())
	o.ReserveBytes = cmp.Or(o.ReserveBytes, 256<<20)
	o.ScrubBytesPerSecond = cmp.Or(o.ScrubBytesPerSecond, 4<<20)
	if o.FS == nil {
		o.FS = vfs.OS
	}
	if o.Now == nil {
		o.Now = time.Now
	}
	return o
}

func (o options) secured() bool { return o.TLSCert != "" || o.TLSKey != "" || o.TLSCA != "" }

func (o options) checkSecurity() error {
	switch {
	case o.secured() && o.Insecure:
		return errors.New("--insecure is for a broker without TLS: give either it, or --tls-cert, --tls-key and --tls-ca")
	case o.secured() && (o.TLSCert == "" || o.TLSKey == "" || o.TLSCA == ""):
		return errors.New("TLS needs all three of --tls-cert, --tls-key and --tls-ca; `broker certs` makes the files")
	}
	return nil
}

func (o options) check() error {
	if o.ID < 0 || o.ID > math.MaxInt32 {
		return fmt.Errorf("broker id %d is not valid: ids are 1 to %d", o.ID, math.MaxInt32)
	}
	if o.Join != "" {
		if len(o.Peers) > 0 {
			return errors.New("--peers founds a cluster and --join joins one: give only one of them")
		}
		if err := checkDialable("--join", o.Join); err != nil {
			return err
		}
	}
	if o.KafkaListen == "" && (o.KafkaAdvertise != "" || o.AutoCreateTopics) {
		return errors.New("--kafka-advertise and --auto-create-topics are for the Kafka listener: turn it on with --kafka-listen")
	}
	if o.KafkaAdvertise != "" {
		if err := checkDialable("--kafka-advertise", o.KafkaAdvertise); err != nil {
			return err
		}
	}
	seen := map[string]int{}
	for id, address := range o.Peers {
		if id < 1 || id > math.MaxInt32 {
			return fmt.Errorf("--peers has broker id %d: ids are 1 to %d", id, math.MaxInt32)
		}
		if other, twice := seen[address]; twice {
			return fmt.Errorf("--peers gives brokers %d and %d the same address, %s", min(id, other), max(id, other), address)
		}
		seen[address] = id
		if err := checkDialable(fmt.Sprintf("the address of broker %d in --peers", id), address); err != nil {
			return err
		}
	}
	for id, address := range o.Routes {
		if err := checkDialable(fmt.Sprintf("the route to broker %d", id), address); err != nil {
			return err
		}
	}
	return o.checkSecurity()
}

func byNode(addresses map[int]string) map[int32]string {
	converted := make(map[int32]string, len(addresses))
	for id, address := range addresses {
		converted[int32(id)] = address
	}
	return converted
}

// checkDialable refuses an address that means nothing to another machine.
func checkDialable(what, address string) error {
	host, port, err := net.SplitHostPort(address)
	if number, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil || number == 0 {
		return fmt.Errorf("%s, %q, is not HOST:PORT with a port from 1 to 65535", what, address)
	}
	if ip := net.ParseIP(host); host == "" || ip.IsUnspecified() {
		return fmt.Errorf("%s, %q, is a wildcard that others cannot dial: name this machine's address, with --advertise if it is this broker's", what, address)
	}
	return nil
}
