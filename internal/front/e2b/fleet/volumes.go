package fleet

import (
	"context"
	"net/http"
	"path"
	"slices"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/account"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// Mount is a volume in a sandbox. A client gives its name and its path.
type Mount struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	Path string `json:"path"`
}

// findVolumes gives each mount its id, so that a later volume of the same name does not take its place.
func (f *Fleet) findVolumes(key keys.Key, asked []Mount) (mounts []Mount, err error) {
	var targets []string
	for _, m := range asked {
		targets = append(targets, path.Clean(m.Path))
	}
	if err := wall.CheckVolumeTargets(targets); err != nil {
		return nil, refusal.New(http.StatusBadRequest, "volumeMounts: %v", err)
	}
	for i, m := range asked {
		v, err := f.Account(key).Volume(m.Name)
		if err != nil {
			return nil, err
		}
		mounts = append(mounts, Mount{v.ID, v.Name, targets[i]})
	}
	return mounts, nil
}

// LiveMounts leaves out the volumes that have been deleted since a sandbox was created.
func LiveMounts(a account.Account, mounts []Mount) ([]Mount, error) {
	if len(mounts) == 0 {
		return nil, nil
	}
	all, err := a.Volumes()
	return slices.DeleteFunc(slices.Clone(mounts), func(m Mount) bool {
		return !slices.ContainsFunc(all, func(v account.Volume) bool { return v.ID == m.ID })
	}), err
}

// DeleteVolume refuses one that a running sandbox has.
func (f *Fleet) DeleteVolume(ctx context.Context, key keys.Key, name string) error {
	v, err := f.Account(key).Volume(name)
	if err != nil {
		return err
	}
	sandboxes, err := f.List(ctx, key)
	if err != nil {
		return err
	}
	for _, s := range sandboxes {
		if !s.Paused && slices.ContainsFunc(s.Mounts, func(m Mount) bool { return m.ID == v.ID }) {
			return refusal.New(http.StatusConflict, "sandbox %s has volume %s mounted; kill or pause it first", s.ID, v.Name)
		}
	}
	return f.Account(key).RemoveVolume(v.ID)
}
