package coordstate

import "time"

// BackupProgress is what the cluster has been told of its backups.
type BackupProgress struct {
	// RestorableMs is 0 if there has been none.
	RestorableMs, NowMs int64
	// Running means that a continuous backup has reported within BackupTimeout.
	Running bool
}

// BackupTimeout is how long a continuous backup may be silent before it counts as gone.
const BackupTimeout = 15 * time.Second
