package fleet

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/account"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// This file keeps what each key stores within its quota, and removes what nothing refers to any more.

const (
	checkKeysEvery = 2 * time.Second
	tidyEvery      = time.Hour
)

// maintain also cleans up after a server that died.
func (f *Fleet) maintain() {
	for ctx, tidied := f.closing, (time.Time{}); ; {
		owners, err := f.Accounts().Owners()
		f.warn("listing the keys' folders", err)
		due := time.Since(tidied) > tidyEvery
		for _, owner := range owners {
			_, asked := f.untidy.LoadAndDelete(owner)
			switch a := f.Accounts().Of(owner); {
			case !keys.IsID(owner):
			case f.Revoked(ctx, owner):
				f.warn("deleting what the revoked key "+owner+" had", a.Remove())
			case due || asked:
				_, err := f.tidy(ctx, owner, false)
				if due {
					err = errors.Join(err, a.TidyVolumes())
				}
				f.warn("cleaning up for key "+owner, err)
			}
		}
		if due {
			tidied = time.Now()
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(checkKeysEvery):
		}
	}
}

func (f *Fleet) tidyLater(owner string) { f.untidy.Store(owner, true) }

// tidy returns the bytes that a key's templates take afterwards, without its uploads. With tight, all that is only a cache goes too.
func (f *Fleet) tidy(ctx context.Context, owner string, tight bool) (int64, error) {
	a := f.Accounts().Of(owner)
	all, err := a.Templates()
	for _, t := range all {
		err = errors.Join(err, a.Tidy(t.ID, tight))
	}
	if err = errors.Join(err, a.TidyUploads(tight), f.removeUnusedSnapshots(ctx, a, owner)); err != nil {
		return 0, err
	}
	isKept := func(build string) bool {
		b, err := findBuild(a, build)
		return err == nil && b.Status != account.Failed || err != nil && !refusal.Is(err, http.StatusNotFound)
	}
	if err := f.TidyImages(ctx, owner, isKept, tight); err != nil {
		return 0, err
	}
	return f.used(owner)
}

func findBuild(a account.Account, name string) (*account.Build, error) {
	template, id, _ := strings.Cut(name, ":")
	return a.FindBuild(template, id)
}

// removeUnusedSnapshots asks about each after it has been listed, so it takes none that is about to be used.
func (f *Fleet) removeUnusedSnapshots(ctx context.Context, a account.Account, owner string) error {
	snapshots, err := f.ListSnapshots(ctx, keys.Key{ID: owner}, "")
	for _, s := range snapshots {
		_, id, _ := strings.Cut(s.Build, ":")
		if s.Build == "" || a.IsBusy(id) {
			continue
		}
		if b, findErr := findBuild(a, s.Build); refusal.Is(findErr, http.StatusNotFound) || findErr == nil && b.Snapshot != s.Folder {
			err = errors.Join(err, f.RemoveSnapshot(ctx, s))
		}
	}
	return err
}

// used leaves out the uploads.
func (f *Fleet) used(owner string) (int64, error) {
	all, err := f.Accounts().Of(owner).Templates()
	var images, snapshots int64
	for _, t := range all {
		for _, b := range t.Builds {
			images, snapshots = images+b.ImageSize, snapshots+b.SnapshotSize
		}
	}
	stored, storeErr := f.ImageBytes(owner)
	if stored > 0 {
		images = stored // it knows which layers they share
	}
	return images + snapshots, errors.Join(err, storeErr)
}

func noRoom(key keys.Key) error {
	return refusal.New(http.StatusForbidden, "this key may store %s of templates and their uploads; delete a template",
		policy.Size(key.Quota.TemplateStorage))
}

// roomToBuild empties the caches once they leave less than a quarter of the quota.
func (f *Fleet) roomToBuild(ctx context.Context, key keys.Key) (int64, error) {
	quota := key.Quota.TemplateStorage
	used, err := f.used(key.ID)
	uploads, uploadsErr := f.Account(key).UploadBytes()
	if err == nil && quota-used-uploads < quota/4 {
		used, err = f.tidy(ctx, key.ID, true)
		uploads, uploadsErr = f.Account(key).UploadBytes()
	}
	if err = errors.Join(err, uploadsErr); err == nil && used+uploads >= quota {
		err = noRoom(key)
	}
	return quota - used - uploads, err
}

// Upload stores the files of a COPY, within the key's quota.
func (f *Fleet) Upload(ctx context.Context, key keys.Key, hash string, body io.Reader, size int64) error {
	used, err := f.used(key.ID)
	if err == nil {
		err = f.Account(key).Upload(hash, body, size, key.Quota.TemplateStorage-used)
	}
	if errors.Is(err, account.ErrNoRoom) {
		if used, err = f.tidy(ctx, key.ID, true); err == nil {
			err = f.Account(key).Upload(hash, body, size, key.Quota.TemplateStorage-used)
		}
	}
	if errors.Is(err, account.ErrNoRoom) {
		return noRoom(key)
	}
	return err
}
