package main

import (
	"context"
	_ "embed"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

//go:embed pom.xml
var kafkaPOM string

// kafkaJVMFlags are those of kafka-server-start.sh, less its logging and JMX.
var kafkaJVMFlags = []string{
	"-Xmx1G", "-Xms1G", "-server", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35",
	"-XX:+ExplicitGCInvokesConcurrent", "-XX:MaxInlineLevel=15", "-Djava.awt.headless=true",
	"-XX:-UseDynamicNumberOfCompilerThreads", // so that their time can be counted
	"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
}

// kafkaConfig departs from the defaults to help Kafka: the kernel sizes the socket
// buffers, followers fetch many batches at a time, and a deleted topic goes at
// once, not in the middle of a later workload.
const kafkaConfig = `
node.id=%[1]d
process.roles=broker,controller
listeners=PLAINTEXT://%[2]s,CONTROLLER://%[3]s
advertised.listeners=PLAINTEXT://%[2]s
controller.listener.names=CONTROLLER
controller.quorum.voters=%[4]s
log.dirs=%[5]s
auto.create.topics.enable=false
min.insync.replicas=2
socket.send.buffer.bytes=-1
socket.receive.buffer.bytes=-1
replica.socket.receive.buffer.bytes=-1
replica.fetch.max.bytes=8388608
replica.fetch.response.max.bytes=33554432
log.segment.delete.delay.ms=200
log.initial.task.delay.ms=200
`

func kafkaJars(ctx context.Context) (string, error) {
	return tool(ctx, "kafka", kafkaPOM, func(dir, pom string) *exec.Cmd {
		return exec.Command("mvn", "--batch-mode", "--quiet", "--file", pom, "-DincludeScope=runtime", "-DoutputDirectory="+dir,
			"org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies")
	})
}

func installKafka(ctx context.Context) (string, error) {
	const advice = "Kafka needs Java (17 or later) and Maven; -systems can leave it out"
	java, err := output(ctx, exec.Command("java", "--version"))
	if err != nil {
		return "", fmt.Errorf("%s: %w", advice, err)
	}
	jars, err := kafkaJars(ctx)
	if err != nil {
		return "", fmt.Errorf("%s: %w", advice, err)
	}
	version, err := output(ctx, kafkaCommand(jars, "kafka.Kafka", "--version"))
	java, _, _ = strings.Cut(java, "\n")
	return version + " on " + java, err
}

func kafkaCommand(jars string, args ...string) *exec.Cmd {
	return exec.Command("java", slices.Concat(kafkaJVMFlags, []string{"-cp", filepath.Join(jars, "*")}, args)...)
}

func startKafka(topicConfig map[string]*string) func(context.Context, options) (*testbed, error) {
	config := func(p *peers, id int) string {
		voters := perServer(func(id int) string { return fmt.Sprintf("%d@%s", id, p.peerAddr(id)) })
		return fmt.Sprintf(kafkaConfig, id, p.clientAddr(id), p.peerAddr(id), strings.Join(voters, ","), p.Dir(id))
	}
	connect := func(ctx context.Context, p *peers) (driver, error) {
		d, err := newKafkaDriver(perServer(p.clientAddr), topicConfig)
		if err != nil {
			return nil, err
		}
		if err := await(ctx, "three brokers", func() error { return d.formed(ctx) }); err != nil {
			d.disconnect()
			return nil, err
		}
		return d, nil
	}
	return func(ctx context.Context, _ options) (*testbed, error) {
		jars, err := kafkaJars(ctx)
		if err != nil {
			return nil, err
		}
		return startPeers(ctx, config, func(file string) (*exec.Cmd, error) {
			_, err := output(ctx, kafkaCommand(jars, "kafka.tools.StorageTool", "format", "--cluster-id", "bWlsbHBvbmQtYmVuY2gtMQ", "--config", file))
			return kafkaCommand(jars, "kafka.Kafka", file), err
		}, connect)
	}
}
