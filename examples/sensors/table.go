package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"time"

	_ "modernc.org/sqlite" // registers the driver

	"github.com/millpond-log/millpond/stream"
)

// A revision takes the place of its window's row. Only the batch id keeps
// a batch that comes again from putting an older result back.
const schema = `
CREATE TABLE IF NOT EXISTS windows (start TEXT, sensor TEXT, count INTEGER, sum INTEGER, min INTEGER, max INTEGER, PRIMARY KEY (start, sensor));
CREATE TABLE IF NOT EXISTS last_batch (generation INTEGER, number INTEGER);
INSERT INTO last_batch SELECT 0, 0 WHERE NOT EXISTS (SELECT * FROM last_batch);`

// table is an exactly-once sink in a SQLite file.
type table struct {
	db *sql.DB
	// These are for the show.
	trap      trap
	forgetIDs bool
}

type row struct {
	start, sensor string
	summary
}

func openTable(ctx context.Context, path string) (*table, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	// An immediate transaction holds the write lock from before it reads the last id.
	name := url.URL{Scheme: "file", Path: path, RawQuery: "_txlock=immediate&_pragma=busy_timeout(10000)"}
	db, err := sql.Open("sqlite", name.String())
	if err != nil {
		return nil, err
	}
	if _, err := db.ExecContext(ctx, schema); err != nil {
		return nil, errors.Join(fmt.Errorf("open %s: %w", path, err), db.Close())
	}
	return &table{db: db}, nil
}

// write stores a batch's rows and its id in one transaction, unless it has done so before.
func (t *table) write(ctx context.Context, batch stream.Batch[stream.Window[summary]]) error {
	if t.trap.pass(frozen) {
		ctx = context.WithoutCancel(ctx) // the worst case: it has yet to notice that it was replaced
	}
	tx, err := t.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // does nothing after the commit

	var last stream.BatchID
	if err := tx.QueryRowContext(ctx, `SELECT generation, number FROM last_batch`).Scan(&last.Generation, &last.Number); err != nil {
		return err
	}
	switch {
	case batch.ID.Generation < last.Generation:
		return fmt.Errorf("batch %v is of an older generation than the table's %v", batch.ID, last)
	case batch.ID.Generation > last.Generation:
		// After a reset or a restore, the windows that end after Since come again.
		if _, err := tx.ExecContext(ctx, `DELETE FROM windows WHERE start > ?`, batch.Since.Add(-windowSize).Format(time.DateTime)); err != nil {
			return err
		}
	case batch.ID.Number <= last.Number && !t.forgetIDs:
		return nil
	}
	// No step follows the aggregate, so no window is ever in batch.Withdrawn.
	for _, w := range batch.Values {
		_, err := tx.ExecContext(ctx, `INSERT OR REPLACE INTO windows VALUES (?, ?, ?, ?, ?, ?)`,
			w.Start.Format(time.DateTime), w.Key, w.Value.Count, w.Value.Sum, w.Value.Min, w.Value.Max)
		if err != nil {
			return err
		}
		t.trap.pass(midSink)
	}
	if _, err := tx.ExecContext(ctx, `UPDATE last_batch SET generation = ?, number = ?`, batch.ID.Generation, batch.ID.Number); err != nil {
		return err
	}
	if err := tx.Commit(); err != nil {
		return err
	}
	t.trap.pass(beforeCheckpoint)
	t.trap.armed = true
	return nil
}

func readRows(ctx context.Context, path string) (all []row, _ error) {
	t, err := openTable(ctx, path)
	if err != nil {
		return nil, err
	}
	defer t.db.Close()
	rows, err := t.db.QueryContext(ctx, `SELECT start, sensor, count, sum, min, max FROM windows ORDER BY start, sensor`)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var r row
		if err := rows.Scan(&r.start, &r.sensor, &r.Count, &r.Sum, &r.Min, &r.Max); err != nil {
			return nil, err
		}
		all = append(all, r)
	}
	return all, rows.Err()
}
