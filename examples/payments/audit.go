package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/millpond-log/millpond/client"
)

func auditLedger(ctx context.Context, c *client.Client, sent []transfer) error {
	ledger, err := readLedger(ctx, c, client.ReadCommitted)
	if err != nil {
		return err
	}
	written, err := readLedger(ctx, c, client.ReadUncommitted)
	if err != nil {
		return err
	}
	fmt.Printf("  Entries:   %d committed; %d more were written by transactions that aborted\n", len(ledger), len(written)-len(ledger))
	return audit(os.Stdout, sent, ledger)
}

func readLedger(ctx context.Context, c *client.Client, isolation client.Isolation) (ledger []entry, err error) {
	for r, err := range c.Read(ctx, client.ReadConfig{Topic: ledgerTopic, Isolation: isolation, StopAtEnd: true}) {
		if err != nil {
			return nil, err
		}
		var e entry
		if err := json.Unmarshal(r.Value, &e); err != nil {
			return nil, fmt.Errorf("offset %d of %s/%d is not an entry: %w", r.Offset, ledgerTopic, r.Partition, err)
		}
		ledger = append(ledger, e)
	}
	return ledger, nil
}

// audit compares the ledger with the transfers as their sender remembers them. A
// right total alone would prove little: a whole transfer can be lost or repeated without changing it.
func audit(out io.Writer, sent []transfer, ledger []entry) error {
	copies, change := map[entry]int{}, map[int]int64{}
	totalCents := int64(accounts * openingCents)
	for _, e := range ledger {
		copies[e]++
		change[e.Account] += e.Cents
		totalCents += e.Cents
	}

	var once, incomplete, repeated, right int
	due, strays := map[int]int64{}, len(ledger)
	for _, t := range sent {
		due[t.From] -= t.Cents
		due[t.To] += t.Cents
		debits, credits := copies[t.debit()], copies[t.credit()]
		strays -= debits + credits
		switch {
		case debits == 0 || credits == 0:
			incomplete++
		case debits > 1 || credits > 1:
			repeated++
		default:
			once++
		}
	}
	for account := range accounts {
		if change[account] == due[account] {
			right++
		}
	}

	fmt.Fprintf(out, "  Transfers: %d of %d applied once; %d lost or half applied, %d repeated, %d stray entries\n", once, len(sent), incomplete, repeated, strays)
	fmt.Fprintf(out, "  Balances:  %d of %d right; %d cents in all, %d at the start\n", right, accounts, totalCents, accounts*openingCents)
	if once != len(sent) || strays > 0 || right != accounts || totalCents != accounts*openingCents {
		return errors.New("the ledger does not match the transfers")
	}
	fmt.Fprintln(out, "Every transfer was applied once, and the balances add up.")
	return nil
}
