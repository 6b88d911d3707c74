package main

import (
	"strings"
	"testing"
)

func TestAuditNamesEachWayThatALedgerCanBeWrong(t *testing.T) {
	a, b := transfer{ID: 0, From: 1, To: 2, Cents: 30}, transfer{ID: 1, From: 2, To: 1, Cents: 30}
	for _, test := range []struct {
		name   string
		ledger []entry
		want   string
	}{
		{"right", []entry{b.credit(), a.debit(), a.credit(), b.debit()}, "2 of 2 applied once; 0 lost or half applied, 0 repeated, 0 stray"},
		{"losses that cancel out", nil, "0 of 2 applied once; 2 lost"},
		{"no credit", []entry{a.debit(), a.credit(), b.debit()}, "19 of 20 right; 19999970 cents"},
		{"twice", []entry{a.debit(), a.credit(), a.debit(), a.credit(), b.debit(), b.credit()}, "1 repeated"},
		{"wrong account", []entry{a.debit(), {a.ID, 3, 30}, b.debit(), b.credit()}, "1 lost or half applied, 0 repeated, 1 stray"},
		{"never sent", []entry{a.debit(), a.credit(), b.debit(), b.credit(), {7, 1, 0}}, "1 stray"},
	} {
		t.Run(test.name, func(t *testing.T) {
			var out strings.Builder
			err := audit(&out, []transfer{a, b}, test.ledger)
			if (err == nil) != (test.name == "right") || !strings.Contains(out.String(), test.want) {
				t.Errorf("the report is %q, %v; want %q", out.String(), err, test.want)
			}
		})
	}
}
