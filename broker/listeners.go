package broker

import (
	"cmp"
	"net"
	"strconv"
	"syscall"

	"github.com/millpond-log/millpond/internal/api/listen"
	"github.com/millpond-log/millpond/internal/security/access"
	"github.com/millpond-log/millpond/internal/security/certs"
)

// Shares of `ulimit -n`. They leave a tenth for peers and other files.
const (
	segmentPercent = 40
	clientPercent  = 45 // halved between gRPC and Kafka when both are on
	httpPercent    = 5
)

// sockets are bound, and take no connections yet. One that was not asked for is nil.
type sockets struct{ grpc, kafka, http net.Listener }

// listen opens the listeners, and decides on the advertised addresses and the guard.
func (n *Node) listen() error {
	var bound sockets
	err := n.bindAll(&bound)
	if err == nil && n.options.secured() {
		err = n.secure()
	}
	if err != nil {
		for _, socket := range []net.Listener{bound.grpc, bound.kafka, bound.http} {
			if socket != nil {
				_ = socket.Close()
			}
		}
		return err
	}
	share := clientPercent
	if bound.kafka != nil {
		share /= 2
		n.kafkaListener = n.openPort(bound.kafka, listen.Kafka, share)
	}
	if bound.http != nil {
		n.httpListener = n.openPort(bound.http, listen.HTTP, httpPercent)
	}
	n.listener = n.openPort(bound.grpc, listen.GRPC, share)
	return nil
}

func (n *Node) bindAll(bound *sockets) (err error) {
	o := &n.options
	own := o.Peers[int(n.identity.Load().Node)]
	if bound.grpc, err = n.bind("--listen", cmp.Or(o.Listen, own, defaultAddress)); err != nil {
		return err
	}
	o.Advertise = cmp.Or(o.Advertise, own, bound.grpc.Addr().String())
	if err := checkDialable("the advertised address", o.Advertise); err != nil {
		return err
	}
	if o.KafkaListen != "" {
		if bound.kafka, err = n.bind("--kafka-listen", o.KafkaListen); err != nil {
			return err
		}
		o.KafkaAdvertise = cmp.Or(o.KafkaAdvertise, dialAddress(bound.kafka.Addr().(*net.TCPAddr), o.Advertise))
	}
	if o.HTTPListen != "" {
		bound.http, err = n.bind("--http-listen", o.HTTPListen)
	}
	return err
}

// dialAddress takes a wildcard listener to be reachable wherever the gRPC listener is advertised.
func dialAddress(bound *net.TCPAddr, advertised string) string {
	host := bound.IP.String()
	if bound.IP.IsUnspecified() {
		host, _, _ = net.SplitHostPort(advertised)
	}
	return net.JoinHostPort(host, strconv.Itoa(bound.Port))
}

func (n *Node) bind(flag, address string) (net.Listener, error) {
	if n.options.Bind != nil {
		return n.options.Bind(address)
	}
	return listen.Bind(n.ctx, flag, address, n.options.secured() || n.options.Insecure)
}

// warnIfExposed logs once, however many listeners --insecure has let off loopback.
func (n *Node) warnIfExposed() {
	var exposed []string
	for _, address := range []string{n.Addr(), n.KafkaAddr(), n.HTTPAddr()} {
		if address != "" && !listen.IsLoopback(address) {
			exposed = append(exposed, address)
		}
	}
	if n.options.Insecure && len(exposed) > 0 {
		n.logger.Warn("--insecure: anyone who can connect may read, change and delete everything", "addresses", exposed)
	}
}

func (n *Node) secure() (err error) {
	o := n.options
	var hosts []string
	for _, address := range []string{o.Advertise, o.KafkaAdvertise} {
		if host, _, err := net.SplitHostPort(address); err == nil {
			hosts = append(hosts, host)
		}
	}
	if n.certs, err = certs.Open(certs.Files{Cert: o.TLSCert, Key: o.TLSKey, CA: o.TLSCA}, hosts, n.logger); err != nil {
		return err
	}
	n.chain.Guard = access.NewGuard(users{n}, n.logger)
	n.tasks.Go(func() { n.certs.Follow(n.ctx) })
	return nil
}

// descriptors returns a share of `ulimit -n`.
func descriptors(percent int) int {
	limit := syscall.Rlimit{Cur: 1024}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // On failure, the usual limit stands.
	return int(min(limit.Cur, 1<<20)) * percent / 100
}

func (n *Node) openPort(socket net.Listener, protocol listen.Protocol, percent int) *listen.Port {
	limits := listen.Within(descriptors(percent))
	return listen.Open(socket, listen.Config{Protocol: protocol, Certs: n.certs, Limits: limits, Logger: n.logger})
}
