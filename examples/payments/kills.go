package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millpond-log/millpond/client"
)

// A kill picks its victim by a transaction that was open a moment ago, and says whom it killed.
type kill func(b *bank, ctx context.Context, open client.TransactionStatus) (victim string, err error)

var kills = []kill{
	(*bank).killAndRestartWorker,
	(*bank).killPartitionLeader,
	(*bank).killTransactionCoordinator,
	(*bank).killGroupCoordinator,
	(*bank).killWorkerForLonger,
}

func (b *bank) killAndRestartWorker(ctx context.Context, open client.TransactionStatus) (string, error) {
	b.killWorker(open.ID)
	return open.ID + ", and restarted it at once", b.startWorkers(ctx)
}

func (b *bank) killWorkerForLonger(_ context.Context, open client.TransactionStatus) (string, error) {
	b.killWorker(open.ID)
	return open.ID + ", and left its partitions to the others", nil
}

func (b *bank) killPartitionLeader(ctx context.Context, open client.TransactionStatus) (string, error) {
	p := open.Partitions[0]
	leader, err := b.brokers.Leader(ctx, p.Topic, int(p.Partition))
	if err != nil {
		return "", err
	}
	b.brokers.Kill(leader)
	return fmt.Sprintf("broker %d, the leader of %s/%d", leader, p.Topic, p.Partition), nil
}

func (b *bank) killTransactionCoordinator(_ context.Context, open client.TransactionStatus) (string, error) {
	b.brokers.Kill(int(open.Coordinator))
	return fmt.Sprintf("broker %d, the transaction coordinator of %s", open.Coordinator, open.ID), nil
}

func (b *bank) killGroupCoordinator(ctx context.Context, _ client.TransactionStatus) (string, error) {
	description, err := b.client.DescribeGroup(ctx, group)
	if err != nil {
		return "", err
	}
	b.brokers.Kill(int(description.Coordinator))
	return fmt.Sprintf("broker %d, the group coordinator", description.Coordinator), nil
}

// killInRounds lets the survivors of each kill catch up before it brings the victim back.
func (b *bank) killInRounds(ctx context.Context, rounds int) error {
	for turn := range rounds * len(kills) {
		open, err := b.awaitOpenTransaction(ctx, workerNames[turn%len(workerNames)])
		if err != nil {
			return err
		}
		began := time.Now()
		victim, err := kills[turn%len(kills)](b, ctx, open)
		if err != nil {
			return err
		}
		if err := b.awaitCaughtUp(ctx); err != nil {
			return fmt.Errorf("after the kill of %s: %w", victim, err)
		}
		fmt.Printf("  Killed %s. Caught up in %.1f s.\n", victim, time.Since(began).Seconds())
		if err := b.revive(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (b *bank) awaitOpenTransaction(ctx context.Context, worker string) (open client.TransactionStatus, err error) {
	err = b.await(ctx, "a transaction of "+worker, func(ctx context.Context) error {
		busy, err := b.client.ListTransactions(ctx)
		for _, open = range busy {
			if open.ID == worker && open.State == client.TransactionOpen && len(open.Partitions) > 0 {
				return nil
			}
		}
		return errors.Join(errors.New("none is open"), err)
	})
	return open, err
}

func (b *bank) revive(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := b.brokers.Restart(ctx, b.brokers.IDs(b.brokers.Running()...)...); err != nil {
		return err
	}
	if err := b.brokers.WaitHealthy(ctx); err != nil {
		return err
	}
	return b.startWorkers(ctx)
}
