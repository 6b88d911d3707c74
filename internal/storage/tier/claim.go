package tier

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/storage/objectstore"
)

// A cluster keeps its objects in a folder that has its id, so another cluster never touches them. Three mistakes remain.
// Against the last two, each broker has a marker: an object that has its id for a name, and a random word in it.
//
//   - The store is not the one that the cluster has been using: the URL is mistyped, or no broker has the mount. New
//     records would go astray, and old ones seem lost. So before its first upload a cluster stores an anchor, an
//     empty object, and records that in its metadata. From then on a store without the anchor is not used.
//   - The brokers do not share one store: their URLs differ, or a directory is not mounted. What one stored, the others
//     could not read. So a broker stores nothing until it has seen the marker of every broker that is up.
//   - A copy of the cluster, made from snapshots of its disks, runs beside it with the same id. Each would delete what
//     the other reads. But they overwrite each other's markers. So a broker deletes nothing until its own has lasted
//     for claimRenewals, and one that keeps finding a rival's leaves a notice that stops all deletion, in both clusters.
//     A marker also has the word that it replaced. That tells a rival from the late writes of a run that has ended.
//
// None of this needs a conditional write, which not every store has.

const (
	claimRenewals = 6
	// rivalSightings gives the copy of one broker's directory the time to stop by itself.
	rivalSightings = 3
	markerBytes    = 1 << 10
	claimTimeout   = 10 * time.Second
	contestedName  = "contested"
	anchorName     = "anchor"
)

var errUnclaimed = errors.New("the object store has not answered yet")

// Claim is what one broker knows of its right to use a store. Only one goroutine may call Renew.
type Claim struct {
	store  objectstore.Store
	folder string
	broker int32
	word   string
	every  time.Duration

	// These belong to Renew.
	sharers   map[int32]bool
	rival     string
	sightings int
	// overwritten says that the marker has been written since the rival was last seen.
	overwritten bool

	mu sync.Mutex
	// heldSince is zero while the marker is not known to be this broker's.
	heldSince, renewedAt time.Time
	failure              error
	contested            bool
}

// NewClaim returns a claim on a cluster's folder, which is to be renewed at the given interval.
func NewClaim(store objectstore.Store, folder string, broker int32, every time.Duration) *Claim {
	return &Claim{store: store, folder: folder, broker: broker, word: rand.Text(), every: every, sharers: map[int32]bool{}, failure: errUnclaimed}
}

func (c *Claim) markerOf(broker int32) string {
	return c.folder + "brokers/" + strconv.Itoa(int(broker))
}

// Renew checks the store, given the cluster whose anchor it must have, if any, and the other brokers that are up. It returns what Failure then does.
func (c *Claim) Renew(ctx context.Context, anchored string, peers []int32) (err error) {
	ctx, cancel := context.WithTimeout(ctx, claimTimeout)
	defer cancel()
	began := time.Now()
	var contested bool
	if anchored != "" {
		err = checkAnchor(ctx, c.store, anchored)
	}
	if err == nil {
		err = c.renewMarker(ctx)
	}
	if err == nil {
		_, contested, err = c.read(ctx, c.folder+contestedName)
	}
	answered := err == nil
	if answered {
		err = c.findSharers(ctx, peers)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if answered {
		c.contested = contested
		// A rival may have come and gone in a gap.
		if c.heldSince.IsZero() || began.Sub(c.renewedAt) > claimRenewals*c.every {
			c.heldSince = time.Now()
		}
		c.renewedAt = began
	}
	c.failure = err
	return err
}

func (c *Claim) read(ctx context.Context, name string) (text string, found bool, _ error) {
	data, err := c.store.Get(ctx, name, markerBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return "", false, nil
	}
	return string(data), err == nil, err
}

func (c *Claim) renewMarker(ctx context.Context) error {
	marker, found, err := c.read(ctx, c.markerOf(c.broker))
	word, replaced, _ := strings.Cut(marker, " ")
	if err != nil || word == c.word {
		return err
	}
	c.mu.Lock()
	c.heldSince = time.Time{}
	if !found {
		c.failure = errUnclaimed
	}
	c.mu.Unlock()
	switch {
	case !found:
		clear(c.sharers) // This may be another store than before.
	case word != c.rival:
		c.rival, c.sightings = word, 1
	case c.overwritten && replaced == c.word:
		c.sightings++
	}
	c.overwritten = false
	if found && c.sightings >= rivalSightings {
		if err := c.store.Put(ctx, c.folder+contestedName, fmt.Appendf(nil, "Two brokers with id %d used this folder at %s.\n", c.broker, time.Now().UTC().Format(time.RFC3339))); err != nil {
			return err
		}
	}
	err = c.store.Put(ctx, c.markerOf(c.broker), []byte(c.word+" "+word))
	c.overwritten = err == nil
	return err
}

func (c *Claim) findSharers(ctx context.Context, peers []int32) error {
	for _, peer := range peers {
		if c.sharers[peer] {
			continue
		}
		_, found, err := c.read(ctx, c.markerOf(peer))
		if err != nil {
			return err
		} else if !found {
			return fmt.Errorf("broker %d has written nothing to %s: give every broker the same --object-store, and one that they all reach", peer, c.store)
		}
		c.sharers[peer] = true
	}
	return nil
}

// Failure returns why nothing may be stored, or nil.
func (c *Claim) Failure() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.failure
}

// Anchor precedes the cluster's first upload.
func (c *Claim) Anchor(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, claimTimeout)
	defer cancel()
	return c.store.Put(ctx, c.folder+anchorName)
}

// errOtherStore is not ErrDamaged: the objects are whole, somewhere else.
var errOtherStore = errors.New("is not the store that this cluster has been using")

func checkAnchor(ctx context.Context, store objectstore.Store, cluster string) error {
	name := cluster + "/" + anchorName
	_, err := store.Get(ctx, name, markerBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s %w, since it lacks the object %s: correct --object-store or the mount, or create that object, empty, if the old store is lost for good", store, errOtherStore, name)
	}
	return err
}

// Confirm follows an upload. It fails if the object went elsewhere than the anchor did, as it does once a directory is unmounted.
func (c *Claim) Confirm(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, claimTimeout)
	defer cancel()
	err := checkAnchor(ctx, c.store, strings.TrimSuffix(c.folder, "/"))
	c.mu.Lock()
	defer c.mu.Unlock()
	if errors.Is(err, errOtherStore) {
		c.failure = err // so that no more go there
	}
	return cmp.Or(err, c.failure)
}

// Contested returns an error that tells the operator what to do, if a copy of the cluster has used the store.
func (c *Claim) Contested() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.contested {
		return nil
	}
	return fmt.Errorf("a copy of this cluster has used %s, so nothing is deleted there: stop the copy for good, and then remove the object %s", c.store, c.folder+contestedName)
}

// MayDelete reports whether the cluster is known to be alone in its folder.
func (c *Claim) MayDelete() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.failure == nil && !c.contested && !c.heldSince.IsZero() &&
		c.renewedAt.Sub(c.heldSince) >= claimRenewals*c.every && time.Since(c.renewedAt) < claimRenewals*c.every
}
