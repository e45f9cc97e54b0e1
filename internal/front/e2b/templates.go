package e2b

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/account"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
)

type templateIdentity struct {
	TemplateID string   `json:"templateID"`
	Aliases    []string `json:"aliases"`
	Names      []string `json:"names"`
	Public     bool     `json:"public"`
}

func templateIdentityOf(t account.Template) templateIdentity {
	return templateIdentity{TemplateID: t.ID, Aliases: []string{t.Name}, Names: []string{t.Name}}
}

type buildView struct {
	BuildID     string         `json:"buildID"`
	Status      account.Status `json:"status"`
	CPUCount    int            `json:"cpuCount"`
	MemoryMB    int64          `json:"memoryMB"`
	DiskSizeMB  int64          `json:"diskSizeMB"`
	EnvdVersion string         `json:"envdVersion"`
	CreatedAt   time.Time      `json:"createdAt"`
	UpdatedAt   time.Time      `json:"updatedAt"`
	FinishedAt  time.Time      `json:"finishedAt,omitzero"`
}

func (s *Server) buildViewOf(b *account.Build) buildView {
	size := fleet.Size{CPUs: b.Template.CPUs, Memory: b.Template.Memory}
	if p, err := s.fleet.Policy(b.Template); err == nil { // otherwise a create says what is wrong
		size = fleet.SizeOf(p)
	}
	return buildView{
		BuildID: b.ID, Status: b.Status, CPUCount: size.CPUs, MemoryMB: size.Memory >> 20, DiskSizeMB: b.ImageSize >> 20,
		EnvdVersion: daemonVersion, CreatedAt: b.Created, UpdatedAt: cmp.Or(b.Finished, b.Created), FinishedAt: b.Finished,
	}
}

// templateView has its latest build's fields as its own. Creates are not counted, so the last three stay zero.
type templateView struct {
	templateIdentity
	buildView
	BuildStatus   account.Status `json:"buildStatus"`
	BuildCount    int            `json:"buildCount"`
	Builds        []buildView    `json:"builds,omitempty"`
	SpawnCount    int            `json:"spawnCount"`
	LastSpawnedAt *time.Time     `json:"lastSpawnedAt"`
	CreatedBy     *struct{}      `json:"createdBy"`
}

func (s *Server) templateViewOf(t account.Template) templateView {
	latest := s.buildViewOf(t.Latest())
	latest.CreatedAt = t.Created
	return templateView{templateIdentity: templateIdentityOf(t), buildView: latest, BuildStatus: latest.Status, BuildCount: t.Count}
}

func (s *Server) listTemplates(c *call) error {
	all, err := c.account.Templates()
	if err != nil {
		return err
	}
	views := []templateView{}
	for _, t := range all {
		views = append(views, s.templateViewOf(t))
	}
	return reply(c.w, http.StatusOK, views)
}

func (s *Server) pageTemplates(c *call) error {
	all, err := c.account.Templates()
	if err != nil {
		return err
	}
	return replyPage(c, all, func(t account.Template) string { return position(t.Created, t.ID) }, s.templateViewOf)
}

// templateName is the name or the id that the path has.
func (c *call) templateName() string { return account.ParseRef(c.PathValue("template")).Name }

func (s *Server) describeTemplate(c *call) error {
	t, err := c.account.Template(c.templateName())
	if err != nil {
		return err
	}
	view := s.templateViewOf(t)
	for _, b := range slices.Backward(t.Builds) {
		view.Builds = append(view.Builds, s.buildViewOf(b))
	}
	return reply(c.w, http.StatusOK, view)
}

func (s *Server) deleteTemplate(c *call) error {
	return c.done(s.fleet.DeleteTemplate(c.Context(), c.key, c.PathValue("template")))
}

type templateUpdate struct {
	Public bool `json:"public"`
}

func (s *Server) updateTemplate(c *call, body templateUpdate) error {
	t, err := c.account.Template(c.templateName())
	if err != nil {
		return err
	}
	if body.Public {
		return refusal.New(http.StatusForbidden,
			"a key's templates are its own; for one that every key can use, the operator runs `glassroom template create`")
	}
	return reply(c.w, http.StatusOK, templateIdentityOf(t))
}

// belowTemplates serves two routes that no router can tell apart: /templates/aliases/NAME and /templates/ID/tags.
func (s *Server) belowTemplates(c *call) error {
	switch {
	case c.PathValue("template") == "aliases":
		return s.findAlias(c, c.PathValue("below"))
	case c.PathValue("below") == "tags":
		return s.listTags(c)
	}
	return noRoute(c.Request)
}

// findAlias knows only names that a create would take.
func (s *Server) findAlias(c *call, name string) error {
	ref := account.ParseRef(name)
	t, err := c.account.Template(ref.Name)
	if err == nil && (len(t.Tags) == 0 || ref.Tag != "") {
		_, err = t.Ready(ref.Tag)
	}
	if err == nil {
		return reply(c.w, http.StatusOK, templateIdentityOf(t))
	}
	if len(t.Tags) > 0 || t.ID == "" && !errors.Is(err, account.ErrNoTemplate) {
		return err
	}
	shared, err := s.fleet.ServerTemplate(name)
	if err != nil {
		return err
	}
	return reply(c.w, http.StatusOK, templateIdentity{shared.Name, []string{shared.Name}, []string{shared.Name}, true})
}

type tagView struct {
	Tag       string    `json:"tag"`
	BuildID   string    `json:"buildID"`
	CreatedAt time.Time `json:"createdAt"`
}

func (s *Server) listTags(c *call) error {
	t, err := c.account.Template(c.templateName())
	if err != nil {
		return err
	}
	views := []tagView{}
	for _, name := range slices.Sorted(maps.Keys(t.Tags)) {
		views = append(views, tagView{name, t.Tags[name].Build, t.Tags[name].Since})
	}
	return reply(c.w, http.StatusOK, views)
}

// tagChange has Target to assign, and Name to remove.
type tagChange struct {
	Target, Name string
	Tags         []string
}

type assignedTags struct {
	BuildID string   `json:"buildID"`
	Tags    []string `json:"tags"`
}

func (s *Server) assignTags(c *call, body tagChange) error {
	build, tags, err := c.account.AssignTags(account.ParseRef(body.Target), body.Tags)
	if err != nil {
		return err
	}
	return reply(c.w, http.StatusCreated, assignedTags{build, tags})
}

func (s *Server) removeTags(c *call, body tagChange) error {
	return c.done(c.account.RemoveTags(account.ParseRef(body.Name).Name, body.Tags))
}
