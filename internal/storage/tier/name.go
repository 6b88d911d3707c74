package tier

import (
	"fmt"
	"math/rand/v2"
	"path"
)

// Name is what an object's name says, which is all that a sweep needs to know of it.
type Name struct {
	// Folder is the partition's, and ends with a slash.
	Folder string
	// EndOffset comes first in the text, so a folder lists its oldest objects first.
	EndOffset int64
	// Term is that of the leader that stored it.
	Term uint64
	// Page is set for a page of the manifest.
	Page bool
	// nonce keeps two uploads from ever sharing a name, even those of two copies of one cluster.
	nonce uint64
}

const nameFormat = "%019d-%d-%016x.%s"

func newName(folder string, endOffset int64, term uint64, page bool) string {
	return Name{folder, endOffset, term, page, rand.Uint64()}.String()
}

func (n Name) String() string {
	kind := "records"
	if n.Page {
		kind = "manifest"
	}
	return n.Folder + fmt.Sprintf(nameFormat, n.EndOffset, n.Term, n.nonce, kind)
}

// ParseName reports whether an object is one of ours.
func ParseName(text string) (n Name, ours bool) {
	var base, kind string
	n.Folder, base = path.Split(text)
	_, err := fmt.Sscanf(base, nameFormat, &n.EndOffset, &n.Term, &n.nonce, &kind)
	n.Page = kind == "manifest"
	return n, err == nil && n.String() == text
}
