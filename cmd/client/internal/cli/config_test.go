package cli

import (
	"testing"

	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

func TestADefaultReachesAnExistingTopicOnlyWithConsent(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newShell(t)
		s.fill("old", 3)
		s.run("cluster config set log.retention.ms=0 --dry-run").reports("This would set log.retention.ms to 0", "in 1 existing topic,", "--delete-config")
		s.run("cluster config list").reports("log.retention.ms -1 default", "default.replication.factor 1 default")
		s.run("cluster config set log.retention.ms=0 num.partitions=2 --json").reports(`"key":"log.retention.ms","value":"0","source":"cluster"`, `"topics_keeping":1`)
		s.run("topic create new").reports("2 partitions", "Its retention is 0 milliseconds")
		s.run("topic describe new").reports("retention.ms=0 (inherited)")
		s.run("topic describe old").reports("Its retention is unlimited")
		s.run("topic alter old -c retention.ms=").exits(ExitFailure, "3 records", "--yes")
		s.run("topic alter old -c retention.ms= --yes").reports("Its retention is 0 milliseconds")
		s.run("cluster config unset log.retention.ms").reports("to -1 (source: default)")
		s.run("topic describe old").reports("Its retention is unlimited")

		s.run("cluster config set -g g consumer.session.timeout.ms=1m").reports("to 60000 (source: group)")
		s.run("cluster config list --broker-id 1").reports("leader.replication.throttled.rate")
		s.run("cluster config list --broker-id 9").exits(ExitFailure, "no broker 9")
		s.run("cluster config set num.partition=3").exits(ExitFailure, `"num.partitions"`)
		s.run("cluster config set --broker-id 1 num.partitions=3").exits(ExitFailure, "whole cluster")
		s.run("cluster config set num.partitions").exits(ExitMisuse, "key=value")
		s.run("cluster config set num.partitions=3 --group", "").exits(ExitMisuse, "group's name")
	})
}
