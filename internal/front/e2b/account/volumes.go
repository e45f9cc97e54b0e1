package account

import (
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/volumes/content"
)

// Volume is a folder that a key's sandboxes share.
type Volume struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// Token opens its content. It starts with its key's id and a dot.
	Token string `json:"token"`
}

const (
	volumeIndex = "volumes/index"
	maxVolumes  = 1000
)

// Volumes returns them all, oldest first.
func (a Account) Volumes() ([]Volume, error) { return read[[]Volume](a, volumeIndex) }

// Ledger is the file that counts the bytes of all of them. Its folder has nothing else.
func (a Account) Ledger() string { return a.Path("ledger", "used") }

// Content is where a volume's files are.
func (a Account) Content(id string, quota int64) content.Folder {
	return content.Folder{Dir: a.Path("volumes", id), Ledger: a.Ledger(), Quota: quota}
}

func findVolume(all []Volume, name string) (int, error) {
	if i := slices.IndexFunc(all, func(v Volume) bool { return v.ID == name || v.Name == name }); i >= 0 {
		return i, nil
	}
	return 0, refusal.New(http.StatusNotFound, "volume %.140q was not found", name)
}

// Volume finds one by its id or its name.
func (a Account) Volume(name string) (Volume, error) {
	all, err := a.Volumes()
	if err != nil {
		return Volume{}, err
	}
	i, err := findVolume(all, name)
	if err != nil {
		return Volume{}, err
	}
	return all[i], nil
}

// VolumeOwner returns the id of the key whose volume a token opens, or "".
func (s Store) VolumeOwner(id, token string) (string, error) {
	owner, _, _ := strings.Cut(token, ".")
	if !keys.IsID(owner) {
		return "", nil
	}
	all, err := s.Of(owner).Volumes()
	opens := func(v Volume) bool {
		return v.ID == id && subtle.ConstantTimeCompare([]byte(v.Token), []byte(token)) == 1
	}
	if !slices.ContainsFunc(all, opens) {
		return "", err
	}
	return owner, nil
}

// AddVolume makes an empty one.
func (a Account) AddVolume(name string, quota int64) (Volume, error) {
	if !templates.ValidName(name) {
		return Volume{}, refusal.New(http.StatusBadRequest,
			"%.140q cannot name a volume: use up to 128 letters, digits, dots, dashes and underscores", name)
	}
	v := Volume{ID: newID(), Name: name, Token: a.owner + "." + rand.Text()}
	return v, change(a, volumeIndex, func(all *[]Volume) error {
		if _, err := findVolume(*all, name); err == nil {
			return refusal.New(http.StatusConflict, "there is a volume named %s already", name)
		}
		if len(*all) >= maxVolumes {
			return refusal.New(http.StatusTooManyRequests, "a key may have %d volumes; delete one", maxVolumes)
		}
		if quota == 0 {
			return refusal.New(http.StatusForbidden, "this key may have no volumes; its operator can make one that may")
		}
		*all = append(*all, v)
		if err := os.MkdirAll(filepath.Dir(a.Ledger()), 0o700); err != nil {
			return err
		}
		return a.Content(v.ID, quota).Create()
	})
}

// RemoveVolume takes the name away first, so a crash leaves only files that TidyVolumes removes.
func (a Account) RemoveVolume(id string) error {
	err := change(a, volumeIndex, func(all *[]Volume) error {
		i, err := findVolume(*all, id)
		if err == nil {
			*all = slices.Delete(*all, i, i+1)
		}
		return err
	})
	if err != nil {
		return err
	}
	return a.Content(id, 0).Remove()
}

// TidyVolumes removes the folders that no volume has, and counts the others' bytes again.
func (a Account) TidyVolumes() error {
	var kept, left []string
	err := a.locked(func() error {
		folders, err := namesIn(a.Path("volumes"))
		all, indexErr := a.Volumes()
		for _, id := range folders {
			if slices.ContainsFunc(all, func(v Volume) bool { return v.ID == id }) {
				kept = append(kept, a.Content(id, 0).Dir)
			} else if isID(id) {
				left = append(left, id)
			}
		}
		return errors.Join(err, indexErr)
	})
	if err != nil || len(kept)+len(left) == 0 {
		return err
	}
	for _, id := range left {
		err = errors.Join(err, a.Content(id, 0).Remove())
	}
	return errors.Join(err, content.Recount(a.Ledger(), kept))
}
