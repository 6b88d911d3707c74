package brokercmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/millpond-log/millpond/broker"
)

const (
	defaultDir = "./millpond-data"

	// exitWithStdinFlag ties a node to the process that holds the other end of
	// its standard input. The kernel closes that end however the holder dies.
	exitWithStdinFlag = "exit-with-stdin"
)

const serveHelp = `Run one node until SIGTERM or Ctrl-C, which hand its leaderships over first.

With no flags it is a cluster of one on 127.0.0.1:7420. Nodes started with the
same --peers found a cluster once all of them are up, and the same command line
restarts a member.

Each setting comes from the first of: its flag, its variable (--log-level is
MILLPOND_LOG_LEVEL), and the --config file, which holds lines such as

  # A comment.
  log-level = debug

Without TLS it listens only on loopback, and refuses a directory that has run
with TLS. "broker certs" makes the files for TLS.`

const serveExample = `  broker serve
  broker serve --id 1 --dir /var/lib/millpond --peers 1=host1:7420,2=host2:7420,3=host3:7420 \
    --tls-ca ca.crt --tls-cert host1.crt --tls-key host1.key`

type serveCommand struct {
	start         StartFunc
	node          broker.Config
	configFile    string
	level         slog.Level
	format        logFormat
	pprofListen   string
	exitWithStdin bool
}

func newServeCommand(start StartFunc) *cobra.Command {
	s := &serveCommand{start: start, format: textFormat}
	cmd := &cobra.Command{
		Use:     "serve",
		Short:   "Run one node",
		Long:    serveHelp,
		Example: serveExample,
		Args:    cobra.NoArgs,
		PreRunE: applyEnv,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := s.resolve(cmd.Flags()); err != nil {
				return err
			}
			logger := s.format.logger(cmd.ErrOrStderr(), s.level)
			err := s.run(cmd.Context(), logger)
			if err != nil && s.format == jsonFormat {
				logger.Error("the broker cannot run", "error", err)
				return errLogged
			}
			return failed(err)
		},
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.Var((*nodeID)(&s.node.ID), "id", "this node's id (default: the one in --dir, or 1)")
	f.StringVar(&s.node.Dir, "dir", defaultDir, "keep the data in `DIR`")
	f.Var((*address)(&s.node.Listen), "listen", "where to serve clients and brokers (default: this node's entry in --peers, or 127.0.0.1:7420)")
	f.Var((*address)(&s.node.Advertise), "advertise", "the address that others dial (default: this node's entry in --peers, or --listen)")
	f.Var((*addressesByID)(&s.node.Peers), "peers", "the nodes that found the cluster, this one included")
	f.Var((*address)(&s.node.Join), "join", "join the running cluster that this member belongs to")
	f.Var((*address)(&s.node.KafkaListen), "kafka-listen", "where to serve Kafka clients (default: off)")
	f.Var((*address)(&s.node.KafkaAdvertise), "kafka-advertise", "the address that Kafka clients dial (default: --kafka-listen, with the advertised host for a wildcard)")
	f.BoolVar(&s.node.AutoCreateTopics, "auto-create-topics", false, "create a topic when a Kafka client asks for one that does not exist")
	f.Var((*address)(&s.node.HTTPListen), "http-listen", "where to serve the web console, /metrics, /healthz and /readyz (default: off)")
	f.StringVar(&s.node.TLSCert, "tls-cert", "", "this node's certificate `FILE`; turns on TLS, logins and ACLs on every listener")
	f.StringVar(&s.node.TLSKey, "tls-key", "", "the `FILE` with the key of --tls-cert")
	f.StringVar(&s.node.TLSCA, "tls-ca", "", "the `FILE` with the CAs that sign the certificates of brokers and admins")
	f.BoolVar(&s.node.Insecure, "insecure", false, "without TLS, listen beyond loopback or serve a --dir that has run with TLS; anyone who can connect may do anything")
	f.StringVar(&s.node.Rack, "rack", "", "the `NAME` of this node's failure domain")
	f.StringVar(&s.node.ObjectStore, "object-store", "", "keep the older records of tiered topics at this file:// or s3:// `URL`, the same on every node")
	f.Var((*addressesByID)(&s.node.Routes), "route", "dial these nodes here, not where they advertise")
	f.StringVar(&s.configFile, "config", "", "read settings from `FILE`")
	f.Var((*logLevel)(&s.level), "log-level", "debug, info, warn or error")
	f.Var(&s.format, "log-format", "text or json")
	f.Var((*address)(&s.pprofListen), "pprof-listen", "serve Go profiles here; with TLS, only to the admin certificate (default: off)")
	f.BoolVar(&s.exitWithStdin, exitWithStdinFlag, false, "stop when standard input closes")
	f.Lookup(exitWithStdinFlag).Hidden = true
	return cmd
}

// resolve fills in what the command line and the environment left out, and refuses settings that contradict each other.
func (s *serveCommand) resolve(flags *pflag.FlagSet) error {
	if s.configFile != "" {
		if err := applyFile(flags, s.configFile); err != nil {
			return err
		}
	}
	_, listed := s.node.Peers[s.node.ID]
	switch {
	case s.node.Dir == "":
		return errors.New("--dir is empty; name a directory")
	case len(s.node.Peers) > 0 && s.node.Join != "":
		return errors.New("--peers founds a cluster and --join enters a running one; give only one of them")
	case len(s.node.Peers) > 0 && s.node.ID != 0 && !listed:
		return fmt.Errorf("--peers does not list this node, %d; add it, or correct --id", s.node.ID)
	case hasFile(s.node.Dir, layoutFile) && !hasFile(s.node.Dir, identityFile):
		return fmt.Errorf("%q holds a cluster of 'broker local'; run that, or choose another --dir", s.node.Dir)
	}
	return nil
}

func (s *serveCommand) run(ctx context.Context, logger *slog.Logger) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if s.exitWithStdin {
		// A read of stdin cannot be interrupted, so this goroutine ends with the process.
		go func() {
			_, _ = io.Copy(io.Discard, os.Stdin)
			cancel()
		}()
	}
	s.node.Logger = logger
	if s.pprofListen != "" {
		stop, err := serveProfiles(ctx, s.pprofListen, s.node)
		if err != nil {
			return err
		}
		defer stop()
	}

	node, err := s.start(s.node)
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		logger.Info("stopping")
		return node.Close()
	case <-node.Done():
		cause := node.Err()
		if err := node.Close(); err != nil && !errors.Is(err, cause) {
			logger.Error("closing the failed node", "error", err)
		}
		if errors.Is(cause, broker.ErrDecommissioned) {
			logger.Info(cause.Error())
			return nil
		}
		return cause
	}
}
