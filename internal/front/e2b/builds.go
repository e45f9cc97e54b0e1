package e2b

import (
	"cmp"
	"errors"
	"math"
	"net/http"
	"net/url"
	"slices"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/account"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
)

type newBuild struct {
	Name, Alias             string
	Tags                    []string
	CPUCount                int32
	MemoryMB, MinFreeDiskMB int32
}

type requestedBuild struct {
	templateIdentity
	assignedTags
}

func (s *Server) requestBuild(c *call, body newBuild) error {
	t, b, err := s.fleet.RequestBuild(c.key, fleet.BuildRequest{
		Name: cmp.Or(body.Name, body.Alias), Tags: body.Tags,
		CPUs: int(body.CPUCount), Memory: int64(body.MemoryMB) << 20, Disk: int64(body.MinFreeDiskMB) << 20,
	})
	if err != nil {
		return err
	}
	return reply(c.w, http.StatusAccepted, requestedBuild{templateIdentityOf(t), assignedTags{b.ID, b.Tags}})
}

const uploadPath = "/uploads"

type uploadLink struct {
	Present bool   `json:"present"`
	URL     string `json:"url"`
}

func (s *Server) linkUpload(c *call) error {
	hash := c.PathValue("hash")
	if !templates.IsFilesHash(hash) {
		return badRequest("the hash of a step's files is a SHA-256, in lower case")
	}
	if _, err := c.account.Template(c.templateName()); err != nil {
		return err
	}
	link := url.URL{Scheme: "http", Host: c.Host, Path: uploadPath, RawQuery: "token=" + c.account.UploadToken(hash)}
	if c.TLS != nil || c.Header.Get("X-Forwarded-Proto") == "https" {
		link.Scheme = "https"
	}
	return reply(c.w, http.StatusCreated, uploadLink{c.account.UseUpload(hash), link.String()})
}

// upload is sent with a link's token, and no key.
func (s *Server) upload(w http.ResponseWriter, r *http.Request) error {
	owner, hash, ok := s.fleet.Accounts().OpenUploadToken(r.URL.Query().Get("token"))
	var key keys.Key
	if ok {
		key, _ = s.fleet.KeyByID(r.Context(), owner) // it has no id if it is unknown
	}
	switch {
	case key.ID == "":
		return refusal.New(http.StatusUnauthorized, "the upload's link is wrong or too old; build again")
	case r.ContentLength < 0:
		return refusal.New(http.StatusLengthRequired, "an upload needs a Content-Length")
	case r.ContentLength > maxUpload:
		return tooLarge(maxUpload)
	}
	if err := s.fleet.Upload(r.Context(), key, hash, patientBody(w, r), r.ContentLength); err != nil {
		return err
	}
	w.WriteHeader(http.StatusOK)
	return nil
}

type registryLogin struct {
	Type string
	templates.Login
	ServiceAccountJSON string
}

func (l *registryLogin) login() (templates.Login, error) {
	switch {
	case l == nil:
		return templates.Login{}, nil
	case l.Type == "registry":
		return l.Login, nil
	case l.Type == "gcp":
		return templates.Login{Username: "_json_key", Password: l.ServiceAccountJSON}, nil
	}
	return templates.Login{}, badRequest("a registry's login is a name and a password, or Google's; " +
		"for AWS, give fromImage the name AWS and what `aws ecr get-login-password` prints")
}

type buildOrder struct {
	FromImage, FromTemplate string
	FromImageRegistry       *registryLogin
	Steps                   []templates.Step
	Force                   bool
	StartCmd, ReadyCmd      string
}

func (s *Server) startBuild(c *call, body buildOrder) error {
	login, err := body.FromImageRegistry.login()
	switch {
	case err != nil:
		return err
	case (body.FromImage == "") == (body.FromTemplate == ""):
		return badRequest("a build starts from either fromImage or fromTemplate")
	case len(body.StartCmd)+len(body.ReadyCmd) > maxCommands:
		return badRequest("the start and ready commands may have %d KiB; copy a script, and run that", maxCommands>>10)
	}
	err = s.fleet.StartBuild(c.key, c.templateName(), c.PathValue("build"), fleet.Order{
		Recipe:       templates.Recipe{Image: body.FromImage, Login: login, Steps: body.Steps, Force: body.Force},
		FromTemplate: body.FromTemplate, Start: body.StartCmd, Ready: body.ReadyCmd,
	})
	if err == nil {
		c.w.WriteHeader(http.StatusAccepted)
	}
	return err
}

type buildStatus struct {
	TemplateID string               `json:"templateID"`
	BuildID    string               `json:"buildID"`
	Status     account.Status       `json:"status"`
	Logs       []string             `json:"logs"`
	LogEntries []templates.LogEntry `json:"logEntries"`
	Reason     *templates.Failure   `json:"reason,omitempty"`
}

func (s *Server) buildStatus(c *call) error {
	skip, skipErr := number(c, "logsOffset", 0, 0, math.MaxInt64)
	q, err := parseLogQuery(c, "")
	if err = errors.Join(skipErr, err); err != nil {
		return err
	}
	// The status comes first, so that the log of a build that has ended is whole.
	b, err := c.account.FindBuild(c.templateName(), c.PathValue("build"))
	if err != nil {
		return err
	}
	return reply(c.w, http.StatusOK, buildStatus{b.Template.ID, b.ID, b.Status, []string{}, readBuildLog(c.account, b.ID, skip, q), b.Failure})
}

func (s *Server) buildLogs(c *call) error {
	q, err := parseLogQuery(c, "cursor")
	if err != nil {
		return err
	}
	b, err := c.account.FindBuild(c.templateName(), c.PathValue("build"))
	if err != nil {
		return err
	}
	return reply(c.w, http.StatusOK, logs[templates.LogEntry]{readBuildLog(c.account, b.ID, 0, q)})
}

func readBuildLog(a account.Account, build string, skip int64, q fleet.LogQuery) []templates.LogEntry {
	entries := []templates.LogEntry{}
	for e := range a.ReadLog(build, skip) {
		if q.Selects(e.Time, e.Level, e.Message) {
			entries = append(entries, e)
		}
		if len(entries) == q.Limit && !q.Backward {
			break
		}
	}
	if q.Backward {
		slices.Reverse(entries)
	}
	return entries[:min(len(entries), q.Limit)]
}
