package fleet

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/account"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
)

// Account returns what a key has besides its sandboxes.
func (f *Fleet) Account(key keys.Key) account.Account { return f.Accounts().Of(key.ID) }

// ServerTemplate returns one of the operator's.
func (f *Fleet) ServerTemplate(name string) (templates.Template, error) {
	t, err := f.Template(strings.TrimSuffix(name, ":"+account.DefaultTag))
	if errors.Is(err, templates.ErrNotFound) {
		err = refusal.New(http.StatusNotFound,
			"template %.140q was not found; build it with Template.build, or have the operator add it with `glassroom template create`, "+
				"or on a cluster in settings.yaml", name)
	}
	return t, err
}

// findTemplate returns the key's own build of a name, or else the operator's template as a build without an id.
func (f *Fleet) findTemplate(key keys.Key, name string) (*account.Build, error) {
	ref := account.ParseRef(name)
	own, err := f.Account(key).Template(ref.Name)
	if err != nil && !errors.Is(err, account.ErrNoTemplate) {
		return nil, err
	}
	if len(own.Tags) > 0 {
		return own.Ready(ref.Tag)
	}
	// A name whose first build is under way, or has failed, still stands for the operator's template.
	t, err := f.ServerTemplate(name)
	if err != nil && own.ID != "" {
		return own.Ready(ref.Tag)
	}
	return &account.Build{Template: t}, err
}

// createFromTemplate restores the template's snapshot, if it has one.
func (f *Fleet) createFromTemplate(ctx context.Context, key keys.Key, about About) (Info, error) {
	for name, gone := about.TemplateID, ""; ; {
		b, err := f.findTemplate(key, name)
		if err != nil {
			return Info{}, err
		}
		about.Template, about.TemplateID = b.Template, b.Template.Identifier()
		var from *Snapshot
		if b.Snapshot != gone && b.Snapshot != "" {
			from = &Snapshot{Folder: b.Snapshot, Owner: key.ID, Build: buildName(b)}
		}
		info, err := f.create(ctx, key, about, from)
		if errors.Is(err, ErrSnapshotGone) {
			gone = b.Snapshot // a newer one may have replaced it
			continue
		}
		if err == nil && b.Snapshot != "" && !info.Resumed {
			f.saveAgain(key, *b)
		}
		return info, err
	}
}

// DeleteTemplate removes one of a key's snapshots or templates. Their sandboxes go on.
func (f *Fleet) DeleteTemplate(ctx context.Context, key keys.Key, name string) error {
	found, err := f.Snapshots(ctx, key, SnapshotID(name))
	if err != nil {
		return err
	}
	if len(found) > 0 {
		return f.RemoveSnapshot(ctx, found[0])
	}
	ref := account.ParseRef(name)
	if _, err := f.Account(key).Template(ref.Name); err == nil && ref.Tag != "" && ref.Tag != account.DefaultTag {
		return refusal.New(http.StatusBadRequest, "name the template without a tag to delete all of it, or use removeTags")
	}
	err = f.Account(key).RemoveTemplate(ref.Name)
	if _, notServers := f.ServerTemplate(name); errors.Is(err, account.ErrNoTemplate) && notServers == nil {
		return refusal.New(http.StatusForbidden, "%s is a template of the server; only its operator can remove it", name)
	}
	if err == nil {
		_, err = f.tidy(ctx, key.ID, false)
	}
	return err
}
