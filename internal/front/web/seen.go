package web

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"net/http"
	"slices"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/workspace"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/patch"
)

// A live run can change a file between the user's reading it and applying it. So a diff has a
// digest of each part, as glassroom.Proposal shows it, and an apply can be kept to those.

func digest(h hash.Hash) string { return hex.EncodeToString(h.Sum(nil)[:16]) }

func digests(changes []*workspace.Change, repos []*workspace.Repo, folds []patch.Fold) (all []string) {
	add := func(show func(*patch.Printer)) {
		h := sha256.New()
		printer := patch.New(h, patch.Style{Screen: true})
		show(printer)
		_ = printer.Flush() // a hash takes everything
		all = append(all, digest(h))
	}
	for _, change := range changes {
		add(func(printer *patch.Printer) { printer.ProposeChange(change) })
	}
	for _, repo := range repos {
		add(func(printer *patch.Printer) { printer.ProposeRepo(repo) })
	}
	for _, fold := range folds {
		h := sha256.New()
		fmt.Fprintln(h, plain.Line(fold.String()))
		all = append(all, digest(h))
	}
	return all
}

// onlySeen stops an apply that would write what has none of the digests.
func onlySeen(seen []string) func(glassroom.Proposal) (bool, error) {
	return func(p glassroom.Proposal) (bool, error) {
		h := sha256.New()
		if err := p.Show(h, false); err != nil {
			return false, err
		}
		if !slices.Contains(seen, digest(h)) {
			return false, refusal.New(http.StatusConflict, "nothing is applied, since %.200s is not as it was shown; read it again", p.Name)
		}
		return true, nil
	}
}
